"""Nodes of a cluster, which has other people's pods and a say of its own."""

from dataclasses import replace

import pytest

from aliquot.model.conditions import Conditions, ForeignKind, ForeignUse
from aliquot.model.quantities import GiB
from aliquot.model.resources import Resources, Role
from aliquot.model.topology import Gpu, NumaNode, Topology
from aliquot.scheduling import Cluster, Node
from aliquot.scheduling.refusals import never_fits
from tests.support.queues import PATIENCE, Pool, node, session

ROLES = Role("chief", 1, Resources(cpu=3000)), Role("worker", 1, Resources(cpu=3000))


def kubelet(name="k1", **conditions):
    """With 8 CPUs, 16 GiB, and two whole GPUs of unknown size."""
    gpus = tuple(Gpu(f"{name}-{n}", n, "A100", None, None, divisible=False) for n in range(2))
    topology = Topology((NumaNode(0, tuple((cpu,) for cpu in range(8)), 16 * GiB, ()),), gpus)
    return Node(name, topology, conditions=Conditions(**conditions), network="prod")


def change(pool, name="k1", **conditions):
    pool.cluster.put(replace(pool.cluster.node(name), conditions=Conditions(**conditions)))
    return pool.run()


@pytest.mark.parametrize(
    ("size", "reason"),
    [
        ({"cpu": 6000}, "insufficient-cpu"),
        ({"memory": 12 * GiB}, "insufficient-memory"),
        ({"cpu": 3000, "members": 2}, "insufficient-cpu"),
        ({"cpu": 3000, "members": 2, "roles": ROLES}, "insufficient-cpu"),
    ],
)
def test_a_session_waits_for_what_other_people_s_pods_hold(size, reason):
    pool = Pool(kubelet(foreign_cpu=2500, foreign_memory=5 * GiB))
    assert pool.submit("x", **size) == []
    assert (pool.why("x").reason, pool.why("x").holders) == (reason, ("other people's pods",))
    assert "ait for other people's pods" in pool.why("x").message
    assert pool.run(10 * PATIENCE).plan.reservation is None
    assert change(pool).where("x")


def test_pods_are_named_first_only_if_they_must_go():
    pool = Pool(kubelet(foreign_cpu=500))
    for name, cpu in {"ours": 4000, "half": 4000, "all": 8000}.items():
        pool.submit(name, cpu=cpu)
    assert pool.why("half").holders == ("`ours`", "other people's pods")
    assert pool.why("all").holders == ("other people's pods", "`ours`")


def test_a_pod_that_holds_a_gpu_is_named():
    use = ForeignUse("k1-0", 0, 1000, "vision", "train-0", kind=ForeignKind.POD)
    pool = Pool(kubelet(foreign=(use,)))
    assert pool.submit("x", gpu=2000) == []
    assert pool.why("x").message.endswith("or wait for the pod `vision/train-0` on k1.")


@pytest.mark.parametrize(("field", "unit"), [("cpu", 1000), ("memory", 2 * GiB)])
def test_no_start_is_promised_on_what_pods_will_take_first(field, unit):
    pool = Pool(kubelet())
    pool.submit("first", time_limit=100, **{field: 4 * unit})
    pool.submit("second", time_limit=200, **{field: 4 * unit})
    change(pool, **{f"foreign_{field}": 2 * unit}).submit("x", **{field: 3 * unit})
    assert pool.plan.reservation.starts_by == 200


def test_a_reserved_start_is_kept_beside_pods():
    pool = Pool(kubelet(foreign_cpu=1500))
    pool.submit("running", cpu=2400, time_limit=100)
    pool.submit("big", cpu=6000)
    for number in range(8):
        pool.submit(str(number), cpu=500)
    assert pool.run(100).end("running").where("big") == ["k1"]


@pytest.mark.parametrize(
    "size",
    [
        {"gpu": 1000, "selector": (("node", "k1"),)},
        {"gpu": 2000, "members": 2},
        {"cpu": 3000, "members": 2, "roles": ROLES, "apart": True},
    ],
)
def test_one_that_needs_a_closed_node_is_told_why_and_starts_when_it_opens(size):
    pool = Pool(kubelet(closed="It is cordoned."), kubelet("k2"))
    assert pool.submit("x", **size) == []
    why = pool.why("x")
    assert (why.reason, "resume" in why.message) == ("node-drained", False)
    assert "k1" in why.message
    assert why.message.endswith("takes no new work. It is cordoned.")
    assert pool.run(10 * PATIENCE).plan.reservation is None
    assert "k1" in change(pool).where("x")


def test_a_node_that_closes_keeps_its_members_and_nobody_is_preempted_for_it():
    pool = Pool(kubelet())
    pool.submit("running", gpu=2000, preemptible=True)
    pool.submit("next", gpu=2000, preemptible=True)
    assert pool.why("next").reason == "insufficient-gpu"
    change(pool, closed="It is cordoned.").submit("urgent", gpu=2000)
    assert (pool.where("running"), pool.preempted) == (["k1"], [])
    assert pool.why("next").reason == "node-drained"


def test_resuming_is_advised_only_if_that_is_enough():
    closed = replace(kubelet(closed="It is cordoned."), is_drained=True)
    pool = Pool(closed, replace(kubelet("k2"), is_drained=True))
    pool.submit("one", gpu=2000)
    pool.submit("both", gpu=2000, members=2)
    assert pool.why("one").message.startswith("It needs k2, which is drained.")
    assert pool.why("both").message.endswith("It is cordoned.")


def test_a_closed_node_that_is_also_silent_counts_as_unreachable():
    pool = Pool(kubelet(closed="It has a taint.", unreachable="It is not ready."))
    pool.submit("x", gpu=1000)
    assert pool.why("x").reason == "node-unreachable"


@pytest.mark.parametrize("size", [{"gpu": 250}, {"gpu": 1500}, {"gpu": 250, "members": 2}])
def test_a_share_of_a_cluster_s_whole_gpus_is_refused_with_the_setting_that_allows_it(size):
    why = never_fits(Cluster([node("login", 0), kubelet()]), session("x", **size))
    assert why.reason == "unschedulable"
    assert why.message.startswith("The cluster prod gives only whole GPUs.")
    assert why.message.endswith("set `shares = true` under `[clusters.prod]`.")


def test_the_cluster_is_not_blamed_for_what_shares_would_not_mend():
    def refusal(*nodes, **size):
        return never_fits(Cluster(nodes), session("x", gpu=250, **size)).message

    assert refusal(replace(kubelet(), network="")).startswith("These devices cannot be shared.")
    assert "cluster" not in refusal(kubelet(), node("a", 1), cpu=99000)
    assert "of the model 'H200'" in refusal(kubelet(), gpu_model="H200")


def test_gpu_memory_is_refused_where_the_size_of_the_gpus_is_unknown():
    why = never_fits(Cluster([node("login", 0), kubelet()]), session("x", gpu_memory=GiB))
    assert why.message.startswith("It is not known how much memory these devices have.")
