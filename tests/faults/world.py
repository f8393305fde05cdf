"""Nodes and the members on them. They outlive every controller, and know what really happened."""

from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from aliquot.engines.protocol import Cause, Ending, MemberSpec, MemberStatus
from aliquot.model.quantities import WHOLE
from aliquot.model.resources import Limit
from tests.faults.clock import Agenda
from tests.support.machines import machine


def limits_of(member_id):
    """Each member's differ, so that a report of another's, or of an earlier attempt's, shows."""
    return {"memory": Limit(member_id.endswith("main1"), f"as set for {member_id}")}


@dataclass
class Member:
    spec: MemberSpec
    ending: Ending | None = None

    @property
    def status(self):
        return MemberStatus(self.spec.ref, self.spec.run, limits_of(self.spec.ref.id), self.ending)


@dataclass
class Node:
    topology: object
    members: dict = field(default_factory=dict)
    prepared: dict = field(default_factory=dict)
    """The members that have anything here that a teardown removes."""
    cut_off_since: float | None = None
    busy_until: float = 0
    """Requests arrive in the order in which they were sent, whoever is left to hear the answer."""


class World:
    def __init__(self, chance, clock):
        self.chance, self.clock, self.agenda = chance, clock, Agenda()
        self.nodes = {
            name: Node(
                replace(
                    machine([0] * chance.randint(1, 2), numa=1, name=name), simulated=name == "b"
                )
            )
            for name in "abc"[: chance.randint(1, 3)]
        }
        self.fault_rate = chance.choice([0, 0.02, 0.1, 0.25])
        self.abandoned = {}
        """Members that an engine gave up with their node. Engines keep this on disk."""
        self.starts, self.endings, self.wrongs = Counter(), {}, []
        self.outputs = {}
        """By member, what it has written that the controller must fetch."""
        self.has_kept_output = lambda ref: True
        self.on_change = lambda node: None
        self.version = 0

    def later(self, delay, action):
        self.agenda.add(self.clock.elapsed + delay, action)

    @contextmanager
    def looking_away(self):
        """Nothing that is asked of it meanwhile happens."""
        kept = self.agenda, self.abandoned, self.chance.getstate(), len(self.wrongs)
        self.agenda, self.abandoned = Agenda(), dict(self.abandoned)
        yield
        self.agenda, self.abandoned = kept[:2]
        self.chance.setstate(kept[2])
        del self.wrongs[kept[3] :]

    def is_unlucky(self, weight=1):
        return self.chance.random() < self.fault_rate * weight

    def changed(self, node):
        self.version += 1
        self.on_change(node)

    def alive(self):
        return [m for node in self.nodes.values() for m in node.members.values() if not m.ending]

    def start(self, spec):
        members = self.nodes[spec.ref.node].members
        if (known := members.get(spec.ref)) and known.spec.run >= spec.run:
            return known.status
        if known:
            self.end(known, Cause.STOPPED, 137)
        self.starts[spec.ref.id, spec.run] += 1
        if self.starts[spec.ref.id, spec.run] > 1:
            self.wrongs.append(f"{spec.ref.id} was started twice")
        member = members[spec.ref] = Member(spec)
        _, seconds, code = spec.program.command
        self.later(float(seconds), lambda: self.end(member, Cause.EXITED, int(code)))
        if spec.time_limit is not None:
            self.later(spec.time_limit, lambda: self.end(member, Cause.TIME_LIMIT, 143))
        self.outputs[spec.ref] = spec.ref.id.encode()
        self.wrongs += overcommitments(
            [(m.spec.ref.node, m.spec.grant) for m in self.alive()], self
        )
        self.changed(spec.ref.node)
        return member.status

    def end(self, member, cause, exit_code):
        if not member.ending:
            member.ending = Ending(cause, exit_code, time=self.clock.time())
            self.endings[member.spec.ref.id] = member.ending
            self.changed(member.spec.ref.node)

    def stop(self, ref, grace):
        if member := self.nodes[ref.node].members.get(ref):
            delay = self.chance.choice([0, 0, 0.2, grace])
            self.later(
                delay + 45 * self.is_unlucky(0.2), lambda: self.end(member, Cause.STOPPED, 143)
            )

    def tear_down(self, ref):
        node = self.nodes[ref.node]
        node.prepared.pop(ref, None)
        if member := node.members.pop(ref, None):
            if not member.ending:
                self.wrongs.append(f"{ref.id} was torn down alive")
            if not self.has_kept_output(ref):
                self.wrongs.append(f"the output of {ref.id} was thrown away")
        self.changed(ref.node)

    def set_connected(self, name, is_connected):
        node = self.nodes[name]
        node.cut_off_since = None if is_connected else node.cut_off_since or self.clock.elapsed
        self.changed(name)


def overcommitments(grants, world):
    """`grants` are pairs of a node's name and a grant."""
    held = Counter()
    for name, grant in grants:
        topology = world.nodes[name].topology
        held[name, "cpu", len(topology.cpus) * WHOLE] += grant.cpu
        held[name, "memory", topology.memory] += grant.memory
        for share in grant.shares:
            held[name, share.gpu.uuid, WHOLE] += share.amount
    return [
        f"{amount} of {what} on {name}, which has {most}"
        for (name, what, most), amount in held.items()
        if amount > most or not isinstance(amount, int)
    ]
