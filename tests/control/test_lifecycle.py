import pytest
from hypothesis import given
from hypothesis import strategies as st

from aliquot.allocation.allocator import allocate
from aliquot.allocation.capacity import Free
from aliquot.control import lifecycle as events
from aliquot.control.lifecycle import transition
from aliquot.db.records import MemberRecord, SessionRecord
from aliquot.engines.protocol import Cause, Ending
from aliquot.model.errors import Conflict
from aliquot.model.resources import Resources
from aliquot.model.spec import SessionSpec
from aliquot.model.states import Kind, Reason, State
from tests.support.machines import machine, seeded

GRANT = allocate(machine(), Free.after(machine()), Resources())
MEMBERS = (MemberRecord("main1", "box", "process", False, GRANT),)
PLACED, STARTED = events.Placed(MEMBERS), events.Started(MEMBERS)
STOP, RELEASED = events.StopRequested(Reason.STOPPED, "Stopped."), events.Released(143)
RESTART, DISPLACED = events.RestartRequested(), events.Displaced("Taken.")
WARNED = events.Warned(Reason.OVER_SHARE, "Careful.")
OVERSTEPPED = events.Overstepped(Reason.OVER_SHARE, "Too much.")


def exited(code, cause=Cause.EXITED):
    return events.Exited(Ending(cause, code, "Detail."))


def after(*history, kind=Kind.BATCH, retries=0):
    spec = SessionSpec(
        kind,
        "job",
        "default",
        "default",
        ("true",),
        Resources(),
        None,
        None,
        {},
        (),
        {},
        None,
        retries,
        None,
        (),
    )
    record = SessionRecord("id", "me", spec, None, created_at=0)
    for now, event in enumerate(history, start=1):
        record = transition(record, event, now)
    return record


@pytest.mark.parametrize(
    ("history", "verdict"),
    [
        ([STARTED, exited(0)], ("succeeded", None, 0)),
        ([STARTED, exited(3)], ("failed", "exit-code", 3)),
        ([exited(127, Cause.START_FAILED)], ("failed", "start-failed", 127)),
        ([events.StartTimedOut(5)], ("failed", "start-timeout", 143)),
        ([STARTED, exited(137, Cause.OOM)], ("failed", "oom", 137)),
        ([STARTED, exited(0, Cause.TIME_LIMIT)], ("failed", "time-limit", 0)),
        ([STARTED, WARNED, exited(0)], ("succeeded", None, 0)),
        ([STARTED, WARNED, STOP], ("cancelled", "stopped", 143)),
        ([STARTED, WARNED, OVERSTEPPED, STOP], ("failed", "over-share", 143)),
        ([DISPLACED, STOP], ("cancelled", "stopped", 143)),
        ([STOP], ("cancelled", "stopped", 143)),
        ([STARTED, STOP, STOP, events.StopOverdue()], ("cancelled", "stopped", 143)),
        ([STARTED, exited(0), STOP], ("succeeded", None, 0)),
    ],
)
def test_how_a_batch_session_ends(history, verdict):
    record = after(PLACED, *history, RELEASED)
    assert (record.state, record.reason, record.exit_code) == verdict
    assert record.members == MEMBERS


@pytest.mark.parametrize(
    ("history", "verdict"),
    [
        ([exited(0)], ("failed", "start-failed")),
        ([STARTED, exited(0), STOP], ("succeeded", None)),
        ([STARTED, exited(137), STOP], ("cancelled", "stopped")),
        ([STARTED, exited(139), STOP], ("failed", "exit-code")),
        ([STARTED, exited(137, Cause.OOM), STOP], ("failed", "oom")),
        ([STARTED, exited(1), RESTART, exited(1)], ("failed", "start-failed")),
        ([STARTED, exited(1), RESTART, STARTED, STOP], ("cancelled", "stopped")),
    ],
)
def test_how_a_kernel_ends(history, verdict):
    record = after(PLACED, *history, RELEASED, kind=Kind.KERNEL)
    assert (record.state, record.reason) == verdict


def test_a_kernels_restart_stays_inside_its_attempt():
    record = after(PLACED, STARTED, exited(0), RESTART, STARTED, kind=Kind.KERNEL)
    assert (record.state, record.phase, record.attempt, record.run) == ("running", None, 1, 2)


def test_retries_are_new_attempts_until_they_run_out_or_it_is_stopped():
    failure = (PLACED, STARTED, exited(1), RELEASED)
    again = after(*failure, retries=1)
    assert (again.state, again.attempt, again.members, again.exit_code) == ("queued", 2, (), None)
    assert after(*failure * 2, retries=1).state == "failed"
    assert after(*failure[:-1], STOP, RELEASED, retries=1).state == "cancelled"
    assert after(PLACED, exited(127, Cause.START_FAILED), RELEASED, retries=1).state == "failed"


def test_being_displaced_costs_no_attempt():
    again = after(*(PLACED, DISPLACED, RELEASED) * 3)
    assert (again.state, again.attempt, again.members) == ("queued", 1, ())


ANY_EVENT = (
    st.sampled_from([PLACED, STARTED, STOP, RELEASED, RESTART, DISPLACED, WARNED, OVERSTEPPED])
    | st.sampled_from([events.StartTimedOut(1), events.StopOverdue(), events.WarningLifted()])
    | st.builds(exited, st.sampled_from([0, 1, 137]), st.sampled_from(Cause))
)


@seeded
@given(st.sampled_from(Kind), st.integers(0, 2), st.lists(ANY_EVENT, max_size=30))
def test_only_a_release_frees_a_grant_and_stop_works_everywhere(kind, retries, history):
    record = after(kind=kind, retries=retries)
    for event in history:
        try:
            changed = transition(record, event, 1)
        except Conflict:
            continue
        assert not record.state.ended
        if record.state.holds_grant and not changed.state.holds_grant:
            assert (record.state, event) == (State.STOPPING, RELEASED)
        assert changed.members or not changed.state.holds_grant
        record = changed
        if not record.state.ended:
            stopped = transition(record, STOP, 2)
            assert (
                stopped if stopped.state.ended else transition(stopped, RELEASED, 3)
            ).state.ended


def test_a_displaced_gang_gets_a_new_attempt_that_is_no_retry():
    gang = events.Placed(PLACED.members * 2)
    again = after(gang, DISPLACED, RELEASED)
    assert (again.state, again.attempt, again.attempt - again.preemptions) == ("queued", 2, 1)
