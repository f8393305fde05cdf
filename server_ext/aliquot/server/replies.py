"""What the API's handlers and Jupyter's forwarding ones have in common."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Awaitable, Mapping
from contextlib import aclosing
from http import HTTPStatus
from types import TracebackType
from typing import Any

from tornado import web, websocket
from tornado.iostream import StreamClosedError

from aliquot.model.errors import AliquotError, TooLarge, error_for
from aliquot.model.quantities import format_size
from aliquot.model.requests import MAX_REQUEST_BYTES

log = logging.getLogger("aliquot")

# A client sees our answer only once it has finished sending, so read on for a while.
_DISCARDED_BYTES = 64 * MAX_REQUEST_BYTES
_NEVER_A_PAGE = {
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": "sandbox; default-src 'none'",
    "Cache-Control": "no-store",
}
_SLICE = 1 << 18
_INBOX_SIZE = 16
_PROBE_INTERVAL = 1


def error_body(error: AliquotError) -> dict[str, Any]:
    return {"error": {"code": error.code, "message": error.message}}


class JsonErrors(web.RequestHandler):
    def write_error(self, status_code: int, **kwargs: Any) -> None:
        error = kwargs.get("exc_info", (None, None))[1]
        if isinstance(error, web.HTTPError):
            error = error_for(status_code, error.get_message() or HTTPStatus(status_code).phrase)
        elif isinstance(error, AliquotError):
            status_code = error.status
        else:
            error = AliquotError("Aliquot failed unexpectedly. The controller's log says how.")
        self.set_status(status_code)
        if status_code == HTTPStatus.UNAUTHORIZED:
            self.set_header("WWW-Authenticate", "token")
        self.finish(error_body(error))

    def log_exception(
        self,
        typ: type[BaseException] | None,
        value: BaseException | None,
        tb: TracebackType | None,
    ) -> None:
        if not isinstance(value, AliquotError | web.HTTPError):
            log.error("%s %s failed.", self.request.method, self.request.path, exc_info=value)


@web.stream_request_body
class BoundedBody(JsonErrors):
    """Never holds more of a request than the limit."""

    body_limit = MAX_REQUEST_BYTES
    _received = 0
    _body: bytearray | None = None

    def write_error(self, status_code: int, **kwargs: Any) -> None:
        # Tornado hangs up, unannounced, on a request that is answered before it was read.
        self.set_header("Connection", "close")
        super().write_error(status_code, **kwargs)

    def refuse_huge_body(self) -> None:
        declared = self.request.headers.get("Content-Length", "")
        if declared.isdigit() and int(declared[:20]) > _DISCARDED_BYTES:
            raise self._too_large()

    def data_received(self, chunk: bytes) -> None:
        self._received += len(chunk)
        if self._received <= self.body_limit:
            self._body = self._body or bytearray()
            self._body += chunk

    @property
    def body(self) -> bytes:
        """It can be had once: a handler outlives its request, until the collector comes."""
        if self._received > self.body_limit:
            raise self._too_large()
        body, self._body = self._body, None
        return bytes(body or b"")

    async def send_all(
        self, pieces: AsyncGenerator[bytes, None], headers: Mapping[str, str]
    ) -> None:
        """As fast as the client reads. Once begun, only hanging up can say that it failed."""
        async with aclosing(pieces):
            piece = await anext(pieces, None)
            for name, value in {**headers, **_NEVER_A_PAGE}.items():
                self.set_header(name, value)
            try:
                while piece is not None:
                    for start in range(0, len(piece), _SLICE):  # Tornado copies what it is given.
                        self.write(piece[start : start + _SLICE])
                        await self.flush()
                    piece = await anext(pieces, None)
            except (AliquotError, StreamClosedError):
                self.detach().close()

    def _too_large(self) -> TooLarge:
        return TooLarge(
            f"The request is over {format_size(self.body_limit)}. Put long arguments and "
            "variables in a file, and send a file in pieces."
        )


class Conversation(JsonErrors, websocket.WebSocketHandler):
    """A WebSocket served by one coroutine, with back-pressure in both directions."""

    _task: asyncio.Task[None] | None = None

    @property
    def max_message_size(self) -> int:
        return 2 * MAX_REQUEST_BYTES

    def converse(self, talk: Awaitable[None]) -> None:
        self.set_nodelay(True)
        self._inbox: asyncio.Queue[bytes | str] = asyncio.Queue(_INBOX_SIZE)
        self._task = asyncio.ensure_future(talk)
        self._task.add_done_callback(self._hang_up)

    async def receive(self) -> bytes | str:
        return await self._inbox.get()

    async def send(self, message: bytes | str | dict[str, Any]) -> None:
        await self.write_message(message, binary=isinstance(message, bytes))

    async def on_message(self, message: bytes | str) -> None:
        while self._task and not self._task.done():
            if not self._inbox.full():  # Without the task and the timer that waiting takes.
                return self._inbox.put_nowait(message)
            try:
                return await asyncio.wait_for(self._inbox.put(message), _PROBE_INTERVAL)
            except TimeoutError:
                # Tornado reads nothing meanwhile, so only writing shows that the peer has gone.
                try:
                    self.ping(b"")
                except websocket.WebSocketClosedError:
                    self.on_close()
        return None

    def on_close(self) -> None:
        if self._task:
            self._task.cancel()

    def abort(self) -> None:
        """Drop the connection without the closing handshake, which tells clients to come back."""
        stream = getattr(self.ws_connection, "stream", None)
        if stream:
            stream.close()
        self.on_close()

    def _hang_up(self, task: asyncio.Task[None]) -> None:
        while not self._inbox.empty():  # Lets Tornado read on, as far as the closing frame.
            self._inbox.get_nowait()
        error = None if task.cancelled() else task.exception()
        if error and not isinstance(error, OSError | websocket.WebSocketClosedError | AliquotError):
            log.error("%s failed.", self.request.path, exc_info=error)
        self.close(1011 if error else 1000)
