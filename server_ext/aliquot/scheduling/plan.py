"""One scheduling pass: a snapshot goes in; starts, preemptions and the rest's reasons come out."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from aliquot.scheduling.cluster import Cluster
from aliquot.scheduling.draft import Draft
from aliquot.scheduling.gangs import Seats
from aliquot.scheduling.parties import Holder, Waiting
from aliquot.scheduling.policy import Order, Policy
from aliquot.scheduling.quotas import Quotas
from aliquot.scheduling.reservations import Reservation
from aliquot.scheduling.wording import Why


@dataclass(frozen=True)
class Start:
    session: Waiting
    seats: Seats


@dataclass(frozen=True)
class Preemption:
    victim: Holder
    by: Waiting


@dataclass(frozen=True)
class Plan:
    starts: tuple[Start, ...]
    preemptions: tuple[Preemption, ...]
    waits: tuple[Waiting, ...]
    """In the order of the queue."""
    reservation: Reservation | None
    draft: Draft = field(compare=False, repr=False)
    """Its `cluster` has the starts in it. An `Explainer` reads from it why the others wait."""
    over_quota: Mapping[str, Why] = field(default_factory=dict)
    """These have no place in the queue."""


def schedule(
    snapshot: Cluster, waiting: Sequence[Waiting], policy: Policy, quotas: Quotas | None = None
) -> Plan:
    """`quotas` is brought up to date, for the next pool's pass."""
    draft = Draft(snapshot, policy, quotas)
    starts, waits, over = [], [], []
    preemptions: list[Preemption] = []
    for session in _in_order(waiting, draft.cluster, policy.order):
        if quotas and (excess := quotas.excess(session, draft.cluster, policy.patience)):
            over.append((session, excess))
        elif seats := draft.start(session):
            starts.append(Start(session, seats))
        else:
            waits.append(session)
            if (victims := draft.promise(session)) is not None:
                preemptions += (Preemption(victim, session) for victim in victims)
            else:
                draft.reserve(session)
    held = {}
    for session, excess in over:
        assert quotas is not None
        if quotas.may_borrow(session) and (seats := draft.lend(session)):
            starts.append(Start(session, seats))
        else:
            held[session.id] = quotas.why(session, excess)
    return Plan(tuple(starts), tuple(preemptions), tuple(waits), draft.reservation, draft, held)


def _in_order(waiting: Sequence[Waiting], cluster: Cluster, order: Order) -> Iterator[Waiting]:
    """By rank, and inside each by the pool's order.

    A plugin that repeats or forgets a session must not start it twice, or strand it.
    """
    bands = defaultdict(list)
    for session in waiting:
        bands[session.rank].append(session)
    for rank in sorted(bands, reverse=True):
        left = {session.id: session for session in bands[rank]}
        for session in order(bands[rank], cluster):
            if session.id in left:
                yield left.pop(session.id)
        yield from left.values()
