"""The notebook's end of the line to one member, through the tunnel."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed

from aliquot.client.api import Api
from aliquot.model.errors import AliquotError
from aliquot.model.requests import MAIN_PORT
from aliquot.programs.frames import Header
from aliquot.programs.line import Line

_SLICE = 1 << 19
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1


async def keep_connected(
    api: Api,
    session_id: str,
    host: str,
    line: Line,
    on_message: Callable[[Header, bytes], None],
    on_loss: Callable[[], None],
) -> None:
    """Until it is cancelled. `on_loss` is called after each try that has failed or ended."""
    pause = _FIRST_PAUSE
    while True:
        with suppress(AliquotError, ConnectionClosed, OSError):
            async with await api.tunnel(session_id, MAIN_PORT, host) as socket:
                pause = _FIRST_PAUSE
                await _talk(socket, line, on_message)
        on_loss()
        await asyncio.sleep(pause)
        pause = min(1.3 * pause, _LONGEST_PAUSE)


async def _talk(
    socket: ClientConnection, line: Line, on_message: Callable[[Header, bytes], None]
) -> None:
    unread, unsent = b"", asyncio.Queue[bytes]()

    async def read(count: int) -> bytes:
        nonlocal unread
        while len(unread) < count:
            unread += await socket.recv(decode=False)
        data, unread = unread[:count], unread[count:]
        return data

    async def send() -> None:
        with suppress(ConnectionClosed):
            while data := await unsent.get():
                for start in range(0, len(data), _SLICE):
                    await socket.send(data[start : start + _SLICE])

    sending = asyncio.create_task(send())
    try:
        await line.call(read, unsent.put_nowait)
        while True:
            for header, body in line.feed(unread):
                on_message(header, body)
            unread = await socket.recv(decode=False)
    finally:
        line.hang_up()
        sending.cancel()
