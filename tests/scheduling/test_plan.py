from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aliquot.model.conditions import Conditions, ForeignUse
from aliquot.model.resources import Layout, Role
from aliquot.scheduling import Cluster, Node
from aliquot.scheduling.forecast import estimate_starts, likely_nodes
from aliquot.scheduling.orders import drf, fair_share, fifo, lifo
from aliquot.scheduling.parties import bulk
from aliquot.scheduling.placements import pack, spread
from aliquot.scheduling.plan import schedule
from aliquot.scheduling.policy import Policy
from aliquot.scheduling.refusals import never_fits
from aliquot.scheduling.sieve import Sieve
from tests.support.machines import requests, seeded, small_machines
from tests.support.queues import DEFAULT, Pool, node, queue, session


def test_a_pass_leaves_its_snapshot_as_it_was():
    cluster = Cluster([node("a", 1)])
    plans = [schedule(cluster, queue({"gpu": 1000}, {"gpu": 1}), DEFAULT) for _ in range(2)]
    assert (plans[0], len(plans[0].starts), cluster.share()) == (plans[1], 1, 0)


def test_careless_plugins_cannot_overcommit_repeat_or_strand():
    stale = node("a", 1)
    careless = Policy(lambda waiting, _: waiting[:1] * 3, lambda *_: [stale])
    plan = schedule(Cluster([stale]), queue(*[{"gpu": 500}] * 3), careless)
    assert ([s.session.name for s in plan.starts], len(plan.waits)) == (["job0", "job1"], 1)


def test_a_placement_that_offers_nothing_is_named_as_the_cause():
    pool = Pool(node("a", 1), policy=Policy(fifo, lambda *_: []))
    pool.submit("x", gpu=500)
    assert (pool.why("x").reason, "placement" in pool.why("x").message) == ("unschedulable", True)


def test_a_gang_starts_whole_or_not_at_all():
    pool = Pool(node("a", 2), node("b", 2), node("c", 2))
    pool.submit("first", gpu=1000)
    assert pool.submit("gang", gpu=2000, members=3, apart=True) == []
    assert (pool.cluster.share(), pool.why("gang").largest_now[1].members) == (1 / 6, 2)
    assert pool.end("first").where("gang") == ["a", "b", "c"]


@pytest.mark.parametrize(("share_devices", "devices"), [(False, 3), (True, 1)])
def test_members_get_different_devices_unless_they_ask_to_share(share_devices, devices):
    pool = Pool(node("a", 4))
    pool.submit("gang", gpu=250, members=3, share_devices=share_devices)
    assert len({seat.grant.shares[0].gpu for seat in pool.plan.starts[0].seats}) == devices
    assert sum(pool.cluster.node("a").free.gpus.values()) == 3250


@pytest.mark.parametrize(
    ("selector", "where"),
    [({"rack": "2"}, "b"), ({"rack": "9|3", "ib": "yes"}, "c"), ({"node": "b"}, "b")],
)
def test_a_selector_chooses_among_labelled_nodes(selector, where):
    pool = Pool(node("a", 1), node("b", 1, {"rack": "2"}), node("c", 1, {"rack": "3", "ib": "yes"}))
    assert pool.submit("x", gpu=500, selector=tuple(selector.items())) == [where]


layouts = st.just(Layout()) | st.builds(Layout, st.integers(2, 3), st.booleans(), st.booleans())
submissions = st.fixed_dictionaries(
    {
        "resources": requests(),
        "layout": layouts,
        "owner": st.sampled_from("xy"),
        "priority": st.sampled_from([0, 0, 1]),
        "preemptible": st.sampled_from([False, False, True]),
        "time_limit": st.sampled_from([None, 100, 1000]),
    }
)


@st.composite
def nodes(draw, name):
    topology = draw(small_machines(name))
    strays = [ForeignUse(gpu.uuid, 2**29, draw(st.sampled_from([0, 100]))) for gpu in topology.gpus]
    conditions = Conditions(
        tuple(strays[: draw(st.integers(0, 1))]),
        closed=draw(st.sampled_from([None] * 7 + ["It is cordoned."])),
        foreign_cpu=draw(st.sampled_from([0, 0, 100, 1500])),
        foreign_memory=draw(st.sampled_from([0, 0, 2**29, 2**32])),
    )
    kept_cpu, network = draw(st.sampled_from([0, 0, 2000])), draw(st.sampled_from(["", "prod"]))
    return Node(name, topology, conditions=conditions, kept_cpu=kept_cpu, network=network)


