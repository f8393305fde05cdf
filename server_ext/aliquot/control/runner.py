"""Doing what each session's state demands.

A session that holds a grant has one task, chosen by its state alone and replaced whenever that
changes. Each task can be repeated, so recovering from a crash is the same code as running.
"""

import asyncio
import logging
import re
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

from aliquot.control import lifecycle
from aliquot.control.inventory import Inventory
from aliquot.control.lifecycle import Event
from aliquot.control.member_spec import member_specs, port_names
from aliquot.control.member_tokens import MemberTokens
from aliquot.control.mlflow.parts import Mlflow
from aliquot.control.monitor import Monitor
from aliquot.control.pools import stop_grace
from aliquot.control.secret_files import SecretFiles
from aliquot.control.session_files import SessionFiles
from aliquot.control.sessions import Sessions
from aliquot.control.vfolders.parts import Vfolders
from aliquot.db.records import SessionRecord
from aliquot.engines.protocol import (
    Cause,
    Ending,
    Engine,
    EngineError,
    MemberRef,
    MemberStatus,
    NodeLost,
    Taken,
)
from aliquot.engines.tasks import cancel_all
from aliquot.model.errors import AliquotError, Unavailable
from aliquot.model.states import Kind, Phase, Reason, State

log = logging.getLogger("aliquot")

T = TypeVar("T")
Step = Callable[[SessionRecord], Awaitable[Event]]
Report = Callable[[Callable[[str], Event], str], None]

