"""Carrying a connection on to another."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import unquote

from aliquot.client.sockets import short_path

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]

_relaying: set[asyncio.Task[object]] = set()
"""Once its near side has sent all, nothing else keeps a relay from the garbage collector."""


async def open_socket(url: str) -> Streams:
    with short_path(Path(unquote(url.removeprefix("unix://")))) as address:
        return await asyncio.open_unix_connection(address)


async def relay(
    connect: Callable[[], Awaitable[Streams]],
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
) -> None:
    """Until the far side has ended."""
    if task := asyncio.current_task():
        _relaying.add(task)
        task.add_done_callback(_relaying.discard)
    with suppress(OSError), closing(writer):
        far_reader, far_writer = await connect()
        sending = asyncio.create_task(_copy(reader, far_writer))
        try:
            await _copy(far_reader, writer)
        finally:
            sending.cancel()
            far_writer.close()


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while data := await reader.read(1 << 18):
            writer.write(data)
            await writer.drain()
    with suppress(OSError, RuntimeError):  # It may be closed already.
        writer.write_eof()
