"""When copies are written back: at intervals, on request, at the end, and until that has worked."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from aliquot.control.vfolders.exchange import Tally
from aliquot.control.vfolders.fetching import Fetch
from aliquot.control.vfolders.files import Files
from aliquot.control.vfolders.journal import Journal
from aliquot.control.vfolders.mounted import Mounted
from aliquot.control.vfolders.usage import Usage
from aliquot.control.vfolders.writing_back import Occasion, WriteBack
from aliquot.db.records import SessionRecord
from aliquot.engines.protocol import COPY_MISSING, Disconnected, EngineError, NodeLost
from aliquot.engines.tasks import cancel_all
from aliquot.model.errors import AliquotError, Conflict, Unavailable
from aliquot.model.quantities import MiB, format_duration
from aliquot.model.states import Reason, State
from aliquot.model.vfolders import Vfolder

log = logging.getLogger("aliquot")

Progress = Callable[[int], object]

_LONGEST_PAUSE = 8
_SLOWEST_STORE = MiB
"""Bytes a second. A store says nothing while it takes a file, so that much time is allowed."""


class Syncing:
    def __init__(self, mounted: Mounted, files: Files, usage: Usage, patience: int) -> None:
        self._mounted, self._files, self._usage, self._patience = mounted, files, usage, patience
        self._rounds: dict[Journal, asyncio.Task[None]] = {}
        usage.on_measured = self._warn_if_over_quota

    async def close(self) -> None:
        await cancel_all(self._rounds.values())

    def begin_rounds(self) -> None:
        """At each interval. One that is slow holds up no other."""
        for journal in self._mounted.all:
            if journal not in self._rounds and not journal.turn.locked():
                self._rounds[journal] = asyncio.create_task(self._round(journal))

    async def _round(self, journal: Journal) -> None:
        member, record = journal.header.member, self._mounted.attempt_of(journal)
        try:
            if record is None:
                await self._conclude_late(journal, Tally())
            elif record.state is State.RUNNING:
                for vfolder_id in journal.written_in_place:
                    self._usage.measure_if_rested(vfolder_id)
                await self._write_back(journal, Occasion.INTERVAL, Tally())
        except AliquotError as error:
            log.warning("The writes of %s cannot be sent yet. %s", member.id, error)
            if record and not isinstance(error, Disconnected | NodeLost):
                fact = f"Writing back for {member.host} has failed, and is tried again."
                self._mounted.note_once(journal, fact, error.message)
        finally:
            del self._rounds[journal]

    async def sync(self, record: SessionRecord) -> Tally:
        """Send what its members have written; then, if they run, fetch what others have."""
        tally, running = Tally(), []
        for journal in self._mounted.of(record.id):
            if (present := self._mounted.attempt_of(journal)) is None:
                await self._conclude_late(journal, tally)
            elif journal.header.is_staged:
                await self._write_back(journal, Occasion.REQUEST, tally)
                running += [journal] * (present.state is State.RUNNING)
        for journal in running:
            async with journal.turn:
                numbers = journal.copies if journal.header.is_staged else ()
                for fetch in map(Fetch, self._mounted.exchanges(journal, numbers, tally)):
                    await fetch.plan()
                    await fetch.run()
        return tally

    async def throw_away(self, record: SessionRecord) -> None:
        """What its ended attempts have not sent."""
        ended = [each for each in self._mounted.of(record.id) if not self._mounted.attempt_of(each)]
        if not any(each.written_copies for each in ended):
            raise Conflict(f"No ended attempt of {record.spec.name} has unsent writes.")
        for journal in ended:
            with suppress(EngineError):  # The copies are removed when their node returns.
                await self._mounted.discard(journal)
            self._mounted.note(
                journal, f"Unsent writes of {journal.header.member.host} were discarded."
            )

    def must_write_back(self, record: SessionRecord) -> bool:
        return any(each.written_copies for each in self._mounted.of(record.id, record.attempt))

    async def finish(self, record: SessionRecord) -> str | None:
        """Its members are torn down. Returns why some of their writes are not stored."""
        journals = self._mounted.of(record.id, record.attempt)
        return next(filter(None, await asyncio.gather(*map(self._finish, journals))), None)

    async def _finish(self, journal: Journal) -> str | None:
        member = journal.header.member
        try:
            await self._conclude_patiently(journal)
        except AliquotError as error:
            if error.code == COPY_MISSING:
                return f"What {member.host} had not yet written back is lost. {error.message}"
            if journal.written_copies:
                return (
                    f"Not all that {member.host} wrote is stored. {error.message} It is kept on "
                    f"{member.node}, and sent as soon as it can be. "
                    f"`aliquot vfolder sync {member.session}` tries now."
                )
        return None

    async def _conclude_patiently(self, journal: Journal) -> None:
        """Through an outage, until no file has got through for the whole of our patience."""
        clock = asyncio.get_running_loop().time
        since, pause = clock(), 0.5
        while True:
            tally = Tally()
            try:
                return await self._conclude_unless_stuck(journal, tally)
            except (Unavailable, Disconnected):
                since = clock() if tally.sent or tally.removed else since
                if clock() - since >= self._patience:
                    raise
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    async def _conclude_unless_stuck(self, journal: Journal, tally: Tally) -> None:
        clock = asyncio.get_running_loop().time

        def progress(size: int) -> None:
            if not deadline.expired():
                due = max(deadline.when() or 0, clock() + self._patience)
                deadline.reschedule(due + size / _SLOWEST_STORE)

        try:
            async with asyncio.timeout(self._patience) as deadline:
                await self._conclude(journal, tally, progress)
        except TimeoutError:
            raise Conflict(f"Nothing moved for {format_duration(self._patience)}.") from None

    async def _conclude_late(self, journal: Journal, tally: Tally) -> None:
        had_unsent, host = journal.written_copies, journal.header.member.host
        try:
            await self._conclude(journal, tally)
        except EngineError as error:
            if error.code == COPY_MISSING:
                self._mounted.note(journal, f"What {host} had not written back is lost. {error}")
            raise
        if had_unsent:
            self._mounted.note(journal, f"All that {host} wrote is stored now.")

    async def _conclude(self, journal: Journal, tally: Tally, progress: Progress = int) -> None:
        record, occasion = self._mounted.session_of(journal), Occasion.STALE_END
        is_latest = record and record.attempt == journal.header.member.attempt
        if record and is_latest and record.reason is not Reason.NODE_LOST:
            occasion = Occasion.END
        try:
            await self._write_back(journal, occasion, tally, progress)
        except EngineError as error:
            if error.code == COPY_MISSING:
                await self._mounted.discard(journal)
            raise
        for vfolder_id in journal.written_in_place:
            self._usage.measure_soon(vfolder_id)
        with suppress(NodeLost):  # The copies are removed when it returns.
            await self._mounted.discard(journal)

    async def _write_back(
        self, journal: Journal, occasion: Occasion, tally: Tally, progress: Progress = int
    ) -> None:
        async with journal.turn:
            numbers, told, failures = journal.written_copies, len(tally.notes), []
            try:
                for exchange in self._mounted.exchanges(journal, numbers, tally, progress):
                    try:
                        await WriteBack(exchange, self._files, self._usage, occasion).run()
                    except AliquotError as error:  # The next may be on another store.
                        failures.append(error)
            finally:
                self._mounted.note(journal, *tally.notes[told:])
            if failures:
                raise min(failures, key=lambda error: error.code == COPY_MISSING)
            if numbers:
                await journal.compact()

    def _warn_if_over_quota(self, vfolder: Vfolder) -> None:
        """Nothing stops a member from writing to a folder that is bound."""
        if excess := self._usage.excess(vfolder):
            for journal in self._mounted.all:
                if vfolder.id in journal.written_in_place:
                    self._mounted.note_once(journal, f"{vfolder.full_name} is too full.", excess)
