"""Sending what a member has changed in its copy to the store, without undoing anyone else's work.

Each path has three states: the copy's, the store's, and the base that they last agreed on. Where
only the copy has moved, the store follows. Where both have, the store's keeps the name, and the
member's is put aside. Removals come last, so a renamed file is never in neither place.
"""

import asyncio
import hashlib
import re
from collections.abc import Awaitable, Callable, Collection, Iterator
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from pathlib import Path, PurePosixPath

from aliquot.control.vfolders.exchange import OUTAGES, Exchange, together
from aliquot.control.vfolders.files import Files, spooled
from aliquot.control.vfolders.journal import Base
from aliquot.control.vfolders.usage import Usage
from aliquot.engines.digests import FOLDER, Digest, plain_digest
from aliquot.engines.protocol import CHANGED, EngineError
from aliquot.model.errors import AliquotError, Conflict, quoted
from aliquot.storage.tree import PIECE, Entry, Kind, Tree, join

Put = Callable[[str, Entry | None], Awaitable[Entry]]

_NOT_THERE = {"exists", "not-a-folder", "is-a-folder", "link", "invalid-input", "name-too-long"}
"""The codes for a path that the store cannot have."""
_NEVER_SENT = Base("", "", "")
_OPEN = "+open"
"""Added to the version of a file that was. Writes to its mapped pages need not change that."""


class Occasion(Enum):
    INTERVAL = auto()
    """It may be in the middle of anything."""
    REQUEST = auto()
    END = auto()
    STALE_END = auto()
    """The session has gone on without this attempt, so it changes nothing that exists."""


