from dataclasses import replace

from aliquot.model.conditions import Conditions
from aliquot.model.resources import Resources, Role
from tests.support.queues import PATIENCE, Pool, node


def roles(**kinds):
    """Fields of a session, from each role's count and GPUs."""
    made = tuple(Role(name, count, Resources(gpu)) for name, (count, gpu) in kinds.items())
    largest = max(role.resources.gpu for role in made)
    return {"roles": made, "members": sum(role.count for role in made), "gpu": largest}


def test_each_member_gets_its_own_role_s_size_in_the_order_of_ranks():
    pool = Pool(node("small", 1), node("large", 4))
    pool.submit("job", **roles(chief=(1, 1000), worker=(2, 2000)))
    (start,) = pool.plan.starts
    assert [(seat.node, seat.grant.gpu) for seat in start.seats] == [
        ("small", 1000),
        ("large", 2000),
        ("large", 2000),
    ]


def test_roles_that_must_be_apart_leave_the_large_node_to_the_large_role():
    pool = Pool(node("a", 4), node("b", 1))
    pool.submit("job", apart=True, **roles(chief=(1, 250), worker=(1, 4000)))
    assert [seat.node for seat in pool.plan.starts[0].seats] == ["b", "a"]


def test_one_role_without_room_holds_back_all_and_room_is_kept_for_them():
    pool = Pool(node("a", 4))
    pool.submit("holder", gpu=2000, time_limit=2 * PATIENCE)
    assert pool.submit("job", **roles(chief=(1, 1000), worker=(1, 3000))) == []
    assert pool.why("job").reason == "insufficient-gpu"
    assert pool.plan.reservation.starts_by == 2 * PATIENCE
    assert pool.submit("endless", gpu=1000) == []
    assert pool.submit("brief", gpu=1000, time_limit=PATIENCE) == ["a"]
    assert pool.end("holder", "brief").where("job") == ["a", "a"]


def test_roles_behind_sessions_without_limits_are_passed_only_for_a_while():
    pool = Pool(node("a", 3))
    pool.submit("first", gpu=1000)
    pool.submit("job", **roles(chief=(1, 1000), worker=(1, 2000)))
    assert pool.run(now=PATIENCE - 1).submit("second", gpu=1000) == ["a"]
    assert pool.end("first").run(now=PATIENCE).submit("third", gpu=1000) == []
    assert pool.end("second").where("job") == ["a", "a"]


def test_preemption_makes_room_for_the_sum_of_the_roles_and_no_more():
    pool = Pool(node("a", 4))
    for name in "wxyz":
        pool.submit(name, gpu=1000, preemptible=True)
    pool.submit("job", **roles(chief=(1, 1000), worker=(1, 2000)))
    assert len(pool.preempted) == 3
    assert pool.end(*pool.preempted).where("job") == ["a", "a"]


def test_a_session_goes_only_where_its_kind_of_member_can_run():
    pool = Pool(node("here", 2), replace(node("there", 2), runs_programs=False, runs_images=True))
    assert pool.submit("contained", gpu=1000, in_image=True) == ["there"]
    assert pool.submit("plain", gpu=2000) == ["here"]
    assert pool.submit("another", gpu=1000) == []


def test_a_refusal_names_the_gpus_that_the_session_keeps_itself_from():
    def refusal(here, there, **fields):
        docker = replace(node("there", there), runs_programs=False, runs_images=True)
        pool = Pool(node("here", here), node("spare", 0), docker)
        assert pool.submit("job", gpu=1000, **fields) == []
        return pool.why("job").message

    assert refusal(0, 1).endswith("such as there, have a GPU. Give an image.")
    assert refusal(1, 0, in_image=True).endswith("here has: leave the image out.")
    assert refusal(1, 0, selector=(("node", "spare"),)).endswith("here has: change the selector.")
    assert refusal(0, 0).startswith("No node has a GPU.")


def test_a_silent_node_gets_nothing_and_who_needs_it_holds_nobody_up():
    silent = replace(node("b", 4), conditions=Conditions(unreachable="It does not answer."))
    pool = Pool(node("a", 1), silent)
    assert pool.submit("large", gpu=4000) == []
    assert pool.why("large").reason == "node-unreachable"
    assert pool.run(now=10 * PATIENCE).submit("small", gpu=1000) == ["a"]