_DISPLACED_PAUSE = 0.1
_RESTART_WINDOWS = {Kind.KERNEL: 30, Kind.INTERACTIVE: 600}
"""Jupyter restarts a kernel at once. A person has to notice first."""
_OVERDUE_AFTER = 30
_LONGEST_RETRY_PAUSE = 30
_LAST_OUTPUT_BYTES = 2000
_LAST_OUTPUT_LINES = 12
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class Runner:
    def __init__(
        self,
        sessions: Sessions,
        inventory: Inventory,
        monitor: Monitor,
        secrets: SecretFiles,
        files: SessionFiles,
        tokens: MemberTokens,
        vfolders: Vfolders,
        mlflow: Mlflow,
    ) -> None:
        self._mlflow = mlflow
        self._staging, self._syncing = vfolders.staging, vfolders.syncing
        self._sessions, self._tokens = sessions, tokens
        self._inventory = inventory
        self._monitor = monitor
        self._secrets = secrets
        self._files = files
        self._settings = inventory.config.controller
        self._tasks: dict[str, tuple[object, asyncio.Task[None]]] = {}
        self._steps: dict[tuple[State, Phase | None], Step] = {
            (State.STARTING, None): self._start,
            (State.RUNNING, Phase.RESTARTING): self._start,
            (State.RUNNING, None): self._watch,
            (State.RUNNING, Phase.EXITED): self._await_restart,
            (State.STOPPING, None): self._stop_in_time,
            (State.STOPPING, Phase.OVERDUE): self._stop,
            (State.STOPPING, Phase.WRITING_BACK): self._release,
        }
        sessions.observe(self._follow)

    async def close(self) -> None:
        """Members are left as they are, for the next controller."""
        running, self._tasks, self._steps = self._tasks, {}, {}
        await cancel_all(task for _, task in running.values())

    def _follow(self, record: SessionRecord) -> None:
        grace = stop_grace(record, self._inventory)  # A stop cuts a preemption's grace short.
        phase = None if record.phase in (Phase.PULLING, Phase.STAGING) else record.phase
        key = (record.attempt, record.run, record.state, phase, grace)
        current_key, task = self._tasks.get(record.id, (None, None))
        if key == current_key:
            return
        if task:
            task.cancel()
            del self._tasks[record.id]
        if step := self._steps.get((record.state, phase)):
            self._tasks[record.id] = key, asyncio.create_task(self._perform(step, record, task))

    async def _perform(
        self, step: Step, record: SessionRecord, previous: asyncio.Task[None] | None
    ) -> None:
        if previous:
            await asyncio.wait([previous])  # A stop must not overtake the start that it cancels.
        pause, event = 0.5, None
        while True:
            try:
                await self._sessions.store.database.flush()
                event = event or await step(record)
                self._sessions.apply(record.id, event)
                return
            except (Exception, asyncio.CancelledError):
                # A future that an engine has cancelled must not leave the session with no task.
                if self._tasks.get(record.id, (None, None))[1] is not asyncio.current_task():
                    raise
                log.exception(
                    "Session %s is %s; trying again in %g s.", record.id, record.state, pause
                )
                await asyncio.sleep(pause)
                pause = min(2 * pause, _LONGEST_RETRY_PAUSE)

    def _locate(self, record: SessionRecord) -> tuple[Engine, list[MemberRef]]:
        located = [self._inventory.locate(record, member) for member in record.members]
        return located[0][0], [ref for _, ref in located]

    async def _start(self, record: SessionRecord) -> Event:
        try:
            async with asyncio.timeout(self._settings.start_timeout) as deadline:
                statuses = await self._launch(record, self._reporter(record, deadline))
                if record.spec.kind is Kind.KERNEL and not statuses[0].ending:
                    statuses = [await self._until_listening(record, statuses[0])]
        except TimeoutError:
            return lifecycle.StartTimedOut(self._settings.start_timeout)
        except Exception as error:
            if isinstance(error, Taken) and record.state is State.STARTING:
                # Or the scheduler would give it the same place again.
                await asyncio.sleep(_DISPLACED_PAUSE)
                for node in {member.node for member in record.members}:
                    await self._monitor.measure(node)
                return lifecycle.Displaced(error.message)
            if not isinstance(error, AliquotError):
                log.exception("Starting session %s failed.", record.id)
            return _failed_start(record, error)

        for status in statuses:
            if status.ending and (
                status.ending.cause is Cause.START_FAILED or record.spec.kind is Kind.KERNEL
            ):
                return await self._exited(record, status)
        started = (
            replace(member, limits=status.limits, grant=status.grant or member.grant)
            for member, status in zip(record.members, statuses, strict=True)
        )
        return lifecycle.Started(tuple(started))

    def _reporter(self, record: SessionRecord, deadline: asyncio.Timeout) -> Report:
        """A pull or a copy may take as long as it goes on. Reports are stored, so are sparse."""
        loop = asyncio.get_running_loop()
        began = due = loop.time()

        def report(event: Callable[[str], Event], message: str) -> None:
            nonlocal due
            if self._sessions.get(record.id).state is State.STARTING and not deadline.expired():
                deadline.reschedule(loop.time() + self._settings.start_timeout)
                if loop.time() >= due:
                    due = loop.time() + max(1, (loop.time() - began) / 10)
                    with suppress(Unavailable):  # That it cannot be stored is no reason to fail.
                        self._sessions.apply(record.id, event(message))

        return report

    async def _launch(self, record: SessionRecord, report: Report) -> list[MemberStatus]:
        engine, refs = self._locate(record)
        secrets = self._secrets.load(record.id)
        if secrets is None:
            raise EngineError("Its secrets are missing from the state folder. Submit it again.")
        record = await self._mlflow.runs.before_start(record)
        prepared = await engine.prepare(refs, port_names(record))
        bundle = self._files.bundle(record.spec.bundle) if record.spec.bundle else None
        earlier = partial(self._files.latest_outputs, record.id, record.attempt - 1)
        pulling, staging = partial(report, lifecycle.Pulling), partial(report, lifecycle.Staging)
        mounts = await self._staging.plan(record, staging)
        pool, now = self._inventory.settings_of(record), time.time()
        specs = [
            replace(
                spec,
                mounts=mounts[refs.index(spec.ref)],
                bundle=bundle,
                input=self._files.bundle(record.spec.input) if record.spec.input else None,
                earlier_outputs=earlier(spec.ref.host),
                # As a rule the first rank saves a checkpoint, and every rank loads it.
                leaders_outputs=None if spec.ref == refs[0] else earlier(refs[0].host),
            )
            for spec in member_specs(
                record, refs, prepared, secrets, self._tokens.issue, engine.capabilities, pool, now
            )
        ]
        specs = [
            self._mlflow.surroundings.added_to(spec, record, member, prepared[spec.ref])
            for spec, member in zip(specs, record.members, strict=True)
        ]
        of = {spec.ref: spec for spec in specs}
        await _all_or_none(refs, lambda ref: engine.ready(of[ref], pulling))
        await _all_or_none(refs, lambda ref: self._staging.fill(ref, staging))
        return await _all_or_none(refs, lambda ref: engine.start(of[ref]))

    async def _until_listening(self, record: SessionRecord, status: MemberStatus) -> MemberStatus:
        engine, (ref,) = self._locate(record)
        ended = asyncio.ensure_future(engine.watch(ref))
        try:
            while not ended.done():
                with suppress(EngineError):
                    _, writer = await engine.connect(ref, "shell")
                    writer.close()
                    return status
                await asyncio.wait([ended], timeout=0.005)
            return ended.result()
        finally:
            ended.cancel()

    async def _watch(self, record: SessionRecord) -> Event:
        """Until a member has failed, or all have succeeded."""
        engine, refs = self._locate(record)
        watches = [asyncio.ensure_future(engine.watch(ref)) for ref in refs]
        try:
            for watch in asyncio.as_completed(watches):
                status = await watch
                if status.ending and (status.ending.cause, status.ending.exit_code) != (
                    Cause.EXITED,
                    0,
                ):
                    break
            return await self._exited(record, status)
        finally:
            for each in watches:
                each.cancel()
            await asyncio.gather(*watches, return_exceptions=True)

    async def _exited(self, record: SessionRecord, status: MemberStatus) -> Event:
        """Nobody follows a kernel's log, and one member's is lost among many. So their last words
        go into the message."""
        ending, ref = status.ending, status.ref
        assert ending is not None
        is_unheard = record.spec.kind is not Kind.BATCH or (record.members[1:] and ending.exit_code)
        if not is_unheard or ending.cause is not Cause.EXITED:
            return lifecycle.Exited(ending, host=ref.host)
        engine, _ = self._locate(record)
        async with aclosing(engine.logs(ref, tail=_LAST_OUTPUT_BYTES)) as pieces:
            data = b"".join([piece.data async for piece in pieces])[-_LAST_OUTPUT_BYTES:]
        lines = _TERMINAL_CODES.sub("", data.decode(errors="replace")).strip().splitlines()
        return lifecycle.Exited(ending, "\n".join(lines[-_LAST_OUTPUT_LINES:]), ref.host)

    async def _await_restart(self, record: SessionRecord) -> Event:
        await asyncio.sleep(_RESTART_WINDOWS[record.spec.kind])
        return lifecycle.StopRequested(Reason.CLIENT_LOST, "It was killed, and not restarted.")

    async def _stop_in_time(self, record: SessionRecord) -> Event:
        try:
            async with asyncio.timeout(stop_grace(record, self._inventory) + _OVERDUE_AFTER):
                return await self._stop(record)
        except TimeoutError:
            return lifecycle.StopOverdue()
        except AliquotError as error:
            return lifecycle.StopOverdue(error.message)

    async def _stop(self, record: SessionRecord) -> Event:
        (engine, refs), grace = self._locate(record), stop_grace(record, self._inventory)
        status, *_ = await asyncio.gather(*(engine.stop(ref, grace) for ref in refs))
        await _all_or_none(refs, partial(self._files.keep_outputs, engine))
        await engine.teardown(refs)
        exit_code = status.ending.exit_code if status and status.ending else None
        if self._syncing.must_write_back(record):
            return lifecycle.WritingBack(exit_code)
        return await self._release(record, exit_code)

    async def _release(self, record: SessionRecord, exit_code: int | None = None) -> Event:
        return lifecycle.Released(exit_code, await self._syncing.finish(record))


async def _all_or_none(
    refs: Sequence[MemberRef], work: Callable[[MemberRef], Awaitable[T]]
) -> list[T]:
    """The first error ends the others, and is raised with its member's name as a note."""

    async def one(ref: MemberRef) -> T:
        try:
            return await work(ref)
        except Exception as error:
            error.add_note(ref.host)
            raise

    if len(refs) == 1:
        return [await one(refs[0])]
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(one(ref)) for ref in refs]
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return [task.result() for task in tasks]


def _failed_start(record: SessionRecord, error: Exception) -> Event:
    host = getattr(error, "__notes__", [record.members[0].host])[-1]
    cause = Cause.NODE_LOST if isinstance(error, NodeLost) else Cause.START_FAILED
    reason = next((each for each in Reason if each == getattr(error, "code", None)), None)
    ending = Ending(cause, detail=str(error))
    return lifecycle.Exited(ending, host=host, reason=reason or Reason.START_FAILED)
