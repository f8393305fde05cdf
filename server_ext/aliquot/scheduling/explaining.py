"""Why each session of a plan waits. A code costs microseconds; words are made when asked for."""

from dataclasses import replace
from functools import cached_property

from aliquot.allocation.gpus import suitable
from aliquot.model.quantities import format_thousandths
from aliquot.model.resources import Resource, Resources
from aliquot.model.states import Reason
from aliquot.scheduling import shortages
from aliquot.scheduling.gangs import Seats, seatings
from aliquot.scheduling.parties import Node, Waiting
from aliquot.scheduling.plan import Plan
from aliquot.scheduling.refusals import never_fits
from aliquot.scheduling.sieve import Sieve
from aliquot.scheduling.wording import Why, amount, asked, listed, title

_REASONS = {
    Resource.GPU: Reason.INSUFFICIENT_GPU,
    Resource.CPU: Reason.INSUFFICIENT_CPU,
    Resource.MEMORY: Reason.INSUFFICIENT_MEMORY,
}
_PODS = "other people's pods"


class Explainer:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._draft, self._cluster = plan, plan.draft, plan.draft.cluster
        self._now = Sieve(self._cluster)
        self._known: dict[tuple[object, ...], Why] = {}

    @cached_property
    def _ever(self) -> Sieve:
        return Sieve(self._cluster.emptied())

    def reason(self, session: Waiting) -> Reason:
        if session.layout.roles:
            return self.why(session).reason
        if lack := self._now.lack(session):
            return self.why(session).reason if self._ever.lack(session) else _REASONS[lack]
        return Reason.UNSCHEDULABLE if session.id in self._draft.declined else Reason.QUEUED_BEHIND

    def why(self, session: Waiting) -> Why:
        reservation = self._plan.reservation
        if session.id in self._draft.promises or (reservation and reservation.session is session):
            return self._explain(session)
        key = (
            session.resources,
            session.layout,
            session.owner,
            self._draft.open_to(session),
            session.id in self._draft.declined,
        )
        if key not in self._known:
            self._known[key] = self._explain(session)
        return self._known[key]

    def _explain(self, session: Waiting) -> Why:
        if session.layout.roles and session.id not in self._draft.promises:
            return never_fits(self._cluster, session) or self._explain_roles(session)
        lack = self._now.lack(session)
        if lack and (refusal := never_fits(self._cluster, session)):
            return refusal
        reason = _REASONS[lack] if lack else Reason.QUEUED_BEHIND
        if session.id in self._draft.promises:
            return self._promised(session, reason, self._draft.promises[session.id][1])
        largest = shortages.largest_that_fits(session, self._draft.open_to(session))
        if lack:
            return self._short(session, Why(reason, "", largest_now=largest))
        if session.id in self._draft.declined:
            return Why(
                Reason.UNSCHEDULABLE, "The pool's placement chose none of the nodes with room."
            )
        reservation, other = self._plan.reservation, self._in_the_way(session)
        way = "It can start once that has started or is stopped."
        if reservation and reservation.session is other and reservation.starts_by is not None:
            way = "It could go first if its time limit ended before that one is due to start."
        smaller = f" {largest[1].describe(largest[0])} would start now." if largest else ""
        message = f"It would fit, but {_is_ahead(other, session)}. {way}{smaller}"
        return Why(reason, message, largest_now=largest)

    def _explain_roles(self, session: Waiting) -> Why:
        _, rest, stuck = seatings(session, self._cluster, self._draft.placement)[0]
        reservation = self._plan.reservation
        if stuck is None:
            other = next(filter(None, map(self._in_the_way, session.parts())), None)
            return Why(Reason.QUEUED_BEHIND, f"It would fit, but {_is_ahead(other, session)}.")
        resource = Sieve(rest).lack(stuck) or Resource.GPU
        usable = (node for node in rest.nodes if node.matches(stuck.layout))
        names = [*dict.fromkeys(n for node in usable for n in _holders(node, resource, session))]
        message = (
            f"Needs {session.describe()}; there is room for "
            f"{rest.most_members(stuck) or 'none'} of the role {stuck.role} now"
            f"{' in one network' * bool(rest.choice_of_networks(session))}. "
            f"Wait for {listed(names) or 'others'}."
        )
        if reservation and reservation.session is session:
            message += f" Room is being kept for it on {listed(list(reservation.kept), 'and')}."
        return Why(_REASONS[resource], message, holders=tuple(names))

    def _in_the_way(self, session: Waiting) -> Waiting | None:
        """The one for whom room is kept where this would otherwise have some."""
        keepers = [(who, [s.node for s in seats]) for who, seats in self._draft.promises.values()]
        if reservation := self._plan.reservation:
            keepers.append((reservation.session, list(reservation.kept)))
        lost = self._cluster.useful_room(session) > self._draft.open_to(session).room(session)
        places = self._cluster.table.hardware.place
        others = (
            who
            for who, nodes in keepers
            if who.id != session.id and any(lost[places[name]] for name in nodes)
        )
        return next(others, None)

    def _promised(self, session: Waiting, reason: Reason, seats: Seats) -> Why:
        going = {each.victim.id for each in self._plan.preemptions}
        holders = (holder for seat in seats for holder in self._cluster.node(seat.node).holders)
        names = tuple(
            {title(h, session.owner): 0 for h in holders if h.is_leaving or h.id in going}
        )
        who = (
            f"{listed(names, 'and')} {'have' if len(names) > 1 else 'has'}"
            if names
            else "others have"
        )
        return Why(
            reason, f"It starts on {seats[0].node} once {who} stopped.", seats[0].node, names
        )

    def _short(self, session: Waiting, why: Why) -> Why:
        request, layout, cluster = session.resources, session.layout, self._cluster
        reservation = self._plan.reservation
        kept, would_gain = "", cluster.emptied().useful_room(session) > cluster.room(session)
        if reservation and reservation.session is session:
            kept = f" Room is being kept for it on {listed(list(reservation.kept), 'and')}."
            is_kept = would_gain & [node.name in reservation.kept for node in cluster.nodes]
            would_gain = is_kept if layout.members > 1 and is_kept.any() else would_gain
        shortage = shortages.nearest(session, cluster, would_gain)
        resource = next(each for each, reason in _REASONS.items() if reason is why.reason)
        node = shortage.node if shortage else cluster.nodes[int(would_gain.argmax())]
        names = _holders(node, shortage.lack.resource if shortage else resource, session)
        names = names or [_PODS]  # Nothing else keeps a node without holders from being empty.
        holders = f"{listed(names)} on {node.name}"

        if layout.members > 1:
            room = cluster.most_members(session)
            needs, found = f"Needs {session.describe()}", f"there is room for {room or 'none'} now"
            found += " in one network" * bool(room < cluster.room(session).sum())
        else:
            assert shortage is not None
            needs, found = f"Needs {asked(resource, request)}", _what_is_free(shortage, session)
        if why.largest_now:
            less, fewer = why.largest_now
            advice = fewer.describe(less)
            if shortage and layout.members == 1 and _differs_only_in(resource, less, request):
                advice = asked(resource, less)
            message = f"{needs}; {found}. Ask for {advice}, or wait for {holders}."
        elif not kept and (unkept := shortages.largest_that_fits(session, cluster)):
            other = self._in_the_way(replace(session, resources=unkept[0], layout=unkept[1]))
            message = f"{needs}, and {_is_ahead(other, session)}."
        elif shortage and shortage.lack.available:
            message = f"{needs}; {found}. Wait for {holders}."
        else:
            message = f"{needs}, and none is free. Wait for {holders}."
        return replace(why, message=message + kept, node=node.name, holders=tuple(names))


