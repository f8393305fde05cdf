"""Moving a vfolder to another volume. It keeps its id, its names and its shares.

A note in the state folder names the volumes that may have its files. Once the move has ended,
whichever way, all but the one in the database are cleared. A later controller does that too.
"""

import errno
import json
import logging
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from aliquot.control.access import Principal
from aliquot.control.vfolders import state_files
from aliquot.control.vfolders.catalogue import Catalogue
from aliquot.control.vfolders.files import Files
from aliquot.control.vfolders.keeping import Keeper
from aliquot.control.vfolders.stores import Stores
from aliquot.control.vfolders.usage import Usage
from aliquot.model.errors import AliquotError, Conflict, quoted
from aliquot.model.quantities import format_size
from aliquot.model.vfolder_requests import RelocateRequest
from aliquot.model.vfolders import Vfolder, VfolderState
from aliquot.storage.copying import copy_all
from aliquot.storage.posix import PosixTree
from aliquot.storage.tree import ROOT, Entry, Kind, Tree, failure
from aliquot.storage.urls import SFTP, protocol_of

log = logging.getLogger("aliquot")


class Mover:
    def __init__(
        self,
        folder: Path,
        catalogue: Catalogue,
        stores: Stores,
        usage: Usage,
        files: Files,
        keeper: Keeper,
    ) -> None:
        folder.mkdir(exist_ok=True)
        self._notes, self._catalogue, self._stores = PosixTree(folder), catalogue, stores
        self._usage, self._files, self._keeper = usage, files, keeper
        self.moved: dict[str, int] = {}
        """Bytes so far, of the moves that are under way."""
        self._is_stopped: set[str] = set()

    def close(self) -> None:
        self._is_stopped |= self.moved.keys()

    def stop(self, vfolder: Vfolder) -> None:
        """It stays where it was."""
        self._is_stopped |= {vfolder.id} & self.moved.keys()

    async def move(self, by: Principal, vfolder: Vfolder, request: RelocateRequest) -> Vfolder:
        if vfolder.volume == (volume := self._stores.choose(request.volume)):
            return vfolder
        self._keeper.require_unused(vfolder)
        if self._keeper.is_being_cloned(vfolder) or vfolder.id in self.moved:
            raise Conflict(f"{vfolder.full_name} is being copied. Move it after that.")
        moving = replace(vfolder, state=VfolderState.MOVING)
        self._catalogue.save(by, "move_vfolder", moving, volume=volume)
        self.moved[vfolder.id] = 0
        try:
            await self._clear(vfolder.id)  # What an earlier move has left.
            await self._copy(by, vfolder, volume, request.force)
            self._catalogue.update(vfolder.id, volume=volume, source=None, is_writable=True)
            self._keeper.on_gone(vfolder.id)
            if vfolder.source:
                self._stores.forget(vfolder)
        finally:
            await self._conclude(vfolder.id)
        self._usage.measure_soon(vfolder.id)
        return self._catalogue.get(vfolder.id)

    async def _copy(self, by: Principal, vfolder: Vfolder, volume: str, force: bool) -> None:
        await self._files.wait_for_writers(vfolder.id)
        await self._check_quota(vfolder, volume)
        source, target = self._stores.of(vfolder), self._stores.of(_on(vfolder, volume), by.name)
        if await target.do(target.exists):
            raise Conflict(f"The volume {volume} has its folder already. Is it the same place?")
        keeps_modes = protocol_of(self._stores.volumes[volume].url) in ("file", *SFTP)
        before, spoilt = await source.run(partial(_survey, keeps_modes))
        if spoilt and not force:
            what = "a socket, pipe or device" if spoilt.kind is Kind.OTHER else "executable"
            raise Conflict(
                f"{quoted(spoilt.path)} is {what}, which the volume {volume} cannot keep. To move "
                "the vfolder all the same, add --force."
            )
        volumes = [*filter(None, [vfolder.volume]), volume]
        state_files.write(self._notes.root / vfolder.id, [json.dumps(volumes).encode()])

        def progress(size: int) -> None:
            if vfolder.id in self._is_stopped:
                raise failure(errno.ECANCELED, "", "The move was stopped")
            self.moved[vfolder.id] += size

        await target.do(target.make)
        await target.finish(lambda tree: copy_all(source.tree(), ROOT, tree, "", progress))
        if (await source.run(partial(_survey, keeps_modes)))[0] != before:
            raise Conflict(
                f"{vfolder.full_name} stays where it is: something outside Aliquot has changed its "
                "files meanwhile.",
                "changed",
            )

    async def _check_quota(self, vfolder: Vfolder, volume: str) -> None:
        if limit := self._stores.volumes[volume].owner_quota:
            await self._usage.measure(vfolder.id)
            theirs = (v for v in self._catalogue.all.values() if v.owner == vfolder.owner)
            total = sum(v.size for v in theirs if v.volume == volume or v.id == vfolder.id)
            if total > limit:
                raise Conflict(
                    f"{vfolder.owner} would have {format_size(total)} on the volume {volume}, and "
                    f"may have {format_size(limit)}.",
                    "quota",
                )

    async def conclude_all(self) -> None:
        """Those that a crash, or a store that was away, has cut short."""
        stuck = (v.id for v in self._catalogue.all.values() if v.state is VfolderState.MOVING)
        for vfolder_id in {*stuck, *(entry.path for entry in self._notes.list(""))}:
            if vfolder_id not in self.moved and vfolder_id in self._catalogue.all:
                self.moved[vfolder_id] = 0
                await self._conclude(vfolder_id)

    async def _conclude(self, vfolder_id: str) -> None:
        try:
            if self._catalogue.get(vfolder_id).state is VfolderState.MOVING:
                self._catalogue.update(vfolder_id, state=VfolderState.READY)
            await self._clear(vfolder_id)
        except AliquotError as error:
            log.warning("What moving the vfolder %s has left stays for now. %s", vfolder_id, error)
        finally:
            del self.moved[vfolder_id]
            self._is_stopped.discard(vfolder_id)

    async def _clear(self, vfolder_id: str) -> None:
        vfolder = self._catalogue.get(vfolder_id)
        with suppress(FileNotFoundError):
            for volume in set(json.loads(self._notes.content(vfolder_id))) - {vfolder.volume}:
                store = self._stores.of(_on(vfolder, volume))
                await store.do(store.erase)
            self._notes.remove(vfolder_id)


def _survey(keeps_modes: bool, tree: Tree) -> tuple[int, Entry | None]:
    """A figure that changes with any file, and one that a move would spoil."""
    total, spoilt = 0, None
    for entry in tree.walk(""):
        total += hash((entry.path, entry.kind is Kind.FOLDER or entry.version))
        is_program = entry.kind is Kind.FILE and (entry.mode or 0) & 0o100
        if entry.kind is Kind.OTHER or (is_program and not keeps_modes):
            spoilt = entry
    return total, spoilt


def _on(vfolder: Vfolder, volume: str) -> Vfolder:
    return replace(vfolder, volume=volume, source=None)
