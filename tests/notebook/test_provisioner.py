"""The provisioner without a Jupyter server, as papermill and `jupyter execute` run it."""

import json
import signal
import sys
import sysconfig
import venv
from pathlib import Path

import nbformat
import pytest
from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpecManager

from aliquot.client.home import Home
from aliquot.notebook import kernelspecs, wrapped
from tests.support.site import IPYKERNEL, until_file
from tests.support.vfolders import new_vfolder
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]


@pytest.fixture
def install(tmp_path):
    def install(name, folder=tmp_path / "kernels", **spec):
        (folder / name).mkdir(parents=True)
        defaults = {"argv": IPYKERNEL, "display_name": name, "language": "python"}
        (folder / name / "kernel.json").write_text(json.dumps(defaults | spec))

    return install


@pytest.fixture
def start(shared_site, client, install, tmp_path, monkeypatch):
    """Start a kernel from a provisioner's configuration, with the blocking kernel manager."""
    monkeypatch.setenv("ALIQUOT_URL", Home(shared_site.home).url)
    monkeypatch.setenv("HOME", str(tmp_path))
    started = []

    def start(**config):
        install(
            "sized",
            metadata={"kernel_provisioner": {"provisioner_name": "aliquot", "config": config}},
        )
        specs = KernelSpecManager(kernel_dirs=[str(tmp_path / "kernels")])
        manager = KernelManager(kernel_name="sized", kernel_spec_manager=specs)
        manager.start_kernel(cwd=str(tmp_path))
        kernel = manager.client()
        kernel.start_channels()
        started.append((manager, kernel))
        kernel.wait_for_ready(timeout=60)
        return manager, kernel

    yield start
    for manager, kernel in started:
        kernel.stop_channels()
        manager.shutdown_kernel(now=True)
    assert client.sessions() == []


def printed(kernel, code):
    text = []
    kernel.execute_interactive(
        code, timeout=60, output_hook=lambda m: text.append(m["content"].get("text", ""))
    )
    return "".join(text).strip()


def test_it_wraps_a_kernel_of_another_language(start, install, client):
    install(
        "bash",
        argv=[sys.executable, "-m", "bash_kernel", "-f", "{connection_file}"],
        language="bash",
    )
    _, kernel = start(gpu=0.25, kernel="bash")
    assert printed(kernel, "echo $CUDA_VISIBLE_DEVICES") == client.nodes()[0].gpus[0].uuid


def test_the_wrapped_specs_variables_and_way_of_interrupting_count(start, install, client):
    variables = {"DATA": "${HOME}/data", "CUDA_VISIBLE_DEVICES": "3"}
    install("custom", env=variables, interrupt_mode="message")
    manager, kernel = start(kernel="custom")
    code = "import os; print([os.environ['DATA'], os.environ['CUDA_VISIBLE_DEVICES']])"
    assert printed(kernel, code) == str([f"{Path.home()}/data", ""])
    assert manager.kernel_spec.interrupt_mode == "message"
    assert client.sessions()[0].info.env == {}


def test_it_finds_a_conda_environment_and_runs_its_kernel(start, install, tmp_path):
    prefix = tmp_path / "elsewhere/vision"
    venv.create(prefix, symlinks=True)
    (next(prefix.glob("lib/*/site-packages")) / "ours.pth").write_text(
        sysconfig.get_path("purelib")
    )
    (prefix / "conda-meta").mkdir()
    install("python3", prefix / "share/jupyter/kernels", display_name="Python 3 (ipykernel)")
    (tmp_path / ".conda").mkdir()
    (tmp_path / ".conda/environments.txt").write_text(f"{prefix}\n/since/deleted\n")

    assert "Python 3 in vision" in [
        each.display_name for each in wrapped.available(KernelSpecManager())
    ]
    _, kernel = start(environment="vision")
    assert (
        printed(kernel, "import os, sys; print(sys.prefix, os.environ['CONDA_DEFAULT_ENV'])")
        == f"{prefix} vision"
    )


