"""Foreign use, the backstop, faults, MPS and telemetry, on stand-in GPUs."""

import os
import pty
import signal
from contextlib import closing

import pytest

from aliquot.model.quantities import GiB, MiB
from aliquot.node.launch import confine
from tests.driver import uuid_of
from tests.support.site import pid_of, until_file
from tests.support.waiting import eventually, in_state, is_gone

UNCAPPED = ("env", "-u", "LD_PRELOAD")


def gpu(client, index=0):
    return client.nodes()[0].gpus[index]


def warned(session, reason):
    return eventually(lambda: (info := session.info).reason == reason and info)


def test_a_stray_program_takes_its_memory_and_is_shown_and_left_alone(gpu_site):
    stray = gpu_site.hold_outside(30 * 1024, "0", "--token=hunter2", "/private/train.py")
    client = gpu_site.start_controller()
    (use,) = gpu(client).foreign
    assert (use.command, use.pid, use.memory, use.share) == (
        "hold train.py",
        stray.pid,
        30 * GiB,
        0.75,
    )
    assert use.user == gpu_site.run("/usr/bin/id", "-un").stdout.strip()
    assert f"`hold train.py` (process {stray.pid}) with 30 GiB" in gpu_site.cli("nodes").stdout

    assert (
        in_state(gpu_site.hold(10 * 1024, gpu=0.25), "running").members[0].gpus[0].memory
        == 10 * GiB
    )
    waiting = gpu_site.hold(1024, gpu=0.5)
    assert (waiting.reason, use.summary in waiting.message) == ("insufficient-gpu", True)
    assert stray.poll() is None
    stray.kill()
    in_state(waiting, "running")


def test_a_desktop_blocks_nothing_and_shares_divide_what_remains(gpu_site):
    gpu_site.hold_outside(800)
    client = gpu_site.start_controller()
    assert (gpu(client).free, gpu(client).foreign[0].share) == (1, 0)
    assert client.preview(gpu=1).starts_now
    assert client.preview(gpu_memory="10GiB").gpus[0].share == 0.255
    quarters = [gpu_site.hold(10 * 1024 - 200, gpu=0.25) for _ in range(4)]
    assert all(map(pid_of, quarters))
    assert {each.info.members[0].gpus[0].memory for each in quarters} == {10 * GiB - 200 * MiB}


def test_use_is_not_counted_twice_where_the_driver_names_processes_that_we_cannot_see(gpu_site):
    gpu_site.driver.set(0, pid_offset=2**22)
    client = gpu_site.start_controller()
    pid_of(gpu_site.hold(10 * 1024, gpu=0.25))
    client.telemetry()
    assert (gpu(client).free, gpu(client).foreign) == (0.75, [])
    gpu_site.hold_outside(20 * 1024)
    eventually(lambda: gpu(client).free == 0.25)
    assert gpu(client).foreign[0].summary == "programs that cannot be identified"


def test_managed_memory_is_not_counted_twice(gpu_site):
    client = gpu_site.start_controller()
    pid_of(gpu_site.hold(1024, gpu=0.25))
    gpu_site.driver.set(0, unlisted=9 * GiB)  # The driver counts it for the device alone.
    assert client.telemetry()[0].gpus[0].memory_used == 10 * GiB
    assert (gpu(client).free, gpu(client).foreign) == (0.75, [])


def test_a_process_id_from_another_namespace_is_not_taken_for_a_members(gpu_site):
    client = gpu_site.start_controller()
    innocent = client.submit(until_file(gpu_site.work / "never"))
    stray = gpu_site.hold_outside(20 * 1024)
    gpu_site.driver.set(0, pid_offset=pid_of(innocent) - stray.pid)
    assert client.telemetry()[0].members[0].gpus == []
    assert (innocent.reason, gpu(client).free) == (None, 0.5)


def test_code_that_loads_into_a_full_share_is_no_reason_to_stop(gpu_site):
    client = gpu_site.start_controller()
    session = client.submit(["hold", "9700", "900"], gpu=0.25, env=gpu_site.driver.variables())
    pid_of(session)
    assert client.telemetry()[0].members[0].gpus[0].memory > 10.8 * GiB
    assert session.reason is None


def test_a_share_too_small_to_use_says_so(gpu_site):
    assert "is only 409." in gpu_site.cli("run", "--gpu", "0.01", "true").stderr


def test_a_member_that_evades_the_cap_is_warned_and_then_stopped(gpu_site):
    gpu_site.with_driver(gpu_site.driver, "overuse_grace = 8").start_controller()
    neighbour = gpu_site.hold(10 * 1024, gpu=0.25)
    command = ["run", "--name", "greedy", "--gpu", "0.25", "--", *UNCAPPED, "hold", 20 * 1024 - 512]
    result = gpu_site.cli(*command, code=143)
    assert result.stderr.splitlines() == [
        "aliquot: Warning: It uses 20 GiB of GPU 0, where its share is 0.25, or 10 GiB. "
        "Free that within 8s, or it will be stopped.",
        "aliquot: greedy failed (over-share). It used 20 GiB of GPU 0, where its share is 0.25, "
        "or 10 GiB, and was still over after 8s. Ask for more.",
    ]
    assert is_gone(int(result.stdout.split()[1]))
    assert (neighbour.state, neighbour.reason) == ("running", None)


