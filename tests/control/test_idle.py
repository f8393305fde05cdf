"""Idle reclaim, with real kernels behind a real Jupyter server and no browser."""

import uuid

import pytest

from tests.driver import Driver
from tests.support.waiting import eventually, in_state

TIMEOUT = 'idle_timeout = "1s"\nidle_grace = "1s"\n'


def eager(pool, seconds):
    rule = 'idle_reclaim = "always"\nidle_unseen_grace = "1s"'
    return f"[pools.{pool}]\nidle_timeout = {seconds}\n{rule}\n"


CLOCK = eager("clock", 4) + '[nodes.clock]\nsimulate = "demo"\npool = "clock"\n'


def start(site, server, size, name, code="1"):
    kernel = server.kernel(server.kernelspec(**size)["name"], name)
    kernel.run(code)
    return kernel, site.client().session(name)


def reviews_pass(site, server):
    """Return once a younger kernel that does nothing has been found idle and stopped."""
    kernel, session = start(site, server, {"pool": "clock"}, f"clock-{uuid.uuid4().hex}")
    with kernel:
        assert session.wait(60).reason == "idle"


def test_it_acts_only_for_those_who_wait_and_only_once_the_warning_is_seen(site):
    server = site.with_one_gpu(f"[pools.default]\n{TIMEOUT}{CLOCK}").lab()
    older, first = start(site, server, {"gpu": 0.5}, "older")
    newer, second = start(site, server, {"gpu": 0.5}, "newer")
    with older, newer:
        reviews_pass(site, server)
        assert (first.info.idle, second.info.idle) == (None, None)

        waiting = site.client().submit(["true"], gpu=0.5)
        eventually(lambda: (first.reason, second.reason) == ("idle", "idle"))
        idle = first.info.idle
        assert (idle.stops_after - idle.warned_at).total_seconds() == pytest.approx(12 * 3600)
        reviews_pass(site, server)
        assert (first.state, waiting.state) == ("running", "queued")

        site.cli("keep", "older")
        eventually(lambda: first.info.idle and first.info.idle.warned_at > idle.warned_at)
        assert "kept" in [entry.event for entry in first.history()]
        for session in (first, second):
            site.api("POST", f"sessions/{session.id}/seen")
        assert waiting.wait(60).state == "succeeded"
        reviews_pass(site, server)
        # One was enough.
        assert sorted((each.state, each.reason) for each in (first, second)) == [
            ("cancelled", "idle"),
            ("running", "idle"),
        ]


def test_an_unseen_warning_runs_out_and_survives_a_restart_of_the_controller(site):
    site.with_one_gpu(f'[pools.default]\n{TIMEOUT}idle_unseen_grace = "25s"')
    site.start_controller()
    server = site.lab()
    kernel, session = start(site, server, {"gpu": 1}, "forgotten")
    with kernel:
        waiting = site.client().submit(["true"], gpu=1)
        idle = eventually(lambda: session.info.idle)
        server.process.kill()  # Or its reconnecting would be traffic.
        site.kill_controller()
        site.start_controller()
        assert session.info.idle == idle
        assert waiting.wait(60).info.started_at >= idle.stops_after
        assert "after being idle" in session.message


WORK = {
    "a silent cell": "import time; time.sleep(600)",
    "an awaiting cell": "import asyncio; await asyncio.sleep(600)",
    "a busy child": "import subprocess; subprocess.Popen(['sh', '-c', 'while :; do :; done'])",
    "a thread that prints": (
        "import threading, time\n"
        "def chat():\n    while True: print('.', flush=True); time.sleep(0.2)\n"
        "threading.Thread(target=chat, daemon=True).start()"
    ),
}


def test_work_of_any_kind_is_never_idle_even_with_no_client(site):
    server = site.with_one_gpu(CLOCK).lab()
    sessions = {}
    for name, code in WORK.items():
        kernel, sessions[name] = start(site, server, {"pool": "clock"}, name)
        with kernel:
            kernel.send(code)
            kernel.until_status("busy")
    reviews_pass(site, server)
    assert {name: each.state for name, each in sessions.items()} == dict.fromkeys(WORK, "running")

    site.api("POST", f"sessions/{sessions['a silent cell'].id}/signal", {"signal": "SIGINT"})
    assert sessions["a silent cell"].wait(60).reason == "idle"


def test_a_cell_in_a_subshell_is_not_idle(site):
    server = site.with_one_gpu(CLOCK).lab()
    kernel, session = start(site, server, {"pool": "clock"}, "subshell")
    with kernel:
        request = kernel.send(
            "print('in', flush=True); import time; time.sleep(600)", kernel.new_subshell()
        )
        assert next(filter(None, kernel.outputs(request))).strip() == "in"
    reviews_pass(site, server)
    in_state(session, "running")


def test_gpu_work_is_not_idle(site, built_driver):
    driver = Driver(built_driver, site.folder / "driver")
    driver.set(0, busy=60)
    server = site.with_driver(driver, f"[nodes.here]\n{eager('default', 4)}{CLOCK}").lab()
    kernel, session = start(site, server, {"gpu": 1}, "training")
    with kernel:
        reviews_pass(site, server)
        assert session.state == "running"
        driver.set(0, busy=0)
        assert session.wait(60).reason == "idle"
