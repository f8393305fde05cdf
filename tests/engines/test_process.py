import asyncio
import json
import os
import shutil
import signal
import sys
import time
import venv
from contextlib import aclosing, suppress
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from aliquot.client import logging_out
from aliquot.engines.process.engine import ProcessEngine
from aliquot.engines.protocol import Cause, EngineContext, Program
from aliquot.model.config import ControllerConfig, NodeConfig
from aliquot.model.errors import InvalidInput
from aliquot.model.quantities import MiB
from aliquot.model.resources import NumaPolicy, Resources
from tests.engines.conformance import IDLE, TIERS, Bench, Conformance, greeter
from tests.support.waiting import eventually, is_gone

pytestmark = pytest.mark.anyio

# Each escapes in its own way: a new session with no parent, a cleared environment, a deaf ear.
ESCAPERS = f"""
(setsid sh -c 'echo $$; exec sleep 999' &)
env -i sh -c 'echo $$; exec sleep 999' &
sh -c 'trap "" TERM; echo $$; while :; do sleep 1; done' &
{IDLE}
"""


@pytest.fixture
def settings():
    return {}


@pytest.fixture
async def bench(tmp_path, settings):
    (tmp_path / "work").mkdir()
    config = ControllerConfig(stop_grace=1, **settings)

    async with greeter() as url:

        def make_engine(installation):
            nodes, state = {"here": NodeConfig()}, tmp_path / ("deep-" * 20)
            return ProcessEngine(
                EngineContext(
                    installation, nodes, config, tmp_path, state, url, default_tiers=TIERS
                )
            )

        bench = await Bench(make_engine, str(tmp_path / "work")).restart()
        bench.state = tmp_path / ("deep-" * 20)
        yield bench
        await bench.close()


class TestConformance(Conformance):
    pass


class TestWithoutCgroups:
    @pytest.fixture
    def settings(self):
        return {"cgroups": False}

    test_the_watchdog = Conformance.test_a_member_over_its_memory_is_ended_and_one_within_it_is_not

    async def test_memory_that_forked_workers_share_counts_once(self, bench):
        script = "import os, time; x = b'x' * (60 << 20); os.fork(); os.fork(); time.sleep(1)"
        ref = await bench.start([sys.executable, "-c", script], size=Resources(memory=120 * MiB))
        status = await bench.engine.watch(ref)
        assert (status.ending.cause, status.ending.exit_code) == (Cause.EXITED, 0)
        assert "watchdog" in status.limits["memory"].detail


def status_file(bench, ref):
    return bench.state / "members" / ref.id / "status.json"


def supervisor_of(bench, ref):
    return psutil.Process(json.loads(status_file(bench, ref).read_text())["pid"])


async def escapers(bench, script=ESCAPERS):
    ref = await bench.start(script)
    seen = b""
    async with aclosing(bench.engine.logs(ref, follow=True)) as pieces:
        while len(pids := [int(word) for word in seen.split() if word.isdigit()]) < 3:
            seen += (await anext(pieces)).data
    return ref, pids


async def test_stop_ends_the_whole_tree(bench):
    ref, pids = await escapers(bench)
    assert not any(map(is_gone, pids))
    await bench.engine.stop(ref, 0.3)
    assert all(map(is_gone, pids))


async def test_what_a_command_leaves_behind_ends_before_its_grant_does(bench):
    ref, pids = await escapers(bench, f"trap 'exit 0' USR1; {ESCAPERS}")
    main = next(p for p in supervisor_of(bench, ref).children() if "USR1" in " ".join(p.cmdline()))
    main.send_signal(signal.SIGUSR1)
    ending = (await bench.engine.watch(ref)).ending
    assert (ending.cause, ending.exit_code) == (Cause.EXITED, 0)
    assert all(map(is_gone, pids))


