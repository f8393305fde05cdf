"""Quotas and projects' terms, through a real controller."""

import pytest

import aliquot
from tests.support.site import Site, until_file
from tests.support.waiting import eventually, in_state

CONFIGURATION = """
[team]
trust_everyone = true
user_quota = { priority = 5 }
[pools.default]
preempt_grace = "1s"
[pools.big]
[nodes.big]
simulate = "demo"
pool = "big"
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("quotas")).with_one_gpu(CONFIGURATION)
    server = site.serve()
    server.site = site
    yield server
    site.close()
    assert "Traceback" not in server.log.read_text()


@pytest.fixture
def user(server, request):
    clients = []

    def user(**fields):
        name = f"u{abs(hash((request.node.nodeid, len(clients))))}"
        clients.append(server.client(server.site.add_user(name, **fields)))
        clients[-1].name = name
        return clients[-1]

    yield user
    for session in reversed(server.client().sessions(everyone=True)):
        session.stop()


@pytest.mark.parametrize(
    ("quota", "options", "words"),
    [
        ({"gpu": 0.5}, {"gpu": 0.75}, "0.75 GPU, and your quota is 0.5 GPU"),
        ({"gpu": 0.5}, {"gpu_memory": "30GiB"}, "0.75 GPU, and your quota"),
        ({"memory": "4GiB"}, {"memory": "3GiB", "members": 2}, "6 GiB of memory, and"),
        ({"cpu": 2}, {}, "cpu: your quota limits this, so say how much"),
        ({"time_limit": "1h"}, {"time_limit": "2h"}, "allows 1h for one run"),
        ({}, {"priority": 6}, "allows at most 5"),
        ({"running": 0}, {"preemptible": True}, "lets none run"),
    ],
)
def test_what_a_quota_would_never_allow_is_refused_at_once(user, quota, options, words):
    client = user(quota=quota)
    for ask in (client.preview, lambda **options: client.submit(["true"], **options)):
        with pytest.raises(aliquot.InvalidInput, match=words) as error:
            ask(**options)
        assert error.value.code == "quota"
    assert client.sessions(all=True) == []


def test_the_longest_run_is_the_time_limit_of_one_who_gives_none(user):
    job = user(quota={"time_limit": 1, "priority": -3}).submit(["sleep", "60"]).wait(30)
    assert (job.reason, job.info.priority, "allows 1s" in job.info.notes[0]) == (
        "time-limit",
        -3,
        True,
    )


def test_raising_a_quota_starts_what_waited_for_it(server, user, tmp_path):
    client = user(quota={"gpu": 0.25})
    first, second = (client.submit(until_file(tmp_path / "go"), gpu=0.25) for _ in range(2))
    assert (second.reason, client.preview(gpu=0.25).reason) == ("quota", "quota")
    assert client.preview(gpu=0.25, preemptible=True).starts_now
    server.site.cli("user", "set", client.name, "--quota", "gpu=none")
    assert [in_state(each, "running").borrowing for each in (first, second)] == [False, False]


def test_a_borrower_gives_the_gpu_back_on_demand_and_comes_again(user, tmp_path):
    borrower = user(quota={"gpu": 0}).submit(
        until_file(tmp_path / "go"), gpu=1, preemptible=True, priority=5
    )
    assert in_state(borrower, "running").borrowing
    entitled = user().submit(["true"], gpu=0.5, preemptible=True, priority=-5)
    assert entitled.wait(30).state == "succeeded"
    eventually(lambda: (borrower.info.preemptions, borrower.state) == (1, "running"))


def test_a_project_has_its_pools_and_is_used_without_being_named(server, user):
    server.site.cli("project", "add", "vision", "--pools", "big")
    client = user(projects=["vision"])
    job = client.submit(["true"], gpu=2).wait()
    assert (job.info.project, job.info.pool, job.state) == ("vision", "big", "succeeded")
    with pytest.raises(aliquot.Forbidden, match=r"may not use the pool default\. It has: big"):
        client.submit(["true"], pool="default")
    with pytest.raises(aliquot.InvalidInput, match="You have no project 'default'"):
        client.submit(["true"], project="default")
    server.site.cli("project", "remove-member", "vision", client.name)
    with pytest.raises(aliquot.Forbidden, match="in no project"):
        client.submit(["true"])


def test_disabling_a_user_stops_their_sessions(server, user, tmp_path):
    client = user()
    job = server.client().session(client.submit(until_file(tmp_path / "go")).id)
    server.site.cli("user", "disable", client.name)
    assert (job.wait(30).state, "disabled its owner" in job.message) == ("cancelled", True)
    server.site.cli("user", "enable", client.name)
    assert client.sessions() == []
