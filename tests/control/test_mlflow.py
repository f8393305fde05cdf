"""Runs follow their sessions, on a real server that Aliquot hosts.

A server takes long to start, so each test has one and goes through a whole story.
"""

import json
import socket
import sys

import pytest

import aliquot
from tests.support.mlflow import Tracking
from tests.support.ports import free_port
from tests.support.site import until_file
from tests.support.waiting import eventually, in_state

PRICES = '[pools.default]\nprices = { gpu = 3600, currency = "EUR" }'
VARIABLES = "import json, os; print(json.dumps(dict(os.environ)))"
UNCHANGED_CODE = f"""
import aliquot, mlflow, sys
with mlflow.start_run():
    mlflow.log_text("kept", "note.txt")
print(aliquot.Client().submit([sys.executable, "-c", {VARIABLES!r}], name="child").wait().logs())
"""


def test_a_run_has_its_sessions_status_use_and_bill(gpu_site, tmp_path):
    site = gpu_site.with_driver(gpu_site.driver, PRICES)
    with site.start_controller() as client:
        client.mlflow.start()
        tracking = Tracking.of(client)

        def submit(command, **options):
            return client.submit(command, mlflow="story", **options)

        def run_of(session):
            return tracking.run(eventually(lambda: session.info.mlflow.run_id))

        neighbour = site.hold(6000, gpu=0.75)
        holder = site.hold(2560, gpu=0.25, mlflow="story", name="holder")
        waiting, deleted = submit(["true"], gpu=1), submit(until_file("never"))
        eventually(lambda: run_of(waiting).status == "SCHEDULED")

        memory = "system/gpu_0_memory_usage_percentage"
        eventually(lambda: run_of(holder).metrics.get(memory) == 25)
        run = run_of(holder)
        assert run.metrics["system/gpu_0_memory_usage_megabytes"] == round(2560 * 2**20 / 1e6, 3)
        (member,) = holder.info.members
        facts = {"session": holder.id, "node": member.node, "gpu_share": "0.25"}
        facts |= {"gpu_model": member.gpus[0].model}
        assert run.tags.items() >= {f"aliquot.{key}": v for key, v in facts.items()}.items()

        tracking.post("runs/update", run_id=run.id, status="FINISHED")  # As one rank's exit does.
        eventually(lambda: run_of(holder).status == "RUNNING")
        for each in (holder, waiting):
            tracking.post("runs/update", run_id=run_of(each).id, status="KILLED")
        tracking.post("runs/delete", run_id=run_of(deleted).id)
        assert in_state(deleted, "cancelled").message == "Its MLflow run was deleted."
        assert in_state(waiting, "cancelled").message == "Its MLflow run was marked as killed."
        run, ended = tracking.closed(holder), holder.info
        seconds = (ended.ended_at - ended.started_at).total_seconds()
        assert (run.status, run.tags["aliquot.currency"]) == ("KILLED", "EUR")
        assert run.metrics["aliquot/cost"] == pytest.approx(0.25 * seconds, abs=0.01)
        assert run.metrics["aliquot/gpu_hours"] == pytest.approx(0.25 * seconds / 3600, abs=1e-5)

        greedy = [sys.executable, "-c", "import time; x = b'x' * 2**28; time.sleep(100)"]
        endings = submit(["true"]), submit(["false"]), submit(greedy, memory="64MiB")
        endings += (submit(["true"], gpu=1).stop(),)
        assert [
            (run.status, run.tags.get("aliquot.reason")) for run in map(tracking.closed, endings)
        ] == [
            ("FINISHED", None),
            ("FAILED", "exit-code"),
            ("FAILED", "oom"),
            ("KILLED", "stopped"),
        ]
        neighbour.stop()

        for _ in range(2):
            array = client.submit_array(["true"], [0, 1], mlflow="sweep", idempotency_key="once")
        assert [tracking.closed(each).tags["aliquot.array_index"] for each in array] == ["0", "1"]
        assert len(tracking.runs_of("sweep")) == 2


