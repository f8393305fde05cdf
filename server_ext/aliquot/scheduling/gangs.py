"""Finding places in one network for all of a session's members, or for none."""

from dataclasses import dataclass, replace
from typing import NamedTuple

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


class Seating(NamedTuple):
    """As many of a session's roles as fit."""

    seats: dict[str, Seats]
    rest: Cluster
    """What they leave."""
    stuck: Waiting | None
    """The first role that does not fit there."""


def find_seats(session: Waiting, cluster: Cluster, placement: Placement) -> Seats | None:
    """Changes nothing. The placement chooses the network, by where it puts the first member."""
    if not (networks := cluster.choice_of_networks(session)):
        return _seats_in_one_network(session, cluster, placement)
    first = session.parts()[0]
    networks = [network for network in networks if cluster.has_room(first.within(network))]
    while networks and (seat := find_seat(first.within(*networks), cluster, placement)):
        network = cluster.node(seat.node).network
        if seats := _seats_in_one_network(session.within(network), cluster, placement):
            return seats
        networks.remove(network)
    return None


def prospects(session: Waiting, cluster: Cluster, placement: Placement) -> list[Waiting]:
    """`Cluster.confined`, less the networks that are too small for it, unless all are."""
    confined = cluster.confined(session)
    if len(confined) == 1:
        return confined
    return [each for each in confined if find_seats(each, cluster.emptied(), placement)] or confined


def seatings(session: Waiting, cluster: Cluster, placement: Placement) -> list[Seating]:
    """Of its roles, in each network where it is worth waiting. The most complete is first."""

    def members(seating: Seating) -> tuple[bool, int]:
        seats, rest, stuck = seating
        more = rest.most_members(stuck) if stuck else 0
        return stuck is None, sum(map(len, seats.values())) + more

    confined = prospects(session, cluster, placement)
    found = (_seat_roles(each, cluster, placement) for each in confined)
    return sorted(found, key=members, reverse=True)


def _seats_in_one_network(session: Waiting, cluster: Cluster, placement: Placement) -> Seats | None:
    if session.layout.roles:
        seats, _, stuck = _seat_roles(session, cluster, placement)
        return (
            None if stuck else tuple(s for role in session.layout.roles for s in seats[role.name])
        )
    count = session.layout.members
    if not cluster.has_room(session):
        return None
    trial, found = cluster.fork() if count > 1 else cluster, []
    while (seat := find_seat(session, trial, placement)) is not None:
        found.append(seat)
        if len(found) == count:
            return tuple(found)
        trial.put(seated(trial.node(seat.node), session, seat.grant))
    return None


def _seat_roles(session: Waiting, cluster: Cluster, placement: Placement) -> Seating:
    trial, seats = cluster.fork(), dict[str, Seats]()
    for part in session.parts():
        if (found := _seats_in_one_network(part, trial, placement)) is None:
            return Seating(seats, trial, part)
        seats[part.role] = found
        for seat in found:
            trial.put(seated(trial.node(seat.node), part, seat.grant))
    return Seating(seats, trial, None)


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
