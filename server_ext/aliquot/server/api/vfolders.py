"""The routes for volumes and vfolders. Their docstrings are the API's documentation."""

from dataclasses import asdict

from aliquot.control.access import Access
from aliquot.control.vfolders.exchange import Tally
from aliquot.db.records import SessionRecord
from aliquot.model.validation import Input
from aliquot.model.vfolder_requests import (
    CloneRequest,
    RelocateRequest,
    RestoreRequest,
    ShareRequest,
    SyncRequest,
    VfolderChange,
    VfolderRequest,
)
from aliquot.model.vfolder_views import SyncView, VfolderView, VolumeView
from aliquot.model.vfolders import Vfolder
from aliquot.server.api.routing import Call, route

_SETTLING = 0.5


class VfoldersQuery(Input):
    trash: bool = False
    """Instead, those in the trash."""
    everyone: bool = False
    """For an administrator: also those that are not shared with them."""


class VfolderQuery(Input):
    measure: bool = False
    """Count its files afresh."""


def _view(call: Call, vfolder: Vfolder) -> VfolderView:
    return call.controller.vfolders.views.of(call.principal, vfolder)


@route("GET", "volumes", Access.USER)
async def volumes(call: Call) -> list[VolumeView]:
    """List the volumes."""
    return call.controller.vfolders.views.volumes(call.principal)


@route("GET", "vfolders", Access.USER)
async def vfolders(call: Call, query: VfoldersQuery) -> list[VfolderView]:
    """List the vfolders that the caller may read."""
    parts = call.controller.vfolders
    await parts.usage.settle(
        (each.id for each in parts.catalogue.visible(call.principal)), _SETTLING
    )
    found = parts.catalogue.visible(call.principal, trashed=query.trash, everyones=query.everyone)
    return [_view(call, each) for each in sorted(found, key=lambda each: (each.name, each.owner))]


@route("POST", "vfolders", Access.USER, status=201)
async def create_vfolder(call: Call, body: VfolderRequest) -> VfolderView:
    """Make an empty vfolder, or one that presents existing data."""
    return _view(call, await call.controller.vfolders.keeper.create(call.principal, body))


@route("GET", "vfolders/{vfolder}", Access.READER)
async def vfolder(call: Call, vfolder: Vfolder, query: VfolderQuery) -> VfolderView:
    """Show one, by its full name, its id, or a bare name that only it has."""
    parts = call.controller.vfolders
    if query.measure:
        await parts.usage.measure(vfolder.id)
    await parts.usage.settle([vfolder.id], _SETTLING)
    return _view(call, parts.catalogue.get(vfolder.id))


@route("POST", "vfolders/{vfolder}", Access.MANAGER)
async def change_vfolder(call: Call, vfolder: Vfolder, body: VfolderChange) -> VfolderView:
    """Rename it, or change its quota. Its old name keeps working."""
    return _view(call, call.controller.vfolders.keeper.change(call.principal, vfolder, body))


@route("POST", "vfolders/{vfolder}/shares", Access.MANAGER)
async def share_vfolder(call: Call, vfolder: Vfolder, body: ShareRequest) -> VfolderView:
    """Share it, or take a share back. Sessions that have started keep their mounts."""
    return _view(call, call.controller.vfolders.keeper.share(call.principal, vfolder, body))


@route("POST", "vfolders/{vfolder}/clone", Access.READER, status=201)
async def clone_vfolder(call: Call, vfolder: Vfolder, body: CloneRequest) -> VfolderView:
    """Copy it to a new one, and answer when that is whole. Trashing the new one stops it."""
    return _view(call, await call.controller.vfolders.keeper.clone(call.principal, vfolder, body))


@route("POST", "vfolders/{vfolder}/relocate", Access.MANAGER)
async def relocate_vfolder(call: Call, vfolder: Vfolder, body: RelocateRequest) -> VfolderView:
    """Move it to another volume, and answer when it is there. Its names and shares stay."""
    mover = call.controller.vfolders.mover
    return _view(call, await mover.move(call.principal, vfolder, body))


@route("POST", "vfolders/{vfolder}/stay", Access.MANAGER, status=204)
async def stop_relocating(call: Call, vfolder: Vfolder) -> None:
    """Give up a move that is under way."""
    call.controller.vfolders.mover.stop(vfolder)


@route("POST", "vfolders/{vfolder}/trash", Access.MANAGER)
async def trash_vfolder(call: Call, vfolder: Vfolder) -> VfolderView:
    """Move it to the trash, unless a session mounts it or has unsent writes for it."""
    return _view(call, call.controller.vfolders.keeper.trash(call.principal, vfolder))


@route("POST", "trash/{trashed}/restore", Access.MANAGER)
async def restore_vfolder(call: Call, vfolder: Vfolder, body: RestoreRequest) -> VfolderView:
    """Bring one back from the trash. Of several with that name, it is the latest."""
    return _view(call, call.controller.vfolders.keeper.restore(call.principal, vfolder, body))


@route("POST", "trash/{trashed}/purge", Access.MANAGER, status=204)
async def purge_vfolder(call: Call, vfolder: Vfolder) -> None:
    """Remove one for good. Data that it only presents stays where it is."""
    await call.controller.vfolders.keeper.purge(call.principal, vfolder)


@route("POST", "sessions/{id}/sync", Access.OWNER)
async def sync(call: Call, session: SessionRecord, body: SyncRequest) -> SyncView:
    """Write its copies of vfolders back now; then, if it runs, fetch what others have written."""
    syncing, tally = call.controller.vfolders.syncing, Tally()
    if body.discard:
        await syncing.throw_away(session)
        call.controller.audit.note(call.principal, "discard_writes", session.id)
    else:
        tally = await syncing.sync(session)
    return SyncView(**asdict(tally))
