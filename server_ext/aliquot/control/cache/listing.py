"""Finding out which version of a folder its store has now."""

import asyncio
import hashlib
import secrets
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from aliquot.control.vfolders.stores import Store
from aliquot.engines.cache.protocol import Version
from aliquot.node import manifest
from aliquot.node.manifest import Item
from aliquot.storage.tree import Entry, Kind, Tree, not_a, parent_of

_SECOND = 10**9
_UNSETTLED = 2 * _SECOND

_Dataset = tuple[str, str]


@dataclass(frozen=True)
class Listing:
    version: Version
    items: list[Item]
    packed: bytes

    def entry(self, place: int) -> Entry:
        item = self.items[place]
        return Entry(item.path, Kind.FILE, item.size, item.modified, item.version)


class Listings:
    """Each begins after it was asked for. One serves all who ask before it does."""

    def __init__(self) -> None:
        self._next: dict[_Dataset, asyncio.Task[Listing]] = {}
        self._last: dict[_Dataset, asyncio.Task[Listing]] = {}
        self.counted: Counter[_Dataset] = Counter()
        """How far those under way are."""
        self._is_closed = False

    def close(self) -> None:
        self._is_closed = True
        for task in [*self._next.values(), *self._last.values()]:
            task.cancel()

    async def take(self, store: Store, path: str) -> Listing:
        if (key := (store.vfolder.id, path)) not in self._next:
            task = asyncio.create_task(self._take(store, path, self._last.get(key)))
            self._next[key] = self._last[key] = task
            task.add_done_callback(partial(self._forget, key))
        return await asyncio.shield(self._next[key])

    def _forget(self, key: _Dataset, task: "asyncio.Task[Listing]") -> None:
        if not task.cancelled():
            task.exception()  # Those who asked may all have gone.
        if self._last.get(key) is task:
            del self._last[key]

    async def _take(
        self, store: Store, path: str, after: "asyncio.Task[Listing] | None"
    ) -> Listing:
        key = store.vfolder.id, path

        def count() -> None:
            if self._is_closed:
                raise InterruptedError
            self.counted[key] += 1

        if after:
            await asyncio.wait([after])
        del self._next[key]
        try:
            return await store.run(partial(_list, store.vfolder.id, path, count))
        finally:
            del self.counted[key]


def _list(vfolder: str, path: str, count: Callable[[], None], tree: Tree) -> Listing:
    if (top := tree.stat(path)).kind is not Kind.FOLDER:
        raise not_a(Kind.FOLDER, top)
    found, now = {path: Item(path, manifest.FOLDER)}, time.time_ns()
    for entry in tree.walk(path):
        count()
        # A store of objects can have a folder and a file of one name.
        if entry.kind is Kind.FOLDER or (entry.kind is not Kind.OTHER and entry.path not in found):
            found[entry.path] = _item(entry, now)
    items, folders = [found[path]], {path}
    for name in sorted(found)[1:]:
        if parent_of(name) in folders:  # So nothing lies behind a link.
            items.append(found[name])
            if found[name].kind == manifest.FOLDER:
                folders.add(name)
    packed, files = manifest.pack(items), [each for each in items if each.kind != manifest.FOLDER]
    name = hashlib.sha256(vfolder.encode() + packed).hexdigest()[:24]
    counts = sum(each.size for each in files), len(files), len(folders) - 1
    return Listing(Version(name, vfolder, path, *counts), items, packed)


def _may_change_unseen(entry: Entry, now: int) -> bool:
    """So it is with no tag and no time, or only a time in whole seconds that is not yet past."""
    is_coarse = entry.modified % _SECOND == 0 and abs(now - entry.modified) < _UNSETTLED
    return entry.link is None and not entry.is_tagged and (is_coarse or not entry.modified)


def _item(entry: Entry, now: int) -> Item:
    if entry.kind is Kind.FOLDER:
        return Item(entry.path, manifest.FOLDER)
    salt = secrets.token_hex(4) if _may_change_unseen(entry, now) else ""
    facts = entry.size, entry.modified, entry.version, entry.mode, entry.link
    return Item(entry.path, entry.kind.value, *facts, salt)
