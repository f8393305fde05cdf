"""A vfolder's life: made or cloned, changed and shared, trashed, and restored or purged."""

import asyncio
import errno
import logging
import secrets
import time
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

from aliquot.control.access import NOBODY, Principal
from aliquot.control.sessions import Sessions
from aliquot.control.team import Team
from aliquot.control.vfolders import sources
from aliquot.control.vfolders.catalogue import Catalogue, require_settled
from aliquot.control.vfolders.stores import Stores
from aliquot.control.vfolders.usage import Usage
from aliquot.model.errors import AliquotError, Conflict, Forbidden, InvalidInput, NotFound, quoted
from aliquot.model.vfolder_requests import (
    CloneRequest,
    RestoreRequest,
    ShareRequest,
    VfolderChange,
    VfolderRequest,
)
from aliquot.model.vfolders import EVERYONE, Vfolder, VfolderState
from aliquot.storage.copying import Amount, copy_all
from aliquot.storage.tree import ROOT, failure

log = logging.getLogger("aliquot")


class Keeper:
    def __init__(
        self,
        catalogue: Catalogue,
        stores: Stores,
        usage: Usage,
        team: Team,
        sessions: Sessions,
        unsent: Callable[[Vfolder], Collection[str]],
    ) -> None:
        self._catalogue, self._stores, self._usage = catalogue, stores, usage
        self._team, self._sessions, self._unsent = team, sessions, unsent
        self._clones: dict[str, str] = {}
        """Those that this controller is making, and of what."""
        self._purging = asyncio.Lock()
        self._is_closed = False
        self.on_gone: Callable[[str], object] = lambda _vfolder_id: None
        """It is told of one whose files are no longer where they were."""

    def close(self) -> None:
        self._is_closed = True

    async def create(self, by: Principal, request: VfolderRequest) -> Vfolder:
        if request.source is None:
            return await self._make(by, request, VfolderState.READY)
        url, options = sources.admitted(by, request.source, request.options)
        vfolder = replace(self._new(by, request), source=url, is_writable=request.writable)
        try:
            await asyncio.to_thread(self._stores.credentials.save, vfolder.id, options)
            await self._check_source(vfolder)
            self._add(by, vfolder, request, source=url)
        except BaseException:
            self._stores.forget(vfolder)
            raise
        self._usage.measure_soon(vfolder.id)
        return vfolder

    async def _check_source(self, vfolder: Vfolder) -> None:
        store = self._stores.of(vfolder)
        try:
            is_empty = await store.run(lambda tree: not any(tree.list("")))
        except AliquotError as error:
            cause = error.message.partition(": ")[2] or error.message
            raise InvalidInput(
                f"source: {quoted(vfolder.source)} cannot be listed. {cause}"
            ) from None
        if is_empty and not vfolder.is_writable:
            raise InvalidInput(f"source: there is nothing below {quoted(vfolder.source)}.")

    async def clone(self, by: Principal, original: Vfolder, request: CloneRequest) -> Vfolder:
        """One that does not get to the end is purged."""
        require_settled(original)
        await self._usage.measure(original.id)
        source, clone = (
            self._stores.of(original),
            await self._make(by, request, VfolderState.CLONING),
        )
        self._clones[clone.id], loop = original.id, asyncio.get_running_loop()

        def progress(size: int) -> None:
            if self._is_closed or self._catalogue.get(clone.id).state is not VfolderState.CLONING:
                raise failure(errno.ECANCELED, "", "The cloning was stopped")
            loop.call_soon_threadsafe(self._usage.add, clone.id, Amount(size))

        try:
            await self._usage.check(clone, self._catalogue.get(original.id).size)
            store = self._stores.of(clone, by.name)
            await store.finish(lambda tree: copy_all(source.tree(), ROOT, tree, "", progress))
            await self._usage.measure(clone.id)
            with store.explained():
                progress(0)
            self._catalogue.update(clone.id, state=VfolderState.READY)
        except AliquotError:
            del self._clones[clone.id]
            await self._try_to_purge(clone.id)
            raise
        del self._clones[clone.id]
        return self._catalogue.get(clone.id)

    async def _make(self, by: Principal, request: CloneRequest, state: VfolderState) -> Vfolder:
        volume = self._stores.choose(request.volume)
        vfolder = replace(
            self._new(by, request), volume=volume, state=state, measured_at=time.time()
        )
        store = self._stores.of(vfolder, by.name)
        await store.do(store.make)
        try:
            self._add(by, vfolder, request, volume=volume)
        except AliquotError:
            await store.do(store.erase)
            raise
        return vfolder

    def _new(self, by: Principal, request: CloneRequest) -> Vfolder:
        owner = request.project or by.name
        if request.project:
            try:
                self._team.project(request.project, None if by.is_admin else by.projects)
            except NotFound as error:
                raise InvalidInput(f"project: {error.message}") from None
        names = secrets.token_hex(8), owner, request.name, by.name
        vfolder = Vfolder(*names, created_at=time.time(), quota=request.quota)
        self._catalogue.making_way(vfolder, reuse_name=request.reuse_name)
        return vfolder

    def _add(self, by: Principal, vfolder: Vfolder, request: CloneRequest, **detail: str) -> None:
        others = self._catalogue.making_way(vfolder, reuse_name=request.reuse_name)
        self._catalogue.save(by, "create_vfolder", vfolder, *others, **detail)

    def change(self, by: Principal, vfolder: Vfolder, change: VfolderChange) -> Vfolder:
        if "quota" in change.model_fields_set:
            is_looser = vfolder.quota and (change.quota is None or change.quota > vfolder.quota)
            if is_looser and not by.is_admin:
                raise Forbidden("Only an administrator may raise a quota.")
            vfolder = replace(vfolder, quota=change.quota)
        vfolder = _renamed(vfolder, change.name)
        others = self._catalogue.making_way(vfolder, reuse_name=change.reuse_name)
        detail = change.model_dump(exclude_unset=True)
        self._catalogue.save(by, "change_vfolder", vfolder, *others, **detail)
        return vfolder

    def share(self, by: Principal, vfolder: Vfolder, request: ShareRequest) -> Vfolder:
        party, shares = request.party or EVERYONE, dict(vfolder.shares)
        if party not in (EVERYONE, *self._team.users, *self._team.projects):
            raise InvalidInput(f"There is no user or project {quoted(party)}.")
        if party == vfolder.owner:
            raise InvalidInput(f"{party} owns {vfolder.full_name}.")
        if request.mode:
            shares[party] = request.mode
        elif shares.pop(party, None) is None:
            raise InvalidInput(
                f"{vfolder.full_name} is not shared with {request.party or 'everyone'}."
            )
        vfolder = replace(vfolder, shares=shares)
        self._catalogue.save(by, "share_vfolder", vfolder, party=party, mode=request.mode)
        return vfolder

    def trash(self, by: Principal, vfolder: Vfolder) -> Vfolder:
        """That stops a cloning, and the clone is then purged."""
        self.require_unused(vfolder)
        vfolder = replace(vfolder, state=VfolderState.TRASHED, trashed_at=time.time())
        self._catalogue.save(by, "trash_vfolder", vfolder)
        self.on_gone(vfolder.id)
        return vfolder

    def require_unused(self, vfolder: Vfolder) -> None:
        require_settled(vfolder)
        for record in self._sessions.live.values():
            if any(mount.vfolder == vfolder.id for mount in record.spec.mounts):
                raise Conflict(
                    f"{vfolder.full_name} is mounted by {record.owner}'s `{record.spec.name}` "
                    f"({record.id}), which is {record.state}. Stop that, or wait for it.",
                    "mounted",
                )
        if session_id := next(iter(self._unsent(vfolder)), None):
            raise Conflict(
                f"The session {session_id} has writes for {vfolder.full_name} on its node. "
                f"`aliquot vfolder sync {session_id}` sends them, and --discard throws them away.",
                "mounted",
            )

    def restore(self, by: Principal, vfolder: Vfolder, request: RestoreRequest) -> Vfolder:
        if vfolder.state is not VfolderState.TRASHED or vfolder.id in self._clones:
            raise Conflict(f"{vfolder.full_name} is being purged.")
        theirs = (each for each in self._catalogue.all.values() if each.owner == vfolder.owner)
        alive = [each for each in theirs if each.trashed_at is None]
        taken = {name for each in alive for name in (each.name, *each.former_names)}
        if request.name is None and vfolder.name in taken and not request.reuse_name:
            raise Conflict(f"{vfolder.full_name} is another's name now. Restore it --as NAME.")
        vfolder = _renamed(vfolder, request.name)
        former = tuple(name for name in vfolder.former_names if name not in taken)
        vfolder = replace(vfolder, state=VfolderState.READY, trashed_at=None, former_names=former)
        others = self._catalogue.making_way(vfolder, reuse_name=request.reuse_name)
        self._catalogue.save(by, "restore_vfolder", vfolder, *others)
        return vfolder

    def is_being_cloned(self, vfolder: Vfolder) -> bool:
        return vfolder.id in (*self._clones, *self._clones.values())

    async def purge(self, by: Principal, vfolder: Vfolder) -> None:
        if self.is_being_cloned(vfolder):
            raise Conflict(f"{vfolder.full_name} is being cloned. Purge it after that.")
        if vfolder.state is not VfolderState.PURGING:
            purging = replace(vfolder, state=VfolderState.PURGING, trashed_at=time.time())
            self._catalogue.save(by, "purge_vfolder", purging)
        async with self._purging:
            if vfolder.id in self._catalogue.all:
                if vfolder.volume:
                    store = self._stores.of(vfolder)
                    await store.do(store.erase)
                await asyncio.to_thread(partial(self._stores.forget, vfolder))
                self._catalogue.forget(vfolder.id)

    async def empty_trash(self, before: float) -> None:
        """And finish what a crash or a store that was away has cut short."""
        for vfolder in list(self._catalogue.all.values()):
            is_old = vfolder.trashed_at is not None and vfolder.trashed_at < before
            is_cut_short = vfolder.state in (VfolderState.PURGING, VfolderState.CLONING)
            is_unchanged = self._catalogue.all.get(vfolder.id) is vfolder
            if (is_old or is_cut_short) and is_unchanged and vfolder.id not in self._clones:
                await self._try_to_purge(vfolder.id)

    async def _try_to_purge(self, vfolder_id: str) -> None:
        try:
            await self.purge(NOBODY, self._catalogue.get(vfolder_id))
        except AliquotError as error:
            log.warning("The vfolder %s cannot be purged yet. %s", vfolder_id, error)

    def release(self, by: Principal, project: str) -> None:
        """Before it is removed, since someone else may be given its name."""
        for vfolder in self._catalogue.all.values():
            if vfolder.owner == project:
                raise Conflict(f"It still has the vfolder {vfolder.full_name}. Purge that first.")
        for vfolder in list(self._catalogue.all.values()):
            if project in vfolder.shares:
                self.share(by, vfolder, ShareRequest(party=project, mode=None))


def _renamed(vfolder: Vfolder, name: str | None) -> Vfolder:
    if name in (None, vfolder.name):
        return vfolder
    former = tuple(each for each in (*vfolder.former_names, vfolder.name) if each != name)
    return replace(vfolder, name=str(name), former_names=former)
