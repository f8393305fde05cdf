import json

from tests.support.clusters import IDLE, ON_A_CLUSTER, attached, node, pod_of, running, tidy
from tests.support.waiting import eventually
from tests.testbeds.kubernetes import NAMESPACE

pytestmark = ON_A_CLUSTER


def test_a_restart_of_the_api_server_fails_nothing(pods, kubectl, strangers_pod):
    count = "echo ready; n=0; until [ -e end ]; do echo $((n += 1)); sleep 0.1; done"
    gang = running(pods, count, nodes=2)
    kubectl.kill_api_server()
    try:
        eventually(lambda: gang.reason == "node-unreachable")
        later = pods.user.submit(["true"])
        assert (later.state, later.reason) == ("queued", "node-unreachable")
    finally:
        kubectl.start_api_server()
    assert later.wait(120).state == "succeeded"
    eventually(lambda: gang.reason is None)
    for member in ("main1", "sub1"):
        pods.cli("exec", "--member", member, gang.id, "--", "sh", "-c", "(sleep 1; touch end) &")
    numbers = gang.wait().logs(member="sub1").split()[1:]
    assert (gang.state, gang.info.attempt) == ("succeeded", 1)
    assert numbers == [str(n + 1) for n in range(len(numbers))]
    strangers_pod("afterwards", "h1", {"cpu": "250m"})
    eventually(lambda: node(pods, "h1").foreign_cpu == 0.25)


def test_a_lost_node_ends_its_gang_and_is_cleaned_on_its_return(site, kubectl):
    attached(site, kubectl, controller='node_grace = "12s"')
    gang = running(site, f"echo $RANK > from-$RANK; {IDLE}", nodes=2)
    lost = next(each.host for each in gang.info.members if each.node == "h2")
    kubectl.hosts[1].set_connected(False)
    try:
        assert (gang.wait().state, gang.reason) == ("failed", "node-lost")
        (left,) = kubectl.objects("pods,networkpolicies", "-l", f"aliquot/session={gang.id}")
        assert (left["spec"]["nodeName"], "deletionTimestamp" in left["metadata"]) == ("h2", True)
    finally:
        kubectl.hosts[1].set_connected(True)
    eventually(lambda: not (node(site, "h2").unreachable or node(site, "h2").closed), 120)
    rank = ["main1", "sub1"].index(lost)
    site.cli("cp", "--member", lost, f"{gang.id}:from-{rank}", "fetched")
    assert (site.work / "fetched").read_text() == f"{rank}\n"
    tidy(site, kubectl)


def test_an_eviction_and_a_deletion_are_told_apart_and_the_outputs_kept(pods, kubectl):
    evicted, deleted = running(pods, f"echo saved > kept; {IDLE}"), running(pods)
    name = pod_of(evicted)
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    route = f"/api/v1/namespaces/{NAMESPACE}/pods/{name}/eviction"
    kubectl("create", "--raw", route, "-f", "-", input=json.dumps(eviction))
    kubectl("delete", "pod", pod_of(deleted), "--force")
    assert (evicted.wait().reason, "Eviction API" in evicted.message) == ("evicted", True)
    assert (deleted.wait().reason, "was deleted" in deleted.message) == ("member-lost", True)
    pods.cli("cp", f"{evicted.id}:kept", "fetched")
    assert (pods.work / "fetched").read_text() == "saved\n"


def test_an_image_that_cannot_be_pulled_is_named(pods):
    failed = pods.user.submit(["true"], image="localhost:1/absent:1").wait()
    assert failed.reason == "pull-failed"
    assert "localhost:1/absent:1" in failed.message


def test_a_quota_of_the_namespace_is_a_refusal_in_its_own_words(pods, kubectl):
    kubectl.apply("v1", "ResourceQuota", "small", spec={"hard": {"count/secrets": "0"}})
    try:
        kubectl.until("get", "resourcequota", "small", "-o", "jsonpath={.status.used}")
        refused = pods.user.submit(["true"], secrets={"KEY": "hunter2"}).wait()
    finally:
        kubectl("delete", "resourcequota", "small")
    assert (refused.reason, "exceeded quota: small" in refused.message) == (
        "admission-refused",
        True,
    )


def test_a_kubelet_that_keeps_finding_no_room_is_believed(pods, kubectl):
    limits = [{"type": "Container", "defaultRequest": {"cpu": "999"}}]
    kubectl.apply("v1", "LimitRange", "huge", spec={"limits": limits})
    try:
        eventually(lambda: "999" in kubectl("run", "x", "--image=x", "--dry-run=server", "-ojson"))
        refused = pods.user.submit(["true"]).wait()
    finally:
        kubectl("delete", "limitrange", "huge")
    assert (refused.reason, "cpu" in refused.message) == ("admission-refused", True)
