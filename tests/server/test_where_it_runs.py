"""One controller for each state folder, wherever it is needed; and work that outlives it."""

import json
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from aliquot.client.home import Home
from aliquot.client.sockets import short_path
from tests.support.site import PLAIN_HTTP, pid_of, until_file
from tests.support.waiting import eventually, in_state, is_gone

API = "aliquot/api/v1"


def info(server):
    return server.http.get(f"{API}/info").json()


def test_after_kill_9_a_new_server_shows_running_jobs_and_true_exit_codes(site):
    server = site.with_one_gpu().lab()
    client = site.client()
    lasting = client.submit(until_file(site.work / "later", "echo done"), gpu=0.5, name="lasting")
    ending = [client.submit(until_file(site.work / "now", f"exit {n}"), gpu=0.25) for n in (0, 17)]
    waiting = client.submit(["sh", "-c", "echo $KEY"], gpu=0.5, secrets={"KEY": "kept"})
    pids = list(map(pid_of, [lasting, *ending]))
    cursor = next(client.events()).id

    server.end(signal.SIGKILL)
    (site.work / "now").touch()
    eventually(lambda: is_gone(pids[1]) and is_gone(pids[2]))
    eventually(
        lambda: sum('"ended"' in f.read_text() for f in site.home.glob("**/status.json")) == 2
    )
    shown = site.lab().http.get(f"{API}/sessions?all=true").json()

    assert [(s["state"], s["exit_code"]) for s in shown[:3]] == [
        ("running", None),
        ("succeeded", 0),
        ("failed", 17),
    ]
    assert waiting.wait().logs() == "kept\n"
    assert next(client.events(after=cursor)).id == cursor + 1
    (site.work / "later").touch()
    assert lasting.wait().logs() == f"pid {pids[0]}\ndone\n"


def test_two_servers_share_one_controller_and_never_grant_a_share_twice(site):
    first, second = site.with_one_gpu().lab(), site.lab(base_url="user/me/")
    assert info(first)["pid"] == info(second)["pid"] == first.process.pid

    def submit(number):
        body = {"command": until_file(site.work / "never"), "gpu": 0.25}
        return (first, second)[number % 2].http.post(f"{API}/sessions", json=body).json()

    def holders():
        return [s["id"] for s in second.http.get(f"{API}/sessions").json() if s["members"]]

    with ThreadPoolExecutor(12) as pool:
        granted = [session["id"] for session in pool.map(submit, range(12)) if session["members"]]
    assert (len(granted), sorted(holders())) == (4, sorted(granted))

    first.end(signal.SIGKILL)
    eventually(site.is_served)  # Nobody asked: the other server takes over by itself.
    assert info(second)["pid"] == second.process.pid
    assert sorted(holders()) == sorted(granted)


def test_commands_that_arrive_together_start_one_controller_with_a_clean_environment(site):
    site.with_one_gpu()
    arguments = ("run", "--detach", "--gpu", "0.5", "sleep", "999")
    runs = [site.spawn("aliquot", *arguments, env={"SHELL_SECRET": "x"}) for _ in range(4)]
    said = "".join(run.communicate()[1] for run in runs)
    assert [run.returncode for run in runs] == [0] * 4
    assert (said.count("Started the controller in the background"), said.count("It waits")) == (
        1,
        2,
    )
    assert "SHELL_SECRET" not in psutil.Process(site.controller_pid()).environ()


@pytest.mark.parametrize(
    "number", [signal.SIGTERM, signal.SIGHUP], ids=["shut down", "terminal closed"]
)
def test_closing_jupyterlab_does_not_stall_the_queue(site, number):
    server = site.with_one_gpu().lab()
    client = site.client()
    in_state(client.submit(until_file(site.work / "first"), gpu=1), "running")
    client.submit(["touch", site.work / "second"], gpu=1)
    assert "part of a Jupyter server" in site.cli("shutdown", code=1).stderr

    server.end(number)
    (site.work / "first").touch()
    eventually((site.work / "second").exists)


def test_jupyterlab_with_nothing_unfinished_leaves_no_controller(site):
    assert site.lab().end() == 0
    assert not site.is_served()


def test_a_background_controller_ends_when_idle_but_not_while_it_has_work(site):
    site.with_one_gpu("[controller]\nidle_exit = 1")
    command = until_file(site.work / "go", "sleep 3; touch done")
    job = site.cli("run", "--detach", *command).stdout.strip()
    pid = site.controller_pid()
    (site.work / "go").touch()
    eventually(lambda: is_gone(pid))
    assert (site.work / "done").exists()
    assert site.json("show", job)["state"] == "succeeded"


