"""The provider under Airflow's own commands. One run serves many checks, since each is slow."""

import json
from pathlib import Path

import pytest

from tests.support.airflow import EXECUTOR
from tests.support.mlflow import Tracking
from tests.support.notebook import notebook_of, outputs_in

pytestmark = pytest.mark.timeout(400)

TOUR = Path(__file__).with_name("dags") / "tour.py"
EXAMPLE = Path(__file__).parents[2] / "examples/airflow"


def test_airflow_lists_the_provider(airflow):
    result = airflow.cli("providers", "list", "--output", "json")
    assert "aliquot" in [each["package_name"] for each in json.loads(result.stdout)]
    assert "warning" not in result.stderr


def test_a_dag_with_a_task_of_each_kind(site, airflow, subtests):
    server = site.with_one_gpu().serve()
    client = server.client()
    client.vfolders.create("data")
    client.submit(["sh", "-c", "echo no luck; exit 1"], name="doomed")
    extra = {"lab_url": "https://lab.example/user/me/"}
    connection = {"conn_type": "aliquot", "host": server.url, "password": server.token}
    airflow.variables |= {
        "AIRFLOW_CONN_ALIQUOT_DEFAULT": json.dumps(connection | {"extra": extra}),
        "ALIQUOT_URL": "unix:///nowhere",  # For whatever overlooks the connection.
    }
    airflow.add_dags(TOUR)
    (airflow.dags / "divide.ipynb").write_text(
        notebook_of("divisor = 1\nday = ''", "print(day)", "10 / divisor")
    )
    airflow.cli("db", "migrate")
    said = airflow.cli("dags", "test", "tour", "2027-03-04", code=1).stdout

    def task(name, state="success", tries=1, index=-1):
        found = airflow.task("tour", name, index)
        assert (found.row.state, found.row.try_number) == (state, tries)
        return found

    def sessions_of(name):
        found = client.sessions(all=True)
        return [each for each in found if each.info.labels.get("airflow.task") == name]

    with subtests.test("fields are rendered, output is logged, and the result goes to XCom"):
        first, (session,) = task("first"), sessions_of("first")
        assert first.xcom() == {"a": [1, 2]}
        assert f" in {airflow.dags} [" in said
        assert (session.info.requested.gpu, session.info.retries) == (0.25, 2)
        assert session.info.labels == {
            "team": "vision",
            "airflow.dag": "tour",
            "airflow.task": "first",
            "airflow.run": first.row.run_id,
            "airflow.url": airflow.variables["AIRFLOW__API__BASE_URL"],
        }
        link = f"https://lab.example/user/me/lab?aliquot-session={session.id}"
        assert (first.xcom("session_id"), first.xcom("session_link")) == (session.id, link)

    with subtests.test("a session has its secrets and none of Airflow's, which does not keep them"):
        assert sessions_of("first")[0].logs() == f"2027-03-04 opensesame in {airflow.dags}\n"
        rendered = airflow.sql("select rendered_fields from rendered_task_instance_fields")
        assert "2027-03-04" in str(rendered)
        assert "opensesame" not in str(rendered)

    with subtests.test("a deferred gang"):
        assert task("gang").xcom() == 2
        assert "[sub1] I am 1" in said

    with subtests.test("a failure gives its reason and last output, and a retry a new session"):
        task("failing", "failed", tries=2)
        last = sessions_of("failing")[1]
        numbers = "".join(f"{number}\n" for number in range(82, 101))
        assert f"failing ({last.id}) failed (exit-code). {last.message}" in said
        assert f"Last output:\n{numbers}broken" in said
        task("skipping", "skipped")

    with subtests.test("what can never fit is not tried again"):
        task("too_large", "failed")
        assert "Aliquot refuses it: " in said

    with subtests.test("a timeout stops the session"):
        task("slow", "failed")
        assert [each.wait(60).reason for each in sessions_of("slow")] == ["stopped"]

    with subtests.test("mapping"):
        assert [task("mapped", index=index).xcom() for index in (0, 1)] == [10, 20]
        assert sorted(each.name for each in sessions_of("mapped")) == ["mapped[0]", "mapped[1]"]

    with subtests.test("a function takes along what it uses of its file"):
        assert task("function", index=0).xcom() == [113, True]
        assert task("total").xcom() == 113

    with subtests.test("a function's exception is the task's"):
        task("raising", "failed"), task("declining", "skipped")
        assert "KeyError: 'missing'" in said
        assert 'return {}["missing"]' in sessions_of("raising")[0].logs()

    with subtests.test("ObjectStoragePath"):
        assert task("files").xcom() == {
            "text": "one",
            "listed": ["a.txt", "b.txt"],
            "found": ["vfolder://data/in/a.txt"],
            "there": [True, False],
            "parent": True,
        }

    with subtests.test("sensors"):
        both = ["vfolder://data/in/a.txt", "vfolder://data/in/b.txt"]
        assert (task("file_sensor").xcom(), task("file_trigger").xcom()) == (both, both[:1])
        task("no_file", "skipped")
        assert "Did you mean 'data'?" in said
        assert task("session_sensor").xcom() == sessions_of("first")[0].id
        task("session_trigger", "failed")
        assert "Last output:\nno luck" in said

    with subtests.test("a notebook's executed copy is kept, also when it fails"):
        assert task("notebook").xcom() == "vfolder://data/reports/notebook.ipynb"
        task("failing_notebook", "failed")
        server.files().get("data/reports/", str(site.work), recursive=True)
        assert outputs_in(site.work / "notebook.ipynb")[-2:] == ["2027-03-04\n", "5.0\n"]
        assert "ZeroDivisionError" in outputs_in(site.work / "failing_notebook.ipynb")[-1]
        assert [path.name for path in airflow.dags.glob("*.ipynb")] == ["divide.ipynb"]


