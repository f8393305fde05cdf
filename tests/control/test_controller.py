"""The real controller and the real process engine in this process, with faults injected."""

import asyncio
import json
import time
from contextlib import aclosing
from dataclasses import replace

import pytest

from aliquot.control import feed, runner, scheduler
from aliquot.control.access import Principal
from aliquot.control.lifecycle import Released, StopRequested
from aliquot.db.store import Store
from aliquot.engines.process.engine import ProcessEngine
from aliquot.engines.protocol import EngineError
from aliquot.model.errors import Unavailable
from aliquot.model.requests import ArrayRequest
from aliquot.model.states import Reason
from aliquot.model.team_requests import UserRequest
from tests.support.controllers import ME, MEMBER, home_of, running_in, submit, until
from tests.support.site import until_file

pytestmark = pytest.mark.anyio


@pytest.fixture
def home(site):
    return home_of(site)


@pytest.fixture
def forever(site):
    return until_file(site.work / "never")


async def free_gpu(controller):
    return next(await controller.nodes()).gpus[0].free


async def hang(*_arguments, **_options):
    await asyncio.Event().wait()


async def test_a_crash_between_the_commit_and_the_start_still_starts_it_once(
    home, site, monkeypatch
):
    with monkeypatch.context() as fault:
        fault.setattr(ProcessEngine, "start", hang)
        async with running_in(home) as controller:
            job = await submit(controller, ["sh", "-c", "echo ran >> log"], workdir=str(site.work))
    async with running_in(home) as controller:
        await until(controller, job, state="succeeded")
    assert (site.work / "log").read_text() == "ran\n"


async def test_a_crash_between_the_start_and_its_commit_does_not_start_it_again(
    home, site, monkeypatch
):
    start, started = ProcessEngine.start, asyncio.Event()

    async def start_and_hang(engine, spec):
        await start(engine, spec)
        await engine.watch(spec.ref)
        started.set()
        await hang()

    with monkeypatch.context() as fault:
        fault.setattr(ProcessEngine, "start", start_and_hang)
        async with running_in(home) as controller:
            job = await submit(
                controller, ["sh", "-c", "echo ran >> log; exit 4"], workdir=str(site.work)
            )
            await started.wait()
    async with running_in(home) as controller:
        assert controller.sessions.get(job).exit_code == 4
    assert (site.work / "log").read_text() == "ran\n"


async def test_a_start_that_hangs_can_be_stopped_and_has_a_deadline(
    home, site, forever, monkeypatch
):
    site.with_one_gpu("[controller]\nstart_timeout = 1")
    monkeypatch.setattr(ProcessEngine, "start", hang)
    async with running_in(home) as controller:
        left, stopped = [await submit(controller, forever, gpu=0.5) for _ in range(2)]
        controller.stop(ME, controller.sessions.get(stopped))
        await until(controller, stopped, state="cancelled")
        await until(controller, left, state="failed", reason="start-timeout")
        assert await free_gpu(controller) == 1


async def test_a_grant_is_held_until_the_processes_are_known_to_be_gone(home, forever, monkeypatch):
    async def unreachable(*_arguments):
        raise EngineError("The node does not answer.")

    async with running_in(home) as controller:
        first, second = [await submit(controller, forever, gpu=1) for _ in range(2)]
        await until(controller, first, state="running")
        with monkeypatch.context() as fault:
            fault.setattr(ProcessEngine, "stop", unreachable)
            controller.stop(ME, controller.sessions.get(first))
            record = await until(controller, first, phase="overdue")
            assert "keeps its grant" in controller.bulletin.session(ME, record).message
            assert controller.sessions.get(second).state == "queued"
        await until(controller, first, state="cancelled")
        await until(controller, second, state="running")


async def test_an_end_that_cannot_be_stored_is_stored_later(home, monkeypatch):
    save, failures = Store.save, []

    def save_or_fail(store, before, after, event, now):
        if event in ("exited", "released") and event not in failures:
            failures.append(event)
            raise Unavailable("The disk is full.")
        return save(store, before, after, event, now)

    monkeypatch.setattr(Store, "save", save_or_fail)
    async with running_in(home) as controller:
        await until(
            controller,
            await submit(controller, ["sh", "-c", "exit 9"]),
            state="failed",
            exit_code=9,
        )
    assert failures == ["exited", "released"]


