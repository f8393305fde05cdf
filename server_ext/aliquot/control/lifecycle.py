"""The transition table: every way in which a session can change. No I/O, and no clock.

    queued -> starting -> running -> stopping -> succeeded | failed | cancelled
       ^---------------------------------'  retried or preempted: a new attempt
                                          displaced: the same one, unless it is a gang

Only `Released` leaves the states that hold a grant, and only from `stopping`.
"""

import signal
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from aliquot.db.records import IdleWarning, MemberRecord, SessionRecord
from aliquot.engines.protocol import Cause, Ending
from aliquot.model.errors import Conflict
from aliquot.model.mlflow import MlflowRun
from aliquot.model.quantities import format_duration, format_size
from aliquot.model.states import Kind, Phase, Reason, State


@dataclass(frozen=True)
class Waiting:
    reason: Reason
    message: str


@dataclass(frozen=True)
class Placed:
    members: tuple[MemberRecord, ...]


@dataclass(frozen=True)
class Pulling:
    message: str


@dataclass(frozen=True)
class Staging:
    message: str


@dataclass(frozen=True)
class Started:
    members: tuple[MemberRecord, ...]


@dataclass(frozen=True)
class Exited:
    ending: Ending
    last_output: str = ""
    host: str = "main1"
    """The member whose end decides the attempt's."""
    reason: Reason = Reason.START_FAILED
    """For a start that failed."""


@dataclass(frozen=True)
class StartTimedOut:
    seconds: int


@dataclass(frozen=True)
class Displaced:
    """Someone outside this controller took a granted device before the member started."""

    message: str


@dataclass(frozen=True)
class Preempted:
    message: str


@dataclass(frozen=True)
class Warned:
    reason: Reason
    message: str


@dataclass(frozen=True)
class WarningLifted:
    pass


@dataclass(frozen=True)
class Overstepped:
    """It has not heeded a warning."""

    reason: Reason
    message: str


@dataclass(frozen=True)
class FoundIdle:
    since: float


@dataclass(frozen=True)
class WarningSeen:
    """By its owner. It is the warning that it is idle."""


@dataclass(frozen=True)
class Kept:
    """It no longer counts as idle."""


@dataclass(frozen=True)
class RestartRequested:
    pass


@dataclass(frozen=True)
class Renamed:
    name: str


@dataclass(frozen=True)
class StopRequested:
    reason: Reason
    message: str


@dataclass(frozen=True)
class StopOverdue:
    cause: str | None = None


@dataclass(frozen=True)
class WritingBack:
    exit_code: int | None


@dataclass(frozen=True)
class Released:
    exit_code: int | None
    unsent: str | None = None
    """Why not all that it wrote to vfolders is stored."""


@dataclass(frozen=True)
class Noted:
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Tracked:
    run: MlflowRun


Event = (
    Waiting
    | Placed
    | Pulling
    | Staging
    | Started
    | Exited
    | StartTimedOut
    | Displaced
    | Preempted
    | Warned
    | WarningLifted
    | Overstepped
    | FoundIdle
    | WarningSeen
    | Kept
    | RestartRequested
    | Renamed
    | StopRequested
    | StopOverdue
    | WritingBack
    | Released
    | Noted
    | Tracked
)

_SIGNAL_NAMES = {128 + number: number.name for number in signal.Signals}
_HOW_JUPYTER_ENDS_KERNELS = (128 + signal.SIGTERM, 128 + signal.SIGKILL)
_MOST_NOTES = 20
_AND_MORE = "There are more notes like these."
_NOT_WORTH_RETRYING = Reason.START_FAILED, Reason.IMAGE_MISSING


def _without_verdict(record: SessionRecord) -> SessionRecord:
    return replace(
        record, phase=None, outcome=None, reason=None, message=None, exit_code=None, ended_at=None
    )


def _explain(record: SessionRecord, event: Waiting | Warned, _now: float) -> SessionRecord:
    return replace(record, reason=event.reason, message=event.message)


def _lift_warning(record: SessionRecord, _event: WarningLifted, _now: float) -> SessionRecord:
    return replace(record, reason=None, message=None)