MISTAKES = {
    'Op(task_id="a", command=["x"], gpus=1)': "no field 'gpus'. Did you mean 'gpu'?",
    'Op(task_id="a", command=["x"], gpu="lots", env={"A": "{{ ds }}"})': "Task 'a': gpu: ",
    'Op(task_id="a", command="python train.py")': "command: must be a list",
    'Op(task_id="a")': "command: must name a program",
    'Op(task_id="a", command=["x"], roles={"w": {"gpus": "{{ ds }}"}})': "roles.w: Unknown key",
    'Op.partial(task_id="a", memroy=1).expand(command=[["x"]])': "'memroy'",
    "task.aliquot(imag='x')(takes).expand(x=[1])": "Did you mean 'image'?",
    "task.aliquot(takes).override(gpus=1).expand(x=[1])": "Did you mean 'gpu'?",
    'Op.partial(task_id="a", gpu="lots").expand(command=[["x"]])': "Task 'a': gpu: ",
    'Op.partial(task_id="a", command=["x"], gpu_model="A100").expand(gpu=[1, 2])': None,
    'Op(task_id="a", command=["x"], skip_on_exit_code="3")': "must be a number, or several",
    "task.aliquot(takes)()": "`ti` exists only in Airflow's worker",
    'VfolderSensor(task_id="a", path="/data/a")': "is not like vfolder://NAME/file",
    'Asset("vfolder:///a")': "is not like vfolder://NAME",
    "task(takes, executor='AliquotExecutor', executor_config={'gpus': 1})()": "Did you mean 'gpu'?",
    "task(takes, executor='AliquotExecutor', executor_config={'nodes': 2})()": "has one member",
    "task(takes, executor_config={'pod_override': 1})()": None,
    'Op(task_id="a", command=["{{ x }}"], gpu="{{ x }}", gpu_model="A100", nodes="{{ x }}")': None,
    'assert Asset("vfolder://a+b//c/./d/").uri == "vfolder://a+b/c/d"': None,
}
AROUND = """
from airflow.sdk import DAG, Asset, task
from aliquot_airflow.operators import AliquotOperator as Op
from aliquot_airflow.sensors import VfolderSensor

def takes(ti, x=0):
    pass

with DAG("dag{number}"):
    {line}
"""
PARSE = """
import json, pathlib, sys
from airflow.dag_processing.dagbag import DagBag
bag = DagBag()
errors = {pathlib.Path(path).stem: text for path, text in bag.import_errors.items()}
print(json.dumps([errors, list(bag.dags)]))
"""


def test_mistakes_fail_when_the_dag_is_parsed(site, airflow, subtests):
    airflow.configure(core__executor=f"LocalExecutor,{EXECUTOR}")
    for number, line in enumerate(MISTAKES):
        (airflow.dags / f"{number}.py").write_text(AROUND.format(number=number, line=line))
    printed = site.run("python", "-c", PARSE, env=airflow.variables).stdout
    errors, dags = json.loads(printed.splitlines()[-1])
    for number, (line, expected) in enumerate(MISTAKES.items()):
        with subtests.test(line):
            if expected:
                assert expected in errors[str(number)].splitlines()[-1]
            else:
                assert f"dag{number}" in dags, errors[str(number)]
    assert not site.is_served()


@pytest.mark.full
def test_the_example_passes_on_the_demos_two_nodes(site, airflow):
    airflow.configure(core__dags_folder=EXAMPLE)
    airflow.variables["ALIQUOT_DEMO"] = "1"
    site.cli("--demo", "mlflow", "start")
    airflow.cli("db", "migrate")
    airflow.cli("dags", "test", "digits", "--conf", '{"experiment": "digits"}')
    assert airflow.task("digits", "train").xcom() == {"rate": 0.3, "ranks": 2}
    assert airflow.task("digits", "evaluate").xcom() > 0.93
    sessions = {each.name: each.info for each in site.client(demo=True).sessions(all=True)}
    assert {member.node for member in sessions["train"].members} == {"demo-1", "demo-2"}
    assert [sessions[f"sweep[{n}]"].members[0].gpus[0].share for n in (0, 1)] == [0.25, 0.25]
    assert airflow.sql("select target_dag_id from asset_dag_run_queue") == [("digits_release",)]
    with site.client(demo=True) as client:
        runs = Tracking.of(client).runs_of("digits")
    assert [(run.name, run.status, run.params["rate"]) for run in runs] == [
        ("sweep[0]", "FINISHED", "0.001"),
        ("sweep[1]", "FINISHED", "0.3"),
    ]
    assert runs[0].metrics["accuracy"] < runs[1].metrics["accuracy"]
    assert runs[1].tags.items() >= {"airflow.dag": "digits", "airflow.map_index": "1"}.items()