def test_a_hosted_server_is_found_keeps_its_data_and_hears_what_it_missed(site):
    site.with_one_gpu()
    started = site.json("mlflow", "start")
    assert (started["ready"], started["session"]["kind"]) == (True, "service")
    assert site.json("mlflow", "start")["session"]["id"] == started["session"]["id"]

    labels = {"airflow.task": "fit", "not a valid tag!": "x"}
    with site.client() as client:
        caller = {"folder": site.work, "variables": site.variables}
        command = [sys.executable, "-c", UNCHANGED_CODE]
        plain = client.submit(command, gpu=0.5, labels=labels, caller=caller).wait(120)
        assert plain.state == "succeeded", plain.logs()
        (run,) = Tracking.of(client).runs_of("Default")
        facts = {"aliquot.session": plain.id, "aliquot.node": "box", "airflow.task": "fit"}
        facts |= {"aliquot.gpu_model": "Test A100", "aliquot.gpu_share": "0.5"}
        assert run.tags.items() >= (facts | {"aliquot.simulated": "true"}).items()
        child = client.session("child")
        context = json.loads(json.loads(child.logs())["MLFLOW_RUN_CONTEXT"])
        assert (context["aliquot.session"], "airflow.task" in context) == (child.id, False)

        port = site.cli("exec", "mlflow", "--", "printenv", "ALIQUOT_PORT").stdout
        with socket.create_connection(("127.0.0.1", int(port))) as stranger:
            stranger.sendall(
                b"GET /aliquot-mlflow/default/health HTTP/1.1\r\nHost: localhost\r\n\r\n"
            )
            assert stranger.recv(100) == b""

        late = client.submit(until_file(site.work / "go", "exit 3"), mlflow="late")
        in_state(late, "running")
        client.mlflow.stop()
        with pytest.raises(aliquot.Conflict, match="aliquot mlflow start --project default"):
            client.submit(["true"], mlflow="late")
        (site.work / "go").touch()
        eventually(lambda: "is not running" in str(late.wait().refresh().info.mlflow.problem))
    site.kill_controller()

    site.cli("mlflow", "start")
    with site.client() as client:
        tracking = Tracking.of(client)
        closed = tracking.closed(client.session(late.id))
        assert (closed.status, closed.tags["aliquot.exit_code"]) == ("FAILED", "3")
        assert tracking.get("artifacts/list", run_id=run.id)["files"][0]["path"] == "note.txt"
    (note,) = site.files().glob("default+mlflow/artifacts/**/note.txt")
    assert site.files().cat(note) == b"kept"
    assert "Traceback" not in (site.state() / "controller.log").read_text()


@pytest.mark.parametrize(
    ("uri", "message"),
    [
        (None, "has no tracking server.*aliquot mlflow start"),
        ("sqlite:///mlflow.db", "is a local file.*aliquot mlflow start"),
        ("./mlruns", "is a local file"),
        ("postgresql://me:hush@db/mlflow", "must be http or https, and not 'postgresql'"),
        ("http://me:hush@127.0.0.1:{closed}", r"cannot reach http://127.0.0.1:\d+: "),
        ("{ours}", "refuses the controller|not as MLflow"),
    ],
)
def test_a_server_that_cannot_be_used_is_refused_before_queueing(client, shared_site, uri, message):
    uri = uri and uri.format(closed=free_port(), ours=shared_site.server.url)
    with pytest.raises(aliquot.AliquotError, match=message) as caught:
        client.submit(["true"], mlflow="x", secrets={"MLFLOW_TRACKING_URI": uri} if uri else {})
    assert "hush" not in caught.value.message
    assert client.sessions() == []


def test_a_caller_elsewhere_is_told_that_its_localhost_is_not_ours(shared_site):
    request = {"command": ["true"], "mlflow": "x", "caller": {"host_id": "a laptop"}}
    request["env"] = {"MLFLOW_TRACKING_URI": f"http://localhost:{free_port()}"}
    reply = shared_site.server.ask("POST", "sessions", shared_site.server.token, request)
    assert reply.status_code == 400
    assert "loopback, which the controller and its nodes cannot reach" in reply.text


def test_a_server_with_the_controllers_rights_is_for_administrators(site):
    server = site.with_one_gpu().serve()
    site.run("python", "-m", "venv", "--without-pip", site.work / "bare")
    with server.client() as admin, server.client(site.add_user("bob")) as bob:
        site.api("POST", "nodes/box/drain", {})
        admin.mlflow.start(environment=site.work / "bare", wait=False)
        with pytest.raises(aliquot.Forbidden, match="runs as the controller's own account"):
            bob.mlflow.tracking_uri()
        with pytest.raises(aliquot.Forbidden, match="Only an administrator of default"):
            bob.mlflow.set(None)
        admin.resume("box")
        with pytest.raises(aliquot.SessionFailed, match="bare/bin/python has no MLflow"):
            admin.mlflow.start()
