"""A scheduler with two executors, an API server and a triggerer, over PostgreSQL.

They are slow to start, so one story is told, and its tasks live through it side by side.
"""

import json
import os
import re
import signal
import subprocess
import sys
import sysconfig
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.support.airflow import EXECUTOR, Airflow
from tests.support.ports import free_port
from tests.support.site import until_file
from tests.support.waiting import eventually, in_state
from tests.testbeds.docker import IMAGE, OUR_PYTHON

pytestmark = [pytest.mark.full, pytest.mark.timeout(900)]

DAGS = Path(__file__).with_name("dags")
QUEUED_TIMEOUT = 40
OUTAGE = 60
TOKEN = re.compile(r"eyJ[\w-]+\.eyJ")


class Deployment:
    def __init__(self, site, airflow, lab):
        self.site, self.airflow, self.gate = site, airflow, site.folder / "gate"
        packages = packages_without_aliquot(site.folder / "packages")
        node = f'engine = "docker"\naddress = "ssh://h1"\nshared = {[*OUR_PYTHON, str(packages)]}'
        site.variables["PATH"] = lab.path_before(site.variables["PATH"])
        self._port = free_port()
        self.server = site.with_one_gpu(f"[nodes.h1]\n{node}").serve(port=self._port)
        self.client = site.client()
        self.holder = self.client.submit(until_file(self.gate), gpu=0.5, name="holder")
        site.api("POST", "projects", {"name": "narrow", "quota": {"cpu": 4, "waiting": 1}})
        self.blocker = self.client.submit(["true"], project="narrow", cpu=1, start_at="1d")

        variables = {"PATH": f"{sys.base_prefix}/bin:/usr/bin:/bin", "PYTHONPATH": str(packages)}
        url = f"http://{lab.expose(airflow.port)}/execution/"
        (airflow.dags / "settings.py").write_text(
            f"GATE = {str(self.gate)!r}\n"
            f"IN_DOCKER = { {'image': IMAGE, 'env': variables} }\n"
            f"ROUTE = { {'AIRFLOW__CORE__EXECUTION_API_SERVER_URL': url} }\n"
        )
        airflow.add_dags(DAGS / "executed.py", DAGS / "operated.py")
        airflow.configure(
            core__executor=f"LocalExecutor,{EXECUTOR}",
            core__parallelism=12,
            scheduler__task_queued_timeout=QUEUED_TIMEOUT,
            scheduler__task_queued_timeout_check_interval=2,
            scheduler__trigger_timeout_check_interval=2,
            workers__min_heartbeat_interval=2,
        )
        airflow.cli("db", "migrate")
        airflow.start("api-server", "--host", "127.0.0.1", "--port", airflow.port)
        airflow.cli("dags", "reserialize")
        eventually(airflow.answers, 120)
        self.connection = {
            "connection_id": "aliquot_default",
            "conn_type": "aliquot",
            "host": self.server.url,
            "password": self.server.token,
        }
        airflow.ask("POST", "connections", json=self.connection)
        airflow.ask("POST", "variables", json={"key": "answer", "value": "forty-two"})
        self.start_services()

    def start_services(self):
        self.airflow.start("scheduler", "--skip-serve-logs")
        self.airflow.start("triggerer", "--skip-serve-logs")

    def trigger(self, dag):
        self.airflow.ask("POST", f"dags/{dag}/dagRuns", json={"logical_date": None})
        return lambda name: self.airflow.task(dag, name)

    def sessions(self, task):
        found = self.client.sessions(all=True)
        return [each for each in found if each.name == task.id]

    def session(self, task):
        """Its only one."""
        (session,) = eventually(lambda: self.sessions(task), 150)
        return session

    def restart_controller(self, pause):
        self.server.end(signal.SIGKILL)
        time.sleep(pause)
        self.server = self.site.serve(port=self._port)


def packages_without_aliquot(folder):
    folder.mkdir()
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if "aliquot" not in path.name:
            (folder / path.name).symlink_to(path)
    return folder


@pytest.fixture
def deployment(site, postgres, lab, dockers):
    airflow = Airflow(site, postgres.new_database().replace("://", "+psycopg://"))
    try:
        yield Deployment(site, airflow, lab)
    finally:
        airflow.close()
        for session in site.client().sessions() if site.is_served() else ():
            session.stop()


