"""The clock, and the jobs' comings and goings. Every decision is the scheduler's own."""

import heapq
import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from aliquot.model.resources import Layout, Resources
from aliquot.model.topology import Gpu, NumaNode, Topology
from aliquot.scheduling.cluster import Cluster
from aliquot.scheduling.gangs import Seats
from aliquot.scheduling.mix import Arrivals
from aliquot.scheduling.parties import Node, Waiting
from aliquot.scheduling.plan import Plan, schedule
from aliquot.scheduling.policy import Policy

Scheduler = Callable[[Cluster, Sequence[Waiting], Policy], Plan]


@dataclass(frozen=True)
class Job:
    name: str
    resources: Resources
    submit: float = 0
    duration: float | None = None
    """The scheduler never sees it. None is for ever."""
    user: str = "user"
    nodes: int = 1
    priority: int = 0
    time_limit: float | None = None


@dataclass(frozen=True)
class Run:
    job: Job
    start: float
    end: float | None
    seats: Seats

    @property
    def wait(self) -> float:
        return self.start - self.job.submit


@dataclass
class Outcome:
    runs: list[Run] = field(default_factory=list)
    """In order of their starts."""
    refused: list[Job] = field(default_factory=list)
    """They would not fit even on idle nodes."""
    unstarted: list[Job] = field(default_factory=list)
    """Dropped, or still waiting when nothing more could happen."""


def simulated_node(name: str, cpus: int, memory: int, gpus: int, model: str = "GPU") -> Node:
    numa_node = NumaNode(0, tuple((cpu,) for cpu in range(cpus)), memory)
    devices = tuple(Gpu(f"{name}/{index}", index, model, None, 0) for index in range(gpus))
    return Node(name, Topology((numa_node,), devices, simulated=True))


def replay(
    nodes: Sequence[Node],
    jobs: Sequence[Job],
    policy: Policy,
    *,
    queue: bool = True,
    scheduler: Scheduler = schedule,
    progress: Callable[[], object] = lambda: None,
) -> Outcome:
    """At one instant, jobs end first and then arrive. With a queue, one pass sees all that arrive
    together; without, each is placed or dropped before the next is known."""
    state = _Replay(Cluster(nodes), policy, scheduler, progress)
    coming = deque(sorted(jobs, key=lambda job: job.submit))
    while (now := min(coming[0].submit if coming else math.inf, state.next_time())) < math.inf:
        state.advance(now)
        while coming and coming[0].submit == now:
            state.admit(coming.popleft())
            if not queue:
                break
        state.decide()
        if not queue:
            state.give_up()
    state.give_up()
    return state.outcome


class _Replay:
    def __init__(
        self, cluster: Cluster, policy: Policy, scheduler: Scheduler, progress: Callable[[], object]
    ) -> None:
        self.outcome = Outcome()
        self._cluster, self._policy, self._scheduler = cluster, policy, scheduler
        self._progress = progress
        self._arrivals = Arrivals(cluster.table.hardware)
        self._jobs: list[Job] = []
        self._waiting: dict[str, Waiting] = {}
        self._ends: list[tuple[float, int, Seats]] = []
        self._review_at: float | None = None

    def next_time(self) -> float:
        return min(self._ends[0][0] if self._ends else math.inf, self._review_at or math.inf)

    def advance(self, now: float) -> None:
        self._cluster = self._cluster.at(now)
        while self._ends and self._ends[0][0] <= now:
            _, number, seats = heapq.heappop(self._ends)
            self._arrivals.note_an_end()
            for seat in seats:
                self._cluster.put(self._cluster.node(seat.node).without({str(number)}))

    def admit(self, job: Job) -> None:
        number, layout = len(self._jobs), Layout(job.nodes, apart=job.nodes > 1)
        self._jobs.append(job)
        session = Waiting(
            *(str(number), job.name, job.user, "default", number, job.resources, layout),
            *(job.priority, False, job.time_limit, job.submit),
        )
        if not self._cluster.emptied().has_room(session):
            self.outcome.refused.append(job)
            self._progress()
        else:
            self._arrivals.add(job.resources, layout)
            self._waiting[session.id] = session

    def decide(self) -> None:
        self._review_at = None
        if not self._waiting:
            return
        self._cluster.mix, now = self._arrivals.mix, self._cluster.now
        plan = self._scheduler(self._cluster, list(self._waiting.values()), self._policy)
        self._cluster = plan.draft.cluster
        self._review_at = plan.reservation.review_at if plan.reservation else None
        for start in plan.starts:
            number = self._waiting.pop(start.session.id).arrival
            job = self._jobs[number]
            lengths = [each for each in (job.duration, job.time_limit) if each is not None]
            end = now + min(lengths) if lengths else None
            self.outcome.runs.append(Run(job, now, end, start.seats))
            self._progress()
            if end is not None:
                heapq.heappush(self._ends, (end, number, start.seats))

    def give_up(self) -> None:
        for session in self._waiting.values():
            self.outcome.unstarted.append(self._jobs[session.arrival])
            self._progress()
        self._waiting.clear()
        self._review_at = None