def _place(record: SessionRecord, event: Placed, now: float) -> SessionRecord:
    record = _without_verdict(record)
    return replace(record, state=State.STARTING, members=event.members, started_at=now)


def _pull(record: SessionRecord, event: Pulling, _now: float) -> SessionRecord:
    return replace(record, phase=Phase.PULLING, message=event.message)


def _stage(record: SessionRecord, event: Staging, _now: float) -> SessionRecord:
    return replace(record, phase=Phase.STAGING, message=event.message)


def _run(record: SessionRecord, event: Started, _now: float) -> SessionRecord:
    return replace(record, state=State.RUNNING, phase=None, message=None, members=event.members)


def _exit(record: SessionRecord, event: Exited, now: float) -> SessionRecord:
    ending = event.ending
    reason, message = _verdict(record, event)
    if message and len(record.members) > 1:
        message = f"{event.host}: {message}"
    judged = replace(
        record,
        outcome=State.FAILED if reason else State.SUCCEEDED,
        reason=reason,
        message=f"{message}\n{event.last_output}" if reason and event.last_output else message,
        exit_code=ending.exit_code,
        ended_at=min(now, max(ending.time or now, record.started_at or 0)),
    )
    is_restartable = record.spec.kind.is_attended and ending.cause in (
        Cause.EXITED,
        Cause.OOM,
    )
    if is_restartable and (record.state, record.phase) == (State.RUNNING, None):
        return replace(judged, phase=Phase.EXITED, ended_at=None)
    return _stopping(judged)


def _verdict(record: SessionRecord, event: Exited) -> tuple[Reason | None, str | None]:
    ending, code = event.ending, event.ending.exit_code
    member = next((each for each in record.members if each.host == event.host), record.members[0])
    spec, node = record.spec, member.node
    is_booting = record.state is State.STARTING or record.phase is Phase.RESTARTING
    how = f"exited with code {code}"
    if code in _SIGNAL_NAMES:
        how = f"was ended by {_SIGNAL_NAMES[code]} (exit code {code})"

    match ending.cause:
        case Cause.START_FAILED if code == 127 and spec.image and spec.kind is Kind.KERNEL:
            return event.reason, f"{ending.detail} A kernel's image needs Python and ipykernel."
        case Cause.START_FAILED:
            return event.reason, ending.detail
        case Cause.OOM:
            limit = format_size(member.grant.memory)
            return Reason.OOM, f"It went over its {limit} of memory. Ask for more memory."
        case Cause.TIME_LIMIT:
            limit = format_duration(spec.time_limit or 0)
            return Reason.TIME_LIMIT, f"It reached its time limit of {limit}."
        case Cause.REBOOTED:
            return Reason.NODE_REBOOTED, f"{node} rebooted while it ran."
        case Cause.NODE_LOST:
            return Reason.NODE_LOST, f"{ending.detail} Its outputs are fetched if {node} returns."
        case Cause.DISK_FULL:
            return Reason.DISK_FULL, f"The command {how}, with the containers' disk on {node} full."
        case Cause.EVICTED:
            return Reason.EVICTED, ending.detail
        case Cause.LOST | Cause.STOPPED:
            detail = ending.detail or "That happens at shutdown, and on some systems at logout."
            return Reason.MEMBER_LOST, f"Something outside Aliquot ended it. {detail}"
        case Cause.EXITED if spec.kind is Kind.KERNEL and is_booting:
            if spec.image and "No module named ipykernel" in event.last_output:
                return Reason.START_FAILED, f"{spec.image} has no ipykernel, which a kernel needs."
            return Reason.START_FAILED, f"The kernel {how} before it was ready."
        case Cause.EXITED:
            noun = "kernel" if spec.kind is Kind.KERNEL else "command"
            return (Reason.EXIT_CODE, f"The {noun} {how}.") if code else (None, None)


def _stopping(record: SessionRecord) -> SessionRecord:
    tries = record.attempt - record.preemptions
    has_retries = tries <= record.spec.retries and record.reason not in _NOT_WORTH_RETRYING
    has_retries &= not record.spec.kind.is_attended  # Those are restarted in place.
    outcome = State.QUEUED if record.outcome is State.FAILED and has_retries else record.outcome
    phase = record.phase if record.state is State.STOPPING else None
    return replace(record, state=State.STOPPING, phase=phase, outcome=outcome)


