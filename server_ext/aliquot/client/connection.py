"""HTTP and WebSockets to one controller, patient with a controller that is moving."""

from __future__ import annotations

import asyncio
import json
import math
import random
import ssl
import time
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Awaitable,
    Callable,
    Mapping,
)
from contextlib import ExitStack, aclosing, asynccontextmanager
from dataclasses import replace
from functools import cached_property
from http.cookiejar import CookieJar, DefaultCookiePolicy
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import unquote, urlencode

import certifi
import httpx
from websockets.exceptions import InvalidHandshake, InvalidStatus

from aliquot.client import starting
from aliquot.client.destination import Destination, find_destination
from aliquot.client.login import saved_login
from aliquot.client.sockets import short_path
from aliquot.model import http
from aliquot.model.errors import (
    AliquotError,
    InvalidInput,
    NotFound,
    TooMany,
    Unauthenticated,
    Unavailable,
    error_for,
)
from aliquot.model.views import API_PATH, API_VERSION

if TYPE_CHECKING:
    from websockets.asyncio.client import ClientConnection

T = TypeVar("T")

_MOVING_TIME = 20.0
_OUTAGE_PAUSE = 1.0
_SLICE = 1 << 18
_TIMEOUT = httpx.Timeout(60.0, connect=10.0)
_SLOW_TIMEOUT = httpx.Timeout(None, connect=10.0)
# Each of an app's WebSockets holds a connection for as long as it lasts.
_LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=20)
_NETWORK_ERRORS = (httpx.TransportError, OSError, EOFError, InvalidHandshake)


class _HttpClient(httpx.AsyncClient):
    def _build_redirect_request(
        self, request: httpx.Request, response: httpx.Response
    ) -> httpx.Request:
        """None is followed. httpx would prepare to all the same, and fail at an app's `mailto:`."""
        return request


