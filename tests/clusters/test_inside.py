"""The shipped manifests. With no registry to build from, this checkout stands in for the image."""

import json
import sys
from functools import partial
from pathlib import Path

import pytest
import yaml

from tests.support.clusters import ON_A_CLUSTER
from tests.support.waiting import eventually
from tests.testbeds.docker import IMAGE, OUR_PYTHON, SMALL_IMAGE
from tests.testbeds.kubernetes import MANIFESTS

pytestmark = ON_A_CLUSTER


@pytest.fixture
def inside(kubectl):
    *others, controller = yaml.safe_load_all((MANIFESTS / "controller.yaml").read_text())
    pod = controller["spec"]["template"]["spec"]
    pod["containers"][0] |= {"image": IMAGE, "imagePullPolicy": "Never"}
    pod["containers"][0]["env"].append(
        {"name": "PATH", "value": f"{Path(sys.executable).parent}:/usr/bin:/bin"}
    )
    shipped = json.dumps(controller)
    for number, path in enumerate([str(MANIFESTS.parents[1]), *OUR_PYTHON, "/bin/bash"]):
        pod["volumes"].append({"name": f"code-{number}", "hostPath": {"path": path}})
        pod["containers"][0]["volumeMounts"].append({"name": f"code-{number}", "mountPath": path})
    # As a provisioner would make them.
    for name, kind, size in (
        ("data", "", 50),
        ("one", "local-path", 100),
        ("two", "local-path", 100),
    ):
        (folder := kubectl.folder / f"volume-{name}").mkdir()
        folder.chmod(0o777)
        spec = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": f"{size}Gi"}}
        spec |= {"storageClassName": kind, "hostPath": {"path": str(folder)}}
        kubectl.apply("v1", "PersistentVolume", name, spec=spec)
    kubectl(
        "apply",
        "-n",
        "aliquot",
        "-f",
        "-",
        "--dry-run=server",
        "--warnings-as-errors",
        input=shipped,
    )
    kubectl.allow("privileged", "aliquot")
    kubectl.allow("baseline")
    kubectl("apply", "-n", "aliquot", "-f", "-", input=yaml.safe_dump_all([*others, controller]))
    try:
        kubectl.until("wait", "-n", "aliquot", "--for=condition=Ready", "pod/aliquot-0")
        in_a_folder = "sh", "-c", 'mkdir -p /tmp/work; cd /tmp/work; exec aliquot "$@"', "-"
        yield partial(kubectl, "exec", "-n", "aliquot", "aliquot-0", "--", *in_a_folder)
    finally:
        print(kubectl("logs", "-n", "aliquot", "aliquot-0", check=False))
        kubectl.allow("privileged")
        kubectl("delete", "-n", "aliquot", "statefulset", "aliquot", "--cascade=foreground")


def test_the_controller_runs_in_the_cluster_with_no_privilege_and_adopts_after_a_move(
    inside, kubectl
):
    script = "id -u; until [ -e /tmp/end ]; do sleep 0.1; done; echo after"
    session = inside("run", "-d", "--image", SMALL_IMAGE, "--", "sh", "-c", script)
    eventually(lambda: inside("logs", session))
    kubectl("delete", "-n", "aliquot", "pod", "aliquot-0")
    kubectl.until("wait", "-n", "aliquot", "--for=condition=Ready", "pod/aliquot-0")
    inside("exec", session, "--", "sh", "-c", "(sleep 1; touch /tmp/end) &")
    inside("wait", session)
    assert inside("logs", session).split() == ["1000", "after"]
    eventually(lambda: not kubectl.leftovers())
