"""Kernels in a real Jupyter server."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.kernels import Kernel
from tests.support.site import IPYKERNEL, until_file
from tests.support.waiting import eventually, in_state, is_gone

PID = "import os; os.getpid()"


def jupyter_kernels(server):
    return server.http.get("api/kernels").json()


def has_no_traceback(server):
    return "Traceback" not in server.log.read_text()


def test_interrupt_works_and_a_restart_keeps_the_grant(site):
    server = site.with_one_gpu().lab()
    (site.work / "sub").mkdir()
    with server.kernel("aliquot-gpu-1", "sub/a.ipynb") as kernel:
        assert kernel.run("import os; x = 1; print(os.getcwd())") == str(site.work / "sub")
        session = site.client().session("a.ipynb")
        rival = site.client().submit(["true"], gpu=1)

        outputs = kernel.outputs(kernel.send("import time; print('asleep'); time.sleep(999)"))
        next(filter(None, outputs))
        assert kernel.post("interrupt").status_code == 204
        assert "KeyboardInterrupt" in "".join(outputs)

        first_pid = kernel.run(PID)
        assert kernel.post("restart").status_code == 200
        kernel.connect()
        assert kernel.run("x") == "NameError"
        assert is_gone(int(first_pid))

        kernel.send("import os; os._exit(1)")  # Jupyter restarts a kernel that crashes.
        eventually(lambda: (session.info.run, session.info.phase) == (3, None))
        kernel.connect()
        assert kernel.run("6 * 7") == "42"
        assert (session.state, session.info.attempt, rival.state) == ("running", 1, "queued")

        kernel.close()
    assert (session.wait().state, rival.wait().state) == ("succeeded", "succeeded")
    assert has_no_traceback(server)


def test_a_queued_kernel_holds_its_cells_and_closing_one_cancels_it(site):
    server = site.with_one_gpu().lab()
    client = site.client()
    client.submit(until_file(site.work / "done"), gpu=1)
    with server.kernel("aliquot-gpu-0.5", "closed.ipynb") as closed:
        eventually(lambda: len(client.sessions()) == 2)
        with server.kernel("aliquot-gpu-0.5", "patient.ipynb") as patient:
            eventually(lambda: len(client.sessions()) == 3)
            patient.send("taken_back = 1")
            patient.socket.ping().wait()
            assert patient.post("restart").status_code == 200
            patient.connect()  # As a browser does after a restart.
            patient.send("before_reload = 42")
            assert patient.post("interrupt").status_code == 204

        with Kernel(server, patient.document) as patient:
            request = patient.send("before_reload, 'taken_back' in dir()")
            patient.connect()  # As after a break in the network.
            assert closed.close().status_code == 204
            assert client.session("closed.ipynb").state == "cancelled"
            eventually(lambda: len(jupyter_kernels(server)) == 1)

            (site.work / "done").touch()
            assert patient.result(request) == "(42, False)"
    assert has_no_traceback(server)


def test_a_clean_shutdown_ends_kernels_and_leaves_batch_sessions(site):
    server = site.with_one_gpu().lab()
    client = site.client()
    batch = client.submit(until_file(site.work / "never"), gpu=0.5)
    with server.kernel("python3", "plain.ipynb") as plain:
        plain_pid = int(plain.run(PID))
    with server.kernel("aliquot-gpu-0.5", "running.ipynb") as running:
        pid = int(running.run(PID))
        with server.kernel("aliquot-gpu-1", "queued.ipynb"):
            eventually(lambda: len(client.sessions()) == 3)
            assert server.end() == 0
    assert is_gone(pid)
    assert is_gone(plain_pid)
    assert [session.state for session in client.sessions(all=True)] == [
        "running",
        "succeeded",
        "cancelled",
    ]
    assert batch.state == "running"
    assert list((site.state() / "kernels").iterdir()) == []
    assert has_no_traceback(server)


@pytest.mark.parametrize("encryption", ["disabled", "required"])
def test_after_a_crash_each_notebook_gets_its_kernel_back(site, encryption):
    option = f"--MappingKernelManager.transport_encryption={encryption}"
    server = site.with_one_gpu().lab(option)
    client = site.client()
    for name, path in [("aliquot-gpu-0.5", "a.ipynb"), ("aliquot-gpu-0.5", "b.ipynb")]:
        with server.kernel(name, path) as kernel:
            kernel.run(f"mine = {path!r}")
    server.http.patch(f"api/sessions/{kernel.document['id']}", json={"path": "renamed.ipynb"})
    with server.kernel("aliquot-gpu-0.25", "queued.ipynb"):
        eventually(lambda: len(list(site.state().glob("kernels/*/claim.json"))) == 3)
        eventually(
            lambda: all("ipynb" in f.read_text() for f in site.state().glob("kernels/*/claim.json"))
        )
    before = {
        each["path"]: (each["id"], each["kernel"]["id"])
        for each in server.http.get("api/sessions").json()
    }

    server.end(signal.SIGKILL)
    server = site.lab(option)
    documents = {each["path"]: each for each in server.http.get("api/sessions").json()}
    assert {path: (each["id"], each["kernel"]["id"]) for path, each in documents.items()} == before
    assert len(client.sessions(all=True)) == 3

    with Kernel(server, documents["a.ipynb"]) as first:
        assert first.run("mine") == "'a.ipynb'"
        first.close()
    with Kernel(server, documents["renamed.ipynb"]) as second:
        assert second.run("mine") == "'b.ipynb'"
        assert second.post("restart").status_code == 200
        second.connect()
        assert second.run("mine") == "NameError"
    with Kernel(server, documents["queued.ipynb"]) as third:
        assert third.run("6 * 7") == "42"
    assert has_no_traceback(server)


def test_a_kernel_in_mid_cell_comes_back_at_once_and_is_not_culled(site):
    server = site.with_one_gpu().lab()
    code = "import os, time\nwhile not os.path.exists('go'): print('busy'); time.sleep(0.1)"
    with server.kernel("aliquot-gpu-1") as kernel:
        request = kernel.send(code)
        next(filter(None, kernel.outputs(request)))
    server.end(signal.SIGKILL)

    culling = (
        "--MappingKernelManager.cull_idle_timeout=1",
        "--MappingKernelManager.cull_interval=1",
    )
    server = site.lab(*culling)
    with server.kernel("aliquot-gpu-1", "queued.ipynb"):
        pass
    eventually(lambda: jupyter_kernels(server)[0]["execution_state"] == "busy")
    server.http.post("api/kernels", json={"name": "python3"})
    eventually(lambda: len(jupyter_kernels(server)) == 2)  # The culler took the idle one only.

    with Kernel(server, server.http.get("api/sessions").json()[0]) as kernel:
        waiting = kernel.send("6 * 7")
        # Jupyter does not wait for a busy kernel's output to be subscribed to.
        next(filter(None, kernel.outputs(request)))
        (site.work / "go").touch()
        assert kernel.result(waiting) == "42"
    assert site.client().session("queued.ipynb").state == "queued"


def test_a_kernel_is_not_lost_to_a_controller_that_cannot_start(site):
    server = site.with_one_gpu().lab()
    with server.kernel("aliquot-gpu-1") as kernel:
        kernel.run("x = 42")
    server.end(signal.SIGKILL)

    site.configure("[pols]")
    assert site.lab(command=("jupyter", "lab")).end() == 0
    server = site.lab(command=("jupyter", "lab"))
    site.with_one_gpu()
    with Kernel(server, server.http.get("api/sessions").json()[0]) as kernel:
        assert kernel.run("x") == "42"


def test_jupyter_can_exit_in_the_middle_of_a_restart(site):
    script = 'while [ -e hold ]; do sleep 0.02; done; exec "$@"'
    site.install_kernel("slow", ["sh", "-c", script, "-", *IPYKERNEL])
    client = site.with_one_gpu().start_controller()
    server = site.lab()
    name = server.kernelspec(gpu=1, kernel="slow")["name"]
    with server.kernel(name) as kernel, ThreadPoolExecutor() as pool:
        kernel.run("1")
        (site.work / "hold").touch()
        pool.submit(kernel.post, "restart")
        eventually(lambda: client.sessions()[0].info.phase == "restarting")
        assert server.end() == 0
    assert client.sessions() == []


def test_a_kernel_whose_jupyter_never_returns_is_stopped_after_the_grace_period(site):
    client = site.with_one_gpu("[controller]\nkernel_grace = 3").start_controller()
    server = site.lab()
    with server.kernel("aliquot-gpu-1", "a.ipynb") as kernel:
        pid = int(kernel.run(f"import time; time.sleep(4); {PID}"))  # Held for longer than that.
    server.end(signal.SIGKILL)
    session = client.session("a.ipynb").wait()
    assert (session.state, session.reason, is_gone(pid)) == ("cancelled", "client-lost", True)

    server = site.lab()
    eventually(lambda: jupyter_kernels(server) == [])
    assert list((site.state() / "kernels").iterdir()) == []
    assert has_no_traceback(server)


def test_a_cell_that_is_running_when_jupyter_goes_finishes_first(site):
    client = site.with_one_gpu("[controller]\nkernel_grace = 1").start_controller()
    server = site.lab()
    with server.kernel("aliquot-gpu-1", "a.ipynb") as kernel:
        kernel.send("import time; open('began', 'w'); time.sleep(6); open('saved', 'w')")
        eventually((site.work / "began").exists)
        server.end(signal.SIGKILL)
    assert client.session("a.ipynb").wait().reason == "client-lost"
    assert (site.work / "saved").exists()


def test_a_kernel_carries_on_when_the_controller_moves(site):
    site.with_one_gpu().start_controller()
    server = site.lab()
    with server.kernel("aliquot-gpu-1") as kernel:
        kernel.run("x = 42")
        site.kill_controller()
        eventually(site.is_served)
        kernel.connect()
        assert kernel.run("x") == "42"
    assert site.controller_pid() == server.process.pid


def test_a_kernel_goes_by_its_notebooks_name_and_stays_stopped_when_stopped_from_outside(site):
    server = site.with_one_gpu().lab()
    with server.kernel("aliquot-gpu-1", "a.ipynb") as kernel:
        kernel.run("1")
        server.http.patch(f"api/sessions/{kernel.document['id']}", json={"name": "train.ipynb"})
        with server.kernel("aliquot-gpu-1", "queued.ipynb"):
            eventually(
                lambda: any("`train.ipynb`" in (s.message or "") for s in site.client().sessions())
            )
            site.cli("stop", "train.ipynb", "queued.ipynb")
            eventually(lambda: jupyter_kernels(server) == [])
    assert [session.state for session in site.client().sessions(all=True)] == ["cancelled"] * 2
    assert has_no_traceback(server)


def test_a_kernel_that_dies_at_start_gives_its_own_words_and_jupyter_can_still_exit(site):
    site.install_kernel("broken", ["python", "-c", "import torchh"])
    server = site.with_one_gpu().lab()
    name = server.kernelspec(gpu=1, kernel="broken")["name"]

    closed, _left = (
        server.http.post("api/kernels", json={"name": name}).json()["id"] for _ in range(2)
    )
    client = site.client()
    eventually(lambda: len(client.sessions(all=True)) == 2)
    for session in client.sessions(all=True):
        assert in_state(session, "failed").reason == "start-failed"
        assert session.message.endswith("No module named 'torchh'")
    assert client.nodes()[0].gpus[0].free == 1
    assert server.http.delete(f"api/kernels/{closed}").status_code == 204
    assert server.end() == 0


def test_any_size_gets_a_kernelspec_and_the_built_in_ones_are_reused(site):
    server = site.with_one_gpu().lab()
    make = server.kernelspec
    assert [make(gpu=gpu)["name"] for gpu in ("1/4", 0)] == ["aliquot-gpu-0.25", "aliquot-cpu"]
    assert "not a number" in make(gpu="lots")["error"]["message"]
    assert "Did you mean 'python3'" in make(kernel="python")["error"]["message"]
    assert not (site.state() / "kernelspecs").exists()

    name = make(gpu="30%", cpu=2, memory="1024MiB")["name"]
    assert name == "aliquot-gpu-0.3-cpu-2-memory-1gib"
    with server.kernel(name, "a.ipynb") as kernel:
        assert kernel.run("import os; print(os.environ['OMP_NUM_THREADS'])") == "2"
    assert site.client().session("a.ipynb").info.requested.summary == "0.3 GPU, 2 CPU, 1 GiB"

    with ThreadPoolExecutor(6) as pool:
        assert all(
            "name" in made for made in pool.map(lambda n: make(gpu=f"{n // 2 + 60}%"), range(60))
        )
    kept = [folder.name for folder in (site.state() / "kernelspecs").iterdir()]
    assert (len(kept), name in kept) == (25, True)


def test_a_kernel_that_hangs_while_starting_gives_its_grant_back(site):
    script = "import json, socket, sys, time; info = json.load(open(sys.argv[1]))\n"
    script += "shell = socket.create_server((info['ip'], info['shell_port'])); time.sleep(999)"
    site.install_kernel("mute", ["python", "-c", script, "{connection_file}"])
    server = site.with_one_gpu("[controller]\nstart_timeout = 3").lab()
    server.http.post("api/kernels", json=server.kernelspec(gpu=1, kernel="mute"))
    (session,) = eventually(lambda: site.client().sessions(all=True))
    session.wait(timeout=60)
    eventually(lambda: "start_timeout in aliquot.toml" in server.log.read_text())
    eventually(lambda: jupyter_kernels(server) == [])  # Or its error would show at every reload.