async def test_a_submission_that_cannot_be_stored_leaves_no_secret(home, monkeypatch):
    def full(*_arguments):
        raise Unavailable("The disk is full.")

    monkeypatch.setattr(Store, "add", full)
    async with running_in(home) as controller:
        with pytest.raises(Unavailable):
            await submit(controller, ["true"], secrets={"KEY": "hunter2"})
    assert list((home.state / "secrets").iterdir()) == []


async def test_a_member_without_a_grant_is_removed(home, forever, monkeypatch):
    async with running_in(home) as controller:
        job = await submit(controller, forever)
        await until(controller, job, state="running")
        controller.sessions.apply(job, StopRequested(Reason.STOPPED, ""))
        controller.sessions.apply(job, Released(None))  # As a restored backup would have it.

    removed, teardown = asyncio.Event(), ProcessEngine.teardown

    async def tear_down_and_tell(engine, members):
        await teardown(engine, members)
        removed.set()

    monkeypatch.setattr(ProcessEngine, "teardown", tear_down_and_tell)
    async with running_in(home) as controller:
        await removed.wait()
        assert await controller.inventory.engines["process"].members() == []


async def test_a_broken_plugin_becomes_the_reason_for_waiting(home):
    def broken(*_arguments):
        raise ZeroDivisionError

    async with running_in(home) as controller:
        policies = controller.inventory.policies
        policies["default"] = replace(policies["default"], order=broken)
        record = controller.sessions.get(await submit(controller, ["true"]))
        assert (record.state, record.reason) == ("queued", "unschedulable")
        assert "ZeroDivisionError" in record.message


async def test_sessions_outlive_a_change_of_nodes(home, site, forever):
    async with running_in(home) as controller:
        running, waiting = [await submit(controller, forever, gpu=1) for _ in range(2)]
        await until(controller, running, state="running")
    site.configure('[pools.other]\n[nodes.new]\nsimulate = "demo"\npool = "other"')
    async with running_in(home) as controller:
        assert controller.sessions.get(waiting).reason == "unschedulable"
        controller.stop(ME, controller.sessions.get(running))
        await until(controller, running, state="cancelled", exit_code=143)


async def test_a_pools_defaults_follow_the_share_unless_the_request_says(home, site, forever):
    site.with_one_gpu('[pools.default]\ncpu_per_gpu = 4\nmemory_per_gpu = "8GiB"')
    async with running_in(home) as controller:
        sizes = [{"gpu": 0.25}, {"gpu_memory": "20GiB", "cpu": 0}, {}]
        grants = [
            controller.sessions.get(await submit(controller, forever, **s)).members[0].grant
            for s in sizes
        ]
    assert [(grant.cpu, grant.memory >> 30) for grant in grants] == [(1000, 2), (0, 4), (0, 0)]


async def test_a_kernel_that_exits_and_is_not_restarted_gives_its_grant_back(home, monkeypatch):
    monkeypatch.setitem(runner._RESTART_WINDOWS, "kernel", 0.1)
    script = """
import json, socket, sys
server = socket.create_server(("127.0.0.1", json.load(open(sys.argv[1]))["shell_port"]))
server.accept()
sys.exit("Its last words.")
"""
    fields = {"kind": "kernel", "kernel": {"id": "k", "connection": {"key": "k"}}, "gpu": 1}
    async with running_in(home) as controller:
        kernel = await submit(controller, ["python3", "-c", script, "{connection_file}"], **fields)
        record = await until(controller, kernel, state="failed")
        assert record.message == "The kernel exited with code 1.\nIts last words."
        assert await free_gpu(controller) == 1


async def test_fair_share_remembers_past_use_through_a_restart(site, home, forever):
    site.with_one_gpu('[pools.default]\norder = "fair-share"\n[team]\ntrust_everyone = true')
    heavy, light = (Principal(name, "key", projects=MEMBER) for name in ("heavy", "light"))
    async with running_in(home) as controller:
        for each in (heavy, light):
            controller.administration.add_user(ME, UserRequest(name=each.name))
        await until(controller, await submit(controller, ["true"], heavy, gpu=1), state="succeeded")
    async with running_in(home) as controller:
        await submit(controller, forever, gpu=1)
        waiting = [await submit(controller, forever, who, gpu=1) for who in (heavy, light)]
        assert [
            controller.bulletin.session(ME, controller.sessions.get(each)).position
            for each in waiting
        ] == [
            2,
            1,
        ]


