"""A local TCP port that leads to a member's port, through the API."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress

from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed

from aliquot.client.loopback import is_own_connection
from aliquot.model.errors import AliquotError, Conflict

LOOPBACK = "127.0.0.1"

_CHUNK = 1 << 18

Hook = Callable[[], Awaitable[None]]


class LocalPort:
    """Each connection gets a tunnel of its own, so reconnecting follows a moved controller.

    It acts with its user's key, so other accounts of this machine are turned away.
    """

    def __init__(
        self, connect: Callable[[], Awaitable[ClientConnection]], before_sending: Hook | None = None
    ) -> None:
        self._before_sending = before_sending
        self._connect = connect
        self._server: asyncio.Server | None = None
        self._relays: set[asyncio.Task[None]] = set()

    async def open(self, port: int = 0) -> int:
        try:
            self._server = await asyncio.start_server(self._accept, LOOPBACK, port)
        except OSError as error:
            cause = os.strerror(error.errno or 0)
            raise Conflict(f"Cannot listen on the port {port}: {cause}. Choose another.") from None
        return int(self._server.sockets[0].getsockname()[1])

    async def close(self) -> None:
        if self._server:
            self._server.close()
        for relay in self._relays:
            relay.cancel()
        await asyncio.gather(*self._relays, return_exceptions=True)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        relay = asyncio.create_task(self._relay(reader, writer))
        self._relays.add(relay)
        relay.add_done_callback(self._relays.discard)

    async def _relay(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            ends = writer.get_extra_info("peername"), writer.get_extra_info("sockname")
            if not await asyncio.to_thread(is_own_connection, *ends):
                return
            async with await self._connect() as socket:
                sending = asyncio.create_task(_send(reader, socket, self._before_sending))
                try:
                    while True:
                        writer.write(await socket.recv(decode=False))
                        await writer.drain()
                finally:
                    sending.cancel()
        except (AliquotError, ConnectionClosed, OSError):
            pass  # To the local side this is a refused or closed connection, as it would be.
        finally:
            writer.close()


async def _send(
    reader: asyncio.StreamReader, socket: ClientConnection, before: Hook | None
) -> None:
    with suppress(ConnectionClosed):
        try:
            while data := await reader.read(_CHUNK):
                if before:
                    await before()
                await socket.send(data)
            await socket.send(b"")  # End of input; the answer may still be coming.
        except OSError:
            await socket.close()
