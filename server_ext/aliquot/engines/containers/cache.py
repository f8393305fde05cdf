"""A node's cache, through the helper of the controller's own account."""

import asyncio
import errno
from collections.abc import AsyncIterable, AsyncIterator, Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any

from aliquot.engines.cache.protocol import Admission, Supplier, Survey, Version
from aliquot.engines.containers import calls, runtime
from aliquot.engines.containers.channels import Channel
from aliquot.engines.containers.contact import Contact
from aliquot.engines.containers.helper.caching import BLOCK_HEADER
from aliquot.engines.containers.helper.service import Service
from aliquot.engines.containers.link import Link
from aliquot.engines.containers.remote import upload
from aliquot.engines.protocol import EngineError
from aliquot.storage.tree import PIECE, Entry


class RemoteCache:
    """What begins some work waits through a break. The rest fails, and the work is redone."""

    def __init__(self, link: Link[Any]) -> None:
        self._link = link

    async def survey(self) -> Survey:
        node: Contact = await self._link.soon()
        found = await node.helper.call(Service.survey_cache)
        return replace(found, versions=[_on_the_host(each, node) for each in found.versions])

    async def admit(self, wanted: Version, manifest: bytes, keep: Collection[str]) -> Admission:
        async def pieces() -> AsyncIterator[bytes]:
            for start in range(0, len(manifest), PIECE):
                yield manifest[start : start + PIECE]

        async def work(node: Contact) -> Admission:
            channel = await node.helper.open(Service.admit, wanted, list(keep))
            found: Admission = await upload(channel, pieces())
            return replace(found, version=_on_the_host(found.version, node))

        return await self._link.patiently(work)

    async def fill(self, version: str, content: AsyncIterable[bytes]) -> None:
        await upload(await self._link.now().helper.open(Service.fill_cache, version), content)

    async def serve(self, version: str, supplier: Supplier) -> None:
        answers: set[asyncio.Task[None]] = set()
        with await self._link.now().helper.open(Service.serve_blocks, version) as channel:
            try:
                while True:
                    if isinstance(said := await calls.receive(channel), int):
                        await supplier.note_hits(said)
                    else:
                        answers.add(task := asyncio.create_task(_answer(channel, supplier, *said)))
                        task.add_done_callback(answers.discard)
            finally:
                for task in answers:
                    task.cancel()

    async def unpin(self, versions: Collection[str]) -> None:
        await self._link.now().helper.call(Service.unpin, list(versions))

    async def remove(self, versions: Collection[str]) -> None:
        await self._link.now().helper.call(Service.remove_from_cache, list(versions))


async def _answer(
    channel: Channel, supplier: Supplier, number: int, file: Entry, start: int, count: int
) -> None:
    try:
        message = BLOCK_HEADER.pack(number, 0) + await supplier.fetch(file, start, count)
    except OSError as error:
        message = BLOCK_HEADER.pack(number, error.errno or errno.EIO)
    with suppress(EngineError):
        await calls.send(channel, message)


def _on_the_host(version: Version, node: Contact) -> Version:
    """A tier with a path of its own has the same in the helper."""
    if (inner := version.folder.removeprefix(f"{runtime.STATE}/cache/")) == version.folder:
        return version
    return replace(version, folder=f"{node.state_path}/cache/{inner}")