class Connection:
    def __init__(self, destination: Destination | None = None) -> None:
        self._destination = destination = destination or find_destination()
        self.home, self.url = destination.home, destination.url
        self._socket_file: Path | None = None
        self._base = self.url + API_PATH
        if self.url.startswith("unix://"):
            self._socket_file = Path(unquote(self.url.removeprefix("unix://")))
            self._base = f"http://localhost/{API_PATH}"
        self._http: httpx.AsyncClient | None = None
        self._resources = ExitStack()
        self._has_answered = self._was_slowed = False

    @property
    def destination(self) -> Destination:
        return self._destination

    async def send(
        self,
        method: str,
        target: str,
        content: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        *,
        is_slow: bool = False,
        stream: bool = False,
    ) -> httpx.Response:
        """One request, whatever its answer. It may be sent twice, so routes are idempotent."""

        async def attempt() -> httpx.Response:
            request = self._client().build_request(
                method,
                self._base + target,
                content=_in_slices(memoryview(content)) if content else None,
                headers=self._headers(headers)
                | ({"Content-Length": str(len(content))} if content else {}),
                timeout=_SLOW_TIMEOUT if is_slow else _TIMEOUT,
            )
            response = await self._client().send(request, stream=stream)
            if response.status_code == TooMany.status and not _is_anothers(headers):
                raise self._error(response.status_code, await response.aread())
            return response

        response = await self._in_turn(attempt, headers)
        if response.status_code == Unauthenticated.status and await self._renew():
            await response.aclose()
            return await self._in_turn(attempt, headers)
        return response

    @asynccontextmanager
    async def stream(
        self,
        method: str,
        target: str,
        content: bytes | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> AsyncIterator[tuple[httpx.Response, AsyncGenerator[bytes, None]]]:
        """The same, with the answer's content as it comes."""

        async def pieces() -> AsyncGenerator[bytes, None]:
            try:
                async for piece in response.aiter_bytes():
                    yield piece
            except _NETWORK_ERRORS:
                raise Unavailable("The controller broke off its answer. Try again.") from None

        response = await self.send(method, target, content, headers, is_slow=True, stream=True)
        async with aclosing(response), aclosing(pieces()) as content_of_answer:
            yield response, content_of_answer

    async def send_once(
        self,
        method: str,
        target: str,
        headers: http.Headers,
        content: bytes | AsyncIterable[bytes] | None,
    ) -> httpx.Response:
        """For an app or a service: only these headers and the key, and no time limit."""
        own = {} if http.value_of(headers, "Authorization") else self._headers(None)
        url, complete = self._base + target, http.encoded([*headers, *own.items()])
        timeout = {"timeout": _SLOW_TIMEOUT.as_dict()}
        request = httpx.Request(method, url, headers=complete, content=content, extensions=timeout)

        async def attempt() -> httpx.Response:
            try:
                return await self._client().send(request, stream=True)
            except httpx.TransportError as error:
                if isinstance(error, httpx.ConnectError):  # Nothing was sent, so it can be again.
                    raise
                raise Unavailable("The controller broke off. Try again.", "broken-off") from None

        return await self._patiently(attempt)

    async def request(
        self, method: str, path: str, body: object = None, **query: object
    ) -> httpx.Response:
        content = None if body is None else json.dumps(body).encode()
        headers = {"Content-Type": "application/json"}
        return await self.call(method, target_of(path, query), content, headers)

    async def call(
        self,
        method: str,
        target: str,
        content: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        *,
        is_slow: bool = False,
    ) -> httpx.Response:
        """A request that must succeed."""
        if "" in target.partition("?")[0].split("/"):  # That would be another route, or none.
            raise NotFound("A name or an id cannot be empty.")

        async def attempt() -> httpx.Response:
            return self.checked(await self.send(method, target, content, headers, is_slow=is_slow))

        return await self.outlasting(attempt)

    async def outlasting(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Repeat it through an outage, for as long as the destination's patience."""
        patience = self._destination.patience
        deadline, has_warned = time.monotonic() + patience, False
        while True:
            try:
                return await attempt()
            except Unavailable as error:
                if error.code != Unavailable.code or time.monotonic() >= deadline:
                    raise
                if not has_warned:
                    has_warned = True
                    limit = (
                        f"for up to {patience:g} s" if patience < math.inf else "until it is back"
                    )
                    starting.notices.warning("%s Trying again %s.", error, limit)
            await asyncio.sleep(_OUTAGE_PAUSE)

    def checked(self, response: httpx.Response, content: bytes | None = None) -> httpx.Response:
        if not response.is_success:
            raise self._error(
                response.status_code, response.content if content is None else content
            )
        return response

    async def open(self, target: str, headers: Mapping[str, str] | None = None) -> ClientConnection:
        return await self.outlasting(lambda: self._open(target, headers))

    async def _open(self, target: str, headers: Mapping[str, str] | None) -> ClientConnection:
        from websockets.asyncio.client import connect, unix_connect  # Most commands open none.

        options: dict[str, Any] = {
            "uri": "ws" + self._base.removeprefix("http") + target,
            "compression": None,
            "max_size": None,
            # A peer that is not reading cannot answer a ping, and yet is not gone.
            "ping_timeout": None,
            "close_timeout": 1,
        }

        if self._base.startswith("https:"):
            options["ssl"] = self._trust

        async def attempt() -> ClientConnection:
            options["additional_headers"] = self._headers(headers)
            try:
                if self._socket_file is None:
                    return await connect(**options)
                with short_path(self._socket_file) as address:
                    return await unix_connect(address, **options)
            except InvalidStatus as error:
                raise self._error(error.response.status_code, bytes(error.response.body)) from None

        try:
            return await self._in_turn(attempt, headers)
        except Unauthenticated:
            if not await self._renew():
                raise
        return await self._in_turn(attempt, headers)

    def _headers(self, more: Mapping[str, str] | None) -> dict[str, str]:
        token = self._destination.token
        return {**({"Authorization": f"token {token}"} if token else {}), **(more or {})}

    async def _renew(self) -> bool:
        """A kernel may outlive the key that it began with. Returns whether there is a newer one."""
        login = await asyncio.to_thread(saved_login) if self._destination.is_saved else None
        fresh = Destination.of(login) if login else self._destination
        if is_newer := fresh.url == self.url and fresh.token != self._destination.token:
            self._destination = replace(self._destination, token=fresh.token)
        return is_newer

    @cached_property
    def _trust(self) -> ssl.SSLContext:
        """The system's authorities, Mozilla's for a Python that finds none, and the login's."""
        context = ssl.create_default_context()
        context.load_verify_locations(certifi.where())
        if file := self._destination.ca_file:
            try:
                context.load_verify_locations(file)
            except OSError as error:
                raise InvalidInput(f"{file} is not a certificate: {error.strerror}.") from None
        return context

    async def close(self) -> None:
        if self._http:
            client, self._http = self._http, None
            await client.aclose()
        self._resources.close()

    def _client(self) -> httpx.AsyncClient:
        if self._http is None:
            transport = None
            if self._socket_file:
                address = self._resources.enter_context(short_path(self._socket_file))
                transport = httpx.AsyncHTTPTransport(uds=address, verify=False, limits=_LIMITS)
            self._http = _HttpClient(
                timeout=_TIMEOUT,
                transport=transport,
                verify=self._base.startswith("https:") and self._trust,
                limits=_LIMITS,
                cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),  # They are apps' own.
            )
        return self._http

    async def _in_turn(
        self, attempt: Callable[[], Awaitable[T]], headers: Mapping[str, str] | None
    ) -> T:
        """Repeat it for as long as the controller says that we ask too much."""
        while True:
            try:
                return await self._patiently(attempt)
            except TooMany as error:
                if error.code != TooMany.code or _is_anothers(headers):
                    raise
                if not self._was_slowed:
                    self._was_slowed = True
                    starting.notices.warning("%s Waiting, and trying again.", error)
            await asyncio.sleep(random.uniform(1, 2))  # So that many callers come back apart.

    async def _patiently(self, attempt: Callable[[], Awaitable[T]]) -> T:
        deadline = time.monotonic() + _MOVING_TIME
        should_check = not self._has_answered
        while True:
            if self.home and should_check:
                await asyncio.to_thread(starting.ensure_controller, self.home)
            try:
                result = await attempt()
            except _NETWORK_ERRORS as error:
                if "CERTIFICATE_VERIFY_FAILED" in str(error):
                    raise Unavailable(
                        f"The certificate of {self.url} cannot be trusted: {error}. If your team "
                        "made its own, pass that to `aliquot login --ca-file`.",
                        code="untrusted",
                    ) from None
                # An address that never answered is more likely wrong than moving.
                is_known = self._has_answered or (self._socket_file and self._socket_file.exists())
                if not (is_known or self.home) or time.monotonic() > deadline:
                    cause = str(error) or type(error).__name__
                    message = f"Cannot reach the controller at {self.url}: {cause}."
                    was_hung_up_on = isinstance(error, httpx.ReadError | httpx.RemoteProtocolError)
                    hint = " It may need https://." * (was_hung_up_on and self.url[:5] == "http:")
                    raise Unavailable(f"{message} Check that it runs.{hint}") from None
                should_check = True
                await asyncio.sleep(0.1)
            else:
                self._has_answered = True
                return result

    def _error(self, status: int, body: bytes) -> AliquotError:
        try:
            detail = json.loads(body)["error"]
            return error_for(status, detail["message"], detail["code"])
        except (ValueError, KeyError, TypeError):
            if status in (502, 503, 504):
                return Unavailable(f"A proxy at {self.url} cannot reach the controller ({status}).")
            return Unavailable(
                f"{self.url} answered {status}, and not as version {API_VERSION} of Aliquot's API "
                "does. Check the address, and that both sides have the same major version.",
                code="not-aliquot",
            )


def _is_anothers(headers: Mapping[str, str] | None) -> bool:
    """A request that is only passed on, with its sender's key, is its sender's to repeat."""
    return "Authorization" in (headers or {})


async def _in_slices(content: memoryview) -> AsyncIterator[bytes]:
    """Given bytes, httpx would copy them whole, and keep them until the collector comes."""
    for start in range(0, len(content), _SLICE):
        yield bytes(content[start : start + _SLICE])


def target_of(path: str, query: Mapping[str, object]) -> str:
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return f"{path}?{urlencode(given, errors='surrogateescape')}" if given else path