def test_a_restart_by_force_keeps_the_session_and_its_mounts(start, client):
    manager, kernel = start(gpu=1, mounts=[(name := new_vfolder(client))])
    file = f"__import__('pathlib').Path(__import__('os').environ['ALIQUOT_VFOLDERS'], '{name}/x')"
    printed(kernel, f"x = {file}.write_text('kept')")
    manager.restart_kernel(now=True)
    kernel.wait_for_ready(timeout=60)
    assert printed(kernel, f"print('x' in dir(), {file}.read_text())") == "False kept"
    assert [(session.info.attempt, session.info.run) for session in client.sessions()] == [(1, 2)]


@pytest.mark.parametrize(
    ("config", "argv", "complaint"),
    [
        ({"gpus": 1}, IPYKERNEL, "The kernelspec sized: Unknown key 'gpus'. Did you mean 'gpu'"),
        ({"gpu": 2}, IPYKERNEL, "at most 1 GPU"),
        ({"kernel": "sized"}, IPYKERNEL, "no kernelspec 'sized' to wrap"),
        ({"gpu": 1}, ["no-such-language"], "Cannot run 'no-such-language'"),
        (
            {"gpu": 1},
            ["sh", "-c", "echo no licence >&2; exit 3"],
            "code 3 before it was ready.\nno licence",
        ),
        (
            {"gpu": 1},
            [
                *IPYKERNEL,
                "--IPKernelApp.exec_lines=import os; os.write(2, b'late death'); os._exit(5)",
            ],
            "exited with code 5",
        ),
    ],
)
def test_a_kernel_that_cannot_start_says_why_and_holds_nothing(
    start, install, client, config, argv, complaint
):
    install("python3", argv=argv)
    with pytest.raises(Exception, match=complaint):
        start(**config)
    assert client.nodes()[0].gpus[0].free == 1


def test_the_built_in_kernelspecs_are_what_the_sidebar_would_make(install, tmp_path):
    shipped = ROOT / "server_ext/jupyter/kernels"
    metadata = {"debugger": True, "supported_encryption": ["curve"]}
    install("python3", display_name="Python 3 (ipykernel)", metadata=metadata)
    python = wrapped.resolve(
        KernelSpecManager(kernel_dirs=[str(tmp_path / "kernels")]), None, None, tmp_path
    )
    made = dict(
        kernelspecs.render(kernelspecs.KernelConfig(gpu=gpu), python) for gpu in (0, 0.25, 0.5, 1)
    )
    assert made == {d.name: {f.name: f.read_text() for f in d.iterdir()} for d in shipped.iterdir()}


@pytest.mark.parametrize(
    "command", [("jupyter", "execute", "--output=out"), ("papermill", "--cwd=.")], ids=" ".join
)
def test_the_example_waits_its_turn_and_trains(shared_site, client, tmp_path, command):
    notebook = tmp_path / "digits.ipynb"
    notebook.write_bytes((ROOT / "examples/digits.ipynb").read_bytes())
    client.submit(until_file(tmp_path / "done"), gpu=1)
    output = ["out.ipynb"] * (command[0] == "papermill")
    run = shared_site.spawn(*command, notebook, *output, cwd=tmp_path)
    eventually(lambda: run.poll() is not None or len(client.sessions()) == 2)
    (tmp_path / "done").touch()
    said = run.communicate()[1]
    assert run.returncode == 0, said
    assert "Waiting for resources (place 1). Needs 0.25 GPU" in said

    cells = nbformat.read(tmp_path / "out.ipynb", as_version=4).cells
    text = "".join(each.get("text", "") for cell in cells for each in cell.get("outputs", []))
    assert "0.25 of GPU 0" in text
    assert float(text.partition("Test accuracy: ")[2].partition("%")[0]) > 95
    assert client.sessions() == []


def test_interrupting_jupyter_execute_in_the_queue_leaves_no_orphan(shared_site, client, tmp_path):
    client.submit(until_file(tmp_path / "never"), gpu=1)
    run = shared_site.spawn("jupyter", "execute", ROOT / "examples/digits.ipynb")
    while "Waiting for resources" not in (line := run.stderr.readline()):
        assert line
    run.send_signal(signal.SIGINT)
    run.communicate()
    assert [session.info.kind for session in client.sessions()] == ["batch"]