def _is_ahead(other: Waiting | None, session: Waiting) -> str:
    if other is None:
        return "others are ahead of it"
    return f"{title(other, session.owner)} is ahead of it, waiting for {other.describe()}"


def _differs_only_in(resource: Resource, less: Resources, request: Resources) -> bool:
    return all(asked(other, less) == asked(other, request) for other in {*Resource} - {resource})


def _what_is_free(shortage: shortages.Shortage, session: Waiting) -> str:
    node, lack, request = shortage.node, shortage.lack, session.resources
    room = [node.free.gpus[gpu.uuid] for gpu in suitable(node.topology, request)]
    if lack.resource is Resource.GPU and sum(room) >= request.gpu > 0:
        parts = " + ".join(format_thousandths(part) for part in sorted(room, reverse=True) if part)
        return f"{node.name} has enough free, but as {parts} on separate devices"
    most = amount(lack.resource, lack.available, request)
    return f"the most that fits now is {most}, on {node.name}"


def _holders(node: Node, resource: Resource, session: Waiting) -> list[str]:
    holders = [holder for holder in node.holders if resource in holder.grant.resources.kinds]
    conditions = node.conditions
    wanted = {gpu.uuid for gpu in suitable(node.topology, session.resources)}
    foreign = [use for use in conditions.foreign if use.gpu in wanted]
    is_foreign = {
        Resource.GPU: foreign,
        Resource.CPU: conditions.foreign_cpu,
        Resource.MEMORY: conditions.foreign_memory,
    }[resource]
    if not holders and not is_foreign:
        holders = list(node.holders)  # A gang can lack one thing in all, and another thing here.
    names = [*{holder.id: title(holder, session.owner) for holder in holders}.values()]
    if resource is not Resource.GPU and is_foreign:
        # Every node of a cluster has some, so they come first only if ours leaving would not do.
        lack = replace(node, holders=()).shortfall(session.resources)
        return [_PODS, *names] if lack and lack.resource is resource else [*names, _PODS]
    if resource is not Resource.GPU and holders:
        return names
    # First those that the list of sessions will not show.
    foreign.sort(key=lambda use: -use.memory)
    return [*dict.fromkeys(use.describe() for use in foreign if use.share or not names), *names]
