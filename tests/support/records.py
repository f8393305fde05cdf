"""Sessions as the store takes them."""

from dataclasses import replace

from aliquot.allocation.allocator import allocate
from aliquot.allocation.capacity import Free
from aliquot.db.records import MemberRecord, SessionRecord
from aliquot.model.resources import Resources
from aliquot.model.spec import SessionSpec
from aliquot.model.states import Kind, State
from tests.support.machines import machine


def queued(name, owner="alice", project="default", key=None, **spec):
    fixed = ("true",), Resources(gpu=500), None, None, {}, (), {}, None, 0, None, ()
    spec = SessionSpec(Kind.BATCH, name, project, "default", *fixed, **spec)
    return SessionRecord(f"id{name}", owner, spec, key, 0.0)


def ran(store, record, start, end, size=None, members=1, prices=None, simulated=False):
    """Store a session that held its grants from `start` until `end`, or holds them still."""
    topology = machine([0, 0])
    grant = allocate(topology, Free.after(topology), size or record.spec.resources)
    place = "box", "process", simulated, grant
    hosts = tuple(MemberRecord(f"m{n}", *place, prices=prices) for n in range(members))
    waiting, _ = store.add(record)
    running = replace(waiting, state=State.RUNNING, members=hosts, started_at=start)
    store.save(waiting, running, "started", start)
    if end is None:
        return running
    ended = replace(running, state=State.SUCCEEDED, ended_at=end)
    store.save(running, ended, "released", end)
    return ended