async def test_a_killed_supervisors_processes_are_found_and_no_others(bench):
    bystander = await bench.ready()
    ref, (daemon, _, deaf) = await escapers(bench, ESCAPERS.replace("env -i ", ""))
    supervisor_of(bench, ref).kill()
    assert (await bench.engine.watch(ref)).ending.cause is Cause.LOST
    assert is_gone(daemon)
    assert is_gone(deaf)
    assert (await bench.exec(bystander, "echo alive"))[1] == b"alive\n"


async def test_a_killed_supervisors_end_is_recorded_in_the_room_that_was_kept_for_it(bench):
    ref = await bench.ready()
    ballast = status_file(bench, ref).with_name("ballast")
    ballast.touch()  # As a container has.
    supervisor_of(bench, ref).kill()
    await bench.engine.watch(ref)
    assert not ballast.exists()


async def test_a_memory_tier_that_is_larger_than_the_node_is_refused(tmp_path):
    nodes = {"demo": NodeConfig(simulate="demo", cache=[{"tier": "memory", "capacity": "1TiB"}])}
    engine = ProcessEngine(EngineContext("us", nodes, ControllerConfig(), tmp_path, tmp_path, ""))
    with pytest.raises(InvalidInput, match="1 TiB leaves nothing of the 256 GiB that demo has"):
        await engine.probe()


async def test_a_shutdown_that_reaches_the_command_first_is_not_taken_for_its_failure(bench):
    for _ in range(5):  # The supervisor allows a second, which a busy machine may not keep to.
        ref = await bench.ready("echo ready; exec sleep 999")
        supervisor, began = supervisor_of(bench, ref), time.monotonic()
        (command,) = supervisor.children()
        command.terminate()
        eventually(lambda it=command: not it.is_running())
        with suppress(psutil.NoSuchProcess):
            supervisor.terminate()
        if time.monotonic() - began < 1:
            break
    assert (await bench.engine.watch(ref)).ending.cause is Cause.LOST


async def test_stop_ends_a_member_whose_folder_was_deleted(bench):
    ref = await bench.ready(f"echo $$; {IDLE}")
    pid = int((await bench.output(ref)).split()[0])
    shutil.rmtree(status_file(bench, ref).parent)
    await bench.engine.stop(ref, 1)
    assert is_gone(pid)


async def test_after_a_reboot_no_stored_process_id_is_trusted(bench):
    ref, innocent = await bench.ready(), await bench.ready()
    status = json.loads(status_file(bench, ref).read_text())
    await bench.engine.stop(ref, 0)
    status |= {"boot_id": "an earlier boot", "pid": supervisor_of(bench, innocent).pid}
    status_file(bench, ref).write_text(json.dumps(status))
    status_file(bench, ref).with_name("ports.json").write_text('{"web": 2')

    await bench.restart()
    assert (await bench.engine.stop(ref, 0)).ending.cause is Cause.REBOOTED
    assert (await bench.exec(innocent, "echo alive"))[1] == b"alive\n"


async def test_a_supervisor_is_not_in_the_controllers_tree_or_session(bench):
    supervisor = supervisor_of(bench, await bench.ready())
    eventually(lambda: psutil.Process() not in supervisor.parents())
    assert os.getsid(supervisor.pid) != os.getsid(0)


async def test_variables_are_neither_on_disk_nor_in_a_command_line(bench):
    ref = await bench.ready(program={"variables": {"TOKEN": "hunter2"}})
    supervisor = supervisor_of(bench, ref)
    assert "hunter2" not in str([p.cmdline() for p in (supervisor, *supervisor.children())])
    assert not any(b"hunter2" in f.read_bytes() for f in bench.state.rglob("*") if f.is_file())


async def test_the_controllers_own_variables_reach_no_member(bench, monkeypatch):
    monkeypatch.setenv("CONTROLLER_SECRET", "x")
    _, output = await bench.finish("env")
    assert b"CONTROLLER_SECRET" not in output
    assert b"PYTHONPATH" not in output


