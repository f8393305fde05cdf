"""The output of all a session's members as one stream."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import TypeVar

from aliquot.client.api import Api
from aliquot.model.frames import Output, Stream
from aliquot.model.views import SessionView

T = TypeVar("T")

LONGEST_LINE = 1 << 16


async def of_attempt(
    api: Api,
    session: SessionView,
    attempt: int,
    *,
    member: str | None = None,
    tail: int | None = None,
    follow: bool = False,
) -> AsyncGenerator[Output, None]:
    """With several members, each line is whole and begins with its member's name."""
    hosts = [member] if member else session.requested.hosts
    sources = [
        api.output(session.id, attempt=attempt, member=h, tail=tail, follow=follow) for h in hosts
    ]
    if len(hosts) > 1:
        sources = [_labelled(source, host) for source, host in zip(sources, hosts, strict=True)]
    for source in [merged(sources)] if follow and len(hosts) > 1 else sources:
        async with aclosing(source):
            async for piece in source:
                yield piece


async def _labelled(
    source: AsyncGenerator[Output, None], host: str
) -> AsyncGenerator[Output, None]:
    label = f"[{host}] ".encode()
    unfinished: dict[Stream, bytes] = defaultdict(bytes)
    async with aclosing(source):
        async for piece in source:
            *lines, rest = (unfinished[piece.stream] + piece.data).split(b"\n")
            if len(rest) > LONGEST_LINE:
                lines, rest = [*lines, rest], b""
            unfinished[piece.stream] = rest
            if lines:
                yield replace(piece, data=b"".join(label + line + b"\n" for line in lines))
    for stream, rest in unfinished.items():
        if rest:
            yield replace(piece, stream=stream, data=label + rest + b"\n")


async def merged(sources: Sequence[AsyncGenerator[T, None]]) -> AsyncGenerator[T, None]:
    reading = {asyncio.ensure_future(anext(source, None)): source for source in sources}
    try:
        while reading:
            done, _ = await asyncio.wait(reading, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                source = reading.pop(task)
                if (piece := task.result()) is not None:
                    reading[asyncio.ensure_future(anext(source, None))] = source
                    yield piece
    finally:
        for task in reading:
            task.cancel()
        await asyncio.gather(*reading, return_exceptions=True)
        for source in sources:
            await source.aclose()
