"""One tier of a node's cache: its folder, its capacity, and what its versions take up."""

import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from aliquot.engines.cache.folder import VersionFolder, in_pages
from aliquot.engines.cache.protocol import TierState, Version
from aliquot.model.config import TierConfig
from aliquot.model.quantities import format_size
from aliquot.node.manifest import Item
from aliquot.storage.ownership import remove_tree

_SUMS_KEPT = 1000

_Lister = Callable[[], Sequence[Item]]


def footprint(items: Iterable[Item]) -> int:
    return sum(in_pages(item.size) for item in items)


def memory_problem(node: str, tiers: Sequence[TierConfig], memory: int) -> str | None:
    """Why a node with that much cannot have these. An unknown amount is 0."""
    wanted = sum(each.capacity or 0 for each in tiers if each.tier == "memory")
    if not 0 < memory <= wanted:
        return None
    return (
        f"The cache's memory tier of {format_size(wanted)} leaves nothing of the "
        f"{format_size(memory)} that {node} has. Lower its `capacity` in aliquot.toml, or give "
        "the node or its cluster another `cache`."
    )


class Tier:
    def __init__(self, config: TierConfig, folder: Path) -> None:
        self.name, self.folder, self._config = config.tier, folder, config
        self.folders: list[VersionFolder] = []
        self.problem: str | None = "It has not been looked at."
        self._sums: dict[frozenset[str], int] = {}

    def refresh(self) -> None:
        """A disk may have been mounted, or emptied, since the last time."""
        try:
            self.folder.mkdir(mode=0o700, parents=self._config.folder is None, exist_ok=True)
            if self.folder.lstat().st_uid != os.geteuid():
                raise PermissionError(0, "it belongs to another account")
            if self.problem:
                self._load()
            self.problem = None
        except OSError as error:
            self.folders = []
            self.problem = f"{self._config.folder or self.folder}: {error.strerror}."
        for each in [each for each in self.folders if not each.exists]:
            self.remove(each)

    def _load(self) -> None:
        self.folders = []
        for path in list(self.folder.iterdir()):
            if folder := VersionFolder.load(path):
                self.folders.append(folder)
            else:
                remove_tree(path)

    def add(self, version: Version, packed: bytes) -> VersionFolder:
        path = str(self.folder / version.id)
        new = replace(version, tier=self.name, folder=path, stored=0, is_whole=False)
        self.folders.append(VersionFolder.make(new, packed))
        return self.folders[-1]

    def remove(self, folder: VersionFolder) -> None:
        self.folders.remove(folder)
        folder.remove()

    def state(self) -> TierState:
        if self.problem:
            return TierState(self.name, 0, 0, self.problem)
        used = self.usage(self.folders)
        promised = sum((v.allowance or v.size) - v.stored for v in self.versions)
        possible = shutil.disk_usage(self.folder).free + max(0, used - promised)
        return TierState(self.name, min(self._config.capacity or possible // 2, possible), used)

    @property
    def versions(self) -> list[Version]:
        return [each.version for each in self.folders]

    def usage(
        self, folders: Iterable[VersionFolder], new: tuple[Version, Sequence[Item]] | None = None
    ) -> int:
        """A file that several versions share counts once. One that is yet to arrive counts."""
        everyone: list[tuple[Version, _Lister]] = [(each.version, each.items) for each in folders]
        everyone += [(new[0], lambda: new[1])] if new else []
        total, groups = 0, defaultdict[str, dict[str, _Lister]](dict)
        for version, lister in everyone:
            total += version.allowance
            if not version.is_lazy:
                groups[version.vfolder][version.id] = lister
        if len(self._sums) > _SUMS_KEPT:
            self._sums.clear()
        for group in groups.values():
            if (key := frozenset(group)) not in self._sums:
                self._sums[key] = footprint({item for each in group.values() for item in each()})
            total += self._sums[key]
        return total