def test_the_excess_is_granted_to_nobody_and_freeing_it_lifts_the_warning(gpu_site):
    client = gpu_site.start_controller()
    greedy = gpu_site.hold(20 * 1024, *UNCAPPED, gpu=0.25)
    warned(greedy, "over-share")
    assert (gpu(client).free, gpu(client).foreign[0].kind) == (0.5, "excess")
    os.kill(pid_of(greedy), signal.SIGUSR1)
    assert warned(greedy, None).state == "running"
    assert [entry.event for entry in greedy.history()][-2:] == ["warned", "warning-lifted"]
    assert gpu(client).free == 0.75


def test_a_session_without_a_share_is_warned_off_the_gpu(gpu_site):
    gpu_site.start_controller()
    trespasser = gpu_site.hold(2048, "env", "-u", "CUDA_VISIBLE_DEVICES")
    assert "2 GiB of GPU 0, of which it has no share" in warned(trespasser, "over-share").message


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ({"error": 15}, "it has fallen off the bus"),
        ({"recovery_action": 1}, "the driver asks for it to be reset"),
        ({"remapping_failed": 1}, "it has faulty memory that could not be remapped"),
    ],
)
def test_a_failed_gpu_is_out_of_service_until_it_is_mended(gpu_site, fault, reason):
    gpu_site.driver.add(1)
    gpu_site.driver.set(None, count=2)
    client = gpu_site.start_controller()
    running = gpu_site.hold(1024, gpu=0.25)
    pid_of(running)
    gpu_site.driver.set(0, **fault)
    assert reason in warned(running, "gpu-out-of-service").message
    assert (gpu(client).free, gpu(client).out_of_service) == (0, reason)
    running.stop()

    both = gpu_site.hold(1024, gpu=2)
    assert (both.reason, reason in both.message) == ("gpu-out-of-service", True)
    later = gpu_site.hold(1024, gpu=0.25)  # What waits for a repair holds nobody up.
    assert in_state(later, "running").members[0].gpus[0].index == 1
    later.stop()
    gpu_site.driver.set(0, **dict.fromkeys(fault))
    in_state(both, "running")


def test_a_vanished_gpu_is_out_of_service(gpu_site):
    client = gpu_site.start_controller()
    gpu_site.driver.set(0, error=2, uuid=None)
    eventually(lambda: gpu(client).out_of_service == "the driver no longer finds it")
    assert "out of service: the driver no longer finds it" in gpu_site.cli("nodes").stdout


def test_a_driver_that_hangs_stalls_neither_the_queue_nor_a_shutdown(gpu_site):
    server = gpu_site.serve()
    client = gpu_site.client()
    gpu_site.driver.set(None, hangs=1)
    assert client.submit(["true"]).wait().state == "succeeded"
    assert "has not answered" in eventually(lambda: gpu(client).out_of_service)
    assert server.end() == 0


def test_a_preload_that_does_not_load_is_not_reported_as_enforced():
    job = {"cpus": (), "numa_nodes": (), "preload": __file__, "env": {}}
    enforced, detail = confine(job)["gpu_memory"]
    assert (enforced, "gpucap does not load" in detail, job["env"]) == (False, True, {})


def test_telemetry_and_top(gpu_site):
    gpu_site.driver.set(0, busy=80, milliwatts=215_000, degrees=61)
    gpu_site.driver.add(1, memory=None, pid_offset=None)
    gpu_site.driver.set(None, count=2)
    client = gpu_site.start_controller()
    train = gpu_site.hold(3 * 1024, gpu=0.25, name="train")
    writing = 'while :; do dd if=/dev/zero of="$0" bs=1M count=4 conv=fsync status=none; done'
    writer = client.submit(["sh", "-c", writing, gpu_site.work / "scratch"], name="writer")
    gpu_site.hold_outside(2048)
    pid_of(train)

    (node,) = eventually(
        lambda: [n for n in client.telemetry() if len(n.members) == 2 and n.members[1].cpu]
    )
    assert [tuple(dict(each).values())[1:] for each in node.gpus] == [
        (5 * GiB, 0.8, 215, 61),
        (None,) * 4,
    ]
    of_train, of_writer = node.members
    assert (of_train.session_id, of_writer.session_id) == (train.id, writer.id)
    assert [dict(each) for each in of_train.gpus] == [
        {"uuid": uuid_of(0), "memory": 3 * GiB, "utilisation": 0.4}
    ]
    assert (of_writer.gpus, of_writer.write_rate is not None) == ([], True)

    lines = [" ".join(line.split()) for line in gpu_site.cli("top").stdout.splitlines()]
    assert lines[1].endswith("0 5 GiB of 40 GiB 80% 215 W 61 C 0.7 NVIDIA A100-SXM4-40GB")
    assert lines[2].endswith("1 - - - - 1 NVIDIA A100-SXM4-40GB")
    assert " 0 0.25 3 GiB of 10 GiB 40% " in lines[5]
    assert (lines[5][-5:], lines[6][-6:]) == ("train", "writer")
    assert " 0 0.05 2 GiB " in lines[7]
    assert gpu_site.json("top")[0]["gpus"][0]["power"] == 215


