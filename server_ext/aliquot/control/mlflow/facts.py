"""What a run is told about its session: tags, its members' own use, and the bill."""

from collections.abc import Iterable, Mapping, Sequence

from aliquot.control.inventory import ref_of
from aliquot.control.meter import busy_part
from aliquot.control.monitor import Sample
from aliquot.control.node_views import usage_view
from aliquot.db.records import MemberRecord, SessionRecord
from aliquot.model.quantities import WHOLE, format_thousandths
from aliquot.model.states import State
from aliquot.model.team_views import UsageRow

SESSION_TAG = "aliquot.session"

_MEGABYTE = 1e6
_LONGEST_TAG = 5000
_ENDINGS = {State.SUCCEEDED: "FINISHED", State.FAILED: "FAILED", State.CANCELLED: "KILLED"}
_BILLED = "gpu_hours", "gpu_hours_used", "cpu_hours", "memory_gib_hours", "energy_kwh", "cost"


def status_of(record: SessionRecord) -> str:
    return _ENDINGS.get(record.state, "SCHEDULED" if record.state is State.QUEUED else "RUNNING")


def tags_of(record: SessionRecord, members: Sequence[MemberRecord]) -> dict[str, str]:
    spec, shares = record.spec, [share for member in members for share in member.grant.shares]
    facts = {
        "session_name": spec.name,
        "owner": record.owner,
        "project": spec.project,
        "image": spec.image,
        "array": spec.array and spec.array.id,
        "array_index": spec.array and str(spec.array.index),
        "attempt": members and str(record.attempt),
        "members": members and str(len(record.members)),
        "node": _joined(member.node for member in members),
        "gpu_model": _joined(share.gpu.model for share in shares),
        "gpu_share": shares and _joined(format_thousandths(member.grant.gpu) for member in members),
        "simulated": any(member.simulated for member in members) and "true",
    }
    if record.state.ended:
        code = None if record.exit_code is None else str(record.exit_code)
        facts |= {"reason": record.reason, "message": record.message, "exit_code": code}
    tags = {f"aliquot.{key}": str(value)[:_LONGEST_TAG] for key, value in facts.items() if value}
    # Any text can be a label's name, and MLflow would refuse a whole run for one odd tag.
    from_airflow = (f"airflow.{each}" for each in ("dag", "task", "run", "map_index", "url"))
    labels = {key: spec.labels[key] for key in from_airflow if key in spec.labels}
    return {SESSION_TAG: record.id, **tags, **labels}


def _joined(values: Iterable[str]) -> str:
    return ",".join(dict.fromkeys(values))


def use_of(record: SessionRecord, samples: Mapping[str, Sample]) -> dict[str, float]:
    """Under the names of MLflow's system metrics. What is not measured is left out."""
    found: dict[str, float] = {}
    for member in record.members:
        prefix = f"system/{member.host}/" if record.members[1:] else "system/"
        sample = samples.get(member.node)
        if sample and ref_of(record, member) in sample.stats.members:
            figures = _use_by(record, member, sample).items()
            found |= {prefix + key: round(v, 3) for key, v in figures if v is not None}
    return found


def _use_by(record: SessionRecord, member: MemberRecord, sample: Sample) -> dict[str, float | None]:
    ref, grant = ref_of(record, member), member.grant
    usage, cpu = sample.stats.members[ref], usage_view(ref, sample).cpu
    figures = {
        "cpu_utilization_percentage": _scaled(cpu, (grant.cpu / WHOLE or len(grant.cpus)) / 100),
        "cpus_busy": cpu,
        "system_memory_usage_megabytes": _scaled(usage.memory, _MEGABYTE),
        "system_memory_usage_percentage": _scaled(usage.memory, grant.memory / 100),
    }
    for index, share in enumerate(() if member.simulated else grant.shares):
        own, is_read = usage.gpus.get(share.gpu.uuid), share.gpu.uuid in sample.stats.gpus
        memory = own.memory if own else 0 if is_read else None
        busy = busy_part(share, usage, sample.stats)
        figures |= {
            f"gpu_{index}_memory_usage_megabytes": _scaled(memory, _MEGABYTE),
            f"gpu_{index}_memory_usage_percentage": _scaled(memory, (share.memory or 0) / 100),
            f"gpu_{index}_utilization_percentage": _scaled(busy, 1 / 100),
        }
    return figures


def _scaled(amount: float | None, unit: float) -> float | None:
    return amount / unit if amount is not None and unit else None


def bill_of(rows: Sequence[UsageRow]) -> tuple[dict[str, str], dict[str, float]]:
    """Tags and metrics. Attempts that were priced in different currencies have no one cost."""
    metrics, currencies = {}, {row.currency for row in rows if row.cost is not None}
    for name in _BILLED:
        figures = [each for row in rows if (each := getattr(row, name)) is not None]
        if figures and not (name == "cost" and len(currencies) > 1):
            metrics[f"aliquot/{name}"] = sum(figures)
    currency = _joined(filter(None, currencies))
    return {"aliquot.currency": currency} if currency else {}, metrics
