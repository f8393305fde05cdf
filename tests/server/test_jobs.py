"""The jobs that JupyterLab submits: files, and sessions that are run again."""

import json
import sys

import nbformat
import pytest

from aliquot.model.errors import Conflict
from aliquot.server.repeating import repetition_of
from tests.support.site import Site

JOBS = "aliquot/jupyter/jobs"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("jobs")).with_one_gpu()
    site.server = site.lab()
    yield site
    site.close()


def submit(site, **job):
    reply = site.server.http.post(JOBS, json=job)
    assert reply.is_success, reply.text
    return site.client().session(reply.json()["id"]).wait(60)


def repetition(site, session):
    return site.server.http.get(JOBS, params={"like": session.id}).json()


def test_a_script_runs_in_its_folder_whatever_its_name(site):
    (folder := site.work / "my code").mkdir()
    (folder / "-a $b.py").write_text("import os, sys; print(sys.prefix, os.getcwd(), sys.argv[1:])")
    job = submit(site, file="my code/-a $b.py", arguments="--title 'a b' *", gpu="1/2")
    assert job.logs() == f"{sys.prefix} {folder} ['--title', 'a b', '*']\n"
    assert (job.info.name, job.info.requested.gpu) == ("-a $b.py", 0.5)


def test_a_notebook_is_read_anew_and_keeps_its_parameters_when_it_runs_again(site):
    def write(code):
        cells = [nbformat.v4.new_code_cell(each) for each in ("word = 'no'", code)]
        nbformat.write(nbformat.v4.new_notebook(cells=cells), site.work / "train.ipynb")

    write("print(word)")
    first = submit(site, file="train.ipynb", arguments='word="it\'s 007"')
    assert first.logs() == "it's 007\n"
    write("print(word.upper())")
    assert "It runs `train.ipynb` as that is now saved." in repetition(site, first)["differences"]
    second = submit(site, like=first.id)
    assert "IT'S 007" in (site.work / f"train.{second.id}.ipynb").read_text()


def test_running_again_keeps_every_option_but_what_is_given(site):
    client = site.client()
    client.vfolders.create("data")
    options = {"gpu": "1/3", "cpu": 0.5, "memory": "1GB", "members": 2, "share_devices": True}
    options |= {"time_limit": "1h", "retries": 2, "priority": 3, "preemptible": True}
    options |= {"env": {"A": "a"}, "labels": {"team": "x"}, "mounts": ["data:ro"], "name": "n"}
    command = ["sh", "-c", "echo $A ${KEY-none} $PWD"]
    first = client.submit(command, workdir=site.folder, secrets={"KEY": "old"}, **options).wait(60)
    assert "Enter `KEY` again" in repetition(site, first)["differences"][0]

    def specification(session):
        own = {"id", "members", "notes", "created_at", "started_at", "ended_at"}
        return session.info.model_dump(exclude=own)

    same = submit(site, like=first.id, secrets={"KEY": "new"}, **repetition(site, first)["size"])
    assert (specification(same), same.logs(member="sub1")) == (
        specification(first),
        f"a new {site.folder}\n",
    )
    other = submit(site, like=first.id, gpu=0.25, memory=None)
    asked = other.info.requested
    assert (asked.gpu, asked.memory, asked.cpu) == (0.25, 0, 0.5)
    assert other.logs(member="sub1") == f"a none {site.folder}\n"


def test_what_cannot_be_run_again_says_why(site):
    client = site.client()
    with_input = client.submit(["cat", "{input}"], input=b"data").wait(60)
    assert "cannot be reused" in repetition(site, with_input)["error"]["message"]
    with_roles = client.submit(["true"], roles={"main": {}, "sub": {"command": ["id"]}}).wait(60)
    assert "roles" in repetition(site, with_roles)["error"]["message"]
    elsewhere = {"has_copy": True, "workdir": str(site.work / "gone")}
    with pytest.raises(Conflict, match="gone is not on Jupyter's machine"):
        repetition_of(client.submit(["true"]).wait(60).info.model_copy(update=elsewhere))


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ({}, "Give one of command, file and like."),
        ({"command": "true", "file": "a.py"}, "Give one of command, file and like."),
        ({"command": "echo 'a"}, "command: no closing quotation."),
        ({"file": "missing.py"}, "has no file 'missing.py'"),
        ({"file": "../aliquot/aliquot.toml"}, "has no file"),
        ({"file": "notes.txt"}, "is not a notebook or a script"),
        ({"file": "empty.ipynb", "arguments": "lr"}, "Write NAME=VALUE."),
        ({"file": "empty.ipynb", "arguments": "lr=1"}, "has no parameter 'lr'"),
        ({"like": "nothing"}, "No session has the id or name 'nothing'"),
    ],
)
def test_a_bad_job_is_refused_with_the_cause(site, job, message):
    (site.work / "notes.txt").touch()
    (site.work / "empty.ipynb").write_text(json.dumps(nbformat.v4.new_notebook()))
    reply = site.server.http.post(JOBS, json=job)
    assert reply.is_client_error
    assert message in reply.json()["error"]["message"]
