from dataclasses import replace

import pytest

from aliquot.model.resources import Resources, Role
from aliquot.scheduling import Cluster
from aliquot.scheduling.forecast import estimate_starts, likely_nodes
from aliquot.scheduling.orders import fifo
from aliquot.scheduling.placements import pack, spread
from aliquot.scheduling.policy import Policy
from aliquot.scheduling.refusals import never_fits
from tests.support.queues import DEFAULT, PATIENCE, Pool, node, session

PAIR = {"gpu": 1000, "members": 2}
ROLES = PAIR | {"roles": (Role("chief", 1, Resources(1000)), Role("worker", 1, Resources(1000)))}
pairs = pytest.mark.parametrize("pair", [PAIR, ROLES], ids=["alike", "roles"])


def nodes(**gpus):
    """Those whose names begin with `k` are the cluster `prod`."""
    return [replace(node(name, n), network="prod" * (name[0] == "k")) for name, n in gpus.items()]


def occupy(pool, where, name=None, **fields):
    assert pool.submit(name or f"on-{where}", gpu=1000, selector=(("node", where),), **fields)


@pytest.fixture
def pool():
    return Pool(*nodes(a1=1, k1=1, a2=1, k2=1))


@pairs
def test_a_gang_takes_the_network_that_has_room_for_all_of_it(pair):
    assert Pool(*nodes(a1=1, k1=1, k2=1)).submit("gang", **pair) == ["k1", "k2"]


@pairs
@pytest.mark.parametrize(("placement", "where"), [(pack, "k1"), (spread, "a1")])
def test_the_placement_chooses_among_networks(pair, placement, where):
    pool = Pool(*nodes(a1=8, k1=2), policy=Policy(fifo, placement))
    assert pool.submit("gang", **pair) == [where, where]


@pairs
def test_a_gang_goes_to_the_network_that_has_its_data(pool, pair):
    assert pool.submit("gang", near=("k2",), **pair) == ["k1", "k2"]


@pairs
def test_a_gang_waits_while_its_room_is_in_two_networks_and_one_member_does_not(pool, pair):
    occupy(pool, "a1")
    occupy(pool, "k1")
    assert pool.submit("gang", **pair) == []
    why = pool.why("gang")
    assert (why.reason, "now in one network" in why.message) == ("insufficient-gpu", True)
    assert pool.submit("single", gpu=1000) == ["a2"]
    assert pool.end("on-k1").where("gang") == ["k1", "k2"]


@pairs
def test_a_gang_is_not_told_to_wait_for_a_network_that_is_too_small(pair):
    pool = Pool(*nodes(a1=1, k1=1, k2=1))
    for name in ("a1", "k1", "k2"):
        occupy(pool, name)
    pool.submit("gang", **pair)
    assert "`on-a1`" not in pool.why("gang").holders
    assert likely_nodes(pool.plan, pool.waiting[0]) == ["k1", "k2"]


@pairs
def test_room_is_reserved_in_the_network_that_is_free_first(pool, pair):
    occupy(pool, "a1", time_limit=500)
    occupy(pool, "k1", time_limit=200)
    pool.submit("gang", **pair)
    assert set(pool.plan.reservation.kept) == {"k1", "k2"}
    assert estimate_starts(pool.plan, DEFAULT) == {"gang": 200}
    assert (pool.submit("x", gpu=1000), pool.submit("y", gpu=1000)) == (["a2"], [])
    assert pool.submit("brief", gpu=1000, time_limit=200) == ["k2"]


@pairs
def test_departures_in_different_networks_do_not_add_up(pool, pair):
    for name, limit in {"a1": 100, "k1": 200, "k2": 300, "a2": 400}.items():
        occupy(pool, name, time_limit=limit)
    pool.submit("gang", **pair)
    assert pool.plan.reservation.starts_by == 300


@pairs
def test_without_time_limits_room_is_kept_in_the_network_that_lacks_least(pool, pair):
    for name in ("a1", "a2", "k1", "k2"):
        occupy(pool, name)
    pool.submit("gang", **pair)
    pool.end("on-a1", "on-k1").run(PATIENCE - 1)
    occupy(pool, "a1")
    occupy(pool, "k1")
    pool.end("on-a2", "on-k2")
    occupy(pool, "a2")
    assert set(pool.run(PATIENCE).plan.reservation.kept) == {"k1", "k2"}
    assert pool.submit("late", gpu=1000) == []


@pairs
def test_preemption_clears_the_one_network_where_it_costs_least(pool, pair):
    for name, priority in {"a1": -3, "k1": -2, "k2": -2, "a2": -1}.items():
        occupy(pool, name, preemptible=True, priority=priority)
    pool.submit("gang", **pair)
    assert pool.preempted == ["on-k1", "on-k2"]
    assert pool.end(*pool.preempted).where("gang") == ["k1", "k2"]


@pairs
def test_nobody_is_preempted_for_room_in_two_networks(pool, pair):
    for name in ("a1", "k1", "a2", "k2"):
        occupy(pool, name, preemptible=name.endswith("1"))
    assert (pool.submit("gang", **pair), pool.preempted) == ([], [])


@pytest.mark.parametrize(
    ("size", "message"),
    [
        (PAIR, "only across several networks, and a gang stays within one. Ask for at most 1."),
        (PAIR | {"members": 3}, "The pool cannot hold 3 members of 1 GPU. Ask for at most 1."),
        (ROLES, "No one network of the pool can hold 1 chief of 1 GPU and 1 worker of 1 GPU"),
    ],
)
def test_a_gang_that_no_one_network_can_hold_is_refused(size, message):
    why = never_fits(Cluster(nodes(a1=1, k1=1)), session("gang", **size))
    assert (why.reason, message in why.message) == ("unschedulable", True)


def test_only_a_drained_node_that_would_complete_a_network_is_named():
    a1, k1, k2 = nodes(a1=1, k1=1, k2=1)
    cluster = Cluster([replace(a1, is_drained=True), k1, replace(k2, is_drained=True)])
    assert never_fits(cluster, session("gang", **PAIR)).message.startswith("It needs k2, which is")
