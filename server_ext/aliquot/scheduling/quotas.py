"""What users and projects hold against their quotas, over all pools, as a pass goes on.

Work that cannot be preempted always stays within its quotas. Preemptible work has what that leaves
of them, oldest first. The rest of it borrows: it ranks below everything that is within a quota, so
ordinary preemption takes the room back.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from aliquot.allocation.capacity import Free
from aliquot.allocation.gpus import share_holding, suitable
from aliquot.model.quantities import WHOLE
from aliquot.model.resources import Grant, Resource, Resources
from aliquot.model.states import Reason
from aliquot.model.team import Quota
from aliquot.scheduling.cluster import Cluster
from aliquot.scheduling.parties import Amounts, Holder, Waiting
from aliquot.scheduling.wording import Why, amount, title

BORROWED = -1_000_000
"""A borrower's priority."""


class Party(NamedTuple):
    kind: Literal["user", "project"]
    name: str

    def __str__(self) -> str:
        return self.name if self.kind == "user" else f"the project {self.name}"


def parties_of(owner: str, project: str) -> tuple[Party, Party]:
    return Party("user", owner), Party("project", project)


def exceeded(quota: Quota, amounts: Amounts) -> Resource | None:
    for resource, limit, size in zip(
        Resource, (quota.gpu, quota.cpu, quota.memory), amounts, strict=True
    ):
        if limit is not None and size > limit:
            return resource
    return None


def written(resource: Resource, size: float) -> str:
    return amount(resource, int(size), Resources())


def demand_of(session: Waiting, cluster: Cluster) -> Amounts:
    """For GPU memory, the largest share that it could come to."""
    total = Amounts()
    for part in session.parts():
        size = part.resources
        gpu = _largest_share(size, cluster) if size.gpu_memory else size.gpu
        total = total.plus(Amounts(gpu, size.cpu, size.memory), part.layout.members)
    return total


def _largest_share(size: Resources, cluster: Cluster) -> int:
    shares = (
        share_holding(gpu, Free.after(node.topology), size.gpu_memory)
        for node in cluster.nodes
        for gpu in suitable(node.topology, size)
    )
    return max((share.amount for share in shares if share), default=WHOLE)


@dataclass
class _Tally:
    party: Party
    quota: Quota
    firm: Amounts = field(default_factory=Amounts)
    entitled: Amounts = field(default_factory=Amounts)
    """With preemptible work that is not borrowing."""
    running: int = 0
    borrowing: int = 0
    """Of those that are running. They keep only other borrowers from a turn."""
    first: Waiting | None = None
    """It has waited long for this quota, so nobody else gets more of it."""


class Excess(NamedTuple):
    party: Party
    resource: Resource | None
    """None if it is the number of running sessions."""


