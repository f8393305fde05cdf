"""A further command inside a running container."""

from collections.abc import AsyncGenerator
from contextlib import suppress

from aliquot.engines.containers import calls
from aliquot.engines.containers.channels import Channel
from aliquot.engines.protocol import EngineError
from aliquot.model.frames import Output
from aliquot.model.requests import TerminalSize

_HUNG_UP = 129


class RemoteExec:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._exit_code: int | None = None

    async def write(self, data: bytes) -> None:
        with suppress(EngineError):
            await calls.send(self._channel, data)

    async def resize(self, size: TerminalSize) -> None:
        with suppress(EngineError):
            await calls.send(self._channel, size)

    async def output(self) -> AsyncGenerator[Output, None]:
        while self._exit_code is None:
            try:
                message = await calls.receive(self._channel)
            except EngineError:
                message = _HUNG_UP
            if isinstance(message, bytes):
                yield Output.unpack(message)
            else:
                self._exit_code = message

    async def wait(self) -> int:
        async for _ in self.output():
            pass
        assert self._exit_code is not None
        return self._exit_code

    async def close(self) -> None:
        self._channel.close()
