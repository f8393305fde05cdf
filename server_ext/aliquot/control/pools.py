"""Keeping each pool's snapshot in step with the sessions, the devices and the drains."""

import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from aliquot.control.inventory import Inventory
from aliquot.control.sessions import Sessions
from aliquot.db.records import SessionRecord
from aliquot.model.conditions import Conditions
from aliquot.model.errors import NotFound, quoted, suggestion
from aliquot.model.states import Phase, Reason, State
from aliquot.scheduling.cluster import Cluster
from aliquot.scheduling.mix import Arrivals
from aliquot.scheduling.parties import Amounts, Holder, Node, Waiting
from aliquot.scheduling.usage import Account, Usage

_HALF_LIVES_READ = 8
"""Older use would count for under half a percent."""


def as_waiting(record: SessionRecord, since: float) -> Waiting:
    spec = record.spec
    who = record.id, spec.name, record.owner, spec.project, record.arrival
    return Waiting(
        *who, spec.resources, spec.layout, spec.priority, spec.preemptible, spec.time_limit, since
    )


def stop_grace(record: SessionRecord, inventory: Inventory) -> int:
    if record.reason is Reason.PREEMPTED:
        return inventory.settings_of(record).preempt_grace
    return inventory.config.controller.stop_grace


class Pools:
    def __init__(self, sessions: Sessions, inventory: Inventory) -> None:
        self._store, self._inventory = sessions.store, inventory
        self._clusters = {name: inventory.idle(name).at(time.time()) for name in inventory.policies}
        self._arrivals = {
            name: Arrivals(each.table.hardware) for name, each in self._clusters.items()
        }
        self._nodes_of: dict[str, set[str]] = {}
        self._last_arrival = 0
        self.drains = {
            node: why for node, why in self._store.drains().items() if node in inventory.nodes
        }
        for name in self.drains:
            self._put(replace(self.node(name), is_drained=True))
        for record in self._store.latest(sum(each.memory for each in self._arrivals.values())):
            self._learn(record)
        for name, cluster in self._clusters.items():
            cluster.usage = self._past_usage(name, cluster.now)
        sessions.observe(self._notice)
        self._idle = {name: inventory.idle(name) for name in inventory.policies}

    def node(self, name: str) -> Node:
        """One that has not changed is the same object."""
        if name not in self._inventory.nodes:
            raise NotFound(
                f"There is no node {quoted(name)}. {suggestion(name, self._inventory.nodes)}"
            )
        return self._clusters[self._inventory.nodes[name].pool].node(name)

    def holders(self) -> Iterator[Holder]:
        for cluster in self._clusters.values():
            for node in cluster.nodes:
                yield from node.holders

    def snapshot(self, pool: str) -> Cluster:
        """The caller's own."""
        return self._advance(pool).at(time.time(), self._arrivals[pool].mix)

    def set_conditions(self, name: str, conditions: Conditions) -> bool:
        """Returns whether that was news."""
        if is_news := self.node(name).conditions != conditions:
            self._put(replace(self.node(name), conditions=conditions))
        return is_news

    def follow_inventory(self) -> None:
        """Nodes have come, gone or changed. Those that stay keep their holders."""
        for name in self.drains.keys() - self._inventory.nodes.keys():
            self._store.resume(name)
            del self.drains[name]
        for pool in self._clusters:
            if (idle := self._inventory.idle(pool)) is not self._idle[pool]:
                before, after = self._advance(pool), idle.at(time.time())
                for old in before.nodes:
                    if old.name in self._inventory.nodes:
                        new = replace(after.node(old.name), holders=old.holders)
                        after.put(
                            replace(new, conditions=old.conditions, is_drained=old.is_drained)
                        )
                after.usage = before.usage
                self._idle[pool], self._clusters[pool] = idle, after

    def drain(self, name: str, reason: str | None) -> None:
        node = self.node(name)
        self._store.drain(name, reason, time.time())
        self.drains[name] = reason
        self._put(replace(node, is_drained=True))

    def resume(self, name: str) -> None:
        node = self.node(name)
        self._store.resume(name)
        self.drains.pop(name, None)
        self._put(replace(node, is_drained=False))

    def _advance(self, pool: str) -> Cluster:
        self._clusters[pool] = self._clusters[pool].at(time.time())
        return self._clusters[pool]

    def _put(self, node: Node) -> None:
        self._advance(self._inventory.nodes[node.name].pool).put(node)

    def _notice(self, record: SessionRecord) -> None:
        self._learn(record)
        holders = defaultdict(list)
        for name, holder in self._holders(record):
            holders[name].append(holder)
        before = self._nodes_of.pop(record.id, set()) & self._inventory.nodes.keys()
        for name in before | holders.keys():
            node = self.node(name)
            if [each for each in node.holders if each.id == record.id] != holders.get(name, []):
                everyone = [*node.without({record.id}).holders, *holders.get(name, [])]
                self._put(
                    replace(node, holders=tuple(sorted(everyone, key=lambda each: each.since)))
                )
        if holders:
            self._nodes_of[record.id] = set(holders)

    def _holders(self, record: SessionRecord) -> Iterator[tuple[str, Holder]]:
        for member in record.members if record.state.holds_grant else ():
            holder = as_waiting(record, 0).holding(member.grant, record.started_at or 0)
            if record.phase is Phase.OVERDUE:  # Nothing can be promised on its account.
                holder = replace(holder, preemptible=False, ends_by=None)
            elif record.state is State.STOPPING:
                ends_by = time.time() + stop_grace(record, self._inventory)
                holder = replace(holder, is_leaving=True, ends_by=ends_by)
            if member.node in self._inventory.nodes:
                yield member.node, holder

    def _learn(self, record: SessionRecord) -> None:
        if (arrivals := self._arrivals.get(record.spec.pool)) is None:
            return
        if record.arrival > self._last_arrival:
            self._last_arrival = record.arrival
            for part in as_waiting(record, 0).parts():
                arrivals.add(part.resources, part.layout)
        if record.state.ended:
            arrivals.note_an_end()

    def _past_usage(self, pool: str, now: float) -> Usage:
        usage, nodes = (
            Usage(self._inventory.config.pools[pool].usage_half_life),
            self._inventory.nodes,
        )
        averages: dict[Account, Amounts] = defaultdict(Amounts)
        for held in self._store.grants_since(now - _HALF_LIVES_READ * usage.half_life):
            if held.node in nodes and nodes[held.node].pool == pool:
                ages = max(0, now - (held.released_at or now)), max(0, now - held.granted_at)
                amounts = Amounts(held.grant.gpu, held.grant.cpu, held.grant.memory)
                account = Account(held.project, held.owner)
                averages[account] = averages[account].plus(
                    amounts, usage.weight(ages[0]) - usage.weight(ages[1])
                )
        return replace(usage, averages=dict(averages))