class Quotas:
    def __init__(self, limits: Mapping[Party, Quota], holders: Iterable[Holder] = ()) -> None:
        self._tallies = {party: _Tally(party, quota) for party, quota in limits.items()}
        self._theirs: dict[tuple[str, str], list[_Tally]] = {}
        self._demands: dict[tuple[object, ...], Amounts] = {}
        self._whys: dict[tuple[object, ...], Why] = {}
        self.borrowers: set[str] = set()
        sessions = defaultdict(list)
        for holder in holders if limits else ():
            sessions[holder.id].append(holder)
        for members in sorted(sessions.values(), key=_seniority):
            first, amounts = members[0], _sum(holder.grant for holder in members)
            if first.preemptible and any(
                exceeded(tally.quota, tally.entitled.plus(amounts)) for tally in self._of(first)
            ):
                self.borrowers.add(first.id)
            self._charge(first, amounts)

    def rank_borrowers(self, cluster: Cluster) -> None:
        for node in list(cluster.nodes) if self.borrowers else ():
            if any(holder.id in self.borrowers for holder in node.holders):
                holders = (
                    replace(each, priority=BORROWED) if each.id in self.borrowers else each
                    for each in node.holders
                )
                cluster.put(replace(node, holders=tuple(holders)))

    def excess(self, session: Waiting, cluster: Cluster, patience: float) -> Excess | None:
        """What keeps it from starting within its quotas."""
        if not (tallies := self._of(session)):
            return None
        if full := self._without_a_turn(tallies, to_borrow=False):
            return Excess(full.party, None)
        demand = self._demand(session, cluster)
        for tally in tallies:
            held = tally.entitled if session.preemptible else tally.firm
            if resource := exceeded(tally.quota, held.plus(demand)):
                is_due = not session.preemptible and cluster.now - session.since >= patience
                if is_due and tally.first is None and not exceeded(tally.quota, demand):
                    tally.first = session  # Or smaller ones could keep it out for ever.
                    tally.firm, tally.entitled = held.plus(demand), tally.entitled.plus(demand)
                return Excess(tally.party, resource)
        return None

    def may_borrow(self, session: Waiting) -> bool:
        return session.preemptible and not self._without_a_turn(self._of(session), to_borrow=True)

    def take(self, session: Waiting, grants: Iterable[Grant]) -> None:
        if self._of(session):
            if session.priority == BORROWED:
                self.borrowers.add(session.id)
            self._charge(session, _sum(grants))

    def why(self, session: Waiting, excess: Excess) -> Why:
        tally = self._tallies[excess.party]
        key = excess, session.owner, session.preemptible, session is tally.first
        if key not in self._whys:
            self._whys[key] = Why(Reason.QUOTA, self._explain(session, tally, excess.resource))
        return self._whys[key]

    def _explain(self, session: Waiting, tally: _Tally, resource: Resource | None) -> str:
        whose = "Your quota" if tally.party.kind == "user" else f"The quota of {tally.party}"
        if resource is None:
            return f"{whose} lets {tally.quota.running} run at a time. Wait for one to end."
        limit = f"{whose} is {written(resource, getattr(tally.quota, resource))}"
        if session.preemptible:
            return f"{limit}, which this would pass. It can borrow capacity once some is idle."
        if tally.first and tally.first is not session:
            return f"{limit}, and {title(tally.first, session.owner)} is next in line for it."
        return (
            f"{limit}, which this would pass. Wait for a session to end, or ask an administrator "
            "for more. A preemptible job could borrow idle capacity."
        )

    def _of(self, session: Waiting | Holder) -> list[_Tally]:
        if (key := (session.owner, session.project)) not in self._theirs:
            self._theirs[key] = [self._tallies[p] for p in parties_of(*key) if p in self._tallies]
        return self._theirs[key]

    def _without_a_turn(self, tallies: list[_Tally], *, to_borrow: bool) -> _Tally | None:
        for tally in tallies:
            count = tally.running if to_borrow else tally.running - tally.borrowing
            if tally.quota.running is not None and count >= tally.quota.running:
                return tally
        return None

    def _demand(self, session: Waiting, cluster: Cluster) -> Amounts:
        if (key := (session.resources, session.layout, id(cluster))) not in self._demands:
            self._demands[key] = demand_of(session, cluster)
        return self._demands[key]

    def _charge(self, session: Waiting | Holder, amounts: Amounts) -> None:
        for tally in self._of(session):
            tally.running += 1
            if not session.preemptible:
                tally.firm = tally.firm.plus(amounts)
            if session.id in self.borrowers:
                tally.borrowing += 1
            else:
                tally.entitled = tally.entitled.plus(amounts)


def _seniority(members: list[Holder]) -> tuple[object, ...]:
    first = members[0]
    return first.preemptible, first.is_leaving, first.since, first.id


def _sum(grants: Iterable[Grant]) -> Amounts:
    total = Amounts()
    for grant in grants:
        total = total.plus(Amounts(grant.gpu, grant.cpu, grant.memory))
    return total
