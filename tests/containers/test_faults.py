"""Nodes that go silent, restart or fill up."""

import time

import pytest

from tests.support.waiting import eventually, in_state
from tests.testbeds.docker import SMALL_IMAGE, Docker
from tests.testbeds.hosts import run

pytestmark = pytest.mark.full

ONLY_A_RETRY_ENDS = "echo ready; until [ $ALIQUOT_ATTEMPT = 2 ]; do sleep 0.1; done"


def start(client, site, script, **options):
    session = client.submit(["sh", "-c", script], image=SMALL_IMAGE, workdir=site.work, **options)
    in_state(session, "running")
    eventually(lambda: "ready" in session.logs())
    return session


def unreachable(client):
    return [node.name for node in client.nodes() if node.unreachable]


@pytest.fixture
def cut_off(dockers):
    yield lambda is_cut: dockers[1].host.set_connected(not is_cut)
    dockers[1].host.set_connected(True)


def test_a_partition_of_ten_seconds_fails_nothing(two_nodes, cut_off):
    client = two_nodes.client()
    script = "echo ready; for n in $(seq 150); do echo $n; sleep 0.1; done"
    session = start(client, two_nodes, script, nodes=2)
    cut_off(True)
    mended_at = time.monotonic() + 10
    eventually(lambda: session.reason == "node-unreachable")
    later = client.submit(
        ["true"], image=SMALL_IMAGE, selector={"node": "h2"}, workdir=two_nodes.work
    )
    assert (later.state, later.reason) == ("queued", "node-unreachable")
    eventually(lambda: time.monotonic() > mended_at)
    cut_off(False)
    assert [each.wait().state for each in (session, later)] == ["succeeded"] * 2
    assert session.logs(member="sub1").split()[1:] == [str(n + 1) for n in range(150)]


def test_a_nodes_first_single_member_needs_no_swarm_manager(site, lab, dockers):
    client = site.with_hosts(lab, "h1", "h2").start_controller()
    options = {"image": SMALL_IMAGE, "workdir": site.work}
    assert client.submit(["true"], nodes=2, **options).wait().state == "succeeded"
    worker, manager = sorted(
        dockers, key=lambda it: it("info", "-f", "{{.Swarm.ControlAvailable}}")
    )
    manager.host.set_connected(False)
    try:
        alone = client.submit(["true"], selector={"node": worker.name}, **options).wait()
    finally:
        manager.host.set_connected(True)
    assert alone.state == "succeeded", alone.message
    eventually(lambda: not [found for each in dockers for found in each.leftovers()])


def test_a_lost_host_fails_or_retries_its_sessions_and_is_cleaned_on_its_return(
    site, lab, dockers, cut_off
):
    site.with_hosts(lab, "h2", "h1", more='[controller]\nnode_grace = "12s"\nstop_grace = "1s"')
    client = site.start_controller()
    script = f"echo $ALIQUOT_ATTEMPT > wrote; {ONLY_A_RETRY_ENDS}"
    retried, gang = start(client, site, script, retries=1), start(client, site, script, nodes=2)
    assert retried.info.members[0].node == "h2"
    cut_off(True)
    assert (gang.wait().state, gang.reason) == ("failed", "node-lost")
    assert "h2 has not answered for 12s" in gang.message
    assert (retried.wait().state, retried.info.members[0].node) == ("succeeded", "h1")
    site.kill_controller()
    site.start_controller()
    assert (unreachable(client), bool(dockers[1].leftovers())) == (["h2"], True)

    cut_off(False)
    eventually(lambda: not unreachable(client))
    assert dockers[1]("ps", "-aq", "--filter", "label=aliquot.member") == ""
    eventually(lambda: not dockers[0].leftovers() + dockers[1].leftovers())
    for attempt in (1, 2):
        site.cli("cp", f"{retried.id}:wrote", "fetched", "--attempt", attempt)
        assert (site.work / "fetched").read_text() == f"{attempt}\n"


def test_a_restarted_docker_ends_or_retries_what_it_ran(two_nodes, dockers):
    client, on_h2 = two_nodes.client(), {"selector": {"node": "h2"}}
    script = f"echo kept > file; {ONLY_A_RETRY_ENDS}"
    plain, retried = (start(client, two_nodes, script, retries=n, **on_h2) for n in (0, 1))
    dockers[1].stop()
    dockers[1].start()
    assert (plain.wait().reason, retried.wait().state) == ("member-lost", "succeeded")
    assert "Docker restarts" in plain.message
    assert [path.read_text() for path in plain.download(two_nodes.work)] == ["kept\n"]


def test_a_full_disk_is_named_whether_a_member_fills_it_or_finds_it_full(site, lab):
    docker = Docker(lab.boot("small"))
    docker.host.run("mount", "-t", "tmpfs", "-o", "size=400m", "tmpfs", docker.data)
    docker.start().load_images(small_only=True)
    client = site.with_hosts(lab, "small").start_controller()
    options = {"image": SMALL_IMAGE, "workdir": site.work}
    greedy = client.submit(["sh", "-c", "cat /dev/zero > /tmp/fill"], **options).wait()
    assert (greedy.reason, greedy.exit_code) == ("disk-full", 1)

    docker.host.run("sh", "-c", f"cat /dev/zero > {docker.data}/fill", check=False)
    assert client.submit(["true"], **options).wait().reason == "disk-full"
    docker.host.run("rm", docker.data / "fill")
    assert client.submit(["true"], **options).wait().state == "succeeded"
    assert docker.leftovers() == []


@pytest.fixture
def small_state(site):
    site.state().mkdir(mode=0o700, parents=True)
    run("mount", "-t", "tmpfs", "-o", "size=30m,mode=700", "tmpfs", site.state())
    yield site
    site.close()
    run("umount", "--lazy", site.state())


def test_outputs_wait_on_their_node_while_the_controller_s_disk_is_full(small_state, lab, dockers):
    site = small_state
    client = site.with_hosts(lab).start_controller()
    assert client.add_node("ssh://h1", name="other", labels={"disk": "large"}).name == "other"
    session = start(client, site, "echo ready; head -c 50000000 /dev/zero > model.pt")
    eventually(lambda: "No space left on device" in (session.message or ""))
    assert session.state == "stopping"

    run("mount", "-o", "remount,size=200m", site.state())
    assert session.wait().state == "succeeded"
    assert [path.stat().st_size for path in session.download(site.work)] == [50_000_000]
    client.remove_node("other")
    assert "other" not in [node.name for node in client.nodes()]
