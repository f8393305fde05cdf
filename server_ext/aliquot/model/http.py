"""HTTP messages on their way through, and the headers that the hops tell each other things by."""

import re
from collections.abc import AsyncIterable, AsyncIterator, Collection, Iterable
from dataclasses import dataclass, replace
from typing import Protocol, Self
from urllib.parse import unquote

from aliquot.model.errors import InvalidInput, quoted

Headers = list[tuple[str, str]]

BROWSER_ORIGIN = "Aliquot-Origin"
"""Where the browser believes the app to be."""
APPS_AUTHORIZATION = "Aliquot-App-Authorization"
"""The app's own, since `Authorization` is for the next hop."""
ON_JUPYTERS_ORIGIN = "Aliquot-Shares-Origin"
"""The path below which the app is then."""
FAILURE = "Aliquot-Failure"
"""On an answer that is Aliquot's own, and not the app's or the replica's."""

_OF_ONE_HOP = {
    *("connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "expect"),
    *("host", "proxy-authenticate", "proxy-authorization", "proxy-connection"),
}
_OF_PROXIES = "aliquot-", "forwarded", "x-forwarded-", "x-auth-request-"
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"(?![ \t])[\t -~\x80-\xff]*(?<![ \t])")


def value_of(headers: Headers, name: str) -> str | None:
    return next((value for key, value in headers if key.lower() == name.lower()), None)


def without(headers: Iterable[tuple[str, str]], names: Collection[str]) -> Headers:
    """`names` are in small letters."""
    return [(key, value) for key, value in headers if key.lower() not in names]


def without_proxies_own(headers: Headers) -> Headers:
    """What a hop has added may hold the caller's login, as `X-Forwarded-Access-Token` does."""
    return [(key, value) for key, value in headers if not key.lower().startswith(_OF_PROXIES)]


def end_to_end(headers: Iterable[tuple[str, str]]) -> Headers:
    """With the wish for a WebSocket, which each hop makes its own."""
    given = list(headers)
    kept = without(given, _OF_ONE_HOP)
    if value_of(given, "Transfer-Encoding"):  # It overrides a length, which may then be wrong.
        kept = without(kept, {"content-length"})
    if (value_of(given, "Upgrade") or "").lower() == "websocket":
        kept += [("Connection", "Upgrade"), ("Upgrade", "websocket")]
    return kept


def encoded(headers: Headers) -> list[tuple[bytes, bytes]]:
    return [(key.encode("latin-1"), value.encode("latin-1")) for key, value in headers]


def decoded(headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    return [(key.decode("latin-1"), value.decode("latin-1")) for key, value in headers]


def check_target(target: str) -> None:
    """A later hop would resolve dots, and so be led to another route."""
    if ".." in unquote(target.partition("?")[0]).replace("\\", "/").split("/"):
        raise InvalidInput("A path cannot have `..` in it.")
    if re.search(r"[\x00-\x1f\x7f\ud800-\udfff]", target):
        raise InvalidInput("A path must have its control characters and raw bytes percent-encoded.")


def check_headers(headers: Headers) -> None:
    for name, value in headers:
        if not (_HEADER_NAME.fullmatch(name) and _HEADER_VALUE.fullmatch(value)):
            raise InvalidInput(
                f"headers: {quoted(name)} must be one word, and its value one line of Latin-1 "
                "text with no space at either end."
            )


class Body(Protocol):
    """A request's content, as it arrives."""

    @property
    def can_repeat(self) -> bool:
        """Whether `pieces` would give it from its beginning."""

    def pieces(self) -> AsyncIterator[bytes]: ...


class Duplex(Protocol):
    async def read(self, max_bytes: int) -> bytes: ...

    async def write(self, buffer: bytes) -> None: ...


@dataclass(frozen=True)
class Asked:
    method: str
    target: str
    """The path and the query, as they were sent."""
    headers: Headers
    body: Body | None

    def with_headers(self, headers: Headers) -> Self:
        return replace(self, headers=headers)


@dataclass(frozen=True)
class Answer:
    status: int
    headers: Headers
    pieces: AsyncIterable[bytes]
    """It raises `Unavailable` if the answer is broken off."""
    upgraded: Duplex | None = None
