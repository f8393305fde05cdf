"""Keeping each run in step with its session, from the queue until the server has heard its end.

A session with an open run has one task. All that it does can be repeated by a later controller.
"""

import asyncio
import logging
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from aliquot.control import accounting
from aliquot.control.lifecycle import StopRequested, Tracked
from aliquot.control.mlflow import facts
from aliquot.control.mlflow.rest import Tracking
from aliquot.control.mlflow.servers import Servers
from aliquot.control.monitor import Monitor
from aliquot.control.secret_files import SecretFiles, Secrets
from aliquot.control.sessions import Sessions
from aliquot.db.records import SessionRecord
from aliquot.engines.protocol import EngineError
from aliquot.engines.tasks import cancel_all
from aliquot.model.errors import AliquotError, NotFound
from aliquot.model.states import Kind, Reason, State

log = logging.getLogger("aliquot")

_INTERVAL = 5
_LOOKS_A_SECOND = 10
"""For all runs together, so that a large sweep does not swamp its server."""
_AT_ONCE = 4
_LONGEST_PAUSE = 60
_GIVE_UP_AFTER = 30 * 86400
_PATIENCE_AT_START = 60


@dataclass
class _Following:
    may_exist: bool
    """Its run, although the id was never stored."""
    woken: asyncio.Event = field(default_factory=asyncio.Event)
    tags: dict[str, str] = field(default_factory=dict)
    """As the server has them."""
    status: str | None = None
    """The last that was set."""
    task: "asyncio.Task[None]" = field(init=False)


