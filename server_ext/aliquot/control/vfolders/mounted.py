"""The members that have mounts: their journals, and the way from one to its copies and its session.

A journal, and the copies that it describes, go only once nothing is unsent.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from aliquot.control import lifecycle
from aliquot.control.inventory import Inventory
from aliquot.control.sessions import Sessions
from aliquot.control.vfolders.catalogue import Catalogue
from aliquot.control.vfolders.exchange import Exchange, Tally
from aliquot.control.vfolders.journal import Header, Journal
from aliquot.control.vfolders.stores import Stores
from aliquot.db.records import SessionRecord
from aliquot.engines.protocol import Copies, MemberRef, NodeLost
from aliquot.model.errors import NotFound
from aliquot.model.vfolders import Vfolder


class Mounted:
    def __init__(
        self,
        folder: Path,
        sessions: Sessions,
        inventory: Inventory,
        catalogue: Catalogue,
        stores: Stores,
    ) -> None:
        folder.mkdir(exist_ok=True)
        self._folder, self._sessions, self._inventory = folder, sessions, inventory
        self._catalogue, self._stores = catalogue, stores
        self._journals = {each.header.member.id: each for each in Journal.all_in(folder)}
        self.on_change: Callable[[Journal], object] = lambda _journal: None
        """It is told of one that has come or gone."""

    @property
    def all(self) -> list[Journal]:
        return list(self._journals.values())

    def get(self, ref: MemberRef) -> Journal | None:
        """A displaced attempt comes again under the same id, and perhaps on another node."""
        journal = self._journals.get(ref.id)
        return journal if journal and journal.header.member == ref else None

    def of(self, session_id: str, attempt: int | None = None) -> list[Journal]:
        members = ((each, each.header.member) for each in self._journals.values())
        return [j for j, m in members if m.session == session_id and attempt in (None, m.attempt)]

    def is_kept(self, journal: Journal) -> bool:
        return self._journals.get(journal.header.member.id) is journal

    def session_of(self, journal: Journal) -> SessionRecord | None:
        """The database may be from a backup that is older."""
        with suppress(NotFound):
            return self._sessions.get(journal.header.member.session)
        return None

    def attempt_of(self, journal: Journal) -> SessionRecord | None:
        """Its session, while its attempt lasts."""
        member = journal.header.member
        record = self._sessions.live.get(member.session)
        return record if record and record.attempt == member.attempt else None

    def unsent(self, vfolder: Vfolder) -> set[str]:
        """The sessions whose ended attempts have writes for it."""
        return {
            journal.header.member.session
            for journal in self._journals.values()
            for number in journal.written_copies
            if journal.header.mounts[number].vfolder == vfolder.id and not self.attempt_of(journal)
        }

    def exchanges(
        self,
        journal: Journal,
        numbers: Iterable[int],
        tally: Tally,
        progress: Callable[[int], object] = int,
    ) -> Iterator[Exchange]:
        for number in numbers:
            vfolder = self._catalogue.get(journal.header.mounts[number].vfolder)
            store = self._stores.of(vfolder, journal.header.owner)
            yield Exchange(journal, number, self._copies(journal), store, tally, progress)

    async def add(self, header: Header) -> Journal:
        journal = Journal(self._folder, header)
        self._journals[header.member.id] = journal
        await journal.save(is_staged=not journal.copies)
        self.on_change(journal)
        return journal

    async def discard(self, journal: Journal) -> None:
        async with journal.turn:
            if self.is_kept(journal) and journal.copies:
                # First, or a copy that is half removed would pass for the member's removals.
                await journal.save(is_staged=False)
                self._catalogue.announce()
                await self._copies(journal).discard(journal.header.member)
            if self.is_kept(journal):
                journal.erase()
                del self._journals[journal.header.member.id]
                self.on_change(journal)

    def note(self, journal: Journal, *notes: str) -> None:
        if notes and self.session_of(journal):
            self._sessions.apply(journal.header.member.session, lifecycle.Noted(notes))

    def note_once(self, journal: Journal, fact: str, detail: str) -> None:
        record = self.session_of(journal)
        if record and not any(note.startswith(fact) for note in record.spec.notes):
            self.note(journal, f"{fact} {detail}")

    def _copies(self, journal: Journal) -> Copies:
        if engine := self._inventory.engines.get(journal.header.engine):
            return engine.copies
        raise NodeLost(f"The node {journal.header.member.node} is no longer in the configuration.")
