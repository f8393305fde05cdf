"""Finding places for all of a session's members, or for none."""

from dataclasses import dataclass, replace

from aliquot.model.quantities import WHOLE
from aliquot.model.resources import Grant
from aliquot.scheduling.cluster import Cluster
from aliquot.scheduling.parties import Node, Waiting
from aliquot.scheduling.policy import Placement, Spot


@dataclass(frozen=True)
class Seat:
    """One member's place."""

    node: str
    grant: Grant


Seats = tuple[Seat, ...]


def find_seats(session: Waiting, cluster: Cluster, placement: Placement) -> Seats | None:
    """Changes nothing."""
    if session.layout.roles:
        seats, _, stuck = seat_roles(session, cluster, placement)
        return (
            None if stuck else tuple(s for role in session.layout.roles for s in seats[role.name])
        )
    count = session.layout.members
    if cluster.room(session).sum() < count:
        return None
    trial, found = cluster.fork() if count > 1 else cluster, []
    while (seat := find_seat(session, trial, placement)) is not None:
        found.append(seat)
        if len(found) == count:
            return tuple(found)
        trial.put(seated(trial.node(seat.node), session, seat.grant))
    return None


def seat_roles(
    session: Waiting, cluster: Cluster, placement: Placement
) -> tuple[dict[str, Seats], Cluster, Waiting | None]:
    """As many roles as fit; what they leave; and the first that does not fit there."""
    trial, seats = cluster.fork(), dict[str, Seats]()
    for part in session.parts():
        if (found := find_seats(part, trial, placement)) is None:
            return seats, trial, part
        seats[part.role] = found
        for seat in found:
            trial.put(seated(trial.node(seat.node), part, seat.grant))
    return seats, trial, None


def find_seat(session: Waiting, cluster: Cluster, placement: Placement) -> Seat | None:
    """A plugin may name any node, so each is checked."""
    if session.near and (seat := find_seat(session.kept_near(), cluster, placement)):
        return seat
    room, places = cluster.room(session), cluster.table.hardware.place
    for choice in placement(session, cluster) if room.any() else ():
        node, gpus = choice if isinstance(choice, Spot) else Spot(choice)
        if room[places[node.name]] and isinstance(grant := cluster.fit(session, node, gpus), Grant):
            return Seat(node.name, grant)
    return None


def seated(node: Node, session: Waiting, grant: Grant) -> Node:
    """The node as the session's further members must see it."""
    if session.layout.apart:
        return replace(node, is_drained=True)
    if not session.layout.share_devices:
        grant = replace(grant, shares=tuple(replace(s, amount=WHOLE) for s in grant.shares))
    return node.withholding(grant)