def _time_out(record: SessionRecord, event: StartTimedOut, _now: float) -> SessionRecord:
    message = (
        f"It was not ready {format_duration(event.seconds)} after it got its resources. "
        "If it needs longer, raise start_timeout in aliquot.toml."
    )
    failed = replace(record, outcome=State.FAILED, reason=Reason.START_TIMEOUT, message=message)
    return _stopping(failed)


def _may_have_begun(displaced: SessionRecord) -> bool:
    """Another member of a gang may have, so a gang gets a new attempt, which is not a retry."""
    return len(displaced.members) > 1


def _displace(record: SessionRecord, event: Displaced, _now: float) -> SessionRecord:
    return replace(
        record,
        state=State.STOPPING,
        phase=None,
        outcome=State.QUEUED,
        reason=Reason.INSUFFICIENT_GPU,
        message=event.message,
        preemptions=record.preemptions + _may_have_begun(record),
    )


def _preempt(record: SessionRecord, event: Preempted, _now: float) -> SessionRecord:
    return replace(
        record,
        state=State.STOPPING,
        phase=None,
        outcome=State.QUEUED,
        reason=Reason.PREEMPTED,
        message=event.message,
        preemptions=record.preemptions + 1,
    )


def _overstep(record: SessionRecord, event: Overstepped, _now: float) -> SessionRecord:
    failed = replace(record, outcome=State.FAILED, reason=event.reason, message=event.message)
    return _stopping(failed)


def _find_idle(record: SessionRecord, event: FoundIdle, now: float) -> SessionRecord:
    return replace(record, idle=IdleWarning(event.since, now))


def _see(record: SessionRecord, _event: WarningSeen, now: float) -> SessionRecord:
    idle = record.idle and replace(record.idle, seen_at=record.idle.seen_at or now)
    return replace(record, idle=idle)


def _keep(record: SessionRecord, _event: Kept, _now: float) -> SessionRecord:
    return replace(record, idle=None)


def _restart(record: SessionRecord, _event: RestartRequested, _now: float) -> SessionRecord:
    return replace(_without_verdict(record), run=record.run + 1, phase=Phase.RESTARTING)


def _rename(record: SessionRecord, event: Renamed, _now: float) -> SessionRecord:
    return replace(record, spec=replace(record.spec, name=event.name))


def _cancel(record: SessionRecord, event: StopRequested, now: float) -> SessionRecord:
    return replace(
        record, state=State.CANCELLED, reason=event.reason, message=event.message, ended_at=now
    )


def _stop(record: SessionRecord, event: StopRequested, _now: float) -> SessionRecord:
    """What has already ended by itself keeps that verdict, but is not tried again."""
    was_told_to = (
        record.phase is Phase.EXITED
        and record.reason is Reason.EXIT_CODE
        and record.exit_code in _HOW_JUPYTER_ENDS_KERNELS
    )
    if record.outcome in (None, State.QUEUED) or was_told_to:
        record = replace(
            record, outcome=State.CANCELLED, reason=event.reason, message=event.message
        )
    return _stopping(record)


def _overdue(record: SessionRecord, event: StopOverdue, _now: float) -> SessionRecord:
    delay = event.cause and f"Its end was held up. {event.cause}"
    message = " ".join(filter(None, [record.message, delay])) or None
    return replace(record, phase=Phase.OVERDUE, message=message)


def _write_back(record: SessionRecord, event: WritingBack, _now: float) -> SessionRecord:
    code = event.exit_code if record.exit_code is None else record.exit_code
    # It still holds its grant, so the attempt lasts, and is charged, until it is released.
    return replace(record, phase=Phase.WRITING_BACK, exit_code=code, ended_at=None)


def _with_unsent(record: SessionRecord, why: str) -> SessionRecord:
    """It has not succeeded; and another attempt would not find what this one saved."""
    message = "\n".join(filter(None, [record.message, why]))
    if record.outcome in (State.SUCCEEDED, State.QUEUED) and record.reason is not Reason.NODE_LOST:
        record = replace(record, outcome=State.FAILED, reason=Reason.WRITE_BACK_FAILED)
    return replace(record, message=message)


