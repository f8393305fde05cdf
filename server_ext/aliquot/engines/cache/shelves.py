"""Which tier a version goes in, and what makes way for it. It blocks, and is for one thread."""

import math
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace

from aliquot.engines.cache.blocks import inherit_blocks
from aliquot.engines.cache.folder import Arrival, VersionFolder
from aliquot.engines.cache.protocol import NO_CACHE, NO_ROOM, Survey, Version
from aliquot.engines.cache.tiers import Tier, footprint
from aliquot.engines.protocol import EngineError
from aliquot.model.quantities import format_size
from aliquot.node import manifest
from aliquot.node.manifest import Item


class Shelves:
    def __init__(self, node: str, tiers: Sequence[Tier]) -> None:
        """The fastest comes first."""
        self._node, self._tiers = node, tiers

    def survey(self) -> Survey:
        self._refresh()
        versions = [version for tier in self._tiers for version in tier.versions]
        return Survey([tier.state() for tier in self._tiers], versions)

    def named(self, ids: Collection[str]) -> list[VersionFolder]:
        self._refresh()
        return [each for each in self._all() if each.version.id in ids]

    def remove(self, folder: VersionFolder) -> None:
        self._tier_of(folder).remove(folder)

    def admit(self, wanted: Version, packed: bytes, keep: Collection[str]) -> Arrival:
        self._refresh()
        tiers = [tier for tier in self._tiers if not tier.problem]
        if not tiers:
            problems = " ".join(str(tier.problem) for tier in self._tiers)
            raise EngineError(f"{self._node} has no cache. {problems}".strip(), NO_CACHE)
        if wanted.tier and not (tiers := [each for each in tiers if each.name == wanted.tier]):
            raise EngineError(f"The cache of {self._node} has no working tier {wanted.tier!r}.")
        # These times say which version is the latest, even if the clock has been set back.
        last = max((each.version.used_at for each in self._all()), default=0)
        now = max(time.time(), math.nextafter(last, math.inf))
        return self._place(replace(wanted, used_at=now), packed, tiers, keep)

    def _place(
        self, wanted: Version, packed: bytes, tiers: Sequence[Tier], keep: Collection[str]
    ) -> Arrival:
        items = manifest.unpack(packed)
        folder = next((f for t in tiers for f in t.folders if f.version.id == wanted.id), None)
        if folder is None and wanted.id in keep and self.named([wanted.id]):
            raise EngineError(f"It is in use on {self._node}, so it cannot change its tier now.")
        earlier = [each for each in self._all() if each is not folder and _yields(each, wanted)]
        is_pinned = wanted.is_pinned or any(f.version.is_pinned for f in (*earlier, folder) if f)
        outdated = [each for each in earlier if each.version.id not in keep]
        victims: list[VersionFolder] = []
        if folder is None or (wanted.is_lazy and wanted.id not in keep):  # Room may have changed.
            among = [self._tier_of(folder)] if folder else tiers
            tier, wanted = self._choose(wanted, items, among, keep)
            victims = self._victims(tier, wanted, items, keep)
            folder = folder or tier.add(wanted, packed)
            folder.note(allowance=wanted.allowance)
        folder.note(is_pinned=is_pinned, used_at=wanted.used_at)
        for each in earlier:
            each.note(is_pinned=False)

        # Links cost no room, so they come before anything leaves. Copies come after.
        tier, lacking = self._tier_of(folder), {} if wanted.is_lazy else folder.inspect(items)
        self._gather(folder, items, lacking, [tier])
        for each in set(outdated) & set(tier.folders):
            tier.remove(each)
        for victim in victims:
            self._demote(victim, {*keep, wanted.id})
        self._gather(folder, items, lacking, [each for each in self._tiers if each is not tier])
        for each in set(outdated) & set(self._all()):
            self.remove(each)
        return folder.expect(items, lacking)

    def _gather(
        self,
        folder: VersionFolder,
        items: Sequence[Item],
        lacking: dict[Item, int],
        tiers: Sequence[Tier],
    ) -> None:
        for other in _kin(folder.version, tiers):
            if not folder.version.is_lazy:
                folder.take_from(other, lacking)
            elif other.version.tier == folder.version.tier:
                inherit_blocks(folder, other, items)

    def _choose(
        self, wanted: Version, items: Sequence[Item], tiers: Sequence[Tier], keep: Collection[str]
    ) -> tuple[Tier, Version]:
        """Where most of it is already, or else the fastest that it fits in."""
        capacities = {tier: tier.state().capacity for tier in tiers}
        fixed = {tier: _fixed(tier, wanted, keep) for tier in tiers}
        rooms = {tier: capacities[tier] - tier.usage(fixed[tier]) for tier in tiers}
        roomiest = max(tiers, key=rooms.__getitem__)
        if wanted.is_lazy:  # Half, so that one large dataset does not drive out all the others.
            allowance = min(wanted.allowance, rooms[roomiest], capacities[roomiest] // 2)
            return roomiest, replace(wanted, allowance=max(1, allowance))

        def growth(tier: Tier) -> int:
            return tier.usage(tier.folders, (wanted, items)) - tier.usage(tier.folders)

        for tier in sorted(tiers, key=lambda tier: 2 * growth(tier) >= footprint(items)):
            if tier.usage(fixed[tier], (wanted, items)) <= capacities[tier]:
                return tier, wanted
        taken = capacities[roomiest] - rooms[roomiest]
        beside = f", of which {format_size(taken)} is pinned or in use" if taken else ""
        raise EngineError(
            f"It takes {format_size(footprint(items))}. The cache of {self._node} has "
            f"{format_size(capacities[roomiest])} in its tier {roomiest.name!r}{beside}.",
            NO_ROOM,
        )

    def _victims(
        self, tier: Tier, wanted: Version, items: Sequence[Item], keep: Collection[str]
    ) -> list[VersionFolder]:
        """Those unused for longest."""
        fixed, capacity, victims = _fixed(tier, wanted, keep), tier.state().capacity, []
        others = [f for f in tier.folders if f not in fixed and not _yields(f, wanted)]
        others.sort(key=lambda each: each.version.used_at)
        while others and tier.usage([*fixed, *others], (wanted, items)) > capacity:
            victims.append(others.pop(0))
        return victims

    def _demote(self, folder: VersionFolder, keep: Collection[str]) -> None:
        """To a slower tier, in place only of what was used earlier; or else out."""
        version, tier = folder.version, self._tier_of(folder)
        slower = [each for each in self._tiers[self._tiers.index(tier) + 1 :] if not each.problem]
        later = {each.version.id for each in self._all() if each.version.used_at > version.used_at}
        if slower and version.is_whole:
            with suppress(EngineError):
                self._place(version, folder.packed(), slower, {*keep, *later}).end()
        if folder in tier.folders:
            tier.remove(folder)

    def _refresh(self) -> None:
        for tier in self._tiers:
            tier.refresh()

    def _all(self) -> list[VersionFolder]:
        return [folder for tier in self._tiers for folder in tier.folders]

    def _tier_of(self, folder: VersionFolder) -> Tier:
        return next(tier for tier in self._tiers if folder in tier.folders)


def _yields(folder: VersionFolder, new: Version) -> bool:
    """Whether that takes its place. Nothing that is whole gives way to a lazy version."""
    old = folder.version
    return old.dataset == new.dataset and old.used_at <= new.used_at and old.is_lazy >= new.is_lazy


def _fixed(tier: Tier, new: Version, keep: Collection[str]) -> list[VersionFolder]:
    return [
        each
        for each in tier.folders
        if each.version.id in keep or (each.version.is_pinned and not _yields(each, new))
    ]


def _kin(version: Version, tiers: Sequence[Tier]) -> list[VersionFolder]:
    return [
        each
        for tier in tiers
        for each in tier.folders
        if each.version.folder != version.folder
        and (each.version.vfolder, each.version.is_lazy) == (version.vfolder, version.is_lazy)
    ]
