"""Bringing a copy up to date with its store. What the member has changed is left as it is."""

from collections.abc import Iterator
from contextlib import aclosing, contextmanager
from dataclasses import replace
from operator import methodcaller

from aliquot.control.vfolders.exchange import Exchange, together
from aliquot.control.vfolders.files import each_of
from aliquot.control.vfolders.journal import Base
from aliquot.engines.content import no_content
from aliquot.engines.digests import FOLDER, Digest, plain_digest
from aliquot.engines.protocol import CHANGED, EngineError
from aliquot.model.errors import AliquotError
from aliquot.storage.tree import Entry, Kind, relative_to

_TRIES = 3


@contextmanager
def _unless_changed() -> Iterator[None]:
    try:
        yield
    except EngineError as error:
        if error.code != CHANGED:
            raise


class Fetch:
    def __init__(self, exchange: Exchange) -> None:
        self._exchange, self._bases = exchange, exchange.bases
        self._stored: dict[str, Entry] = {}
        self._wanted: list[Entry] = []

    async def plan(self) -> int:
        """Returns the bytes to fetch."""
        top = self._exchange.stored("")
        for entry in await self._exchange.store.run(lambda tree: list(tree.walk(top))):
            if entry.kind is not Kind.OTHER:
                path = relative_to(entry.path, top)
                self._stored[path] = replace(entry, path=path)
        self._wanted = list(filter(self._is_news, self._stored.values()))
        return sum(entry.size for entry in self._wanted)

    async def run(self) -> None:
        for path in sorted(filter(self._is_gone, self._bases), reverse=True):
            with _unless_changed():
                await self._exchange.copies.remove(
                    self._exchange.copy, path, self._bases[path].local
                )
                self._exchange.note(path, None)
        folders = [entry for entry in self._wanted if entry.kind is Kind.FOLDER]
        others = [entry for entry in self._wanted if entry.kind is not Kind.FOLDER]
        for entries in (folders, others):
            if failures := await together(self._bring, entries):
                raise failures[0]

    def _is_news(self, entry: Entry) -> bool:
        if (base := self._bases.get(entry.path)) is None:
            return True
        if entry.kind is Kind.FOLDER:
            return base.digest != FOLDER and not base.aside
        return base.remote != entry.version and not base.aside

    def _is_gone(self, path: str) -> bool:
        base, entry = self._bases[path], self._stored.get(path)
        is_there = entry and (entry.kind is Kind.FOLDER) == (base.digest == FOLDER)
        return not (is_there or base.aside)

    async def _bring(self, entry: Entry) -> None:
        for tries_left in reversed(range(_TRIES)):
            try:
                with _unless_changed():
                    self._exchange.note(entry.path, await self._write(entry))
                    self._exchange.tally.fetched += entry.kind is not Kind.FOLDER
                    self._exchange.progress(0)
                return
            except AliquotError as error:  # Others may be writing to the store.
                if error.code == "not-found":
                    return
                if error.code != CHANGED or not tries_left:
                    raise
            path = self._exchange.stored(entry.path)
            if (now := await self._exchange.store.run(methodcaller("find", path))) is None:
                return
            entry = replace(now, path=entry.path)

    async def _write(self, entry: Entry) -> Base:
        exchange, base = self._exchange, self._bases.get(entry.path)
        replaced = base.local if base else None
        if entry.kind is not Kind.FILE:
            made = await exchange.copies.write(exchange.copy, entry, replaced, no_content())
            return Base(made.version, entry.version, plain_digest(entry))

        store, digest = exchange.store, Digest()
        stored = replace(entry, path=exchange.stored(entry.path))
        reader = await store.run(lambda tree: tree.open_known(stored))
        like = replace(reader.entry, path=entry.path)
        async with aclosing(each_of(store, map(digest.add, reader.pieces()))) as pieces:
            made = await exchange.copies.write(
                exchange.copy, like, replaced, exchange.counted(pieces)
            )
        reader.close()
        return Base(made.version, like.version, str(digest), like.size, made.mode, made.modified)