@st.composite
def with_roles(draw):
    roles = tuple(Role(name, draw(st.integers(1, 2)), draw(requests())) for name in "pq")
    layout = Layout(sum(role.count for role in roles), draw(st.booleans()), roles=roles)
    largest = max((role.resources for role in roles), key=bulk)
    return draw(submissions) | {"resources": largest, "layout": layout}


def networks(cluster, names):
    return {cluster.node(name).network for name in names}


@seeded
@given(nodes("a"), nodes("b"), st.lists(requests(), max_size=5), requests())
def test_the_arrays_agree_with_the_allocator(first, second, held, request):
    waiting = [replace(session(str(n), n), resources=each) for n, each in enumerate(held)]
    cluster = schedule(Cluster([first, second]), waiting, DEFAULT).draft.cluster
    asking = replace(session("x"), resources=request)
    fits = [each.is_open and each.shortfall(request) is None for each in cluster.nodes]
    assert (cluster.room(asking).tolist(), Sieve(cluster).lack(asking) is None) == (fits, any(fits))


@seeded
@given(
    st.tuples(*map(nodes, "abc")),
    st.builds(
        Policy, st.sampled_from([fifo, lifo, drf, fair_share]), st.sampled_from([pack, spread])
    ),
    st.lists(submissions | submissions | st.integers(0, 5), max_size=16),
)
def test_any_history_keeps_the_rules_and_drains(machines, policy, history):
    pool, now = Pool(*machines, policy=policy), 0

    def one_pass():
        again = schedule(pool.cluster.at(now), pool.waiting, policy)
        assert pool.run(now).plan == again
        for each in pool.plan.preemptions:
            assert each.victim.yields_to(each.by.rank)
        for start in pool.plan.starts:
            assert len(start.seats) == start.session.layout.members
            assert len(networks(pool.cluster, (seat.node for seat in start.seats))) == 1
        for _, seats in pool.plan.draft.promises.values():
            assert len(networks(pool.cluster, (seat.node for seat in seats))) == 1
        for each in pool.waiting:
            why = pool.why(each.id)
            assert (why.reason != "unschedulable", "None" in why.message) == (True, False)
            if why.largest_now:
                resources, layout = why.largest_now
                smaller = replace(each, resources=resources, layout=layout)
                assert pool.plan.draft.open_to(each).has_room(smaller)
        assert all(start >= now for start in estimate_starts(pool.plan, policy).values())
        for each in pool.cluster.nodes:
            held = [holder.grant for holder in each.holders]
            for gpu in each.topology.gpus:
                assert sum(s.amount for g in held for s in g.shares if s.gpu == gpu) <= 1000
            cpu = 1000 * len(each.topology.cpus) - each.conditions.foreign_cpu
            memory = each.topology.memory - each.conditions.foreign_memory
            assert sum(grant.cpu for grant in held) <= max(0, cpu)
            assert sum(grant.memory for grant in held) <= max(0, memory)
            assert not (held and each.conditions.closed)

    def end(*names):
        for each in list(pool.cluster.nodes):
            pool.cluster.put(each.without(names))

    idle = Cluster(machines)
    for number, step in enumerate(history):
        now += 250
        if isinstance(step, int):
            end(
                *[holder.id for each in pool.cluster.nodes for holder in each.holders][
                    step : step + 1
                ]
            )
        else:
            newcomer = replace(session(str(number), number, since=now), **step)
            if not never_fits(idle, newcomer) and schedule(idle, [newcomer], policy).starts:
                pool.waiting.append(newcomer)
        one_pass()
    for _ in history:
        end(*map(str, range(len(history))))
        one_pass()
    assert pool.waiting == []


@seeded
@given(st.tuples(*map(nodes, "abc")), st.lists(submissions | with_roles(), max_size=8))
def test_whatever_is_admitted_starts_in_one_network_or_is_told_why_not(machines, history):
    pool = Pool(*machines)
    undisturbed = Cluster(replace(each, conditions=Conditions()) for each in machines)
    for number, step in enumerate(history):
        newcomer = replace(session(str(number), number, since=pool.cluster.now), **step)
        if not never_fits(undisturbed, newcomer):
            pool.waiting.append(newcomer)
        pool.run(pool.cluster.now + 250)
        assert len(networks(pool.cluster, pool.where(newcomer.id))) <= 1
        for each in pool.waiting:
            message = pool.why(each.id).message
            assert ("None" in message, "  " in message) == (False, False)
            if each is not getattr(pool.plan.reservation, "session", None):
                assert len(networks(pool.cluster, likely_nodes(pool.plan, each))) <= 1
