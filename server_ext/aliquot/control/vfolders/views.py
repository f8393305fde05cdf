"""Volumes, vfolders and their files as the API shows them."""

from aliquot.control.access import Principal
from aliquot.control.sessions import Sessions
from aliquot.control.vfolders.catalogue import may_manage, why_read_only
from aliquot.control.vfolders.mounted import Mounted
from aliquot.control.vfolders.moving import Mover
from aliquot.control.vfolders.stores import Stores
from aliquot.control.views import as_time
from aliquot.model.vfolder_views import VfolderView, VolumeView
from aliquot.model.vfolders import Vfolder
from aliquot.storage.urls import protocol_of


class Views:
    def __init__(
        self, sessions: Sessions, stores: Stores, mounted: Mounted, mover: Mover, trash_period: int
    ) -> None:
        self._sessions, self._stores, self._mounted = sessions, stores, mounted
        self._mover, self._trash_period = mover, trash_period

    def volumes(self, caller: Principal) -> list[VolumeView]:
        return [
            VolumeView(
                name=name,
                protocol=protocol_of(volume.url),
                default=name == self._stores.default,
                url=_without_password(volume.url) if caller.is_admin else None,
                owner_quota=volume.owner_quota,
            )
            for name, volume in self._stores.volumes.items()
        ]

    def of(self, caller: Principal, vfolder: Vfolder) -> VfolderView:
        is_manager, trashed_at = may_manage(caller, vfolder), vfolder.trashed_at
        users = (
            record.id
            for record in self._sessions.live.values()
            if any(mount.vfolder == vfolder.id for mount in record.spec.mounts)
        )
        return VfolderView(
            id=vfolder.id,
            name=vfolder.name,
            owner=vfolder.owner,
            full_name=vfolder.full_name,
            former_names=list(vfolder.former_names),
            state=vfolder.state,
            volume=vfolder.volume,
            source=vfolder.source if is_manager else None,
            access="ro" if why_read_only(caller, vfolder) else "rw",
            may_manage=is_manager,
            shares=dict(vfolder.shares) if is_manager else {},
            quota=vfolder.quota,
            size=vfolder.size,
            files=vfolder.files,
            measured_at=as_time(vfolder.measured_at) if vfolder.measured_at else None,
            moved=self._mover.moved.get(vfolder.id),
            mounted_by=list(users),
            unsent=sorted(self._mounted.unsent(vfolder)),
            created_at=as_time(vfolder.created_at),
            purge_at=as_time(trashed_at + self._trash_period) if trashed_at else None,
        )


def _without_password(url: str) -> str:
    protocol, slashes, rest = url.partition("://")
    return f"{protocol}{slashes}{rest.rpartition('@')[2]}".partition("?")[0]