def test_a_foreground_run_loses_no_output_when_the_controller_is_killed(site):
    script = "seq 1000; until [ -e go ]; do sleep 0.02; done; seq 1001 2000; exit 3"
    run = site.spawn("aliquot", "run", "sh", "-c", script)
    first = run.stdout.readline()
    site.kill_controller()
    (site.work / "go").touch()
    assert (first + run.stdout.read()).split() == list(map(str, range(1, 2001)))
    assert run.wait() == 3


def test_shutdown_leaves_members_running_and_they_start_no_controller(site):
    job = site.start_controller().submit(
        until_file(site.work / "go", f"timeout 3 {site.bin}/aliquot ps; touch {site.work}/tried")
    )
    pid = pid_of(job)
    assert "Unfinished sessions: 1" in site.cli("shutdown").stderr
    assert not is_gone(pid)
    (site.work / "go").touch()
    eventually((site.work / "tried").exists)
    assert not site.is_served()


def test_after_a_reboot_sessions_fail_or_retry_with_that_reason(site):
    client = site.with_one_gpu().start_controller()
    script = 'echo pid $$; [ "$ALIQUOT_ATTEMPT" = 2 ] || exec sleep 999'
    plain, retried = (client.submit(["sh", "-c", script], gpu=0.5, retries=n) for n in (0, 1))
    for job in (plain, retried):
        in_state(job, "running")

    site.kill_controller()
    for file in site.home.glob("state/process/members/*/status.json"):
        status = json.loads(file.read_text())
        os.kill(status["pid"], signal.SIGKILL)
        eventually(lambda status=status: is_gone(status["pid"]))
        file.write_text(json.dumps(status | {"boot_id": "an earlier boot"}))

    site.start_controller()
    assert (plain.state, plain.reason, plain.message) == (
        "failed",
        "node-rebooted",
        "box rebooted while it ran.",
    )
    assert (retried.wait().state, retried.info.attempt) == ("succeeded", 2)
    assert ("queued", "node-rebooted") in [
        (entry.state, entry.reason) for entry in retried.history()
    ]


def test_a_broken_aliquot_stops_neither_jupyter_nor_plain_kernels_and_recovers(site):
    site.configure("[pols.default]")
    server = site.lab(command=("jupyter", "lab"))
    assert "Did you mean 'pools'?" in info(server)["error"]["message"]
    with server.kernel("python3") as kernel:
        assert kernel.run("6 * 7") == "42"
    site.with_one_gpu()
    assert server.http.get(f"{API}/nodes").json()[0]["name"] == "box"


def test_jupyterlab_takes_its_own_login_or_a_key_and_a_key_is_no_login(site):
    server = site.lab()
    key = {"Authorization": f"token {site.api('POST', 'keys', {})['key']}"}
    with httpx.Client(base_url=server.url, **PLAIN_HTTP) as stranger:
        assert stranger.get(f"{API}/sessions").status_code == 401
        assert stranger.get("aliquot/jupyter/kernelspecs", headers=key).status_code == 401
        assert stranger.get("api/kernels", headers=key).status_code == 403
        assert stranger.post(f"{API}/previews", json={}, headers=key).status_code == 200

        stranger.get(f"lab?token={server.token}")  # Now it has the login's cookie.
        assert stranger.get(f"{API}/sessions").status_code == 200
        assert stranger.post(f"{API}/sessions", json={"command": ["true"]}).status_code == 403
        assert (
            stranger.get(f"{API}/sessions", headers={"Origin": "http://other.example"}).status_code
            == 403
        )


def test_jupyterlab_with_a_url_attaches_to_that_controller(site, shared_site):
    remote = shared_site.server
    server = site.lab(env={"ALIQUOT_URL": remote.url, "ALIQUOT_TOKEN": remote.token})
    assert info(server)["pid"] == remote.process.pid
    with server.kernel("aliquot-gpu-0.5") as kernel:
        assert kernel.run("6 * 7") == "42"
    assert not site.is_served()


def test_a_caller_that_hangs_up_before_it_is_heard_causes_no_error(site):
    client = site.with_one_gpu().start_controller()
    controller = psutil.Process(site.controller_pid())
    with short_path(Home(site.home).socket_file) as address:
        for route in ("info", "events"):
            with socket.socket(socket.AF_UNIX) as line:
                line.connect(address)
                client.nodes()  # So it has been accepted.
                controller.suspend()
                line.sendall(f"GET /{API}/{route} HTTP/1.1\r\nHost: here\r\n\r\n".encode())
            controller.resume()
    assert client.sessions() == []
    assert "Traceback" not in (site.state() / "controller.log").read_text()
