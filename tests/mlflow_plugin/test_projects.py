"""MLflow's own command and API, with a real server and controller."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.mlflow import Tracking
from tests.support.site import Site
from tests.support.waiting import eventually, in_state

EXAMPLE = Path(__file__).parents[2] / "examples/mlflow"
PYTHON = ".".join(map(str, sys.version_info[:3]))

PREDICT = """
import sys, mlflow, aliquot_mlflow
from sklearn.datasets import load_digits
mlflow.set_tracking_uri(aliquot_mlflow.tracking_uri())
images, labels = load_digits(return_X_y=True)
print((mlflow.sklearn.load_model(f"runs:/{sys.argv[1]}/model").predict(images) == labels).mean())
"""
MLPROJECT = """
name: steps
python_env: python_env.yaml
entry_points:
  main:
    parameters: {text: path}
    command: cat {text}; python -c 'import sys; print(sys.prefix)'
  fail: {command: exit 3}
  talk: {command: echo hello; sleep 600}
  hold: {command: 'until [ -e "$GO" ]; do sleep 0.1; done'}
"""
SUBMITTER = """
import contextlib, signal, sys, aliquot, mlflow, mlflow.exceptions
signal.signal(signal.SIGINT, signal.default_int_handler)
def run(entry_point, **options):
    return mlflow.projects.run(sys.argv[1], entry_point, run_name=options.pop("name", entry_point),
        backend="aliquot", backend_config={"gpu": 0.25}, experiment_name="steps", **options)
print(run("main", parameters={"text": "input.txt"}, version="first").get_status())
try:
    run("fail", env_manager="local")
except mlflow.exceptions.ExecutionException:
    print("raised")
cancelled = run("hold", name="cancelled", synchronous=False, env_manager="local")
cancelled.cancel()
print(cancelled.get_status())
class AtFirstOutput:
    def __init__(self, act):
        self.write, self.flush = lambda text: text.strip() and act(), lambda: None
stop = lambda: aliquot.Client().session("steps").stop()
for name, act in {"stopped": stop, "interrupted": lambda: signal.raise_signal(2)}.items():
    try:
        with contextlib.redirect_stdout(AtFirstOutput(act)):
            run("talk", name=name, env_manager="local")
    except (mlflow.exceptions.ExecutionException, KeyboardInterrupt) as error:
        print(type(error).__name__)
run("hold", name="orphan", env_manager="local")
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """With a hosted server, which takes long to start."""
    site = Site(tmp_path_factory.mktemp("projects")).with_one_gpu()
    site.cli("mlflow", "start")
    yield site
    site.close()
    assert (site.state() / "controller.log").read_text() == ""


def test_the_example_trains_on_a_share_and_its_model_is_loaded_from_a_vfolder(site):
    with site.client() as client:
        tracking, location = Tracking.of(client), client.vfolders.create("models").full_name
        tracking.post(
            "experiments/create", name="digits", artifact_location=f"vfolder://{location}"
        )
        words = "--backend", "aliquot", "--backend-config", '{"gpu": 0.25}', "-P", "strength=2"
        variables = {"MLFLOW_TRACKING_URI": tracking.uri}
        site.run("mlflow", "run", EXAMPLE, "--experiment-name", "digits", *words, env=variables)
        session = client.session("digits")
        run = tracking.closed(session)
    assert (run.status, run.params) == ("FINISHED", {"strength": "2"}), session.logs()
    assert run.metrics["accuracy"] > 0.9
    assert (run.tags["mlflow.project.backend"], run.tags["aliquot.gpu_share"]) == (
        "aliquot",
        "0.25",
    )
    assert site.files().glob("models/**/MLmodel")
    assert float(site.run("python", "-c", PREDICT, run.id).stdout) > 0.95