@pytest.mark.parametrize(
    ("policy", "shown"), [("prefer-single-node", "prefer"), ("interleave", "interleave")]
)
async def test_cpus_and_the_numa_memory_policy_are_really_set(bench, policy, shown):
    script = "grep Cpus_allowed_list /proc/self/status; head -1 /proc/self/numa_maps"
    spec = await bench.spec(script, size=Resources(cpu=1000, memory=64 * MiB))
    await bench.engine.start(
        replace(spec, grant=replace(spec.grant, numa_policy=NumaPolicy(policy)))
    )
    limits = (await bench.engine.watch(spec.ref)).limits
    words = (await bench.output(spec.ref)).decode().split()
    assert (limits["cpu"].enforced, words[1]) == (True, str(*spec.grant.cpus))
    # Container runtimes forbid the system call; then the session must say so.
    assert limits["numa"].enforced == (f"{shown}:{spec.grant.numa_nodes[0]}" in words)


async def test_a_cgroup_is_used_where_the_account_can_make_one_and_is_removed(bench):
    ref = await bench.ready(f"cat /proc/self/cgroup; {IDLE}", size=Resources(memory=64 * MiB))
    cgroup = json.loads(status_file(bench, ref).read_text())["cgroup"]
    status = await bench.engine.stop(ref, 0)
    is_inside = f"aliquot-{ref.id}".encode() in await bench.output(ref)
    assert is_inside == status.limits["memory"].detail.startswith("cgroup")
    assert is_inside or not os.access("/sys/fs/cgroup/memory", os.W_OK)
    assert not (cgroup and os.path.exists(cgroup))  # noqa: ASYNC240


class TestBoundedLogs:
    @pytest.fixture
    def settings(self):
        return {"log_limit": "1MiB"}

    async def test_endless_output_keeps_only_its_end(self, bench):
        _, output = await bench.finish("seq 2000000")
        assert sum(file.stat().st_size for file in bench.state.glob("logs/*/*")) <= MiB
        assert b"were dropped" in output[:100]
        assert output.endswith(b"\n2000000\n")


async def test_a_virtual_environment_is_activated(bench):
    venv.create(Path(bench.workdir, "env"))
    script = ["python", "-c", "import os, sys; print(sys.prefix, os.environ['VIRTUAL_ENV'])"]
    _, output = await bench.finish(script, program={"environment": "env"})
    assert output.decode().split() == [f"{bench.workdir}/env"] * 2


async def test_a_conda_environment_is_found_by_name_and_its_scripts_run(bench, tmp_path):
    prefix = tmp_path / "miniforge3/envs/vision"
    for folder in ("conda-meta", "etc/conda/activate.d"):
        (prefix / folder).mkdir(parents=True)
    (prefix / "etc/conda/activate.d/cuda.sh").write_text('export CUDA_HOME="$CONDA_PREFIX"')
    (prefix / "conda-meta/state").write_text('{"env_vars": {"DATA": "/data"}}')
    inherited = {"HOME": str(tmp_path), "PATH": os.defpath}
    program = {"environment": "vision", "inherited": inherited}
    _, output = await bench.finish('echo "$CUDA_HOME $DATA ${PATH%%:*}"', program=program)
    assert output.decode().split() == [str(prefix), "/data", f"{prefix}/bin"]

    with pytest.raises(InvalidInput, match="Did you mean 'vision'"):
        await bench.engine.check(Program(("true",), environment="vison", inherited=inherited))


async def test_a_killed_spawner_ends_no_member_and_is_replaced(bench):
    first = await bench.ready()
    (spawner := supervisor_of(bench, first).parent()).kill()
    await asyncio.to_thread(eventually, lambda: is_gone(spawner.pid))
    assert (await bench.finish("echo second"))[1] == b"second\n"
    assert (await bench.exec(first, "echo alive"))[1] == b"alive\n"


async def test_once_there_is_a_launcher_each_supervisor_goes_through_it(bench, monkeypatch):
    await bench.ready()
    for number in "12":
        monkeypatch.setattr(logging_out, "launcher", lambda n=number: ("env", f"SCOPE={n}"))
        supervisor = supervisor_of(bench, await bench.ready())
        assert supervisor.environ()["SCOPE"] == number
        eventually(lambda it=supervisor: psutil.Process() not in it.parents())
