from hypothesis import given
from hypothesis import strategies as st

from aliquot.model.quantities import GiB
from aliquot.model.team import Quota
from aliquot.scheduling.quotas import Party
from tests.support.machines import seeded
from tests.support.queues import PATIENCE, Pool, node

ANN, BOB, LAB = Party("user", "ann"), Party("user", "bob"), Party("project", "lab")


def pool(quotas, gpus=4):
    return Pool(node("box", gpus), quotas=quotas)


def test_a_session_waits_for_its_quota_and_holds_nobody_up():
    lab = pool({ANN: Quota(gpu=1000)})
    assert lab.submit("a1", owner="ann", gpu=750)
    assert not lab.submit("a2", owner="ann", gpu=500)
    assert lab.why("a2").message.startswith("Your quota is 1 GPU, which this would pass.")
    assert lab.submit("b", owner="bob", gpu=3000)
    assert lab.end("a1").where("a2")


def test_a_projects_quota_is_shared_and_counts_every_member():
    lab = pool({LAB: Quota(cpu=4000)})
    assert lab.submit("a", owner="ann", project="lab", cpu=1500, members=2)
    assert not lab.submit("b", owner="bob", project="lab", cpu=1500)
    assert "quota of the project lab is 4 CPU" in lab.why("b").message
    assert lab.submit("elsewhere", owner="bob", cpu=1500)


def test_gpu_memory_counts_as_the_share_that_it_comes_to():
    lab = pool({ANN: Quota(gpu=500)})
    size = lab.cluster.nodes[0].topology.gpus[0].memory // 4
    assert size > GiB
    assert [bool(lab.submit(n, owner="ann", gpu_memory=size)) for n in "abc"] == [True, True, False]


def test_not_even_preemptible_work_passes_the_number_of_running_sessions():
    lab = pool({ANN: Quota(running=1)})
    assert lab.submit("a", owner="ann")
    assert not lab.submit("b", owner="ann", preemptible=True)
    assert "lets 1 run at a time" in lab.why("b").message


def test_a_borrower_takes_no_turn_from_work_within_the_quota():
    lab = pool({LAB: Quota(gpu=500, running=1)})
    assert lab.submit("borrower", owner="ann", project="lab", gpu=1000, preemptible=True)
    assert not lab.submit("second", owner="ann", project="lab", gpu=1000, preemptible=True)
    assert lab.submit("kernel", owner="bob", project="lab", gpu=500)


def test_preemptible_work_borrows_and_gives_way_even_to_lower_preemptible_work():
    lab = pool({ANN: Quota(gpu=1000)}, gpus=2)
    for now, name in enumerate(("own", "borrowed"), start=1):
        assert lab.run(now).submit(name, owner="ann", gpu=1000, preemptible=True, priority=9)
    assert not lab.submit("bob's", owner="bob", gpu=1000, preemptible=True, priority=-9)
    assert lab.preempted == ["borrowed"]
    assert lab.end("borrowed").where("bob's")


def test_a_borrower_takes_only_idle_room_and_preempts_nobody():
    lab = pool({ANN: Quota(gpu=0)}, gpus=1)
    lab.submit("low", owner="bob", gpu=1000, preemptible=True, priority=-9)
    assert not lab.submit("eager", owner="ann", gpu=1000, preemptible=True, priority=9)
    assert (lab.preempted, "once some is idle" in lab.why("eager").message) == ([], True)
    lab.submit("later", owner="bob", gpu=1000, preemptible=True, priority=-9)
    assert lab.end("low").where("later")
    assert lab.end("later").where("eager")


def test_ones_own_preemptible_work_does_not_keep_a_kernel_from_its_quota():
    lab = pool({ANN: Quota(gpu=1000)}, gpus=2)
    lab.submit("sweep", owner="ann", gpu=1000, preemptible=True)
    assert lab.submit("kernel", owner="ann", gpu=1000)
    lab.submit("bob's", owner="bob", gpu=1000, preemptible=True)
    assert lab.preempted == ["sweep"]


def test_nobody_is_preempted_for_more_than_a_quota_allows():
    lab = pool({ANN: Quota(gpu=1000)}, gpus=2)
    for name in "xy":
        lab.submit(name, owner="bob", gpu=1000, preemptible=True)
    lab.submit("a1", owner="ann", gpu=1000)
    assert len(lab.preempted) == 1
    lab.submit("a2", owner="ann", gpu=1000)
    assert lab.preempted == []


def test_small_sessions_cannot_keep_a_large_one_from_its_quota_for_ever():
    lab = pool({LAB: Quota(gpu=2000)})
    lab.submit("first", owner="bob", project="lab", gpu=1000)
    lab.submit("large", owner="ann", project="lab", gpu=2000)
    assert lab.submit("early", owner="bob", project="lab", gpu=1000)
    assert not lab.end("first").run(PATIENCE).submit("late", owner="bob", project="lab", gpu=1000)
    assert "ann's `large` is next in line" in lab.why("late").message
    assert lab.end("early").where("large")


@seeded
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["ann", "bob"]),
            st.sampled_from([250, 500, 1000, 2000]),
            st.booleans(),
            st.integers(-1, 1),
            st.booleans(),
        ),
        max_size=30,
    )
)
def test_work_that_cannot_be_preempted_never_passes_a_quota(steps):
    lab = pool({ANN: Quota(gpu=1500), BOB: Quota(running=3), LAB: Quota(gpu=2500)})
    for number, (owner, gpu, preemptible, priority, ends_one) in enumerate(steps):
        options = {"gpu": gpu, "preemptible": preemptible, "priority": priority}
        lab.run(number * 100).submit(str(number), owner=owner, project="lab", **options)
        holders = lab.cluster.nodes[0].holders
        firm = [each for each in holders if not each.preemptible]
        assert sum(each.grant.gpu for each in firm if each.owner == "ann") <= 1500
        assert sum(each.grant.gpu for each in firm) <= 2500
        assert sum(each.owner == "bob" for each in firm) <= 3
        if ends_one and holders:
            lab.end(holders[0].id, *(each.id for each in holders if each.is_leaving))
