"""Clusters and queues for the pure scheduler."""

from dataclasses import replace

from aliquot.model.resources import Layout, Resources
from aliquot.scheduling import Cluster, Node, Waiting
from aliquot.scheduling.explaining import Explainer
from aliquot.scheduling.orders import fifo
from aliquot.scheduling.placements import pack
from aliquot.scheduling.plan import schedule
from aliquot.scheduling.policy import Policy
from aliquot.scheduling.quotas import Quotas
from tests.support.machines import machine

DEFAULT = Policy(fifo, pack)
PATIENCE = DEFAULT.patience


def node(name, gpus, labels=(), **options):
    return Node(name, machine([0] * gpus, name=name, **options), labels=dict(labels))


def session(name, arrival=0, owner="me", project="default", **fields):
    def taken(kind):
        return kind(**{key: fields.pop(key) for key in kind.__dataclass_fields__ if key in fields})

    return Waiting(name, name, owner, project, arrival, taken(Resources), taken(Layout), **fields)


def queue(*wanted):
    return [session(f"job{number}", number, **fields) for number, fields in enumerate(wanted)]


class Pool:
    """A cluster with a queue and a clock. Every change is followed by a pass."""

    def __init__(self, *nodes, policy=DEFAULT, quotas=None):
        self.quotas = quotas
        self.cluster, self.policy, self.waiting = Cluster(nodes), policy, []
        self._arrivals = iter(range(10**6))

    def submit(self, name, **fields):
        """Returns the nodes that it has started on."""
        self.waiting.append(session(name, next(self._arrivals), since=self.cluster.now, **fields))
        return self.run().where(name)

    def end(self, *names):
        for each in list(self.cluster.nodes):
            self.cluster.put(each.without(names))
        return self.run()

    def run(self, now=None):
        self.cluster = self.cluster.at(now or self.cluster.now)
        holders = (holder for each in self.cluster.nodes for holder in each.holders)
        quotas = self.quotas and Quotas(self.quotas, holders)
        self.plan = schedule(self.cluster, self.waiting, self.policy, quotas)
        for start in self.plan.starts:
            for seat in start.seats:
                holder = start.session.holding(seat.grant, self.cluster.now)
                self.cluster.put(self.cluster.node(seat.node).plus(holder))
        self.waiting = [
            *self.plan.waits,
            *(s for s in self.waiting if s.id in self.plan.over_quota),
        ]
        self.preempted = sorted(each.victim.id for each in self.plan.preemptions)
        leaving = {"is_leaving": True, "ends_by": self.cluster.now + 60}
        for each in list(self.cluster.nodes):
            holders = (replace(h, **leaving) if h.id in self.preempted else h for h in each.holders)
            self.cluster.put(replace(each, holders=tuple(holders)))
        return self

    def where(self, name):
        return [n.name for n in self.cluster.nodes for holder in n.holders if holder.id == name]

    def why(self, name):
        if name in self.plan.over_quota:
            return self.plan.over_quota[name]
        (found,) = (each for each in self.waiting if each.id == name)
        why = Explainer(self.plan).why(found)
        assert why.reason == Explainer(self.plan).reason(found)
        return why
