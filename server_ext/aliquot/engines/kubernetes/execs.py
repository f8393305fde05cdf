"""A command in a pod, with its three streams."""

import asyncio
import json
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import asynccontextmanager, suppress

from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed

from aliquot.engines.kubernetes.api import Api
from aliquot.engines.protocol import Disconnected, EngineError

_INPUT, _OUTPUT, _ERRORS, _STATUS = range(4)
_PIECE = 1 << 18
_ERRORS_KEPT = 4096


class Command:
    def __init__(self, socket: ClientConnection) -> None:
        self._socket = socket
        self._unsent: asyncio.Queue[bytes] = asyncio.Queue()
        self.output, self.errors = asyncio.StreamReader(limit=1 << 20), bytearray()
        self.has_succeeded: bool | None = None
        """None until it is known to have ended."""

    def write(self, data: bytes) -> None:
        """For a writer that bounds itself, as a line does."""
        self._unsent.put_nowait(data)

    async def send(self, data: bytes) -> None:
        for start in range(0, len(data), _PIECE):
            await self._socket.send(bytes([_INPUT]) + data[start : start + _PIECE])

    async def keep_sending(self) -> None:
        with suppress(ConnectionClosed):
            while True:
                await self.send(await self._unsent.get())

    async def keep_receiving(self) -> None:
        try:
            with suppress(ConnectionClosed):
                while True:
                    self._take(await self._socket.recv(decode=False))
        finally:
            self.output.feed_eof()

    def _take(self, message: bytes) -> None:
        stream, data = message[0], message[1:]
        if stream == _OUTPUT:
            self.output.feed_data(data)
        elif stream == _ERRORS:
            self.errors[:] = (self.errors + data)[-_ERRORS_KEPT:]
        elif stream == _STATUS and data:
            status = json.loads(data)
            self.has_succeeded = status.get("status") == "Success"
            self.errors[:] = self.errors or status.get("message", "").encode()


@asynccontextmanager
async def running(api: Api, pod: str, container: str, words: list[str]) -> AsyncIterator[Command]:
    socket = await api.exec(pod, container, words)
    command = Command(socket)
    tasks = [asyncio.create_task(each()) for each in (command.keep_sending, command.keep_receiving)]
    try:
        yield command
    finally:
        for task in tasks:
            task.cancel()
        socket.transport.abort()  # A polite close would wait for a peer that may be gone.


async def output_of(
    api: Api, pod: str, container: str, words: list[str], given: AsyncIterable[bytes] | None = None
) -> bytes:
    """The protocol cannot end the input, so the command must know how much there is."""
    async with running(api, pod, container, words) as command:
        with suppress(ConnectionClosed):
            if given:
                async for chunk in given:
                    await command.send(chunk)
        output = await command.output.read()
    if command.has_succeeded is None:
        raise Disconnected(f"The connection to the pod {pod} broke.")
    if not command.has_succeeded:
        said = command.errors.decode(errors="replace").strip()[-600:]
        raise EngineError(f"A command in the pod {pod} failed: {said}")
    return output
