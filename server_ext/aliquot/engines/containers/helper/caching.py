"""The helper's methods for its node's cache."""

import asyncio
import itertools
import os
import struct
from collections.abc import Sequence
from pathlib import Path

from aliquot.engines.cache.local import LocalCache
from aliquot.engines.cache.protocol import Admission, Survey, Version
from aliquot.engines.containers import calls, runtime
from aliquot.engines.containers.channels import Channel
from aliquot.engines.copies import LocalCopies
from aliquot.engines.protocol import CopyRef
from aliquot.engines.tasks import cancel_all
from aliquot.storage.tree import Entry

SEED = "/seed"
"""Where a helper that fills a copy has the version."""
BLOCK_HEADER = struct.Struct("!II")
"""Of the answer to a question for a block: the question's number, and an error's or 0."""


class CacheService:
    _cache: LocalCache

    async def survey_cache(self) -> Survey:
        return await self._cache.survey()

    async def admit(self, channel: Channel, wanted: Version, keep: Sequence[str]) -> Admission:
        manifest = b"".join([chunk async for chunk in calls.chunks(channel)])
        return await self._cache.admit(wanted, manifest, keep)

    async def fill_cache(self, channel: Channel, version: str) -> None:
        await self._cache.fill(version, calls.chunks(channel))

    async def serve_blocks(self, channel: Channel, version: str) -> None:
        """It sends questions for blocks, and numbers of bytes that it had itself."""
        supplier = _FarSupplier(channel)
        listening = asyncio.create_task(supplier.listen())
        try:
            await self._cache.serve(version, supplier)
        finally:
            await cancel_all([listening])

    async def unpin(self, versions: Sequence[str]) -> None:
        await self._cache.unpin(versions)

    async def remove_from_cache(self, versions: Sequence[str]) -> None:
        await self._cache.remove(versions)

    async def seed_copy(self, channel: Channel, copy: CopyRef) -> None:
        """This alone needs no `begin`."""
        copies = LocalCopies(Path(runtime.STATE), lambda _member: False)
        await calls.send_all(channel, await copies.seed(copy, SEED))


class _FarSupplier:
    def __init__(self, channel: Channel) -> None:
        self._channel, self._numbers = channel, itertools.count()
        self._asked: dict[int, asyncio.Future[bytes]] = {}

    async def listen(self) -> None:
        async for message in calls.chunks(self._channel):
            number, error = BLOCK_HEADER.unpack_from(message)
            if (answer := self._asked.pop(number, None)) and not answer.done():
                if error:
                    answer.set_exception(OSError(error, os.strerror(error)))
                else:
                    answer.set_result(message[BLOCK_HEADER.size :])

    async def fetch(self, file: Entry, start: int, count: int) -> bytes:
        number = next(self._numbers) % 2**32
        self._asked[number] = answer = asyncio.Future[bytes]()
        await calls.send(self._channel, [number, file, start, count])
        return await answer

    async def note_hits(self, size: int) -> None:
        await calls.send(self._channel, size)
