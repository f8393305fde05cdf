"""Members' copies of vfolders, through their nodes' helpers."""

from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from aliquot.engines.containers import calls
from aliquot.engines.containers.contact import Contact
from aliquot.engines.containers.helper.service import Service
from aliquot.engines.containers.nodes import Nodes
from aliquot.engines.containers.remote import Helper, upload
from aliquot.engines.protocol import CopyRef, MemberRef, Opened, Seeded
from aliquot.storage.tree import Entry

T = TypeVar("T")


class RemoteCopies:
    """What begins a round waits through a break. The rest fails, and the round is redone."""

    def __init__(self, nodes: Nodes[Any]) -> None:
        self._nodes = nodes

    async def make(self, copy: CopyRef) -> None:
        await self._patiently(copy.member, lambda helper: helper.call(Service.make_copy, copy))

    async def seed(self, copy: CopyRef, folder: str) -> Sequence[Seeded]:
        """The member's own helper must not see the cache. So one that sees this version does it."""
        node: Contact = self._nodes[copy.member.node].now()
        async with node.visitor(copy.member, folder) as helper:
            with await helper.open(Service.seed_copy, copy) as channel:
                return await calls.receive_all(channel)

    async def scan(self, copy: CopyRef, is_last: bool) -> Sequence[Entry]:
        async def work(helper: Helper) -> list[Entry]:
            with await helper.open(Service.scan_copy, copy, is_last) as channel:
                return await calls.receive_all(channel)

        return await self._patiently(copy.member, work)

    @asynccontextmanager
    async def open(self, copy: CopyRef, path: str) -> AsyncIterator[Opened]:
        with await (await self._helper(copy)).open(Service.read_copy, copy, path) as channel:
            entry, is_being_written = await calls.receive(channel)
            yield Opened(entry, is_being_written, calls.chunks(channel))

    async def write(
        self, copy: CopyRef, like: Entry, replaced: str | None, content: AsyncIterable[bytes]
    ) -> Entry:
        channel = await (await self._helper(copy)).open(Service.write_copy, copy, like, replaced)
        entry: Entry = await upload(channel, content)
        return entry

    async def remove(self, copy: CopyRef, path: str, version: str) -> None:
        await (await self._helper(copy)).call(Service.remove_from_copy, copy, path, version)

    async def discard(self, member: MemberRef) -> None:
        await self._patiently(member, lambda helper: helper.call(Service.discard_copies, member))

    async def _helper(self, copy: CopyRef) -> Helper:
        node: Contact = self._nodes[copy.member.node].now()
        return await node.keeper_of(copy.member)

    async def _patiently(self, member: MemberRef, work: Callable[[Helper], Awaitable[T]]) -> T:
        async def on(node: Contact) -> T:
            return await work(await node.keeper_of(member))

        return await self._nodes[member.node].patiently(on)
