"""Vfolders and volumes as rows for people."""

from aliquot.cli.describing import Row
from aliquot.client.wording import clock
from aliquot.model.quantities import format_size
from aliquot.model.vfolder_views import VfolderView, VolumeView
from aliquot.model.vfolders import EVERYONE

HEADER = "VFOLDER", "ACCESS", "SIZE", "FILES", "VOLUME", "STATE", "SHARED WITH"
VOLUME_HEADER = "VOLUME", "WHERE", "QUOTA PER OWNER"


def amount(vfolder: VfolderView) -> str:
    size = format_size(vfolder.size) if vfolder.measured_at else "not yet counted"
    return f"{size} of {format_size(vfolder.quota)}" if vfolder.quota else size


def shares(vfolder: VfolderView) -> str:
    return ", ".join(
        f"{'everyone' if party == EVERYONE else party} ({mode})"
        for party, mode in vfolder.shares.items()
    )


def _state(vfolder: VfolderView) -> str:
    if vfolder.state == "trashed":
        return f"in the trash until {clock(vfolder.purge_at)}"
    return "unsent writes" if vfolder.unsent else "mounted" if vfolder.mounted_by else vfolder.state


def _where(vfolder: VfolderView) -> str:
    return vfolder.volume or vfolder.source or "existing data"


def row(vfolder: VfolderView) -> Row:
    facts = vfolder.access, amount(vfolder), vfolder.files, _where(vfolder), _state(vfolder)
    return vfolder.full_name, *facts, shares(vfolder)


def details(vfolder: VfolderView) -> list[Row]:
    rows: list[Row] = [
        *zip(map(str.lower, HEADER), row(vfolder), strict=True),
        ("id", vfolder.id),
        ("also known as", ", ".join(vfolder.former_names)),
        ("mounted by", ", ".join(vfolder.mounted_by)),
        ("unsent writes of", ", ".join(vfolder.unsent)),
        ("counted", clock(vfolder.measured_at)),
        ("created", clock(vfolder.created_at)),
    ]
    return [each for each in rows if each[1] not in (None, "")]


def volume_row(volume: VolumeView) -> Row:
    quota = volume.owner_quota and format_size(volume.owner_quota)
    return volume.name + " (default)" * volume.default, volume.url or volume.protocol, quota
