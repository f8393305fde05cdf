import os
import signal
import socket

import pytest

from tests.support.ports import free_port


def test_probe_and_doctor_start_no_controller(site):
    machine = site.json("probe")
    assert {cpu for node in machine["numa_nodes"] for cpu in node["cpus"]} == os.sched_getaffinity(
        0
    )
    findings = site.json("doctor")
    limits = [
        each["detail"] for each in findings if each["check"] == "limits" and each["status"] == "ok"
    ]
    assert {"cpu", "memory", "time"} <= {detail.partition(":")[0] for detail in limits}
    assert not site.is_served()
    assert "No controller is running" in site.cli("shutdown").stderr


@pytest.mark.parametrize("command", ["ps", "lab", "serve"])
@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ('[pools.default]\nplacment = "pack"', "Did you mean 'placement'?"),
        ('[pools.default]\norder = "fifi"', "There is no order named 'fifi'. Did you mean 'fifo'?"),
    ],
)
def test_a_mistake_in_the_configuration_is_refused_at_once(site, command, text, hint):
    site.configure(text)
    result = site.cli(command, code=2)
    assert (hint in result.stderr, result.stderr.count("\n")) == (True, 1)
    assert not site.is_served()


def test_doctor_reports_a_bad_configuration_and_a_stale_one(site):
    site.start_controller()
    site.configure("[controller]\nstop_grace = 3")
    assert "Restart the controller to apply it" in site.cli("doctor").stdout
    site.configure("[nodes.a]\n[nodes.b]")
    with (site.home / "aliquot.toml").open("a") as file:
        file.write(f'\n[volumes.nas]\nurl = "{site.folder}/unmounted"')
    said = site.cli("doctor", code=1).stdout
    assert ("would grant it twice" in said, "Is its disk mounted" in said) == (True, True)


def test_a_client_with_a_url_never_starts_a_controller(site):
    result = site.cli("ps", env={"ALIQUOT_URL": f"http://127.0.0.1:{free_port()}"}, code=1)
    assert "Cannot reach the controller" in result.stderr
    assert not site.is_served()


def test_a_suspended_controller_is_named_and_not_waited_for(site):
    site.start_controller()
    os.kill(site.controller_pid(), signal.SIGSTOP)
    assert f"kill -CONT {site.controller_pid()}" in site.cli("ps", code=1).stderr


def test_serve_says_when_its_port_is_taken(site):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = site.cli("serve", "--port", taken.getsockname()[1], code=2)
    assert "--port" in result.stderr


def test_the_demo_has_its_own_state_and_says_when_it_is_used(site):
    site.serve("--demo")
    result = site.cli("run", "--gpu", "4", "--name", "trial", "true")
    assert "Using the demo" in result.stderr
    assert [node["name"] for node in site.json("nodes")] == ["demo-1", "demo-2"]
    assert site.json("ps", "--all", env={"ALIQUOT_DEMO": "0"}) == []
    assert [session["name"] for session in site.json("--demo", "ps", "--all")] == ["trial"]