def test_tasks_live_through_everything(deployment, subtests):
    executed, operated = deployment.trigger("executed"), deployment.trigger("operated")
    for step in (
        the_connection_has_a_form_and_a_test,
        tasks_wait_while_a_quota_allows_no_more_in_the_queue,
        the_executor_reports_a_passing_and_a_failing_task,
        a_task_runs_on_a_docker_host_that_has_nothing_of_ours,
        what_cannot_work_fails_before_it_queues,
        a_queued_task_that_is_marked_leaves_the_queue,
        the_token_is_not_to_be_seen,
        a_log_comes_from_the_session_where_the_schedulers_folder_is_not,
        the_check_names_a_bundle_that_a_session_cannot_reach,
        a_deferred_task_that_is_marked_stops_its_session,
        a_task_defers_under_the_executor,
        a_cleared_task_gets_a_new_session,
        a_killed_workers_retry_attaches_again,
        a_deferred_task_that_times_out_stops_its_session,
    ):
        with subtests.test(step.__name__):
            step(deployment, executed, operated)
    a_new_scheduler_and_triggerer_take_over(deployment, executed, operated)
    a_minute_without_the_controller_fails_nothing(deployment, executed, operated)
    deployment.airflow.task("consumer", "consume").reaches("success")


def the_connection_has_a_form_and_a_test(deployment, executed, operated):
    def tried(**changes):
        body = deployment.connection | {"connection_id": "trial"} | changes
        return deployment.airflow.ask("POST", "connections/test", json=body)

    assert tried() == {"status": True, "message": "Connected. Nodes: 2. GPUs: 1."}
    assert "key" in tried(password="aq_wrong")["message"]
    assert "Cannot reach" in tried(host=f"http://127.0.0.1:{free_port()}")["message"]
    forms = deployment.airflow.ask("GET", "../../ui/connections/hook_meta")
    (form,) = [each for each in forms if each["connection_type"] == "aliquot"]
    assert form["standard_fields"]["host"]["title"] == "Controller URL"
    assert form["extra_fields"].keys() == {"ca_file", "lab_url", "patience"}


def tasks_wait_while_a_quota_allows_no_more_in_the_queue(deployment, executed, operated):
    for task in (operated("held_back"), executed("failing")):
        eventually(lambda task=task: "Waiting to submit" in task.log(), 150)
    deployment.blocker.stop()
    operated("held_back").reaches("success")


def the_executor_reports_a_passing_and_a_failing_task(deployment, executed, operated):
    passing, failing = executed("passing"), executed("failing")
    passing.reaches("success"), failing.reaches("failed")
    session, facts = in_state(deployment.session(passing), "succeeded"), passing.xcom()
    assert (facts["session"], facts["answer"]) == (session.id, "forty-two")
    assert (session.requested.gpu, session.labels["airflow.dag"]) == (0.25, "executed")
    assert not facts["file"].startswith(str(deployment.airflow.dags))
    assert not re.search("postgresql|FERNET|JWT|ORDER", " ".join(facts["variables"]))
    in_state(deployment.session(failing), "failed")
    for task, state in ((passing, "success"), (failing, "failed")):
        event = rf"event with state {state} for task instance .*task_id='{task.id}'"
        eventually(lambda event=event: re.search(event, deployment.airflow.said("scheduler")))
    assert "Hello from the task" in passing.shown_log()
    assert "No good: ***" in failing.log()


def a_task_runs_on_a_docker_host_that_has_nothing_of_ours(deployment, executed, operated):
    task = executed("on_docker")
    task.reaches("success")
    session = in_state(deployment.session(task), "succeeded")
    assert (session.members[0].node, session.has_copy) == ("h1", False)
    assert (task.xcom()["has_aliquot"], task.xcom()["answer"]) == (False, "forty-two")
    eventually(lambda: "Hello from the task" in task.shown_log())


def what_cannot_work_fails_before_it_queues(deployment, executed, operated):
    for name, cause in {
        "no_airflow": "has no Airflow 3. Name an `image`",
        "no_route": "cannot reach Airflow's API server at http://127.0.0.1",
        "too_large": "64",
    }.items():
        executed(name).reaches("failed")
        assert cause in executed(name).shown_log()
        assert not deployment.sessions(executed(name))


def a_queued_task_that_is_marked_leaves_the_queue(deployment, executed, operated):
    task = executed("withdrawn")
    session = deployment.session(task)
    eventually(lambda: re.search("waits in place .*holder", task.shown_log()))
    task.mark("failed")
    in_state(session, "cancelled")


def the_token_is_not_to_be_seen(deployment, executed, operated):
    executed("enduring").reaches("running")
    session = deployment.session(executed("enduring"))
    eventually(lambda: "Enduring" in executed("enduring").shown_log())
    lines = [" ".join(each.info["cmdline"] or ()) for each in psutil.process_iter(["cmdline"])]
    assert not TOKEN.search(" ".join([*lines, session.info.model_dump_json(), session.logs()]))
    holding = set()
    for folder, _, names in os.walk(deployment.site.home):
        for path in (Path(folder, name) for name in names):
            with suppress(FileNotFoundError):  # Other tasks come and go meanwhile.
                if path.is_file() and TOKEN.search(path.read_text("latin-1")):
                    holding.add(path.parent.name)
    assert holding == {"secrets"}


