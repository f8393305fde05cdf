"""Containers on two hosts, which reach neither each other's servers nor this machine's."""

import json
import sys
from pathlib import Path

import pytest

import aliquot
from tests.support.mlflow import ADMIN, Tracking
from tests.testbeds.docker import IMAGE

pytestmark = pytest.mark.full

PATH = f"{Path(sys.executable).parent}:/usr/bin:/bin"
RANK = """
import os, time, mlflow
with mlflow.start_run() as run:
    mlflow.log_metric(f"rank{os.environ['RANK']}", 1)
    mlflow.log_text(os.environ["GREETING"], f"{os.environ['RANK']}.txt")
    while not any("sub1" in name for name in mlflow.get_run(run.info.run_id).data.metrics):
        time.sleep(1)  # A member that ends between two samples is in none.
"""
LOGIN = dict(zip(("MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD"), ADMIN, strict=True))
ASK = """
import base64, os, urllib.request as web
login = "{MLFLOW_TRACKING_USERNAME}:{MLFLOW_TRACKING_PASSWORD}".format(**os.environ).encode()
url = "{MLFLOW_TRACKING_URI}/api/2.0/mlflow/runs/get?run_id={MLFLOW_RUN_ID}".format(**os.environ)
headers = {"Authorization": b"Basic " + base64.b64encode(login)}
print(web.urlopen(web.Request(url, headers=headers)).status)
"""


@pytest.fixture
def project(two_nodes, request):
    name = request.node.name[5:30]
    two_nodes.api("POST", "projects", {"name": name})
    return name


def test_a_project_on_two_nodes_logs_to_one_run_of_a_hosted_server(two_nodes, project):
    variables = [["PATH", PATH], ["MLFLOW_DISABLE_TELEMETRY", "true"], "GREETING"]
    fields = {"name": "pair", "docker_env": {"image": IMAGE, "environment": variables}}
    fields["entry_points"] = {"main": {"command": "python rank.py"}}
    (two_nodes.work / "MLproject").write_text(json.dumps(fields))
    (two_nodes.work / "rank.py").write_text(RANK)
    with two_nodes.client() as client:
        client.mlflow.start(project, image=IMAGE, env={"PATH": PATH})
        tracking = Tracking.of(client, project)
        words = "-b", "aliquot", "-c", json.dumps({"nodes": 2, "project": project})
        variables = {"GREETING": "hello", "MLFLOW_TRACKING_URI": tracking.uri}
        two_nodes.run("mlflow", "run", ".", *words, env=variables)
        run = tracking.closed(session := client.session("pair"))
        assert run.status == "FINISHED", session.logs()
        assert [each.id for each in tracking.runs_of("Default")] == [run.id]
        assert run.metrics.keys() >= {"rank0", "rank1", "system/sub1/system_memory_usage_megabytes"}
        assert sorted(run.tags["aliquot.node"].split(",")) == ["h1", "h2"]
        assert run.tags["aliquot.image"] == IMAGE
        assert "GREETING" in session.info.secrets
        client.mlflow.stop(project)
    written_back = two_nodes.files().cat(f"{project}+mlflow/artifacts/**/*.txt")
    assert list(written_back.values()) == [b"hello"] * 2
    assert run.id.encode() in two_nodes.files().cat(f"{project}+mlflow/mlflow.db")


def test_a_teams_server_uses_a_vfolder_and_is_reached_with_the_projects_login(
    two_nodes, project, site
):
    two_nodes.api("POST", "vfolders", {"name": "served"})
    destination = "--artifacts-destination=vfolder://served/mlflow"
    tracking = Tracking.with_logins(site, destination, ALIQUOT_HOME=str(two_nodes.home))
    tracking.artifact("PUT", "0/a/note.txt", b"kept").raise_for_status()
    assert two_nodes.files().cat("served/mlflow/0/a/note.txt") == b"kept"
    assert tracking.artifact("GET", "0/a/note.txt").content == b"kept"
    assert tracking.artifact("GET", "0/a/absent.txt").status_code == 404

    words = "mlflow", "set", "--project", project
    assert "refuses the controller (401)" in two_nodes.cli(*words, tracking.uri, code=2).stderr
    secrets = [f"--secret={name}" for name in LOGIN]
    shown = two_nodes.json(*words, tracking.uri, *secrets, env=LOGIN)
    assert (shown["uri"], shown["secrets"]) == (tracking.uri, sorted(LOGIN))

    options = {"project": project, "image": IMAGE, "workdir": two_nodes.work}
    with two_nodes.client() as client:
        session = client.submit(["python3", "-c", ASK], mlflow="team", **options)
        assert (tracking.closed(session).status, session.logs()) == ("FINISHED", "200\n")
        elsewhere = {"MLFLOW_TRACKING_URI": "https://elsewhere.invalid"}
        assert ADMIN[1] not in client.submit(["env"], env=elsewhere, **options).wait().logs()
        assert ADMIN[1] not in session.info.model_dump_json() + two_nodes.cli("audit").stdout

        client.mlflow.set(None, project)
        own = LOGIN | {"MLFLOW_TRACKING_URI": tracking.uri}
        session = client.submit(["python3", "-c", ASK], mlflow="team", secrets=own, **options)
        assert (tracking.closed(session).status, session.logs()) == ("FINISHED", "200\n")
        with pytest.raises(aliquot.InvalidInput, match="has no tracking server"):
            client.submit(["true"], mlflow="team", **options)
    stored = [file for file in two_nodes.state().rglob("*") if file.is_file()]
    assert not [file for file in stored if ADMIN[1].encode() in file.read_bytes()]
