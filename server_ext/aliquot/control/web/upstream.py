"""One HTTP server inside a member, reached through its engine."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

import httpcore

from aliquot.control.web.last_words import LastWords
from aliquot.engines.relay import Streams
from aliquot.model import http
from aliquot.model.errors import Conflict, Unavailable

# Servers hang up on an idle connection after as little as two seconds, and a request that
# crosses that would be lost.
_IDLE_FOR = 1.0


class Unreached(Unavailable):
    """Nothing of the request was sent."""

    code = "not-answering"


class BrokenOff(Unavailable):
    code = "broken-off"


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (httpcore.NetworkError, httpcore.ProtocolError) as error:
        raise BrokenOff(
            f"It broke off, or does not speak HTTP: {error}".rstrip(".") + "."
        ) from None


class _Stream(httpcore.AsyncNetworkStream):
    def __init__(self, streams: Streams) -> None:
        self._reader, self._writer = streams
        self._last_words = LastWords(self._writer.transport)
        self._was_cut_short = False

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        try:
            data = await self._reader.read(max_bytes)
        except OSError as error:
            raise httpcore.ReadError(error) from None
        # A server that has not read all of a request can end its answer in no other way.
        if not data and self._last_words.reset and not self._was_cut_short:
            raise httpcore.ReadError(self._last_words.reset)
        return data

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        try:
            self._writer.write(buffer)
            await self._writer.drain()
        except (OSError, RuntimeError) as error:
            self._was_cut_short = True
            raise httpcore.WriteError(error) from None

    async def aclose(self) -> None:
        self._writer.close()

    def get_extra_info(self, info: str) -> Any:
        is_closed = self._reader.at_eof() or self._writer.is_closing()
        return is_closed if info == "is_readable" else None


class Upstream(httpcore.AsyncNetworkBackend):
    def __init__(self, connect: Callable[[], Awaitable[Streams]]) -> None:
        self._connect = connect
        self._pool = httpcore.AsyncConnectionPool(
            max_connections=None,
            max_keepalive_connections=None,
            keepalive_expiry=_IDLE_FOR,
            network_backend=self,
        )

    async def connect_tcp(self, *_where: Any, **_how: Any) -> httpcore.AsyncNetworkStream:
        try:
            return _Stream(await self._connect())
        except Conflict as error:
            raise Unreached(error.message) from None

    async def accepts(self) -> None:
        await (await self.connect_tcp()).aclose()

    @asynccontextmanager
    async def ask(self, asked: http.Asked, host: str = "localhost") -> AsyncIterator[http.Answer]:
        url = httpcore.URL(scheme="http", host="member", target=asked.target.encode("latin-1"))
        headers = http.encoded([("Host", host), *asked.headers])
        content = asked.body.pieces() if asked.body else None
        request = self._pool.stream(asked.method, url, headers=headers, content=content)

        async def pieces() -> AsyncIterator[bytes]:
            with _explained():
                async for piece in response.aiter_stream():
                    yield piece

        with _explained():
            async with request as response:
                upgraded = response.extensions["network_stream"] if response.status == 101 else None
                headers_back = http.end_to_end(http.decoded(response.headers))
                yield http.Answer(response.status, headers_back, pieces(), upgraded)
                if response.status >= 500:  # Uvicorn hangs up after an exception, unannounced.
                    await response.extensions["network_stream"].aclose()

    def close(self) -> None:
        """Answers that are under way are broken off."""
        task = asyncio.ensure_future(self._pool.aclose())
        _closing.add(task)
        task.add_done_callback(_closing.discard)


_closing: set["asyncio.Task[None]"] = set()
