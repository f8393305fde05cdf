"""Stand-in GPUs, which a real kubelet hands out."""

import pytest

import aliquot
from aliquot.model.quantities import GiB
from tests.driver import uuid_of
from tests.support.clusters import ON_A_CLUSTER, attached, node, pod_of, running
from tests.support.waiting import eventually, in_state
from tests.testbeds.docker import IMAGE

pytestmark = ON_A_CLUSTER

GPU = "nvidia.com/gpu"
SHOW = "echo ready $CUDA_VISIBLE_DEVICES; sleep 999"


def gpus_asked_for(kubectl):
    return sorted(
        pod["metadata"]["labels"]["aliquot/role"]
        for pod in kubectl.objects("pods")
        if GPU in pod["spec"]["containers"][0]["resources"].get("limits", {})
    )


def test_shares_meet_on_a_holders_gpu_under_their_caps_and_it_goes_with_the_last(pods, kubectl):
    def hold(mebibytes):
        options = {"image": IMAGE, "env": {"LD_LIBRARY_PATH": "/usr/lib64"}}
        return pods.user.submit(["/usr/lib64/hold", str(mebibytes)], gpu=0.25, **options)

    within, beyond, whole = hold(9_000), hold(11_000), running(pods, SHOW, gpu=1)
    assert "error 2" in beyond.wait().logs()
    eventually(lambda: within.logs().startswith("pid"))
    shared, again, own = (each.info.members[0].gpus[0] for each in (within, beyond, whole))
    assert (shared.uuid, {shared.uuid, own.uuid}) == (again.uuid, {uuid_of(0), uuid_of(1)})
    assert (shared.memory, whole.logs()) == (10 * GiB, f"ready {own.uuid}\n")
    limits = within.info.members[0].limits
    assert (limits["gpu_memory"].enforced, limits["numa"].enforced) == (True, False)
    assert gpus_asked_for(kubectl) == ["holder", "member"]

    pods.kill_controller()
    pods.user = pods.start_controller()
    assert running(pods, SHOW, gpu=0.5).stop().logs() == f"ready {shared.uuid}\n"
    assert gpus_asked_for(kubectl) == ["holder", "member"]
    pods.user.session(within.id).stop()
    assert gpus_asked_for(kubectl) == ["member"]


def test_a_strangers_gpu_is_never_granted(pods, kubectl, strangers_pod):
    strangers_pod("theirs", "h2", {GPU: 1})
    eventually(lambda: [use for gpu in node(pods, "h2").gpus for use in gpu.foreign])
    theirs = kubectl(
        "exec", "-n", "default", "theirs", "--", "sh", "-c", "echo $NVIDIA_VISIBLE_DEVICES"
    )
    ours = running(pods, SHOW, gpu=0.75)
    assert {theirs, ours.info.members[0].gpus[0].uuid} == {uuid_of(0), uuid_of(1)}
    later = pods.user.submit(["sh", "-c", "echo $CUDA_VISIBLE_DEVICES"], gpu=1)
    assert (later.state, later.reason) == ("queued", "insufficient-gpu")
    assert "default/theirs" in later.message + pods.cli("nodes").stdout
    assert kubectl.objects("pods", "-A", "--field-selector=spec.nodeName=") == []
    kubectl("delete", "-n", "default", "pod", "theirs")
    assert later.wait().logs() == f"{theirs}\n"


def test_sharers_end_before_a_holder_that_is_deleted(pods, kubectl):
    session = running(pods, gpu=0.5)
    name = pod_of(session)
    kubectl("delete", "pods", "-l", "aliquot/role=holder", "--wait=false")
    kubectl("wait", "--for=delete", f"pod/{name}")
    assert (session.wait().reason, "held its GPU" in session.message) == ("member-lost", True)


def test_shares_are_refused_where_they_are_not_turned_on_or_cannot_work(site, pods, kubectl):
    with pytest.raises(aliquot.InvalidInput, match="shares = true"):
        attached(site, kubectl).user.submit(["true"], gpu=0.25, workdir=site.work)
    holding = running(pods, gpu=0.25)
    (flag := kubectl.driver.folder / "ignores-variables").touch()
    try:
        refused = in_state(pods.user.submit(["true"], gpu=0.25), "failed")
    finally:
        flag.unlink()
    assert (refused.reason, holding.state) == ("admission-refused", "running")
    assert "does not follow a pod's NVIDIA_VISIBLE_DEVICES" in refused.message