async def test_a_plan_is_committed_whole_or_not_at_all(home, forever, monkeypatch):
    async with running_in(home) as controller:
        save, saved = Store.save, []

        def fail_the_second(*arguments):
            if len(saved) == 1:
                raise Unavailable("The disk is full.")
            saved.append(save(*arguments))
            return saved[-1]

        monkeypatch.setattr(Store, "save", fail_the_second)
        await controller.submissions.submit(
            ME, ArrayRequest(command=forever, gpu=0.5, array=[0, 1])
        )
        stored = controller.sessions.store.unfinished()
        assert (len(saved), [(each.state, each.members) for each in stored]) == (
            1,
            [("queued", ())] * 2,
        )
        assert await free_gpu(controller) == 1


async def test_a_call_that_an_engine_cancels_is_made_again(home, monkeypatch):
    async def cancelled_once(*_arguments):
        monkeypatch.setattr(ProcessEngine, "watch", real)
        raise asyncio.CancelledError

    real = ProcessEngine.watch
    monkeypatch.setattr(ProcessEngine, "watch", cancelled_once)
    async with running_in(home) as controller:
        await until(controller, await submit(controller, ["sleep", "0.2"]), state="succeeded")


async def test_progress_that_cannot_be_stored_fails_nothing(home, monkeypatch):
    def save(store, before, after, event, now, real=Store.save):
        if event == "pulling":
            raise Unavailable("The disk is full.")
        return real(store, before, after, event, now)

    async def pull(_engine, _spec, progress):
        progress("Half is there.")

    monkeypatch.setattr(Store, "save", save)
    monkeypatch.setattr(ProcessEngine, "ready", pull)
    async with running_in(home) as controller:
        await until(controller, await submit(controller, ["true"]), state="succeeded")


async def test_a_clock_that_is_set_back_makes_no_negative_bill(home, forever, monkeypatch):
    async with running_in(home) as controller:
        record = await until(controller, await submit(controller, forever), state="running")
        monkeypatch.setattr(time, "time", lambda real=time.time: real() - 3600)
        controller.stop(ME, record)
        await until(controller, record.id, state="cancelled")
        (held,) = controller.sessions.store.grants_since(0)
        assert held.released_at == held.granted_at


async def test_a_listener_hears_of_a_change_before_the_rest_of_the_moved_places(home, tmp_path):
    async with running_in(home) as controller:
        command = until_file(tmp_path / "never")
        holder, first, *others = [await submit(controller, command, gpu=1) for _ in range(6)]
        await until(controller, holder, state="running")
        events = controller.events(ME, None, None, hold=False, telemetry=False)
        async with aclosing(events):
            await anext(events)
            controller.sessions.apply(first, StopRequested(Reason.STOPPED, "Stopped."))
            while (moved := json.loads(await anext(events)))["change"]:
                pass
            assert (moved["session"]["id"], moved["session"]["position"]) == (others[0], 1)
            late = await submit(controller, command, gpu=1)
            assert json.loads(await anext(events))["session"]["id"] == late


async def test_a_newcomer_that_is_pushed_out_of_the_front_is_not_left_in_it(
    home, tmp_path, monkeypatch
):
    for module in (scheduler, feed):
        monkeypatch.setattr(module, "FRONT", 2)
    async with running_in(home) as controller:
        command = until_file(tmp_path / "never")
        await until(controller, await submit(controller, command, gpu=1), state="running")
        events = controller.events(ME, None, None, hold=False, telemetry=False)
        async with aclosing(events), asyncio.timeout(30):
            await anext(events)
            late = await submit(controller, command, gpu=1)
            while (event := json.loads(await anext(events)))["id"] < controller.sessions.last_id:
                pass
            assert event["session"]["position"] == 1
            for _ in range(2):
                await submit(controller, command, gpu=1, priority=1)
            while (told := json.loads(await anext(events))["session"])["id"] != late:
                pass
            assert told["position"] == 3
