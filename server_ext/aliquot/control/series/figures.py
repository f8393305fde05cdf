"""What a member holds and what it uses, in the same terms."""

from collections.abc import Iterable

from aliquot.control.meter import busy_part
from aliquot.db.records import MemberRecord
from aliquot.db.series_store import Figures
from aliquot.engines.protocol import NodeStats, Usage
from aliquot.model.quantities import WHOLE, MiB
from aliquot.model.resources import Grant, Share

_NOISE = 128 * MiB


def held(grant: Grant) -> Figures:
    gpu_memory = _total(share.memory for share in grant.shares)
    return Figures(
        grant.cpu / WHOLE or None, grant.memory or None, grant.gpu / WHOLE or None, gpu_memory
    )


def used(member: MemberRecord, usage: Usage, stats: NodeStats, cpu: float | None) -> Figures:
    shares = () if member.simulated else member.grant.shares
    on_devices = [_on_device(share, usage, stats) for share in shares]
    gpu, gpu_memory = (_total(each[index] for each in on_devices) for index in range(2))
    return Figures(cpu, usage.memory, gpu, gpu_memory)


def _on_device(share: Share, usage: Usage, stats: NodeStats) -> tuple[float | None, int | None]:
    """How busy it keeps the device, and its memory there."""
    if own := usage.gpus.get(share.gpu.uuid):
        return busy_part(share, usage, stats), own.memory
    if _is_accounted_for(share.gpu.uuid, stats):
        return busy_part(share, usage, stats), 0
    # Under WSL or in a container, the driver names no process that we know. It may be this one's.
    return busy_part(share, usage, stats) if share.amount == WHOLE else None, None


def _is_accounted_for(uuid: str, stats: NodeStats) -> bool:
    reading = stats.gpus.get(uuid)
    if reading is None or reading.memory_used is None:
        return False
    ours = sum(each.gpus[uuid].memory or 0 for each in stats.members.values() if uuid in each.gpus)
    others = sum(use.memory for use in stats.conditions.foreign if use.gpu == uuid and use.user)
    return reading.memory_used - ours - others <= _NOISE


def _total(parts: Iterable[float | None]) -> float | None:
    """Known only if there are parts, and all are."""
    listed = list(parts)
    return None if not listed or None in listed else sum(filter(None, listed))
