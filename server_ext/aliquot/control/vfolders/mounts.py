"""From the mounts that a request names to those of its session."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import permutations

from aliquot.control.access import Access, Principal
from aliquot.control.vfolders.catalogue import Catalogue, require, require_settled, why_read_only
from aliquot.control.vfolders.stores import Stores
from aliquot.control.vfolders.usage import Usage
from aliquot.model.errors import (
    AliquotError,
    Conflict,
    Forbidden,
    InvalidInput,
    Unavailable,
    quoted,
)
from aliquot.model.vfolders import Mode, Mount, Vfolder, VfolderState, parse_mount
from aliquot.storage.tree import Kind, Tree, is_within, not_a


def find_folder(path: str, tree: Tree) -> None:
    if (entry := tree.stat(path)).kind is not Kind.FOLDER:
        raise not_a(Kind.FOLDER, entry)


class Mounts:
    def __init__(self, catalogue: Catalogue, stores: Stores, usage: Usage) -> None:
        self._catalogue, self._stores, self._usage = catalogue, stores, usage

    async def look_ahead(self, by: Principal, written: Sequence[str]) -> None:
        """Refuse now what would fail at the start. A store that is away may be back by then."""
        for reference, path, mode in map(parse_mount, written):
            try:
                vfolder = self._catalogue.find(by, reference)
            except AliquotError:
                continue  # `admit` says that.
            if mode is not Mode.READ_ONLY and self._usage.excess(vfolder):
                await self._usage.measure(vfolder.id)
            if path and (mode is Mode.READ_ONLY or why_read_only(by, vfolder, path)):
                try:
                    await self._stores.of(vfolder).run(partial(find_folder, path))
                except AliquotError as error:
                    if not isinstance(error, Unavailable):
                        raise InvalidInput(f"mounts: {error.message}") from None

    def admit(self, by: Principal, written: Sequence[str]) -> tuple[tuple[Mount, ...], list[str]]:
        """With notes."""
        notes: list[str] = []
        try:
            mounts = list(dict.fromkeys(self._named(by, text, notes) for text in written))
        except AliquotError as error:
            raise type(error)(f"mounts: {error.message}", error.code) from None
        named = {mount.vfolder for mount in mounts}
        for vfolder in self._catalogue.all.values():
            if vfolder.owner == by.name and vfolder.name[0] == "." and vfolder.id not in named:
                if vfolder.state is VfolderState.READY:
                    mounts.append(self._automatic(by, vfolder, notes))
                elif vfolder.state is VfolderState.MOVING:
                    notes.append(f"{vfolder.full_name} is not mounted, since it is being moved.")

        owners = Counter(name for name, _ in {(mount.folder, mount.vfolder) for mount in mounts})
        for number, mount in enumerate(mounts):
            if owners[mount.folder] > 1 and not mount.automatic:
                mounts[number] = replace(mount, folder=mount.names[0])
        for one, other in permutations(mounts, 2):
            if is_within(one.place, other.place):
                raise InvalidInput(
                    f"mounts: {quoted(other.place)} is mounted twice over. Keep one."
                )
        return tuple(mounts), notes

    def in_full(self, by: Principal, text: str) -> str:
        """With its owner, so that it means the same whatever is shared with them later."""
        reference, path, mode = parse_mount(text)
        vfolder, name = self._catalogue.find(by, reference), reference.rpartition("+")[2]
        name = name if name in vfolder.former_names else vfolder.name
        return f"{vfolder.owner}+{name}/{path}".rstrip("/") + (f":{mode}" if mode else "")

    def _named(self, by: Principal, text: str, notes: list[str]) -> Mount:
        reference, path, mode = parse_mount(text)
        require(by, Access.READER, vfolder := self._catalogue.find(by, reference))
        require_settled(vfolder)
        why = why_read_only(by, vfolder, path)
        if why and mode is Mode.READ_WRITE:
            raise Forbidden(f"You cannot write to {vfolder.full_name}: {why}.", code="read-only")
        if why and mode is None:
            notes.append(f"{vfolder.full_name} is mounted read-only, since {why}.")
        read_only = bool(why) or mode is Mode.READ_ONLY
        if not read_only and (excess := self._usage.excess(vfolder)):
            raise Conflict(f"{excess} Until then, mount it with `:ro`.", "quota")
        # A script that was written before a rename looks for it under the name that it gives.
        name = reference.rpartition("+")[2]
        folder = name if name in vfolder.former_names else vfolder.name
        return Mount(vfolder.id, self._names(by, vfolder), folder, path, read_only)

    def _automatic(self, by: Principal, vfolder: Vfolder, notes: list[str]) -> Mount:
        if excess := self._usage.excess(vfolder):
            notes.append(f"{vfolder.full_name} is mounted read-only. {excess}")
        read_only = bool(excess or why_read_only(by, vfolder, ""))
        return Mount(vfolder.id, self._names(by, vfolder), vfolder.name, "", read_only, True)

    def _names(self, by: Principal, vfolder: Vfolder) -> tuple[str, ...]:
        bare = vfolder.name, *vfolder.former_names
        names = [*(f"{vfolder.owner}+{name}" for name in bare), vfolder.id]
        for name in bare:
            with suppress(AliquotError):
                if self._catalogue.find(by, name).id == vfolder.id:
                    names.append(name)
        return tuple(names)
