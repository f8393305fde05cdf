"""Running scheduling passes over the live sessions, and committing their plans."""

import asyncio
import logging
import time
from collections.abc import Iterable, Iterator, Sequence, Set
from itertools import islice

from aliquot.control import lifecycle
from aliquot.control.backlog import Backlog
from aliquot.control.cache.foresight import Foresight
from aliquot.control.inventory import Inventory
from aliquot.control.monitor import Monitor, Sample
from aliquot.control.pools import Pools
from aliquot.control.queues import Queue, Standing
from aliquot.control.sessions import Sessions
from aliquot.control.team import Team
from aliquot.db.records import MemberRecord, SessionRecord
from aliquot.model.quantities import format_duration
from aliquot.model.states import Reason, State
from aliquot.scheduling.parties import Waiting
from aliquot.scheduling.plan import Plan, Preemption, Start, schedule
from aliquot.scheduling.quotas import Quotas
from aliquot.scheduling.wording import Why, title

log = logging.getLogger("aliquot")

FRONT = 100
"""Every start moves everyone up. Only so many are told without asking, or have it recorded."""
_REST, _LONGEST_REST = 4, 1
"""After a pass, changes gather for so many times as long as it took, and for so many seconds."""
_WARMED = 4
"""So many at the front of each queue have their data fetched while they wait."""


