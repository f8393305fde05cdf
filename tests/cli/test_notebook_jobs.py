"""`aliquot run notebook.ipynb`"""

import json
from pathlib import Path

import pytest

from aliquot.client.notebooks import NotebookJob
from aliquot.model.errors import InvalidInput
from tests.support.notebook import notebook_of, outputs_in
from tests.support.waiting import eventually

TRAIN = notebook_of(
    "lr, tag = 1.0, 'x'\nlayers = [1]\nrun = 'first'",
    "print(repr(lr), layers, repr(run))\nhandle = display('old', display_id=True)",
    "handle.update('new')\n1 / lr",
    "print('last')",
    tags={0: ["parameters"]},
)


@pytest.fixture
def folder(shared_site, client, tmp_path):
    (tmp_path / "train.ipynb").write_text(TRAIN)
    shared_site.work = tmp_path
    return tmp_path


def test_it_runs_with_its_parameters_and_keeps_the_copy(shared_site, folder):
    given = "-p", "lr=0.5", "--gpu", "0.25", "-p", "layers=[2, 3]", "-p", "run=007"
    ran = shared_site.cli("run", "train.ipynb", *given)
    session = shared_site.json("show", "train.ipynb")
    copy = folder / f"train.{session['id']}.ipynb"
    assert (ran.stdout, session["requested"]["gpu"]) == ("0.5 [2, 3] '007'\nlast\n", 0.25)
    assert f"The executed copy is {copy}." in ran.stderr
    assert outputs_in(copy) == ["", "", "0.5 [2, 3] '007'\n'new'\n", "2.0\n", "last\n"]
    assert (folder / "train.ipynb").read_text() == TRAIN


def test_the_copy_is_kept_when_a_cell_fails(shared_site, folder):
    ran = shared_site.run(
        "aliquot", "run", "-p", "lr=0", "--output", "out/a.ipynb", "train.ipynb", code=1
    )
    assert "Cell 4 failed: ZeroDivisionError" in ran.stderr
    *_, failed, never_run = outputs_in(folder / "out/a.ipynb")
    assert ("----> 2 1 / lr" in failed, never_run) == (True, "")


@pytest.mark.parametrize(
    ("ending", "note"),
    [("os._exit(7)", "kernel exited with code 7"), ("time.sleep(99)", "stopped")],
)
def test_the_copy_is_kept_when_the_kernel_dies_or_is_stopped(client, folder, ending, note):
    source = notebook_of("import os, time\nprint('so far')", f"open('there', 'w')\n{ending}")
    (folder / "long.ipynb").write_text(source)
    job = client.submit_notebook(
        folder / "long.ipynb", output=folder / "copy.ipynb", workdir=folder
    )
    eventually((folder / "there").exists)
    job.stop() if note == "stopped" else job.wait(60)
    first, second = outputs_in(folder / "copy.ipynb")
    assert (first, note in second) == ("so far\n", True)


def test_a_stopped_notebook_has_its_grace_and_runs_in_its_own_folder(client, folder):
    handler = "lambda *_: (time.sleep(1), open('checkpoint', 'w'), os._exit(0))"
    cells = (
        f"import os, signal, time\nsignal.signal(15, {handler})",
        "open('there', 'w')\ntime.sleep(99)",
    )
    (folder / "long.ipynb").write_text(notebook_of(*cells))
    job = client.submit_notebook(folder / "long.ipynb")
    eventually((folder / "there").exists)
    job.stop()
    assert (folder / "checkpoint").exists()


def test_an_array_sweeps_a_parameter(shared_site, client, folder):
    array = shared_site.cli("run", "train.ipynb", "--array", "1-2", "-p", "lr={array_index}")
    shared_site.cli("wait", array.stdout.strip())
    assert sorted(outputs_in(copy)[3] for copy in folder.glob("train.*.ipynb")) == [
        "0.5\n",
        "1.0\n",
    ]


def test_another_language_s_kernel_runs_it(shared_site, folder):
    argv = ["python", "-m", "bash_kernel", "-f", "{connection_file}"]
    shared_site.install_kernel("shell", argv, language="bash", env={"PATH": "/own:${PATH}"})
    (folder / "sh.ipynb").write_text(notebook_of("echo ${PATH%%:*}", kernel="shell"))
    assert shared_site.cli("run", "sh.ipynb").stdout.strip() == "/own"


def job_of(tmp_path, text, encoding="utf-8", options=(), **written):
    (tmp_path / "a.ipynb").write_text(text, encoding)
    return NotebookJob(tmp_path / "a.ipynb", {}, None, dict(options), written)


def test_its_kernel_s_size_is_the_default(tmp_path):
    text = notebook_of("1", kernel="aliquot-gpu-0.25")
    assert job_of(tmp_path, text).options["gpu"] == "0.25"
    assert "gpu" not in job_of(tmp_path, text, options={"gpu_memory": "1GiB"}).options


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_notebook_as_windows_saves_it(tmp_path, encoding):
    assert job_of(tmp_path, TRAIN.replace("\n", "\r\n"), encoding, lr="2").command[2:] == ["lr=2"]


@pytest.mark.parametrize(
    ("text", "written", "complaint"),
    [
        (TRAIN, {"layer": "1"}, "has no parameter 'layer'. Did you mean 'layers'?"),
        (TRAIN, {"a-b": "1"}, "not a Python name"),
        (TRAIN, {"handle": "1"}, "handle is set again before it is used"),
        (notebook_of("lr = 1", "lr = 2", "print(lr)"), {"lr": "3"}, "lr is set again"),
        (notebook_of("dict(lr=1)  # lr", "class C: lr = 1"), {"lr": "2"}, "no parameter 'lr'"),
        (notebook_of("lr = 1\nprint(lr)"), {"lr": "2"}, "lr is used before"),
        (TRAIN[:200], {}, "is not a notebook"),
        ("[]", {}, "is JSON, but not a notebook"),
        (json.dumps({"nbformat": 3}), {}, "old format"),
    ],
)
def test_what_would_not_work_is_refused_before_it_queues(tmp_path, text, written, complaint):
    with pytest.raises(InvalidInput) as refusal:
        job_of(tmp_path, text, **written)
    assert complaint in refusal.value.message


def test_flags_after_a_program_are_still_its_own(shared_site, folder):
    assert shared_site.cli("run", "echo", "-p", "a.ipynb").stdout == "-p a.ipynb\n"
    assert "are for a notebook" in shared_site.cli("run", "-p", "a=1", "true", code=2).stderr


EXAMPLES = Path(__file__).parents[2] / "examples"
ON_DOCKER = {"distributed/ddp.ipynb"}


@pytest.mark.parametrize(
    "name",
    sorted({str(each.relative_to(EXAMPLES)) for each in EXAMPLES.rglob("*.ipynb")} - ON_DOCKER),
)
def test_every_other_example_notebook_runs(shared_site, folder, name):
    shared_site.cli("run", EXAMPLES / name, "--output", "copy.ipynb")
    assert any(outputs_in(folder / "copy.ipynb"))
