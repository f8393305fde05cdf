"""Getting a session's mounts ready. Each step can be repeated, also by a later controller."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import TypeVar

from aliquot.control.access import Principal
from aliquot.control.cache.filling import Filling, Outcome, Terms
from aliquot.control.inventory import ref_of
from aliquot.control.vfolders.binding import Binding
from aliquot.control.vfolders.exchange import Exchange, Tally
from aliquot.control.vfolders.fetching import Fetch
from aliquot.control.vfolders.journal import Base, Header, Journal
from aliquot.control.vfolders.mounted import Mounted
from aliquot.db.records import SessionRecord
from aliquot.engines.cache.protocol import NO_CACHE, Version
from aliquot.engines.protocol import Disconnected, EngineError, MemberRef, MountSpec, NodeLost
from aliquot.model.errors import AliquotError
from aliquot.model.quantities import format_size
from aliquot.model.states import Reason
from aliquot.model.vfolders import Mount

T = TypeVar("T")
Report = Callable[[str], None]
_Headway = tuple[object, str]
"""What changes while some work goes on, or 0 before it begins; and words for that."""

_PAUSE = 1
_QUIET = 1
"""What takes less is not reported."""
_SLOWEST_DISK = 10 << 20
_SLOWEST_FILES = 200
"""A second. A node says nothing while it copies from its cache, so that much time is allowed."""


class Staging:
    def __init__(
        self,
        mounted: Mounted,
        binding: Binding,
        filling: Filling,
        principal_of: Callable[[str], Principal],
    ) -> None:
        self._mounted, self._binding, self._filling = mounted, binding, filling
        self._principal_of = principal_of

    async def plan(self, record: SessionRecord, report: Report) -> list[tuple[MountSpec, ...]]:
        """For each member. Once made, a plan stands for the attempt. What it takes from the cache
        is there. Its copies exist, and may be empty."""
        if not record.spec.mounts:
            return [()] * len(record.members)
        found = (self._mounted.get(ref_of(record, member)) for member in record.members)
        if len(journals := list(filter(None, found))) < len(record.members):
            if record.run > 1:
                raise EngineError("The journal of its mounts is missing from the state folder.")
            journals = await _as_step(partial(self._begin, record, report))
        for journal in journals:
            if not journal.header.is_staged:
                await _as_step(partial(self._empty, journal))
        return [journal.header.specs for journal in journals]

    async def fill(self, ref: MemberRef, report: Report) -> None:
        if (journal := self._mounted.get(ref)) and not journal.header.is_staged:
            await _as_step(partial(self._fill, journal, report))

    async def _begin(self, record: SessionRecord, report: Report) -> list[Journal]:
        """All members at once, so that they see the same versions."""
        mounts, nodes = record.spec.mounts, sorted({member.node for member in record.members})
        specs: dict[str, list[MountSpec]] = {node: [] for node in nodes}
        versions: dict[str, dict[int, Version]] = {node: {} for node in nodes}
        notes, journals = [], []
        with ExitStack() as holds:
            for number, mount in enumerate(mounts):
                bound, outcomes = await self._obtain(record, mount, nodes, holds, report)
                for node in nodes:
                    spec, outcome = bound[node], outcomes.get(node)
                    if isinstance(outcome, Version):
                        versions[node][number] = outcome
                    if isinstance(outcome, Version) and mount.read_only:
                        spec = replace(spec, root=outcome.root, path="", is_lazy=outcome.is_lazy)
                    specs[node].append(spec)
                    notes += _notes(mount, node, outcome, spec)
            for member in record.members:
                who = ref_of(record, member), member.engine, record.owner
                header = Header(*who, mounts, (*specs[member.node],), versions[member.node])
                journals.append(await self._mounted.add(header))
        self._mounted.note(journals[0], *(n for n in notes if n not in record.spec.notes))
        return journals

    async def _obtain(
        self,
        record: SessionRecord,
        mount: Mount,
        nodes: Sequence[str],
        holds: ExitStack,
        report: Report,
    ) -> tuple[Mapping[str, MountSpec], Mapping[str, Outcome]]:
        """For each node: how it would be mounted without the cache, and what the cache has."""
        store = await self._binding.checked_store(self._principal_of(record.owner), mount)
        specs = {node: await self._binding.spec_for(store, record, node, mount) for node in nodes}
        cached = [
            node
            for node, spec in specs.items()
            if spec.root is None or self._binding.is_cached(store, node, read_only=mount.read_only)
        ]
        if not cached:
            return specs, {}
        # Where the folder itself can be bound, that is better than a lazy mount.
        may_be_lazy = mount.read_only and not any(specs[node].root for node in cached)
        terms = Terms(is_for_session=True, may_be_lazy=may_be_lazy)
        with _reporting(partial(self._progress, mount, cached), report):
            return specs, await self._filling.bring(store, mount.path, cached, terms, holds)

    def _progress(self, mount: Mount, nodes: Sequence[str]) -> _Headway:
        found = [self._filling.progress_of(node, mount.vfolder, mount.path) for node in nodes]
        if under_way := list(filter(None, found)):
            done, total = sum(e.done for e in under_way), sum(e.version.size for e in under_way)
            where = nodes[0] if len(nodes) == 1 else f"{len(nodes)} nodes"
            sizes = f"{format_size(done)} of {format_size(total)}"
            return (done, total), f"Fetching {mount.place} to {where}: {sizes}."
        count = self._filling.listings.counted[mount.vfolder, mount.path]
        return count, f"Looking through {mount.place}: {count:,} files so far."

    async def _empty(self, journal: Journal) -> None:
        for exchange in self._mounted.exchanges(journal, journal.copies, Tally()):
            await exchange.copies.make(exchange.copy)
            exchange.bases.clear()

    async def _fill(self, journal: Journal, report: Report) -> None:
        clock, done, total = asyncio.get_running_loop().time, 0, 0
        began, node = clock(), journal.header.member.node

        def progress(size: int) -> None:
            nonlocal done
            done += size
            if clock() - began > _QUIET:
                report(f"Copying vfolders to {node}: {format_size(done)} of {format_size(total)}.")

        async with journal.turn:
            await self._empty(journal)
            fetches = []
            for exchange in self._mounted.exchanges(journal, journal.copies, Tally(), progress):
                if version := journal.header.versions.get(exchange.number):
                    await _seed(exchange, version, report)
                else:
                    fetches.append(Fetch(exchange))
            for fetch in fetches:
                total += await fetch.plan()
            for fetch in fetches:
                await fetch.run()
            await journal.save(is_staged=True)


async def _seed(exchange: Exchange, version: Version, report: Report) -> None:
    clock = asyncio.get_running_loop().time
    began, allowed = clock(), version.size / _SLOWEST_DISK + version.files / _SLOWEST_FILES
    what = f"Copying {format_size(version.size)} from the cache of {exchange.copy.member.node}"

    def progress() -> _Headway:
        return min(clock() - began, allowed), f"{what}."

    with _reporting(progress, report):
        # A node may have to start a container for it, which an empty vfolder is not worth.
        is_empty = not (version.files or version.folders)
        for each in () if is_empty else await exchange.copies.seed(exchange.copy, version.folder):
            made = each.entry
            base = Base(
                made.version, each.original, each.digest, made.size, made.mode, made.modified
            )
            exchange.note(made.path, base)


def _notes(mount: Mount, node: str, outcome: Outcome | None, spec: MountSpec) -> list[str]:
    if spec.is_lazy:
        return [
            f"{mount.names[0]} does not fit in the cache of {node}, so it is read as it is needed."
        ]
    if isinstance(outcome, AliquotError) and outcome.code != NO_CACHE:
        instead = "read in place" if spec.root else "copied from its store"
        return [f"{mount.names[0]} is not cached, but {instead}. {outcome.message}"]
    return []


@contextmanager
def _reporting(describe: Callable[[], _Headway], report: Report) -> Iterator[None]:
    """Only a change is reported, so that work that is stuck meets the start's deadline."""

    async def watch() -> None:
        last: object = 0
        while True:
            await asyncio.sleep(_QUIET)
            mark, text = describe()
            if mark not in (0, last):
                last = mark
                report(text)

    watching = asyncio.create_task(watch())
    try:
        yield
    finally:
        watching.cancel()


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
