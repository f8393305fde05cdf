"""Sessions as the API shows them."""

from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from aliquot.control.queues import Standing
from aliquot.db.records import HistoryRecord, IdleWarning, MemberRecord, SessionRecord
from aliquot.model import views
from aliquot.model.config import PoolConfig
from aliquot.model.mlflow import MlflowRun, host_project, page_of
from aliquot.model.quantities import WHOLE, format_thousandths
from aliquot.model.resources import Grant, Layout, Resources
from aliquot.model.states import Phase, Reason, State
from aliquot.model.vfolders import Mount
from aliquot.scheduling.gangs import Seat
from aliquot.scheduling.plan import Start
from aliquot.scheduling.wording import listed

_DELAYS = {
    Phase.OVERDUE: (
        "It keeps its grant until its processes are known to be gone, and its outputs are safe."
    ),
    Phase.WRITING_BACK: "It is writing back to its vfolders.",
}
_IDLE = "It is idle. Unless you keep it or use it, it will be stopped and lose its variables"
_IF_NEEDED = ", if that lets someone else start"

_PUBLIC = (
    *("id", "name", "kind", "owner", "project", "pool", "state", "phase", "reason", "position"),
    *("wait", "attempt", "run", "members", "requested", "time_limit", "retries", "priority"),
    *("preemptible", "preemptions", "borrowing", "idle", "start_at", "array"),
    *("created_at", "started_at", "ended_at"),
)
_LEFT_EMPTY: dict[str, Any] = {
    "outline": True,
    "has_copy": False,
    **dict.fromkeys(("message", "exit_code", "image", "environment", "workdir", "kernel_id")),
    **dict.fromkeys(("command", "secrets", "after", "notes", "mounts"), ()),
    "mlflow": None,
    "labels": {},
    "env": {},
}


