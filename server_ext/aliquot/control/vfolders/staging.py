"""Getting a member's mounts ready. Each step can be repeated, by this controller or a later one."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from aliquot.control.access import Principal
from aliquot.control.inventory import ref_of
from aliquot.control.vfolders.binding import Binding
from aliquot.control.vfolders.exchange import Tally
from aliquot.control.vfolders.fetching import Fetch
from aliquot.control.vfolders.journal import Header, Journal
from aliquot.control.vfolders.mounted import Mounted
from aliquot.db.records import MemberRecord, SessionRecord
from aliquot.engines.protocol import Disconnected, EngineError, MemberRef, MountSpec, NodeLost
from aliquot.model.errors import AliquotError
from aliquot.model.quantities import format_size
from aliquot.model.states import Reason

T = TypeVar("T")

_PAUSE = 1
_QUIET = 1
"""A copy that takes less is not reported."""


class Staging:
    def __init__(
        self, mounted: Mounted, binding: Binding, principal_of: Callable[[str], Principal]
    ) -> None:
        self._mounted, self._binding, self._principal_of = mounted, binding, principal_of

    async def plan(self, record: SessionRecord, member: MemberRecord) -> tuple[MountSpec, ...]:
        """Once made, a plan stands for the attempt. Its copies exist, and may be empty."""
        if not record.spec.mounts:
            return ()
        journal = self._mounted.get(ref_of(record, member))
        if journal is None and record.run > 1:
            raise EngineError("The journal of its mounts is missing from the state folder.")
        journal = journal or await _as_step(partial(self._begin, record, member))
        if not journal.header.is_staged:
            await _as_step(partial(self._empty, journal))
        return journal.header.specs

    async def fill(self, ref: MemberRef, report: Callable[[str], None]) -> None:
        if (journal := self._mounted.get(ref)) and not journal.header.is_staged:
            await _as_step(partial(self._fill, journal, report))

    async def _begin(self, record: SessionRecord, member: MemberRecord) -> Journal:
        owner, mounts = self._principal_of(record.owner), record.spec.mounts
        specs = [await self._binding.spec_for(owner, record, member.node, each) for each in mounts]
        ref = ref_of(record, member)
        return await self._mounted.add(Header(ref, member.engine, record.owner, mounts, (*specs,)))

    async def _empty(self, journal: Journal) -> None:
        for exchange in self._mounted.exchanges(journal, journal.copies, Tally()):
            await exchange.copies.make(exchange.copy)
            exchange.bases.clear()

    async def _fill(self, journal: Journal, report: Callable[[str], None]) -> None:
        clock, done, total = asyncio.get_running_loop().time, 0, 0
        began, node = clock(), journal.header.member.node

        def progress(size: int) -> None:
            nonlocal done
            done += size
            if clock() - began > _QUIET:
                report(f"Copying vfolders to {node}: {format_size(done)} of {format_size(total)}.")

        async with journal.turn:
            await self._empty(journal)
            exchanges = self._mounted.exchanges(journal, journal.copies, Tally(), progress)
            fetches = list(map(Fetch, exchanges))
            for fetch in fetches:
                total += await fetch.plan()
            for fetch in fetches:
                await fetch.run()
            await journal.save(is_staged=True)


async def _as_step(work: Callable[[], Awaitable[T]]) -> T:
    """With the reason that its failure gives the session."""
    while True:
        try:
            return await work()
        except Disconnected:
            await asyncio.sleep(_PAUSE)
        except NodeLost:
            raise
        except AliquotError as error:
            code = Reason.DISK_FULL if error.code == Reason.DISK_FULL else Reason.MOUNT_FAILED
            raise EngineError(f"Its vfolders cannot be mounted. {error.message}", code) from None
