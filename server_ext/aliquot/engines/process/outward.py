"""Ports on members' loopback at which the controller listens."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress

from aliquot.engines.process.ports import LOOPBACK
from aliquot.engines.protocol import EngineError
from aliquot.engines.relay import Streams

Address = tuple[str, int]


class OutwardPort:
    def __init__(self, is_members: Callable[[Address | None, Address], bool]) -> None:
        """`is_members` judges a connection by its two ends, and may block."""
        self._is_members = is_members
        self._waiting: asyncio.Queue[Streams | None] = asyncio.Queue()
        self._server: asyncio.Server | None = None
        self._opening = asyncio.Lock()

    async def open(self, number: int, new_socket: Callable[[], Awaitable[socket.socket]]) -> None:
        async with self._opening:
            if self._server is None:
                listener = await new_socket()
                try:
                    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
                    listener.bind((LOOPBACK, number))
                    self._server = await asyncio.start_server(self._admit, sock=listener)
                except BaseException:
                    listener.close()
                    raise

    async def accept(self) -> Streams:
        if (streams := await self._waiting.get()) is None:
            self._waiting.put_nowait(None)
            raise EngineError("The member has been removed.")
        return streams

    def close(self) -> None:
        if self._server:
            self._server.close()
        while not self._waiting.empty():
            if streams := self._waiting.get_nowait():
                streams[1].close()
        self._waiting.put_nowait(None)

    async def _admit(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        ends = writer.get_extra_info("peername"), writer.get_extra_info("sockname")
        with suppress(EngineError, OSError):
            is_members = await asyncio.to_thread(self._is_members, *ends)
            if is_members and self._server and self._server.is_serving():
                writer.get_extra_info("socket").setsockopt(
                    socket.IPPROTO_TCP, socket.TCP_NODELAY, True
                )
                return self._waiting.put_nowait((reader, writer))
        return writer.close()
