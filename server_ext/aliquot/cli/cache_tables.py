"""The caches as rows for people. Each table begins with its header."""

from collections.abc import Iterable

from aliquot.cli.describing import Row
from aliquot.client.wording import clock
from aliquot.model.cache_views import CachedView, TierView, TrafficView
from aliquot.model.quantities import format_size


def entries(found: Iterable[CachedView]) -> list[Row]:
    header = "VFOLDER", "NODE", "TIER", "STATE", "SIZE", "FILES", "LAST USED"
    return [header, *map(_entry, found)]


def _entry(entry: CachedView) -> Row:
    name, size = f"{entry.vfolder}/{entry.path}".rstrip("/"), format_size(entry.size)
    if entry.stored < entry.size:
        size = f"{format_size(entry.stored)} of {size}"
    state = entry.state + ", pinned" * entry.pinned + ", in use" * bool(entry.used_by)
    last = f"{clock(entry.used_at) if entry.used_at else '-'}\n{entry.problem or ''}".strip()
    return name, entry.node, entry.tier or "-", state, size, entry.files, last


def tiers(found: Iterable[TierView]) -> list[Row]:
    rows: list[Row] = [("NODE", "TIER", "USED")]
    for each in found:
        used = f"{format_size(each.used)} of {format_size(each.capacity)}"
        rows.append((each.node, each.tier, each.problem or used))
    return rows


def volumes(found: Iterable[TrafficView]) -> list[Row]:
    rows: list[Row] = [("VOLUME", "HIT RATE", "FROM THE STORE", "NOW")]
    for each in found:
        rate = "-" if each.hit_rate is None else f"{each.hit_rate:.0%}"
        sizes = format_size(each.fetched_bytes), f"{format_size(each.throughput)}/s"
        rows.append((each.volume or "existing data", rate, *sizes))
    return rows
