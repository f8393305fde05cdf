"""The controller's end of a line to a helper."""

from collections.abc import AsyncIterable, Awaitable, Callable
from contextlib import suppress
from typing import Any, Concatenate, ParamSpec, TypeVar

from aliquot.engines.containers import calls
from aliquot.engines.containers.channels import Channel, Closed, Line, splice
from aliquot.engines.containers.helper.service import Service
from aliquot.engines.relay import open_socket

P = ParamSpec("P")
T = TypeVar("T")


class Helper:
    def __init__(self, line: Line) -> None:
        self.line = line

    async def call(
        self, method: Callable[Concatenate[Service, P], Awaitable[T]], *args: P.args, **_: P.kwargs
    ) -> T:
        with self.line.open() as channel:
            await calls.send(channel, [method.__name__, args])
            result: T = await calls.receive(channel)
            return result

    async def open(
        self,
        method: Callable[Concatenate[Service, Channel, P], Awaitable[object]],
        *args: P.args,
        **_: P.kwargs,
    ) -> Channel:
        channel = self.line.open()
        await calls.send(channel, [method.__name__, args])
        return channel


async def upload(channel: Channel, data: AsyncIterable[bytes]) -> Any:
    with channel:
        with suppress(Closed):  # Then its answer says why.
            async for chunk in data:
                await calls.send(channel, chunk)
            await calls.send(channel, None)
        return await calls.receive(channel)


async def to_controller(url: str, channel: Channel) -> None:
    """A helper opens a channel only to carry a member's connection to the controller."""
    with suppress(OSError):
        await splice(channel, *await open_socket(url))
