"""What a member's pod has, and what it has not."""

import base64
import hashlib
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import aliquot
from aliquot.client.home import Home
from tests.support.apps import Browser
from tests.support.clusters import ON_A_CLUSTER, attached, pod_of, running, tidy
from tests.support.programs import ECHO
from tests.support.vfolders import new_vfolder, run_in, succeeded
from tests.support.waiting import eventually
from tests.testbeds.docker import IMAGE

pytestmark = ON_A_CLUSTER

TEMPLATE = """
metadata:
  labels: {cost-centre: vision}
spec:
  hostAliases: [{ip: 10.1.2.3, hostnames: [store.lab]}]
  containers:
    - name: member
      env: [{name: SITE, value: basement}]
      volumeMounts: [{name: scratch, mountPath: /scratch}]
  volumes: [{name: scratch, emptyDir: {}}]
"""


def test_a_gang_has_names_a_policy_and_a_secret_and_no_powers(pods, kubectl):
    serve = "echo $KEY > page; httpd -p 8000; echo ready; sleep 999"
    gang = running(pods, serve, nodes=2, secrets={"KEY": "hunter2"})
    script = "wget -qO- sub1:8000/page; grep CapBnd /proc/1/status; ls /run/secrets 2>&- || :"
    assert pods.cli("exec", gang.id, "--", "sh", "-c", script).stdout.split() == [
        *("hunter2", "CapBnd:", "0" * 16)
    ]
    ours = "-l", f"aliquot/session={gang.id}"
    (secret,), (policy,) = (kubectl.objects(kind, *ours) for kind in ("secrets", "netpol"))
    assert json.loads(base64.b64decode(secret["data"]["secrets.json"])) == {"KEY": "hunter2"}
    assert "hunter2" not in json.dumps(kubectl.objects("pods"))
    chosen = policy["spec"]["podSelector"]
    assert policy["spec"]["ingress"] == [{"from": [{"podSelector": chosen}]}]
    labels = ",".join(map("=".join, chosen["matchLabels"].items()))
    names = [each["metadata"]["name"] for each in kubectl.objects("pods", "-l", labels)]
    assert names == [pod_of(gang), pod_of(gang, "sub1")]

    assert pods.cli("ssh", gang.id, "echo $KEY").stdout == "hunter2\n"


def test_an_app_and_a_service_in_pods_answer_through_the_proxy(site, kubectl):
    attached(site, kubectl)
    shutil.copy(ECHO[1], site.work / "app.py")
    command = [sys.executable, "app.py", "8000", "hello"]
    options = {"image": IMAGE, "caller": {"folder": site.work}}
    job = site.user.submit(command, **options)
    eventually(lambda: "8000" in job.logs())
    app, content = site.user.apps.open(job.id, 8000), os.urandom(900_000)
    browser = Browser(site.serve(), site.user.apps.ticket(app.id))
    seen = browser.http.put("/", content=content).json()
    assert seen["digest"] == hashlib.sha256(content).hexdigest()
    with browser.socket(subprotocols=["b"], origin=f"http://{browser.host}") as line:
        line.send(content)
        assert line.recv(timeout=60) == content
    job.stop()

    site.user.services.create("echo", command, port=8000, health="/health", **options)
    site.user.services.wait("echo")
    assert site.user.services.request("echo", "").json()["word"] == "hello"
    site.user.services.remove("echo")
    tidy(site, kubectl)


def test_a_template_a_claim_and_another_users_account(site, kubectl):
    nas = Path(tempfile.mkdtemp(dir=kubectl.folder))
    size = {"storage": "1Gi"}
    access = {"accessModes": ["ReadWriteMany"], "storageClassName": "nas"}
    volume = access | {"capacity": size, "hostPath": {"path": str(nas)}}
    kubectl.apply("v1", "PersistentVolume", "nas", spec=volume)
    kubectl.apply(
        "v1", "PersistentVolumeClaim", "nas", spec=access | {"resources": {"requests": size}}
    )
    (site.home / "pod.yaml").write_text(TEMPLATE)
    keys = f'pod_template = "pod.yaml"\nclaims = {{ "{nas}" = "nas" }}'
    attached(site, kubectl, keys, more=f'[volumes.nas]\nurl = "{nas}"')

    name = new_vfolder(site.user, volume="nas")
    script = (
        f"echo $SITE > /scratch/x; cp /scratch/x $ALIQUOT_VFOLDERS/{name}; echo ready; sleep 999"
    )
    session = running(site, script, mounts=[name])
    assert site.files().cat(f"{name}/x") == b"basement\n"
    (pod,) = kubectl.objects("pods", "-l", "cost-centre=vision")
    assert {"claimName": "nas"} in [
        each.get("persistentVolumeClaim") for each in pod["spec"]["volumes"]
    ]
    assert "10.1.2.3 store.lab" in site.cli("exec", session.id, "cat", "/etc/hosts").stdout

    ann = aliquot.Client(Home(site.home).url, site.add_user("ann"))
    ann.vfolders.create("staged")
    succeeded(run_in(ann, "id -u > staged/id", "staged"))
    seen = succeeded(run_in(ann, "test $(id -u) = $(cat staged/id) && id -u", "staged"))
    assert int(seen) != os.getuid()
    tidy(site, kubectl)
    installation = pod["metadata"]["labels"]["aliquot/installation"]
    site.cli("shutdown")
    eventually(lambda: not kubectl.objects("pods", "-l", f"aliquot/installation={installation}"))


def test_a_member_cannot_swap_a_link_in_for_what_its_next_pod_mounts(pods, kubectl):
    script = "mv /aliquot/tmp /aliquot/old; ln -s / /aliquot/tmp; echo ready; sleep 999"
    session = running(pods, script, kind="interactive")
    pods.api("POST", f"sessions/{session.id}/restart", {"run": 1})
    assert "replaced /aliquot/tmp with a link" in session.wait().message