class Scheduler:
    def __init__(
        self,
        sessions: Sessions,
        inventory: Inventory,
        monitor: Monitor,
        team: Team,
        foresight: Foresight,
    ) -> None:
        self._sessions, self._team, self._foresight = sessions, team, foresight
        self.borrowers: Set[str] = set()
        self._inventory = inventory
        self.pools = Pools(sessions, inventory)
        self._backlog = Backlog(sessions, foresight.near)
        self._queues: list[Queue] = []
        self._held: dict[str, Why] = {}
        self._rests_until = 0.0
        self._due: asyncio.Handle | None = None
        self._review: asyncio.Handle | None = None
        for name in inventory.nodes:
            self.pools.set_conditions(name, monitor.conditions(name))
        sessions.observe(self._notice)
        monitor.observe(self._notice_conditions)
        inventory.observe(self._notice_node)
        team.observe(self.run)

    def close(self) -> None:
        for call in (self._due, self._review):
            if call:
                call.cancel()
        self._due = self._review = None

    def standing(self, session_id: str) -> Standing | None:
        """Places and wording change with every start, so they are not stored."""
        if session_id in self._held:
            return Standing(self._held[session_id])
        queue = next((each for each in self._queues if session_id in each.places), None)
        return queue.standing(session_id) if queue else None

    def front(self) -> Iterator[str]:
        for queue in self._queues:
            yield from islice(queue.places, FRONT)
        yield from islice(self._held, FRONT)

    def run(self) -> None:
        times: list[float | None] = []
        began = time.monotonic()
        try:
            queues, sorting = self._backlog.sort()
            self._held, self._queues, times = sorting.held, [], [sorting.next_start]
            events: dict[str, lifecycle.Event] = {
                session_id: lifecycle.StopRequested(why.reason, why.message)
                for session_id, why in sorting.doomed.items()
            }
            quotas = self._quotas()
            self.borrowers = quotas.borrowers if quotas else set()
            for pool, waiting in queues.items():
                if plan := self._plan(pool, waiting, quotas):
                    self._held |= plan.over_quota
                    self._queues.append(Queue(plan, self._inventory.policies[pool]))
                    times.append(plan.reservation.review_at if plan.reservation else None)
                    events |= {start.session.id: self._placed(start) for start in plan.starts}
                    events |= {each.victim.id: self._preempted(each) for each in plan.preemptions}
            if events := events | dict(self._new_reasons()):
                self._sessions.apply_all(events)
            self._foresight.expect(dict(self._next_with_mounts()))
        except Exception:
            log.exception("A scheduling pass failed; the next one will try again.")
        self.close()
        self._rests_until = time.monotonic() + _REST * (time.monotonic() - began)
        if due := min(filter(None, times), default=None):
            self._review = asyncio.get_running_loop().call_later(due - time.time(), self.run)
        self._sessions.wake_listeners()

    def rehearse(self, pool: str, newcomer: Waiting, without: str | None) -> Start | Standing:
        """What a pass would do with one more session, and perhaps one less. Changes nothing."""
        gone = {without} if without else set()
        waiting = self._backlog.sort(without=gone)[0].get(pool, [])
        try:
            plan = self._trial(pool, [*waiting, newcomer], gone, self._quotas(gone))
        except Exception as error:
            return Standing(_failure(error))
        if why := plan.over_quota.get(newcomer.id):
            return Standing(why)
        start = next((each for each in plan.starts if each.session is newcomer), None)
        return start or Queue(plan, self._inventory.policies[pool]).standing(newcomer.id)

    def is_wanted(self, record: SessionRecord) -> bool:
        """Whether someone waits for a kind of thing that it holds, or for its quota."""
        kinds = {kind for member in record.members for kind in member.grant.resources.kinds}
        for session in self._backlog:
            if (other := self._sessions.live.get(session.id)) and other.state is State.QUEUED:
                is_kin = session.owner == record.owner or session.project == record.spec.project
                is_near = other.spec.pool == record.spec.pool
                if (is_near and kinds & session.resources.kinds) or (
                    is_kin and other.reason is Reason.QUOTA
                ):
                    return True
        return False

    def starting_without(self, records: Iterable[SessionRecord]) -> set[str]:
        """Who would get room, not by borrowing, once these and all that are stopping have gone."""
        live = self._sessions.live.values()
        gone = {each.id for each in records} | {r.id for r in live if r.state is State.STOPPING}
        quotas, starting = self._quotas(gone), set()
        for pool, waiting in self._backlog.sort()[0].items():
            if pool in self._inventory.policies:
                plan = self._trial(pool, waiting, gone, quotas)
                starting |= {start.session.id for start in plan.starts} | plan.draft.promises.keys()
        return starting - quotas.borrowers if quotas else starting

    def _trial(
        self, pool: str, waiting: Sequence[Waiting], gone: Set[str], quotas: Quotas | None
    ) -> Plan:
        cluster = self.pools.snapshot(pool)
        for node in list(cluster.nodes) if gone else ():
            if any(holder.id in gone for holder in node.holders):
                cluster.put(node.without(gone))
        return schedule(cluster, waiting, self._inventory.policies[pool], quotas)

    def _quotas(self, gone: Set[str] = frozenset()) -> Quotas | None:
        holders = (holder for holder in self.pools.holders() if holder.id not in gone)
        return Quotas(self._team.quotas, holders) if self._team.quotas else None

    def _next_with_mounts(self) -> Iterator[tuple[str, tuple[SessionRecord, list[str]]]]:
        for queue in self._queues:
            for session_id in islice(queue.places, _WARMED):
                if (record := self._sessions.live[session_id]).spec.mounts:
                    yield session_id, (record, queue.likely_nodes(session_id))

    def _notice(self, record: SessionRecord) -> None:
        if record.state not in (State.STARTING, State.RUNNING) and self._due is None:
            rest = min(self._rests_until - time.monotonic(), _LONGEST_REST)
            self._due = asyncio.get_running_loop().call_later(rest, self.run)

    def _notice_node(self, _name: str) -> None:
        self.pools.follow_inventory()
        self.run()

    def _notice_conditions(self, name: str, sample: Sample) -> None:
        if self.pools.set_conditions(name, sample.stats.conditions):
            self.run()

    def _plan(self, pool: str, waiting: Sequence[Waiting], quotas: Quotas | None) -> Plan | None:
        why = _stalled(f"The pool {pool!r} is no longer in aliquot.toml.")
        if pool in self._inventory.policies:
            try:
                return self._trial(pool, waiting, set(), quotas)
            except Exception as error:
                log.exception("Scheduling the pool %r failed.", pool)
                why = _failure(error)
        self._held |= {session.id: why for session in waiting}
        return None

    def _placed(self, start: Start) -> lifecycle.Placed:
        members, layout = [], start.session.layout
        for host, seat in zip(layout.hosts, start.seats, strict=True):
            node = self._inventory.nodes[seat.node]
            engine = node.engine_for(in_image=layout.in_image) or node.engine
            place = host, node.name, engine, node.topology.simulated, seat.grant
            members.append(
                MemberRecord(*place, prices=self._inventory.config.pools[node.pool].prices)
            )
        return lifecycle.Placed(tuple(members))

    def _preempted(self, preemption: Preemption) -> lifecycle.Preempted:
        victim = self._sessions.live[preemption.victim.id]
        grace = format_duration(self._inventory.settings_of(victim).preempt_grace)
        return lifecycle.Preempted(
            f"It made room for {title(preemption.by, victim.owner)}, with {grace} to save its work."
        )

    def _new_reasons(self) -> Iterator[tuple[str, lifecycle.Waiting]]:
        """Further back, only a session's first reason goes into its history."""
        live = self._sessions.live
        for session_id, why in self._held.items():
            if live[session_id].reason != why.reason:
                yield session_id, lifecycle.Waiting(why.reason, why.message)
        for queue in self._queues:
            newcomers = filter(queue.places.__contains__, self._backlog.unexplained)
            for session_id in dict.fromkeys([*islice(queue.places, FRONT), *newcomers]):
                if live[session_id].reason != queue.reason(session_id):
                    why = queue.why(session_id)
                    yield session_id, lifecycle.Waiting(why.reason, why.message)


def _failure(error: Exception) -> Why:
    return _stalled(f"The pool's order or placement failed: {error!r}.")


def _stalled(cause: str) -> Why:
    return Why(Reason.UNSCHEDULABLE, f"{cause} Fix that and restart the controller.")
