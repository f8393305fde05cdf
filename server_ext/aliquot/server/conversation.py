"""WebSockets, for the API's handlers and for Jupyter's forwarding ones."""

import asyncio
import logging
from collections.abc import Awaitable
from typing import Any

from tornado import websocket

from aliquot.model.errors import AliquotError
from aliquot.model.requests import MAX_REQUEST_BYTES
from aliquot.server.replies import JsonErrors

log = logging.getLogger("aliquot")

_INBOX_SIZE = 16
_PROBE_INTERVAL = 1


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