def a_log_comes_from_the_session_where_the_schedulers_folder_is_not(deployment, executed, operated):
    (file,) = deployment.airflow.home.glob("logs/*/*/task_id=enduring/attempt=1.log")
    file.rename(aside := file.with_name("aside"))
    shown = executed("enduring").shown_log()
    aside.rename(file)
    assert f"Aliquot session {deployment.session(executed('enduring')).id}" in shown
    assert "Enduring" in shown


def the_check_names_a_bundle_that_a_session_cannot_reach(deployment, executed, operated):
    repository = deployment.site.work
    author = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for step in (["init", "-b", "main"], [*author, "commit", "--allow-empty", "-m", "Nothing"]):
        subprocess.run(["git", *step], cwd=repository, check=True, capture_output=True)
    bundles = [
        {
            "name": name,
            "classpath": "airflow.providers.git.bundles.git.GitDagBundle",
            "kwargs": {"repo_url": str(url), "tracking_ref": "main"},
        }
        for name, url in {"there": repository, "absent": repository / "absent"}.items()
    ]
    variables = {"AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST": json.dumps(bundles)}
    result = deployment.airflow.cli("aliquot", "check", env=variables, code=1)
    assert "reaches the API server and the bundle there." in result.stdout
    assert "A session cannot reach the DAG bundle absent: " in result.stderr


def a_deferred_task_that_is_marked_stops_its_session(deployment, executed, operated):
    task = operated("marked")
    task.reaches("deferred")
    session = deployment.session(task)
    eventually(lambda: "began" in task.log())
    assert task.links() == {
        "Aliquot session": f"http://localhost:8888/lab?aliquot-session={session.id}"
    }
    task.mark("failed")
    assert in_state(session, "cancelled").reason == "stopped"


def a_deferred_task_that_times_out_stops_its_session(deployment, executed, operated):
    operated("timed").reaches("failed")
    assert "Pausing task as DEFERRED" in operated("timed").log()
    in_state(deployment.session(operated("timed")), "cancelled")


def a_task_defers_under_the_executor(deployment, executed, operated):
    operated("nested").reaches("deferred")
    eventually(
        lambda: [each for each in deployment.sessions(operated("nested")) if each.state.ended]
    )
    Path(f"{deployment.gate}.nested").touch()  # Its session reads a file once its worker has gone.
    operated("nested").reaches("success")
    assert operated("nested").log().count("The task runs as Aliquot session") == 2


def a_cleared_task_gets_a_new_session(deployment, executed, operated):
    task = operated("cleared")
    eventually(lambda: "began" in task.log())
    eventually(lambda: "***!" in task.log())
    first = deployment.session(task)
    task.clear()
    in_state(first, "cancelled")
    task.reaches("running", tries=2)
    eventually(lambda: "began" in task.log(2))
    assert [each.state for each in deployment.sessions(task)] == ["cancelled", "running"]
    task.mark("failed")
    in_state(deployment.sessions(task)[1], "cancelled")


def a_killed_workers_retry_attaches_again(deployment, executed, operated):
    for name, number in {"killed": signal.SIGKILL, "drained": signal.SIGTERM}.items():
        task = operated(name)
        eventually(lambda task=task: "began" in task.log())
        session = deployment.session(task)
        os.kill(task.row.pid, number)
        eventually(lambda task=task: "began" in task.log(2), 150)
        assert f"Attached again to session {session.id}" in task.log(2)
        assert deployment.session(task).state == "running"


def a_new_scheduler_and_triggerer_take_over(deployment, executed, operated):
    airflow, followed = deployment.airflow, operated("followed")
    eventually(lambda: re.search("waits in place .*holder", followed.log()))
    deployment.session(executed("waiting"))
    airflow.kill("scheduler"), airflow.kill("triggerer")
    airflow.sql("update job set state = 'failed'")  # As their missing heartbeats would, later.
    deployment.start_services()
    eventually(lambda: airflow.said("scheduler").count("Adopted TaskInstanceKey") == 2, 150)
    eventually(lambda: followed.log().count("Following session") == 2, 150)
    eventually(lambda: "began" in operated("killed").log(3), 150)
    eventually(lambda: "began" in operated("drained").log(3), 150)


def a_minute_without_the_controller_fails_nothing(deployment, executed, operated):
    """Meanwhile, the task that waits passes `task_queued_timeout` and the life of its token."""
    deployment.restart_controller(OUTAGE)
    deployment.gate.touch()
    tries = {executed("waiting"): 1, executed("enduring"): 1, operated("followed"): 1}
    for task, count in (tries | {operated("killed"): 3}).items():
        task.reaches("success", count)
        in_state(deployment.session(task), "succeeded")
    assert operated("killed").log(3).split("\n").count("began") == 1
    assert "Trying again for up to 600 s" in operated("killed").log(3)
    eventually(lambda: "Workload finished" in executed("enduring").log())
    assert executed("enduring").log().count("Enduring") == 1
