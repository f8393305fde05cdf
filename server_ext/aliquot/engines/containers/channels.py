"""Many conversations over one byte stream, none of which can hold up another.

A frame is a channel's number, a kind, a length and the data. A sender may be a window ahead of what
its peer has taken, so the stream itself is always read.
"""

import asyncio
import itertools
import struct
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from enum import IntEnum
from typing import Self

from aliquot.engines.protocol import Disconnected, EngineError

_HEADER = struct.Struct("!IBI")
_WINDOW = 4 << 20
_LARGEST_FRAME = 64 << 20
_BEAT_INTERVAL = 1


class Closed(EngineError):
    """The peer has left this one conversation."""


class _Kind(IntEnum):
    OPEN = 1
    DATA = 2
    TAKEN = 3
    CLOSE = 4
    BEAT = 5


class Channel:
    def __init__(self, line: "Line", number: int) -> None:
        self._line, self._number = line, number
        self._inbox: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._credit, self._taken = _WINDOW, 0
        self._has_credit = asyncio.Event()
        self.ending: asyncio.Future[EngineError] = asyncio.get_running_loop().create_future()

    async def send(self, data: bytes) -> None:
        while self._credit <= 0 and not self.ending.done():
            self._has_credit.clear()
            await self._has_credit.wait()
        if self.ending.done():
            raise self.ending.result()
        self._credit -= len(data)
        self._line.write(self._number, _Kind.DATA, data)

    async def receive(self) -> bytes:
        """What arrived before the channel ended can still be had."""
        if (data := await self._inbox.get()) is None:
            self._inbox.put_nowait(None)
            raise self.ending.result()
        self._taken += len(data)
        if self._taken >= _WINDOW // 4:
            self._line.write(self._number, _Kind.TAKEN, self._taken.to_bytes(4))
            self._taken = 0
        return data

    def close(self) -> None:
        if not self.ending.done():
            self._line.write(self._number, _Kind.CLOSE, b"")
            self.end(Closed("The conversation is over."))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def deliver(self, kind: int, data: bytes) -> None:
        if kind == _Kind.DATA:
            self._inbox.put_nowait(data)
        elif kind == _Kind.TAKEN:
            self._credit += int.from_bytes(data)
            self._has_credit.set()
        else:
            self.end(Closed("The node has ended the conversation."))

    def end(self, error: EngineError) -> None:
        del self._line.channels[self._number]
        self.ending.set_result(error)
        self._inbox.put_nowait(None)
        self._has_credit.set()


class Line:
    """Either side opens channels: one with odd numbers, and the other with even ones."""

    def __init__(
        self,
        read: Callable[[int], Awaitable[bytes]],
        write: Callable[[bytes], None],
        answer: Callable[[Channel], Awaitable[None]],
        first_number: int,
    ) -> None:
        self._read, self._write, self._answer = read, write, answer
        self._numbers = itertools.count(first_number, 2)
        self._answering: set[asyncio.Future[None]] = set()
        self._is_broken = False
        self.channels: dict[int, Channel] = {}
        self.last_heard = time.monotonic()

    def open(self) -> Channel:
        if self._is_broken:
            raise _broken()
        number = next(self._numbers)
        self.write(number, _Kind.OPEN, b"")
        return self.channels.setdefault(number, Channel(self, number))

    def write(self, number: int, kind: _Kind, data: bytes) -> None:
        if not self._is_broken:
            self._write(_HEADER.pack(number, kind, len(data)) + data)

    async def run(self) -> None:
        """Returns when the stream ends."""
        beating = asyncio.create_task(self._beat())
        try:
            with suppress(OSError, EOFError):
                while True:
                    number, kind, length = _HEADER.unpack(await self._read(_HEADER.size))
                    if length > _LARGEST_FRAME:
                        return
                    self._dispatch(number, kind, await self._read(length))
        finally:
            self._is_broken = True
            for task in (beating, *self._answering):
                task.cancel()
            for channel in list(self.channels.values()):
                channel.end(_broken())

    async def settle(self, patience: float) -> None:
        """After `run`: let the answers that it has cancelled clean up."""
        if self._answering:
            await asyncio.wait(self._answering, timeout=patience)

    def _dispatch(self, number: int, kind: int, data: bytes) -> None:
        self.last_heard = time.monotonic()
        if kind == _Kind.OPEN:
            channel = self.channels[number] = Channel(self, number)
            task = asyncio.ensure_future(self._answer(channel))
            self._answering.add(task)
            task.add_done_callback(self._answering.discard)
            task.add_done_callback(lambda _: channel.close())
        elif number in self.channels:
            self.channels[number].deliver(kind, data)

    async def _beat(self) -> None:
        while True:
            self.write(0, _Kind.BEAT, b"")
            await asyncio.sleep(_BEAT_INTERVAL)


def _broken() -> Disconnected:
    return Disconnected("The connection to the node broke.")


async def splice(
    channel: Channel, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    """Carry a stream both ways, until both have ended. An empty message ends one."""

    async def outwards() -> None:
        with suppress(EngineError):
            try:
                while data := await reader.read(1 << 18):
                    await channel.send(data)
                await channel.send(b"")
            except OSError:
                channel.close()

    sending = asyncio.create_task(outwards())
    try:
        with suppress(OSError, EngineError):
            while data := await channel.receive():
                writer.write(data)
                await writer.drain()
            writer.write_eof()
            channel.ending.add_done_callback(lambda _: sending.cancel())
            await asyncio.wait([sending])
    finally:
        sending.cancel()
        writer.close()
        channel.close()