def test_top_on_a_terminal_keeps_up_until_ctrl_c(site):
    client = site.with_one_gpu().start_controller()
    ours, theirs = pty.openpty()
    top = site.spawn("aliquot", "top", stdout=theirs, env={"COLUMNS": "160", "LINES": "20"})
    os.close(theirs)
    with closing(open(ours, "rb", buffering=0)) as terminal:

        def read_until(text, seen=b""):
            while text not in seen:
                seen += terminal.read(4096)
            return seen

        assert b"box (simulated)  0    - of 40 GiB  -" in read_until(b"Nothing is running")
        client.submit(until_file(site.work / "never"), name="newcomer", gpu=0.5)
        read_until(b"newcomer")
        top.send_signal(signal.SIGINT)
        read_until(b"\x1b[?1049l")  # The screen is given back.
        assert (top.wait(), top.stderr.read()) == (130, "")


MPS = "[pools.default]\nmps = true"
SHOW_MPS = 'echo "pid $$ $CUDA_MPS_ACTIVE_THREAD_PERCENTAGE $CUDA_MPS_PIPE_DIRECTORY"; exec "$@"'


def test_shares_of_a_device_use_one_mps_daemon_while_any_of_them_runs(gpu_site):
    client = gpu_site.with_driver(gpu_site.driver, MPS).start_controller()
    first, second = (gpu_site.hold(1024, "sh", "-c", SHOW_MPS, "-", gpu=g) for g in (0.25, 0.333))
    (_, _, part, daemon), (_, _, other_part, other) = (
        eventually(session.logs).split()[:4] for session in (first, second)
    )
    assert (part, other_part, daemon) == ("25", "33", other)
    assert in_state(first, "running").members[0].limits["gpu_compute"].enforced
    with open(f"{daemon}/control") as control:
        assert control.read() == f"{uuid_of(0)}\n"

    gpu_site.kill_controller()
    gpu_site.start_controller()
    first.stop()
    client.telemetry()
    assert (os.path.exists(f"{daemon}/control"), second.reason) == (True, None)
    escaped = gpu_site.hold(1024, "env", "-u", "CUDA_MPS_PIPE_DIRECTORY", gpu=0.25)
    assert "compute is not limited" in warned(escaped, "mps-absent").message
    second.stop()
    escaped.stop()
    assert not os.path.exists(daemon)
    assert (
        gpu_site.cli("run", "--gpu", "1", "sh", "-c", "echo [$CUDA_MPS_PIPE_DIRECTORY]").stdout
        == "[]\n"
    )


def test_a_session_whose_mps_daemon_does_not_start_runs_and_says_so(gpu_site):
    gpu_site.with_driver(gpu_site.driver, MPS).start_controller()
    gpu_site.driver.set(None, mps_fails=1)
    session = gpu_site.hold(1024, gpu=0.25)
    limit = in_state(session, "running").members[0].limits["gpu_compute"]
    assert (limit.enforced, "did not start: No compatible device" in limit.detail) == (False, True)
    session.stop()


def limits_by_doctor(site, **options):
    findings = [each for each in site.json("doctor", **options) if each["check"] == "limits"]
    return {each["detail"].partition(":")[0]: (each["status"], each["detail"]) for each in findings}


def test_doctor_tries_the_cap_on_the_device(gpu_site):
    limits = limits_by_doctor(gpu_site.with_driver(gpu_site.driver, MPS))
    assert {limits[name][0] for name in ("gpu", "gpu_memory", "gpu_compute", "gpu_backstop")} == {
        "ok"
    }
    assert "saw GPU 0 as 1.51 GiB, and was refused more" in limits["gpu_memory"][1]
    assert not list((gpu_site.driver.folder / "claims").iterdir())

    gpu_site.driver.set(0, pid_offset=2**22)
    limits = limits_by_doctor(gpu_site.with_driver(gpu_site.driver))
    assert (limits["gpu_compute"][0], limits["gpu_backstop"][0]) == ("warning", "warning")


def test_doctor_disturbs_nobody_and_reports_a_trial_that_fails(gpu_site):
    gpu_site.start_controller()
    whole = gpu_site.hold(1024, gpu=1)
    pid_of(whole)
    assert "not tried" in limits_by_doctor(gpu_site)["gpu_memory"][1]
    whole.stop()
    (gpu_site.driver.folder / "libcuda.so.1").write_text("")
    assert limits_by_doctor(gpu_site, code=1)["gpu_memory"][0] == "error"