def _note(record: SessionRecord, event: Noted, _now: float) -> SessionRecord:
    notes = tuple(dict.fromkeys((*record.spec.notes, *event.notes)))
    if len(notes) > _MOST_NOTES:
        notes = *notes[:_MOST_NOTES], _AND_MORE
    return replace(record, spec=replace(record.spec, notes=notes))


def _track(record: SessionRecord, event: Tracked, _now: float) -> SessionRecord:
    return replace(record, mlflow=event.run)


def _release(record: SessionRecord, event: Released, now: float) -> SessionRecord:
    if event.unsent:
        record = _with_unsent(record, event.unsent)
    assert record.outcome is not None
    if record.outcome is State.QUEUED:
        has_tried = record.reason is not Reason.INSUFFICIENT_GPU or _may_have_begun(record)
        return replace(
            _without_verdict(record),
            state=State.QUEUED,
            reason=record.reason,
            message=record.message,
            attempt=record.attempt + has_tried,
            members=(),
            started_at=None,
        )
    return replace(
        record,
        state=record.outcome,
        phase=None,
        outcome=None,
        exit_code=event.exit_code if record.exit_code is None else record.exit_code,
        ended_at=record.ended_at or now,
    )


TRANSITIONS: Mapping[tuple[State, type], Callable[[SessionRecord, Any, float], SessionRecord]] = {
    (State.QUEUED, Waiting): _explain,
    (State.QUEUED, Placed): _place,
    (State.QUEUED, StopRequested): _cancel,
    (State.STARTING, Pulling): _pull,
    (State.STARTING, Staging): _stage,
    (State.STARTING, Started): _run,
    (State.STARTING, Exited): _exit,
    (State.STARTING, StartTimedOut): _time_out,
    (State.STARTING, Displaced): _displace,
    (State.STARTING, Preempted): _preempt,
    (State.STARTING, StopRequested): _stop,
    (State.RUNNING, Exited): _exit,
    (State.RUNNING, RestartRequested): _restart,
    (State.RUNNING, Started): _run,
    (State.RUNNING, StartTimedOut): _time_out,
    (State.RUNNING, Warned): _explain,
    (State.RUNNING, WarningLifted): _lift_warning,
    (State.RUNNING, Overstepped): _overstep,
    (State.RUNNING, FoundIdle): _find_idle,
    (State.RUNNING, WarningSeen): _see,
    (State.RUNNING, Kept): _keep,
    (State.RUNNING, Preempted): _preempt,
    (State.RUNNING, StopRequested): _stop,
    (State.STOPPING, StopRequested): _stop,
    (State.STOPPING, StopOverdue): _overdue,
    (State.STOPPING, WritingBack): _write_back,
    (State.STOPPING, Released): _release,
    **{(state, Noted): _note for state in State},
    **{(state, Tracked): _track for state in State},
    **{(state, Renamed): _rename for state in State if not state.ended},
}

EVENT_NAMES: Mapping[type, str] = {
    Waiting: "waiting",
    Placed: "placed",
    Pulling: "pulling",
    Staging: "staging",
    Started: "started",
    Exited: "exited",
    StartTimedOut: "start-timed-out",
    Displaced: "displaced",
    Preempted: "preempted",
    Warned: "warned",
    WarningLifted: "warning-lifted",
    Overstepped: "overstepped",
    FoundIdle: "found-idle",
    WarningSeen: "warning-seen",
    Kept: "kept",
    RestartRequested: "restart-requested",
    Renamed: "renamed",
    StopRequested: "stop-requested",
    StopOverdue: "stop-overdue",
    WritingBack: "writing-back",
    Released: "released",
    Noted: "noted",
    Tracked: "tracked",
}


def transition(record: SessionRecord, event: Event, now: float) -> SessionRecord:
    step = TRANSITIONS.get((record.state, type(event)))
    if step is None:
        name = EVENT_NAMES[type(event)]
        raise Conflict(f"{record.spec.name} is {record.state}, so {name} does not apply to it.")
    after = step(record, event, now)
    is_undisturbed = (after.state, after.phase) == (State.RUNNING, None)
    return after if is_undisturbed or not after.idle else replace(after, idle=None)
