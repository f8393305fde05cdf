"""One seed's story: people use a controller while everything goes wrong, and then it all stops."""

import asyncio
import json
import logging
import random
import secrets
import shutil
import time
from collections import Counter
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from functools import partial
from unittest.mock import patch

from aliquot.engines.protocol import Cause
from aliquot.model.errors import AliquotError, Conflict, InvalidInput, NotFound, Unavailable
from aliquot.model.requests import ArrayRequest, SessionRequest
from aliquot.model.team_requests import UserRequest
from tests.faults import rules
from tests.faults.clock import Clock
from tests.faults.engine import OUTPUT
from tests.faults.machine import Machine
from tests.faults.world import World

_TROUBLED_SECONDS = 40
_TIME_TO_SETTLE = 900
_QUOTA = {"ann": 1000}
_CONFIGURATION = """
[controller]
start_timeout = 20
stop_grace = 3
node_grace = 8
[pools.default]
image = "image"
order = "{order}"
preempt_grace = 2
"""


class _Alarms(logging.Handler):
    """The controller may log a fault that was injected, and nothing else."""

    def __init__(self, wrongs):
        super().__init__()
        self._wrongs = wrongs

    def emit(self, record):
        error = record.exc_info and record.exc_info[1]
        if rules.SECRET in record.getMessage() or (
            error and not isinstance(error, AliquotError | asyncio.CancelledError)
        ):
            self._wrongs.append(self.format(record))


