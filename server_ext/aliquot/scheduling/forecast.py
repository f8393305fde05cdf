"""When and where waiting sessions would start if all ran to their limits, and nobody else came."""

from dataclasses import replace
from functools import partial

import numpy as np

from aliquot.scheduling.cluster import NO_LIMIT, Cluster
from aliquot.scheduling.gangs import prospects
from aliquot.scheduling.parties import Waiting
from aliquot.scheduling.plan import Plan, schedule
from aliquot.scheduling.policy import Policy

FORESEEN = 20
"""Places at the front of the queue."""
_MOST_PASSES = 3 * FORESEEN


def estimate_starts(plan: Plan, policy: Policy) -> dict[str, float]:
    """By session id. It runs real passes, one for each time limit that comes up."""
    starts: dict[str, float] = {}
    reservation, waiting = plan.reservation, plan.waits[:FORESEEN]
    for _ in range(_MOST_PASSES):
        cluster = _with_notice_given(plan, policy)
        places = np.flatnonzero(cluster.first_departures < NO_LIMIT).tolist()
        ends = (holder.ends_by for place in places for holder in cluster.nodes[place].holders)
        now = min((end for end in ends if end is not None), default=None)
        if not waiting or now is None:
            break
        plan = schedule(_later(cluster, max(now, cluster.now), places), waiting, policy)
        starts |= {start.session.id: plan.draft.cluster.now for start in plan.starts}
        waiting = plan.waits
    if reservation and reservation.starts_by is not None:
        starts.setdefault(reservation.session.id, reservation.starts_by)
    return starts


def likely_nodes(plan: Plan, session: Waiting) -> list[str]:
    """Where room is being kept for it; or else, where it could fit and has its data, or where
    somebody will leave first."""
    if session.id in plan.draft.promises:
        return list(dict.fromkeys(seat.node for seat in plan.draft.promises[session.id][1]))
    if plan.reservation and plan.reservation.session is session:
        return list(plan.reservation.kept)
    cluster, left, found = plan.draft.cluster, session.layout.members, []
    confined = prospects(session, cluster, plan.draft.placement)
    room = np.sum([cluster.emptied().room(each.parts()[0]) for each in confined], axis=0)
    places = np.flatnonzero(room).tolist()
    places.sort(
        key=lambda p: (cluster.nodes[p].name not in session.near, cluster.first_departures[p])
    )
    for place in places:
        if left > 0 and cluster.nodes[place].network == cluster.nodes[places[0]].network:
            found.append(cluster.nodes[place].name)
            left -= int(room[place])
    return found


def _with_notice_given(plan: Plan, policy: Policy) -> Cluster:
    """Its victims are taken to use all their grace."""
    cluster, victims = plan.draft.cluster.fork(), {each.victim.id for each in plan.preemptions}
    leaves = partial(replace, is_leaving=True, ends_by=cluster.now + policy.preempt_grace)
    for node in list(cluster.nodes) if victims else ():
        if any(holder.id in victims for holder in node.holders):
            holders = (leaves(each) if each.id in victims else each for each in node.holders)
            cluster.put(replace(node, holders=tuple(holders)))
    return cluster


def _later(cluster: Cluster, now: float, places: list[int]) -> Cluster:
    later = cluster.at(now)
    for node in (cluster.nodes[place] for place in places):
        if ended := {h.id for h in node.holders if h.ends_by is not None and h.ends_by <= now}:
            later.put(node.without(ended))
    return later
