"""WebSockets, for the API's handlers and for Jupyter's forwarding ones."""

import asyncio
import json
import logging
from collections.abc import Awaitable
from typing import Any

from tornado import iostream, websocket
from websockets.frames import Frame, Opcode

from aliquot.model.errors import AliquotError
from aliquot.model.requests import MAX_REQUEST_BYTES
from aliquot.server.replies import JsonErrors

log = logging.getLogger("aliquot")

_INBOX_SIZE = 16
_PROBE_INTERVAL = 1
_MOST_GATHERED = 1 << 16


def _encoded(message: bytes | str | dict[str, Any]) -> tuple[Opcode, bytes]:
    if isinstance(message, bytes):
        return Opcode.BINARY, message
    return Opcode.TEXT, (message if isinstance(message, str) else json.dumps(message)).encode()


class Conversation(JsonErrors, websocket.WebSocketHandler):
    """A WebSocket served by one coroutine, with back-pressure in both directions."""

    _task: asyncio.Task[None] | None = None

    @property
    def max_message_size(self) -> int:
        return 2 * MAX_REQUEST_BYTES

    def converse(self, talk: Awaitable[None]) -> None:
        self.set_nodelay(True)
        self._inbox: asyncio.Queue[bytes | str] = asyncio.Queue(_INBOX_SIZE)
        self._gathered: list[bytes] = []
        self._gathered_size = 0
        self._is_amid_message = False
        self._task = asyncio.ensure_future(talk)
        self._task.add_done_callback(self._hang_up)

    async def receive(self) -> bytes | str:
        return await self._inbox.get()

    async def send(self, message: bytes | str | dict[str, Any], *, goes_on: bool = False) -> None:
        """If it `goes_on`, the peer gets it and the next as one message.

        Short texts in a row leave in one write, which costs more than making an event does.
        """
        if (stream := self._open_stream) is None:
            raise websocket.WebSocketClosedError
        kind, data = _encoded(message)
        frame = Frame(Opcode.CONT if self._is_amid_message else kind, data, fin=not goes_on)
        self._is_amid_message = goes_on
        self._gathered.append(frame.serialize(mask=False))
        self._gathered_size += len(self._gathered[-1])
        if isinstance(message, bytes) or self._gathered_size >= _MOST_GATHERED:
            self._write_gathered()
            await asyncio.sleep(0)  # A source that never waits must not hold the loop.
        elif len(self._gathered) == 1:
            asyncio.get_running_loop().call_soon(self._write_gathered)
        if stream.writing():
            await stream.write(b"")  # Returns when all before it has gone.

    @property
    def _open_stream(self) -> iostream.IOStream | None:
        line = self.ws_connection
        return None if line is None or line.is_closing() else line.stream

    def _write_gathered(self) -> None:
        frames, self._gathered, self._gathered_size = self._gathered, [], 0
        if frames and (stream := self._open_stream):
            stream.write(b"".join(frames))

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
        if self._task:
            self._write_gathered()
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
        self._write_gathered()
        code, stream = 1011 if error else 1000, self._open_stream
        if stream and stream.writing() and not task.cancelled():
            # Five seconds after closing, Tornado drops what a slow reader has not taken.
            stream.write(b"").add_done_callback(lambda _: self.close(code))
        else:
            self.close(code)
