"""A handler that passes any request on, and its answer back, without holding either whole."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, closing, suppress

from tornado import iostream, web

from aliquot.model import http
from aliquot.server.replies import JsonErrors

_REMEMBERED = 16 << 20
_ANY_SIZE = 1 << 60
_CHUNK = 1 << 16


class ArrivingBody:
    """A small one is remembered, so that it can be sent again."""

    def __init__(self) -> None:
        self._queue: asyncio.Queue[bytes] = asyncio.Queue(4)
        self._taken: list[bytes] = []
        self._size, self._is_whole, self._is_wanted = 0, False, True

    @property
    def can_repeat(self) -> bool:
        return self._size <= _REMEMBERED

    async def put(self, piece: bytes) -> None:
        """An empty one ends it."""
        if self._is_wanted:
            await self._queue.put(piece)

    def discard_the_rest(self) -> None:
        self._is_wanted = False
        while not self._queue.empty():
            self._queue.get_nowait()

    async def pieces(self) -> AsyncIterator[bytes]:
        for piece in list(self._taken):
            yield piece
        while not self._is_whole and (piece := await self._queue.get()):
            self._size += len(piece)
            self._taken.append(piece)
            if not self.can_repeat:
                self._taken.clear()
            yield piece
        self._is_whole = True


@web.stream_request_body
class Passage(JsonErrors, ABC):
    """Its subclasses say where a request goes."""

    _body: ArrivingBody | None = None
    _passing: "asyncio.Task[None] | None" = None
    _has_begun = False

    @abstractmethod
    def pass_on(self, asked: http.Asked) -> AbstractAsyncContextManager[http.Answer]: ...

    def begin(self, target: str) -> None:
        """Call it in `prepare`, once the request is known to be allowed."""
        http.check_target(target)
        given = self.request.headers
        headers = http.end_to_end(given.get_all())
        if "Transfer-Encoding" in given or given.get("Content-Length", "0") != "0":
            self._body = ArrivingBody()
            self.request.connection.set_max_body_size(_ANY_SIZE)  # type: ignore[union-attr]
        self._has_all = asyncio.Event()
        asked = http.Asked(self.request.method or "GET", target, headers, self._body)
        self._passing = asyncio.create_task(self._pass(asked))

    async def data_received(self, chunk: bytes) -> None:
        if self._body and chunk:
            await self._body.put(chunk)

    async def answer(self, *_arguments: str, **_path: str) -> None:
        assert self._passing
        if self._body:
            await self._body.put(b"")
        self._has_all.set()
        await asyncio.wait([self._passing])
        if self._passing.cancelled():
            self._hang_up()
        elif error := self._passing.exception():
            if not self._has_begun:
                raise error
            self._hang_up()  # Nothing else can say that it failed.

    get = head = post = put = patch = delete = options = answer

    def abort(self) -> None:
        if self._passing:
            self._passing.cancel()

    def on_connection_close(self) -> None:
        super().on_connection_close()
        self.abort()

    def compute_etag(self) -> None:
        return None

    def write_error(self, status_code: int, **kwargs: object) -> None:
        self.set_header(http.FAILURE, "1")
        self.set_header("Connection", "close")
        super().write_error(status_code, **kwargs)

    async def _pass(self, asked: http.Asked) -> None:
        try:
            async with self.pass_on(asked) as answer:
                if self._body:
                    self._body.discard_the_rest()
                await self._has_all.wait()
                self._has_begun = True
                await (self._splice(answer) if answer.upgraded else self._relay(answer))
        finally:
            if self._body:
                self._body.discard_the_rest()

    async def _relay(self, answer: http.Answer) -> None:
        self.set_status(answer.status)
        for name in list(self._headers):  # Jupyter's are for its own pages.
            self.clear_header(name)
        for name, value in answer.headers:
            self.add_header(name, value)
        if "Content-Length" not in self._headers:
            await self.flush()
        async for piece in answer.pieces:
            self.write(piece)
            await self.flush()
        await self.flush()

    async def _splice(self, answer: http.Answer) -> None:
        """A WebSocket's frames go through unread, with whatever its two ends have agreed on."""
        far = answer.upgraded
        assert far

        async def inward() -> None:
            with suppress(Exception):  # Either side has gone.
                while True:
                    await far.write(await near.read_bytes(_CHUNK, partial=True))

        async def outward() -> None:
            with suppress(Exception):
                head = "".join(f"{name}: {value}\r\n" for name, value in answer.headers)
                data = f"HTTP/1.1 101 Switching Protocols\r\n{head}\r\n".encode("latin-1")
                while data:
                    await near.write(data)
                    data = await far.read(_CHUNK)

        self.set_status(101)
        near: iostream.IOStream = self.detach()
        with closing(near):
            near.set_nodelay(True)
            ways = [asyncio.create_task(way()) for way in (inward, outward)]
            try:
                await asyncio.wait(ways, return_when=asyncio.FIRST_COMPLETED)
            finally:
                for way in ways:
                    way.cancel()

    def _hang_up(self) -> None:
        if not self._finished:
            with suppress(AssertionError):  # It is closed already.
                self.detach().close()