def as_time(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def pruning_note(pruned_at: float) -> str:
    day = f"{as_time(pruned_at):%Y-%m-%d}"
    return f"Its logs and history were removed on {day}, by log_period in aliquot.toml."


def session_view(
    record: SessionRecord, wait: Standing | None, pool: PoolConfig, *, is_borrowing: bool
) -> views.SessionView:
    spec = record.spec
    wait = wait if record.state is State.QUEUED else None
    message = wait.why.message if wait else record.message
    if record.phase in _DELAYS:
        message = f"{message or ''} {_DELAYS[record.phase]}".strip()
    reason = wait.why.reason if wait else record.reason
    if record.idle and not reason:
        reason, message = Reason.IDLE, _IDLE + _IF_NEEDED * (pool.idle_reclaim != "always") + "."
    return views.SessionView(
        id=record.id,
        outline=False,
        borrowing=is_borrowing and record.state.holds_grant,
        idle=record.idle and _idle_view(record.idle, pool),
        name=spec.name,
        kind=spec.kind,
        owner=record.owner,
        project=spec.project,
        pool=spec.pool,
        state=record.state,
        phase=record.phase,
        reason=reason,
        message=message,
        position=wait.position if wait else None,
        wait=_wait_view(wait),
        exit_code=record.exit_code,
        attempt=record.attempt,
        run=record.run,
        labels=spec.labels,
        members=[_member_view(member) for member in record.members],
        command=list(spec.command),
        requested=_requested(spec.resources, spec.layout),
        image=spec.image,
        environment=spec.environment,
        workdir=spec.workdir,
        has_copy=spec.bundle is not None,
        mounts=list(map(_mount_view, spec.mounts)),
        env=spec.env,
        secrets=list(spec.secret_names),
        time_limit=spec.time_limit,
        retries=spec.retries,
        priority=spec.priority,
        preemptible=spec.preemptible,
        preemptions=record.preemptions,
        after=list(spec.after),
        start_at=None if spec.start_at is None else as_time(spec.start_at),
        array=views.ArrayView(**vars(spec.array)) if spec.array else None,
        kernel_id=spec.kernel.id if spec.kernel else None,
        service_id=spec.replica.service if spec.replica else None,
        mlflow=record.mlflow and _run_view(record.mlflow),
        notes=[*spec.notes, pruning_note(record.pruned_at)] if record.pruned_at else [*spec.notes],
        created_at=as_time(record.created_at),
        started_at=as_time(record.started_at) if record.started_at else None,
        ended_at=as_time(record.ended_at) if record.ended_at and record.state.ended else None,
    )


def outline(view: views.SessionView) -> views.SessionView:
    """What the whole team sees. A field is private until it is listed here."""
    return views.SessionView(**{name: getattr(view, name) for name in _PUBLIC}, **_LEFT_EMPTY)


def stops_after(idle: IdleWarning, pool: PoolConfig) -> float:
    unseen = idle.warned_at + pool.idle_unseen_grace
    return unseen if idle.seen_at is None else min(unseen, idle.seen_at + pool.idle_grace)


def _idle_view(idle: IdleWarning, pool: PoolConfig) -> views.IdleView:
    return views.IdleView(
        since=as_time(idle.since),
        warned_at=as_time(idle.warned_at),
        seen_at=as_time(idle.seen_at) if idle.seen_at else None,
        stops_after=as_time(stops_after(idle, pool)),
    )


def _run_view(run: MlflowRun) -> views.MlflowRunView:
    project = host_project(run.uri)
    return views.MlflowRunView(
        experiment=run.experiment,
        experiment_id=run.experiment_id,
        run_id=run.id,
        uri=None if project else run.uri,
        project=project,
        page=page_of(run),
        open=run.is_open,
        problem=run.problem,
    )


def _mount_view(mount: Mount) -> views.MountView:
    return views.MountView(
        vfolder=mount.names[0],
        path=mount.path,
        place=mount.place,
        read_only=mount.read_only,
        automatic=mount.automatic,
    )


def _requested(asked: Resources, layout: Layout) -> views.RequestedView:
    return views.RequestedView(
        gpu=asked.gpu / WHOLE,
        gpu_memory=asked.gpu_memory,
        gpu_model=asked.gpu_model,
        cpu=asked.cpu / WHOLE,
        memory=asked.memory,
        members=layout.members,
        nodes=layout.members if layout.apart else None,
        share_devices=layout.share_devices,
        selector=dict(layout.selector),
        roles=layout.counts,
        hosts=layout.hosts,
        summary=layout.describe(asked),
    )


def _wait_view(standing: Standing | None) -> views.WaitView | None:
    if standing is None or standing.position is None:
        return None
    why, start = standing.why, standing.estimated_start
    return views.WaitView(
        nearest_node=why.node,
        holders=list(why.holders),
        reserved_nodes=list(standing.reserved_nodes),
        estimated_start=None if start is None else as_time(start),
        largest_now=_requested(*why.largest_now) if why.largest_now else None,
    )


def _member_view(member: MemberRecord) -> views.MemberView:
    grant = member.grant
    return views.MemberView(
        host=member.host,
        node=member.node,
        simulated=member.simulated,
        cpu=grant.cpu / WHOLE,
        cpus=list(grant.cpus),
        numa_nodes=list(grant.numa_nodes),
        memory=grant.memory,
        gpus=_share_views(grant),
        limits={name: views.LimitView(**vars(limit)) for name, limit in member.limits.items()},
    )


def _share_views(grant: Grant) -> list[views.ShareView]:
    return [
        views.ShareView(
            **asdict(share.gpu) | {"memory": share.memory, "uuid": share.device or share.gpu.uuid},
            share=share.amount / WHOLE,
        )
        for share in grant.shares
    ]


def history_view(entry: HistoryRecord) -> views.HistoryEntry:
    return views.HistoryEntry(**vars(entry) | {"time": as_time(entry.time)})


def preview(
    verdict: Start | Standing, pool: str, image: str | None, notes: list[str]
) -> views.Preview:
    if isinstance(verdict, Standing):
        return views.Preview(
            starts_now=False,
            reason=verdict.why.reason,
            message=verdict.why.message,
            position=verdict.position,
            wait=_wait_view(verdict),
            node=None,
            gpus=[],
            pool=pool,
            image=image,
            notes=notes,
        )
    return views.Preview(
        starts_now=True,
        reason=None,
        message=f"It gets {listed([_seat(seat) for seat in verdict.seats], 'and')}.",
        position=None,
        wait=None,
        node=verdict.seats[0].node,
        gpus=[share for seat in verdict.seats for share in _share_views(seat.grant)],
        pool=pool,
        image=image,
        notes=notes,
    )


def _seat(seat: Seat) -> str:
    shares = [
        f"{format_thousandths(share.amount)} of GPU {share.gpu.index}"
        if share.amount < WHOLE
        else f"GPU {share.gpu.index}"
        for share in seat.grant.shares
    ]
    return f"{', '.join(shares) or 'CPUs'} on {seat.node}"
