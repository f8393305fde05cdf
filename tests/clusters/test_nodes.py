import pytest

import aliquot
from tests.support.clusters import ON_A_CLUSTER, POOL, attached, node, running, tidy
from tests.support.waiting import eventually
from tests.testbeds.docker import SMALL_IMAGE, Docker

pytestmark = ON_A_CLUSTER


@pytest.mark.parametrize(
    ("close", "reopen", "said"),
    [
        ("cordon h2", "uncordon h2", "cordoned"),
        ("taint node h2 team=x:NoSchedule", "taint node h2 team-", "team=x:NoSchedule"),
    ],
)
def test_a_closed_node_keeps_its_members_and_takes_no_more(pods, kubectl, close, reopen, said):
    earlier = running(pods, selector={"node": "h2"})
    kubectl(*close.split())
    try:
        eventually(lambda: node(pods, "h2").closed)
        later = pods.user.submit(["true"], selector={"node": "h2"})
        assert (later.reason, said in later.message) == ("node-drained", True)
    finally:
        kubectl(*reopen.split())
    assert (later.wait().state, earlier.state, earlier.reason) == ("succeeded", "running", None)


def test_other_peoples_pods_are_subtracted(pods, kubectl, strangers_pod):
    strangers_pod("theirs", "h1", {"cpu": node(pods, "h1").cpu})
    eventually(lambda: node(pods, "h1").foreign_cpu)
    waiting = pods.user.submit(["true"], cpu=0.5, selector={"node": "h1"})
    assert waiting.reason == "insufficient-cpu"
    kubectl("delete", "-n", "default", "pod", "theirs")
    assert waiting.wait().info.members[0].limits["cpu"].detail.startswith("a quota of 0.5 CPU")


def test_nodes_come_and_go_with_the_selector_and_leave_no_pod(site, kubectl):
    site.configure(f"{POOL}\n{kubectl.table('selector = { team = 7 }')}")
    site.user = site.start_controller()
    assert "No node of that cluster" in node(site, "lab").unreachable
    before = len(kubectl.objects("pods"))
    kubectl("label", "node", "h2", "team=7")
    try:
        eventually(lambda: [each.name for each in site.user.nodes()] == ["h2"])
        session = running(site)
    finally:
        kubectl("label", "node", "h2", "team-")
    eventually(lambda: "selector" in (node(site, "h2").closed or ""))
    assert site.cli("exec", session.id, "--", "hostname").stdout == "main1\n"
    session.stop()
    eventually(lambda: not node(site, "h2") and len(kubectl.objects("pods")) == before, 120)
    tidy(site, kubectl)


def test_a_namespace_that_forbids_folders_of_nodes_says_what_to_do(site, kubectl):
    kubectl.allow("baseline")
    try:
        site.configure(f"{POOL}\n{kubectl.table()}")
        site.user = site.start_controller()
        eventually(lambda: "storage_class" in (getattr(node(site, "h1"), "unreachable", "") or ""))
    finally:
        kubectl.allow("privileged")
    eventually(lambda: not any(each.unreachable for each in site.user.nodes()), 120)
    assert site.user.submit(["true"], workdir=site.work).wait().state == "succeeded"
    tidy(site, kubectl)


def test_one_pool_mixes_engines_and_a_gang_stays_in_one_network(site, kubectl):
    docker = Docker(kubectl.lab.boot("d3")).start().load_images(small_only=True)
    others = f'[nodes.here]\n[nodes.d3]\nengine = "docker"\naddress = "unix://{docker.socket}"'
    attached(site, kubectl, more=others)
    assert [each.engine for each in site.user.nodes()] == ["process", "docker", *["kubernetes"] * 2]
    options = {"image": SMALL_IMAGE, "workdir": site.work}
    gang = site.user.submit(["true"], nodes=2, **options)
    alone = site.user.submit(["true"], selector={"node": "d3"}, **options)
    plain = site.user.submit(["true"], selector={"node": "here"})
    assert {each.wait().state for each in (gang, alone, plain)} == {"succeeded"}
    assert {each.node for each in gang.info.members} == {"h1", "h2"}
    with pytest.raises(aliquot.InvalidInput, match="network"):
        site.user.submit(["true"], nodes=3, **options)
    tidy(site, kubectl)


def test_a_namespace_without_rights_or_a_missing_kubeconfig_says_so(site, kubectl):
    elsewhere = kubectl.table().replace("aliquot-sessions", "default")
    site.configure(f'{elsewhere}\n[clusters.other]\nkubeconfig = "absent"')
    site.user = site.start_controller()
    eventually(lambda: 'cannot create resource "pods"' in (node(site, "h1").unreachable or ""))
    assert f"Cannot read {site.home}/absent" in node(site, "other").unreachable