class WriteBack:
    def __init__(self, exchange: Exchange, files: Files, usage: Usage, occasion: Occasion) -> None:
        self._exchange, self._files, self._usage = exchange, files, usage
        self._bases, self._store, self._tally = exchange.bases, exchange.store, exchange.tally
        self._occasion, self._is_stale = occasion, occasion is Occasion.STALE_END
        self._is_last = occasion in (Occasion.END, Occasion.STALE_END)
        self._credit = 0
        self._holds_back_new_file = False

    async def run(self) -> None:
        found = await self._scan()
        gone = [path for path in self._bases if not self._is_in(found, path)]
        if gone and not self._is_last:  # One walk can miss a file that is being moved.
            found = await self._scan()
            gone = [path for path in gone if not self._is_in(found, path)]
        if self._is_stale:
            gone = []
        self._credit = sum(self._bases[path].size for path in gone)

        in_the_way = {path for path in gone if _is_replaced(path, found)}
        if in_the_way:  # They have to go first, so what replaces them had better fit.
            growth = sum(map(self._growth, filter(self._has_changed, found.values())))
            await self._usage.check(self._store.vfolder, growth - self._credit)
            await self._remove_all(in_the_way)
        changed = list(filter(self._has_changed, found.values()))
        for entry in changed:
            if entry.kind is Kind.FOLDER:
                await self._make_folder(entry)
        others = [entry for entry in changed if entry.kind is not Kind.FOLDER]
        growing = [entry for entry in others if self._growth(entry) >= 0]
        failures = await together(self._send, [e for e in others if self._growth(e) < 0])
        if failures := failures + await together(self._send, growing):
            more = f" {len(failures) - 1} more files failed." * (len(failures) > 1)
            raise Conflict(failures[0].message + more, failures[0].code)
        if not self._holds_back_new_file:
            await self._remove_all(set(gone) - in_the_way)

    async def _scan(self) -> dict[str, Entry]:
        found = await self._exchange.copies.scan(self._exchange.copy, self._is_last)
        self._exchange.progress(0)
        return {entry.path: entry for entry in found if entry.kind is not Kind.OTHER}

    def _is_in(self, found: dict[str, Entry], path: str) -> bool:
        was_folder = self._bases[path].digest == FOLDER
        return path in found and (found[path].kind is Kind.FOLDER) == was_folder

    def _has_changed(self, entry: Entry) -> bool:
        base = self._bases.get(entry.path)
        if entry.kind is Kind.FOLDER:
            return base is None
        if base and self._occasion is Occasion.INTERVAL:
            return base.local.removesuffix(_OPEN) != entry.version
        return base is None or base.local != entry.version

    def _growth(self, entry: Entry) -> int:
        return entry.size - self._bases.get(entry.path, _NEVER_SENT).size

    # Writing

    async def _make_folder(self, entry: Entry) -> None:
        path = self._exchange.stored(entry.path)
        try:
            if not self._is_stale:
                await self._store.finish(lambda tree: tree.make_folder(path))
        except AliquotError as error:
            if error.code not in _NOT_THERE:  # Or else what it has is put aside.
                raise
        self._exchange.note(entry.path, Base("", "", FOLDER))
        self._exchange.progress(0)

    async def _send(self, entry: Entry) -> None:
        try:
            if entry.link is None:
                await self._send_file(entry)
            else:
                link = partial(self._put_link, entry.link)
                await self._place(entry, plain_digest(entry), link)
        except EngineError as error:
            if error.code != CHANGED or self._is_last:
                raise
            self._hold_back(entry)
        self._exchange.progress(0)

    def _hold_back(self, entry: Entry) -> None:
        self._tally.changing.append(self._exchange.shown(entry.path))
        self._holds_back_new_file |= entry.path not in self._bases

    async def _send_file(self, entry: Entry) -> None:
        exchange, base = self._exchange, self._bases.get(entry.path, _NEVER_SENT)
        if not base.sending:  # Or the store may have it, and count it, already.
            await self._usage.check(self._store.vfolder, self._growth(entry) - self._credit)
        async with (
            exchange.copies.open(exchange.copy, entry.path) as opened,
            spooled(self._store, exchange.counted(opened.content)) as file,
        ):
            entry = replace(
                opened.entry, version=opened.entry.version + _OPEN * opened.is_being_written
            )
            beginning, digest = await asyncio.to_thread(_digests, file, base.size)
            is_careful = opened.is_being_written and self._occasion is Occasion.INTERVAL
            is_unwritten = (digest, entry.mode, entry.modified) == (
                base.digest,
                base.mode,
                base.modified,
            )
            if is_unwritten and not base.sending:
                exchange.note(entry.path, base._replace(local=entry.version))
            elif is_careful and base.size and beginning != base.digest:
                self._hold_back(entry)  # Half a new checkpoint must not replace a whole one.
            else:
                await self._place(entry, digest, partial(self._put_file, file, entry))

    async def _put_file(self, file: Path, like: Entry, path: str, before: Entry | None) -> Entry:
        return await self._files.put(self._store, path, file, like, before, self._credit)

    async def _put_link(self, target: str, path: str, before: Entry | None) -> Entry:
        return await self._files.put_link(self._store, path, target, before)

    async def _place(self, entry: Entry, digest: str, put: Put) -> None:
        """At the first of its places that is free, or is this member's."""
        base = self._bases.get(entry.path, _NEVER_SENT)
        for place in self._places(entry.path, base, digest):
            try:
                stored = await self._try(entry, digest, place, put)
            except OUTAGES:
                raise
            except AliquotError as error:
                if error.code not in _NOT_THERE:
                    raise
                continue
            if stored:
                aside = None if place == entry.path else place
                facts = entry.size, entry.mode, entry.modified
                now = Base(entry.version, stored.version, digest, *facts, aside)
                if aside != base.aside:
                    self._tell(entry.path, place)
                return self._exchange.note(entry.path, now)
        raise Conflict(f"The store has no place for {quoted(self._exchange.shown(entry.path))}.")

    async def _try(self, entry: Entry, digest: str, place: str, put: Put) -> Entry | None:
        path, base = self._exchange.stored(place), self._bases.get(entry.path, _NEVER_SENT)
        ours = base if place == (base.aside or entry.path) else _NEVER_SENT
        async with self._files.turn(self._store, path) as there:
            content = there and await self._content(there, ours, digest)
            if content == digest and (digest != ours.digest or entry.mode == ours.mode):
                return there
            if self._is_stale and place == entry.path:
                return None
            if there and (content is None or content not in (ours.digest, ours.sending)):
                return None
            if there and content == ours.sending:
                base = base._replace(remote=there.version, digest=str(content), size=there.size)
            self._exchange.note(entry.path, base._replace(sending=digest))
            stored = await put(path, there)
        self._tally.sent += 1
        return stored

    def _places(self, path: str, base: Base, digest: str) -> Iterator[str]:
        tag, name = f"conflict-{self._exchange.copy.member.id}", PurePosixPath(path)
        yield base.aside or path
        if not self._is_stale:
            yield str(name.with_name(f"{name.stem}.{tag}{name.suffix}"))
        yield join(tag, path)
        unique = hashlib.sha256(ascii((path, digest)).encode()).hexdigest()[:12]
        yield join(tag, re.sub(r"[^A-Za-z0-9.]", "_", f"{unique}_{name.name[-100:]}"))

    def _tell(self, path: str, place: str) -> None:
        exchange, member = self._exchange, self._exchange.copy.member
        why = "was changed by someone else too, or cannot be stored under that name"
        if self._is_stale:
            why = f"was written by attempt {member.attempt}, which had been given up"
        self._tally.notes.append(
            f"{quoted(exchange.shown(path))} {why}. "
            f"The version of {member.host} is {exchange.shown(place)!r}."
        )

    async def _content(self, there: Entry, base: Base, *others: str) -> str | None:
        """Its digest; or None, unread, if that can be none of these."""
        if there.kind is not Kind.FILE:
            return plain_digest(there)
        if there.version == base.remote:
            return base.digest
        known = base.digest, base.sending or "", *others
        if not any(each.startswith(f"{there.size}:") for each in known):
            return None

        def read(tree: Tree) -> str:
            with tree.open_known(there) as reader:
                return str(Digest(reader.pieces()))

        return await self._store.run(read)

    # Removing

    async def _remove_all(self, paths: Collection[str]) -> None:
        folders = {path for path in paths if self._bases[path].digest == FOLDER}
        if failures := await together(self._remove, set(paths) - folders):
            raise failures[0]
        for path in sorted(folders, reverse=True):
            await self._remove(path)

    async def _remove(self, path: str) -> None:
        base = self._bases[path]
        try:
            async with self._files.turn(self._store, self._exchange.stored(path)) as there:
                if there and not base.aside:
                    await self._remove_if_ours(path, base, there)
        except AliquotError as error:
            if error.code not in (*_NOT_THERE, "not-found", "not-empty", "mounted"):
                raise
        self._credit -= base.size
        self._exchange.note(path, None)
        self._exchange.progress(0)

    async def _remove_if_ours(self, path: str, base: Base, there: Entry) -> None:
        content = await self._content(there, base)
        if content and content in (base.digest, base.sending):
            await self._files.remove(self._store, there)
            self._tally.removed += there.kind is not Kind.FOLDER
        elif base.digest:
            shown, host = quoted(self._exchange.shown(path)), self._exchange.copy.member.host
            self._tally.notes.append(f"{host} removed {shown}. It stays: someone else changed it.")


def _is_replaced(path: str, found: dict[str, Entry]) -> bool:
    """Whether what is gone has been replaced by something of another kind, there or above."""
    above = (str(each) for each in PurePosixPath(path).parents)
    return path in found or any(
        each in found and found[each].kind is not Kind.FOLDER for each in above
    )


def _digests(file: Path, cut: int) -> tuple[str, str]:
    """Of its first `cut` bytes, and of all."""
    with file.open("rb") as opened:
        digest = Digest()
        while digest.add(opened.read(min(PIECE, cut - digest.size))):
            pass
        beginning = str(digest)
        while digest.add(opened.read(PIECE)):
            pass
    return beginning, str(digest)
