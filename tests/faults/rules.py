"""What must hold after every step. The numbers are those of the rules in docs/architecture.md."""

from collections import Counter
from itertools import pairwise

from aliquot.engines.protocol import Cause
from aliquot.model.quantities import WHOLE
from aliquot.model.states import Phase, Reason, State
from tests.faults.world import limits_of, overcommitments

SECRET = "s3cret-value"

_NEXT = {
    State.QUEUED: {State.QUEUED, State.STARTING, State.CANCELLED},
    State.STARTING: {State.STARTING, State.RUNNING, State.STOPPING},
    State.RUNNING: {State.RUNNING, State.STOPPING},
    State.STOPPING: set(State) - {State.STARTING, State.RUNNING},
}


def check_grants(controller, world, quota):
    live = controller.sessions.live
    holding = [record for record in live.values() if record.state.holds_grant]
    grants = [(member.node, member.grant) for record in holding for member in record.members]
    assert not overcommitments(grants, world), "rule 1"
    counted = Counter((h.id, h.grant.gpu) for h in controller._scheduler.pools.holders())
    assert counted == Counter((r.id, m.grant.gpu) for r in holding for m in r.members), "rule 1"
    firm = Counter()
    for record in holding:
        assert len(record.members) == record.spec.layout.members, "a gang is whole"
        firm[record.owner] += sum(m.grant.gpu for m in record.members) * (
            not record.spec.preemptible
        )
    assert all(amount <= quota.get(owner, amount) for owner, amount in firm.items()), "a quota"
    for member in world.alive():
        ref, record = member.spec.ref, live.get(member.spec.ref.session)
        is_granted = record and record.state.holds_grant and record.attempt == ref.attempt
        assert is_granted or ref in world.abandoned, f"rule 2: {ref.id} runs without a grant"


def check_promises(controller, told):
    """Rule 4: what a client was told stays true."""
    for session_id, view in told.items():
        record = controller.sessions.get(session_id)
        assert record.attempt >= view["attempt"], f"rule 4: {session_id} went back"
        if State(view["state"]).ended:
            assert (record.state, record.exit_code) == (view["state"], view["exit_code"]), "rule 4"
        if view.get("was_stopped"):
            assert record.state.ended or record.state is State.STOPPING, "rule 3"
            assert record.attempt == view["attempt"], "rule 3: it ran again after a stop"


def check_reports(controller, world, origins):
    """`origins` gives each acknowledged session's submitter, and the GPUs and CPUs asked for."""
    for record in controller.sessions.live.values():
        if record.id not in origins:
            continue
        (owner, gpu, cpu), view = origins[record.id], controller.bulletin.whole_session(record)
        assert (view.owner, view.project) == (owner, "default"), "rule 9"
        for member in record.members:
            assert (member.grant.gpu, member.grant.cpu) == (gpu * WHOLE, cpu * WHOLE), "rule 6"
        for member in view.members:
            assert member.simulated == world.nodes[member.node].topology.simulated, "rule 7"
            if (record.state, record.phase) == (State.RUNNING, None):
                real = limits_of(f"{record.id}-{record.attempt}-{member.host}")
                shown = {name: limit.model_dump() for name, limit in member.limits.items()}
                assert shown == {name: vars(limit) for name, limit in real.items()}, "rule 7"


def check_reasons(controller):
    """Rule 5, whenever the controller has nothing left to do at once."""
    for record in controller.sessions.live.values():
        if record.state is State.QUEUED:
            view = controller.bulletin.whole_session(record)
            assert all([view.reason, view.message]), (
                f"rule 5: {record.id} does not say why it waits"
            )


def check_deadlines(controller, ages, settings):
    """Rule 3. `ages` says how long each has gone unchanged under a controller that can write."""
    for session_id, age in ages.items():
        record = controller.sessions.live[session_id]
        if record.state is State.STARTING or record.phase is Phase.RESTARTING:
            assert age <= settings.start_timeout + 5, f"rule 3: {session_id} starts for ever"
        elif (record.state, record.phase) == (State.STOPPING, None):
            assert age <= settings.stop_grace + 35, f"rule 3: {session_id} stops for ever"


def check_the_end(controller, world):
    """Once the faults are over and every session has ended."""
    for name, node in world.nodes.items():
        assert not node.members | node.prepared, f"rule 2: something is left on {name}"
        assert not controller.bulletin.node(name).unreachable
    store = controller.sessions.store
    for record in store.latest(1000):
        states = [State.QUEUED, *(entry.state for entry in store.history(session_id=record.id))]
        assert all(b in _NEXT.get(a, {a}) for a, b in pairwise(states)), states
        assert record.attempt - record.preemptions <= record.spec.retries + 1, "too many attempts"
        endings = [
            world.endings.get(f"{record.id}-{record.attempt}-{m.host}") for m in record.members
        ]
        if record.state is State.SUCCEEDED:
            assert {(each.cause, each.exit_code) for each in endings} == {(Cause.EXITED, 0)}
            parents = [controller.sessions.get(each) for each in record.spec.after]
            assert all(each.state is State.SUCCEEDED for each in parents)
        elif record.reason is Reason.EXIT_CODE:
            assert record.exit_code in {each.exit_code for each in endings}, "rule 4"
        assert record.reason is not Reason.MEMBER_LOST or any(
            each and each.cause is Cause.LOST for each in endings
        ), f"rule 4: {record.id} was not adopted"
    for held in store.grants_since(0):
        assert held.released_at, "rule 2"
        assert held.released_at >= held.granted_at, "a bill is negative"
    failures = (each for each in store.history() if each.reason == Reason.START_FAILED)
    assert not any("database" in each.message for each in failures), "a full disk failed a session"
    for file in controller.home.state.rglob("*"):
        assert not (file.is_file() and SECRET.encode() in file.read_bytes()), f"rule 10: {file}"