class Runs:
    def __init__(
        self, folder: Path, sessions: Sessions, servers: Servers, monitor: Monitor
    ) -> None:
        self._sessions, self._servers, self._monitor = sessions, servers, monitor
        self._credentials = SecretFiles(folder)
        """Sessions' own, which outlast their other secrets until the run is closed."""
        self._turns: dict[str, asyncio.Semaphore] = {}
        self._following: dict[str, _Following] = {}
        for record in sessions.store.with_open_runs():
            self._follow(record, may_exist=True)
        self._credentials.keep_only(self._following)
        sessions.observe(self._notice)

    async def close(self) -> None:
        await cancel_all(each.task for each in self._following.values())

    def keep_credentials(self, session_ids: list[str], variables: Mapping[str, str]) -> None:
        if variables:
            self._credentials.save(session_ids, Secrets(dict(variables)))

    def credentials_of(self, session_id: str) -> dict[str, str]:
        return (self._credentials.load(session_id) or Secrets()).variables

    async def made(self, session_id: str, patience: float) -> SessionRecord:
        """The session as it is once it has its run, or after that long."""
        with suppress(TimeoutError):
            async with asyncio.timeout(patience):
                while (run := self._sessions.get(session_id).mlflow) and not run.id and run.is_open:
                    await self._sessions.changed.wait()
        return self._sessions.get(session_id)

    async def before_start(self, record: SessionRecord) -> SessionRecord:
        run = (await self.made(record.id, _PATIENCE_AT_START)).mlflow
        if run and not run.id:
            raise EngineError(f"Its MLflow run could not be made. {run.problem or ''}".strip())
        return replace(record, mlflow=run)

    def _notice(self, record: SessionRecord) -> None:
        if record.spec.kind is Kind.SERVICE and record.state is State.RUNNING:
            for each in self._following.values():  # It may be the server that they wait for.
                each.woken.set()
        if record.id not in self._following:
            if record.mlflow and record.mlflow.is_open:
                self._follow(record, may_exist=False)
        elif record.state is not State.QUEUED:
            self._following[record.id].woken.set()

    def _follow(self, record: SessionRecord, *, may_exist: bool) -> None:
        following = self._following[record.id] = _Following(may_exist)
        following.task = asyncio.create_task(self._keep_in_step(record.id, following))

    async def _keep_in_step(self, session_id: str, following: _Following) -> None:
        pause = 1.0
        while True:
            following.woken.clear()
            try:
                if await self._try_step(session_id, following):
                    pause = max(_INTERVAL, len(self._following) / _LOOKS_A_SECOND)
                else:
                    pause = min(2 * pause, _LONGEST_PAUSE)
                if not (run := self._sessions.get(session_id).mlflow) or not run.is_open:
                    break
            except Exception:
                log.exception("Tracking the session %s in MLflow failed.", session_id)
                pause = _LONGEST_PAUSE
            with suppress(TimeoutError):
                await asyncio.wait_for(following.woken.wait(), pause)
        self._credentials.erase(session_id)
        del self._following[session_id]

    async def _try_step(self, session_id: str, following: _Following) -> bool:
        record = self._sessions.get(session_id)
        assert record.mlflow
        uri = record.mlflow.uri
        tracking = self._servers.tracking(uri, record.spec.project, self.credentials_of(session_id))
        if record.state is State.RUNNING:
            since = time.monotonic() - _INTERVAL / 2
            measuring = (self._monitor.measure(m.node, since) for m in record.members)
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.shield(asyncio.gather(*measuring)), _INTERVAL)
        try:
            async with self._turns.setdefault(uri, asyncio.Semaphore(_AT_ONCE)):
                await self._step(session_id, tracking, following)
        except AliquotError as error:
            is_hopeless = record.state.ended and (
                isinstance(error, NotFound) or time.time() - (record.ended_at or 0) > _GIVE_UP_AFTER
            )
            self._store(session_id, problem=error.message, is_open=not is_hopeless)
            return False
        self._store(session_id, problem=None)
        return True

    async def _step(self, session_id: str, tracking: Tracking, following: _Following) -> None:
        run_id = await self._run_of(self._sessions.get(session_id), tracking, following)
        run, record = await tracking.run(run_id), self._sessions.get(session_id)
        # A run that is given to a session may have been killed in an earlier life.
        is_killed = run.status == "KILLED" and (following.status or following.may_exist)
        if not record.state.ended and (run.is_deleted or is_killed):
            how = "deleted" if run.is_deleted else "marked as killed"
            self._sessions.apply(
                session_id, StopRequested(Reason.STOPPED, f"Its MLflow run was {how}.")
            )
        elif run.is_deleted:
            self._store(session_id, is_open=False)
        elif record.state.ended:
            await self._close(record, run_id, tracking)
        else:
            # Any rank ends the run as it exits, but the run is the whole session's.
            if run.status != (status := facts.status_of(record)):
                await tracking.set_status(run_id, status)
            following.status, tags = status, facts.tags_of(record, record.members)
            use = facts.use_of(record, self._monitor.samples)
            step = int(time.time() - record.created_at)
            await tracking.log(run_id, {} if tags == following.tags else tags, use, step)
            following.tags = tags

    async def _run_of(
        self, record: SessionRecord, tracking: Tracking, following: _Following
    ) -> str:
        assert record.mlflow
        if record.mlflow.id:
            return record.mlflow.id
        experiment, found = record.mlflow.experiment_id, []
        if following.may_exist:
            found = await tracking.runs_tagged(experiment, facts.SESSION_TAG, record.id)
        following.may_exist, name = True, record.spec.name
        tags = {
            "mlflow.user": record.owner,
            "mlflow.source.type": "JOB",
            "mlflow.source.name": name,
        }
        tags |= facts.tags_of(record, ())
        run = (
            found[0]
            if found
            else await tracking.create_run(experiment, name, record.created_at, tags)
        )
        self._store(record.id, id=run.id)
        return run.id

    async def _close(self, record: SessionRecord, run_id: str, tracking: Tracking) -> None:
        location = self._sessions.store.database.location
        tags, bill = facts.bill_of(
            await asyncio.to_thread(accounting.of_session, location, record.id)
        )
        await tracking.log(run_id, facts.tags_of(record, record.members) | tags, bill)
        await tracking.set_status(run_id, facts.status_of(record), record.ended_at)
        self._store(record.id, is_open=False, problem=None)

    def _store(self, session_id: str, **changes: Any) -> None:
        run = self._sessions.get(session_id).mlflow
        if run and (changed := replace(run, **changes)) != run:
            self._sessions.apply(session_id, Tracked(changed))