def test_a_git_project_has_its_environment_and_every_ending_its_status(site):
    (repository := site.folder / "steps").mkdir()
    (repository / "MLproject").write_text(MLPROJECT, encoding="utf-8-sig", newline="\r\n")
    (repository / "python_env.yaml").write_text(f'python: "{PYTHON}"')
    for words in ("init -q", "add .", "-c user.name=A -c user.email=a@b commit -qm A", "tag first"):
        subprocess.run(["git", *words.split()], cwd=repository, check=True)
    subprocess.run(["git", "clone", "-q", "--bare", "steps"], cwd=site.folder, check=True)
    (site.work / "input.txt").write_text("from a path\n")

    # Git takes this for `steps.git`, and MLflow cannot take it for a local folder.
    variables = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": f"url.{site.folder}/.insteadOf"}
    variables |= {"GIT_CONFIG_VALUE_0": "lab:", "GO": str(site.work / "go"), "UV_OFFLINE": "1"}
    variables |= {"PATH": f"{site.bin}:{sys.base_prefix}/bin:/usr/bin:/bin"}
    variables |= {"MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true"}
    submitter = site.spawn("python", "-uc", SUBMITTER, "lab:steps.git", env=variables, stderr=None)
    lines = [submitter.stdout.readline().strip() for _ in range(7)]
    assert lines[2:] == ["FINISHED", "raised", "KILLED", "ExecutionException", "KeyboardInterrupt"]
    assert lines[0] == "from a path"
    assert "/.mlflow/envs/mlflow-" in lines[1]

    with site.client() as client:
        tracking = Tracking.of(client)
        eventually(lambda: "orphan" in [run.name for run in tracking.runs_of("steps")])
        in_state(orphan := client.session("steps"), "running")
        submitter.kill()
        submitter.wait()
        (site.work / "go").touch()
        tracking.closed(orphan)
        runs = {run.name: run for run in tracking.runs_of("steps")}
    statuses = {"main": "FINISHED", "fail": "FAILED", "orphan": "FINISHED"}
    statuses |= dict.fromkeys(("cancelled", "stopped", "interrupted"), "KILLED")
    assert {name: run.status for name, run in runs.items()} == statuses
    assert runs["main"].tags["mlflow.project.env"] == "uv"
    assert len(runs["main"].tags["mlflow.source.git.commit"]) == 40


def test_the_command_and_the_magic_wrap_any_code_in_a_run(site):
    by_command = site.cli("run", "--detach", "--mlflow", "wrapped", "--", "true").stdout.strip()
    cell = "get_ipython().run_cell_magic('submit', '--mlflow wrapped --name cell', 'raise OSError')"
    site.run("ipython", "--ext", "aliquot", "-c", cell)
    with site.client() as client:
        runs = [Tracking.of(client).closed(client.session(each)) for each in (by_command, "cell")]
    assert [run.status for run in runs] == ["FINISHED", "FAILED"]
    assert "aliquot.gpu_share" not in runs[0].tags


REFUSER = """
import json, pathlib, sys, mlflow, mlflow.exceptions
for number, (fields, options) in enumerate(json.load(sys.stdin)):
    (folder := pathlib.Path(str(number))).mkdir()
    fields.setdefault("entry_points", {"main": {"command": "true"}})
    (folder / "MLproject").write_text(json.dumps(fields))
    try:
        mlflow.projects.run(str(folder), backend="aliquot", experiment_id="0", **options)
    except mlflow.exceptions.ExecutionException as error:
        print(error)
"""
DOCKER = {"image": "busybox"}
REFUSALS = [
    (
        {},
        {"backend_config": {"gpus": 1}},
        "backend-config: Unknown key 'gpus'. Did you mean 'gpu'?",
    ),
    ({}, {"backend_config": {"gpu": "lots"}}, "backend-config: gpu: "),
    ({}, {"backend_config": {"gpu": 2}}, "GPU"),
    ({}, {"backend_config": {"workdir": "/"}}, "leave out 'workdir'"),
    ({}, {"docker_args": {"gpus": "all"}}, "--docker-args"),
    ({}, {"build_image": True}, "--build-image"),
    ({"python_evn": "a.yaml"}, {}, "no field python_evn. Did you mean 'python_env'?"),
    ({"entry_points": {"main": {"command": "x", "params": {}}}}, {}, "entry_points.main.params"),
    (
        {"entry_points": {"main": {"command": "x", "parameters": {"a": {"choices": [1]}}}}},
        {"parameters": {"a": 1}},
        "parameters.a.choices",
    ),
    ({}, {"backend_config": {"env": {"MLFLOW_TRACKING_URI": "http://a"}}}, "out of 'env'"),
    ({"docker_env": DOCKER | {"volumes": ["/a:/a"]}}, {}, "docker_env.volumes"),
    ({"docker_env": DOCKER | {"environment": ["UNSET"]}}, {}, "docker_env.environment has 'UNSET'"),
    ({"docker_env": DOCKER}, {"backend_config": {"image": "other"}}, "names the image busybox"),
    ({"databricks_spark_job": {}}, {}, "databricks_spark_job"),
    ({}, {}, "'sqlite:///mlflow.db' is a local file"),
]


def test_what_cannot_be_honoured_is_refused_by_name_before_anything_is_made(site, tmp_path):
    before = site.json("ps", "--all")
    cases, variables = (
        json.dumps([each[:2] for each in REFUSALS]),
        {"MLFLOW_TRACKING_URI": "sqlite:///mlflow.db"},
    )
    said = site.run(
        "python", "-c", REFUSER, input=cases, env=variables, cwd=tmp_path
    ).stdout.splitlines()
    for line, (*_, expected) in zip(said, REFUSALS, strict=True):
        assert expected in line
    assert site.json("ps", "--all") == before
    assert not (tmp_path / "mlflow.db").exists()