class Story:
    def __init__(self, seed, folder):
        self.chance, self.clock = random.Random(seed), Clock()
        self.world = World(self.chance, self.clock)
        self.machine = Machine(folder, self.world, lambda told: self.world.wrongs.append(told))
        self.counts, self.steps = Counter(), []
        """What happened how often; and in which order."""
        self._requests, self._ids = {}, {}
        """Each by idempotency key."""
        self._origins = {}
        self._told, self._heard, self._cursor = {}, {}, None
        self._crash_rate = self.chance.choice([0, 0.0005, 0.002, 0.005])
        self._since, self._checked, self._is_calm = {}, None, False
        self._writable_since, self._latest_offset = 0, self.clock.offset

    def run(self):
        with ExitStack() as parts:
            self._set_up(parts)
            self._plan()
            self._boot()
            ends = self.clock.elapsed + _TROUBLED_SECONDS + _TIME_TO_SETTLE
            while not self._is_over():
                assert self.clock.elapsed < ends, f"It never settles: {self._unsettled()}"
                self._step()
            controller = self.machine.controller
            rules.check_the_end(controller, self.world)
            assert len(controller.sessions.store.latest(1000)) == sum(map(len, self._ids.values()))
            self.counts.update(entry.event for entry in controller.sessions.store.history())
        return self

    def _set_up(self, parts):
        home, world = self.machine.home, self.world
        shutil.rmtree(home.folder, ignore_errors=True)
        home.create()
        order = self.chance.choice(["fifo", "drf", "fair-share"])
        nodes = "".join(f'[nodes.{name}]\nengine = "faulty"\n' for name in world.nodes)
        home.config_file.write_text(_CONFIGURATION.format(order=order) + nodes)
        for target, name, value in (
            (time, "time", self.clock.time),
            (time, "monotonic", self.clock.monotonic),
            (time, "perf_counter", self.clock.monotonic),
            (secrets, "token_hex", lambda size: self.chance.randbytes(size).hex()),
            (logging.getLogger("aliquot"), "handlers", [_Alarms(world.wrongs)]),
            (logging.getLogger("aliquot"), "propagate", False),
        ):
            parts.enter_context(patch.object(target, name, value))
        parts.enter_context(self.machine)

        def has_kept_output(ref):
            file = home.state / f"outputs/{ref.session}/{ref.attempt}/{ref.host}/{OUTPUT}"
            return file.exists() and file.read_bytes() == world.outputs[ref]

        world.has_kept_output = has_kept_output

    # What happens

    def _plan(self):
        acts = {self._submit: 6, self._stop: 1, self._restart: 0.7, self._drain: 0.3}
        faults = {self._kill: 1, self._cut_off: 1, self._fill_disk: 0.6, self._jump: 0.6}
        faults[partial(self._crash, loses_power=False)] = 0.5
        for weights, most in ((acts, 12), (faults, 6)):
            count = self.chance.randint(most // 3, most)
            for act in self.chance.choices([*weights], [*weights.values()], k=count):
                self.world.later(self.chance.uniform(0, _TROUBLED_SECONDS), act)
        self.world.later(_TROUBLED_SECONDS + 1, self._calm_down)

    def _note(self, what):
        self.counts[what] += 1
        self.steps.append((self.clock.elapsed, what))

    def _submit(self):
        pick, key = self.chance.choice, f"key{len(self._requests)}"
        fields = {
            "command": ["run", pick(["0", "1", "5", "15"]), pick("00001")],
            "gpu": pick([0, 0.25, 0.5, 1, 1, 2]),
            "cpu": pick([0, 1, 3]),
            "members": pick([1, 1, 1, 2]),
            "retries": pick([0, 0, 2]),
            "priority": pick([0, 0, 5]),
            "preemptible": pick([False, True]),
            "time_limit": pick([None, None, 10]),
            "secrets": {"KEY": rules.SECRET},
            "idempotency_key": key,
        }
        soon = datetime.fromtimestamp(self.clock.time() + 9, UTC)
        earlier = list(self._told)[-1:]
        attended = {"kind": "interactive", "grace": 20, "retries": 0, "preemptible": False}
        array = {"array": [0, 1, 2], "array_limit": pick([None, 1])}
        fields |= pick([{}, {}, {"after": earlier}, {"start_at": soon}, attended, array])
        request = (ArrayRequest if "array" in fields else SessionRequest)(**fields)
        self._requests[key] = pick([None, "ann"]), request, (fields["gpu"], fields["cpu"])
        self._ask(partial(self._send, key))

    async def _send(self, key, controller):
        """Again and again until it is answered, as a client does."""
        user, request, size = self._requests[key]
        while key not in self._ids:
            try:
                if user and user not in controller.team.users:
                    joining = UserRequest(name=user, quota={"gpu": _QUOTA[user] / 1000})
                    controller.administration.add_user(self._as(controller), joining)
                records = await controller.submissions.submit(self._as(controller, user), request)
                await self._answer(controller, records)
            except Unavailable:
                await asyncio.sleep(2)
            except AliquotError:
                self._ids[key] = []
            else:
                self._ids[key] = [record.id for record in records]
                origin = user or controller.team.owner, *size
                self._origins |= dict.fromkeys(self._ids[key], origin)

    def _as(self, controller, user=None):
        return controller.authentication.principal_of(user or controller.team.owner)

    async def _answer(self, controller, records, **more):
        """As the API's handlers do."""
        views = [controller.bulletin.whole_session(each).model_dump() | more for each in records]
        await controller.database.flush()
        for view in views:
            if not self._told.get(view["id"], {}).get("was_stopped"):
                self._told[view["id"]] = view

    def _ask(self, work):
        """It is lost if no controller runs."""

        async def asking(controller):
            with suppress(Unavailable, Conflict, NotFound, InvalidInput):
                await work(controller)

        if controller := self.machine.controller:
            self.machine.loop.create_task(asking(controller))

    def _any_session(self, controller):
        return controller.sessions.get(self.chance.choice(list(controller.sessions.live) or [""]))

    def _stop(self):
        async def stop(controller):
            records = controller.stop(self._as(controller), self._any_session(controller))
            await self._answer(controller, records, was_stopped=True)

        self._ask(stop)

    def _restart(self):
        async def restart(controller):
            attended = [r for r in controller.sessions.live.values() if r.spec.kind.is_attended]
            await self._answer(controller, [controller.restart(r, r.run) for r in attended[:1]])

        self._ask(restart)

    def _drain(self):
        async def drain(controller):
            controller.set_drained(self.chance.choice(list(self.world.nodes)), True)

        self._ask(drain)

    def _kill(self):
        for member in self.chance.sample(alive := self.world.alive(), min(1, len(alive))):
            self._note("kill")
            self.world.end(member, self.chance.choice([Cause.LOST, Cause.OOM]), 137)

    def _cut_off(self):
        self._note("partition")
        self.world.set_connected(name := self.chance.choice(list(self.world.nodes)), False)
        self.world.later(self.chance.choice([2, 20]), partial(self.world.set_connected, name, True))

    def _fill_disk(self):
        self._note("full disk")
        self.machine.is_full = True
        self.world.later(self.chance.choice([0.5, 10]), self._free_disk)

    def _free_disk(self):
        if self.machine.is_full:
            self.machine.is_full, self._writable_since = False, self.clock.elapsed

    def _jump(self):
        self._note("clock jump")
        self.clock.offset += self.chance.choice([-86400, -60, 60, 86400])
        self._latest_offset = max(self._latest_offset, self.clock.offset)

    def _crash(self, *, loses_power):
        if self.machine.loop:
            self._note("power cut" if loses_power else "crash")
            self.machine.crash(loses_power=loses_power)
            self.world.later(self.chance.choice([0, 1, 12]), self._boot)

    def _calm_down(self):
        self._is_calm, self._crash_rate, self.world.fault_rate = True, 0, 0
        self.clock.offset = self._latest_offset  # Or a start time could be a day away.
        self._ask(self._resume_nodes)

    async def _resume_nodes(self, controller):
        while self.machine.is_full:  # noqa: ASYNC110
            await asyncio.sleep(1)
        for name in self.world.nodes:
            controller.set_drained(name, False)

    def _boot(self):
        async def serve(controller):
            for key in self._requests:
                self._ask(partial(self._send, key))
            if self._is_calm:
                self._ask(self._resume_nodes)
            caller = self._as(controller)
            async for text in controller.events(
                caller, self._cursor, None, hold=False, telemetry=False
            ):
                event = json.loads(text)
                assert rules.SECRET not in text, "rule 10"
                assert event["id"] >= (self._cursor or 0), "rule 4: an event was taken back"
                self._cursor = event["id"]
                for view in event.get("sessions") or filter(None, [event.get("session")]):
                    self._heard[view["id"]] = view

        self._since = {}
        self.machine.boot(serve)

    # Stepping and checking

    def _step(self):
        world, loop = self.world, self.machine.loop
        if world.agenda.next_time() <= self.clock.elapsed:
            world.agenda.pop()()
        elif loop and loop.step():
            self.counts["steps"] += 1
        else:
            self._check_at_rest()
            due = loop.timers.next_time() if loop else float("inf")
            self.clock.elapsed = min(due, world.agenda.next_time())
            return
        self._check()
        if self.chance.random() < self._crash_rate:
            self._crash(loses_power=self.chance.random() < 0.5)

    def _check(self):
        assert not self.world.wrongs, self.world.wrongs
        if self.machine.loop and self.machine.life.done():
            with suppress(Unavailable):  # It cannot start on a full disk.
                self.machine.life.result()
            assert self.machine.is_full or self._writable_since > self.clock.elapsed - 1
            self.machine.crash()
            self.world.later(2, self._boot)
        if controller := self.machine.controller:
            state = controller, controller.sessions.last_id, self.world.version
            if state != self._checked:  # Or all that the rules look at is as it was.
                self._checked = state
                rules.check_grants(controller, self.world, _QUOTA)
                rules.check_reports(controller, self.world, self._origins)
                rules.check_promises(controller, self._told)
                rules.check_promises(controller, self._heard)

    def _check_at_rest(self):
        if not (controller := self.machine.controller) or self.machine.is_full:
            return
        now, live = self.clock.elapsed, controller.sessions.live
        for record in live.values():
            if self._since.get(record.id, [None])[0] is not record:
                self._since[record.id] = record, now
        # After a full disk, tries come at most thirty seconds apart.
        if now > self._writable_since + 31:
            ages = {each: now - self._since[each][1] for each in live}
            ages = {each: min(age, now - self._writable_since - 31) for each, age in ages.items()}
            rules.check_deadlines(controller, ages, controller.inventory.config.controller)
            rules.check_reasons(controller)

    def _unsettled(self):
        if not (self._is_calm and (controller := self.machine.controller)):
            return "no controller"
        unheard = [each for each, view in self._heard.items() if not view["ended_at"]]
        nodes = [
            name for name in self.world.nodes if controller.monitor.conditions(name).unreachable
        ]
        unanswered = self._requests.keys() - self._ids.keys()
        live = [(r.id, r.state, r.phase, r.message) for r in controller.sessions.live.values()]
        return live or unanswered or unheard or self.world.abandoned or nodes

    def _is_over(self):
        return self._is_calm and not self._unsettled()
