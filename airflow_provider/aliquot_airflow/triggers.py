"""Waiting in the triggerer. Each trigger's class and arguments are stored by Airflow."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

from airflow.triggers.base import BaseTrigger, TriggerEvent
from asgiref.sync import sync_to_async

from aliquot_airflow import _looking, _tasks
from aliquot_airflow.hooks import DEFAULT_CONN_ID, AliquotHook


class _Trigger(BaseTrigger):
    _arguments: tuple[str, ...]

    def serialize(self) -> tuple[str, dict[str, Any]]:
        path = f"{type(self).__module__}.{type(self).__name__}"
        return path, {name: getattr(self, name) for name in self._arguments}


class AliquotSessionTrigger(_Trigger):
    """Follows a task's own session to its end, and stops it if the task is cleared or marked."""

    _arguments = "session_id", "conn_id", "get_logs"

    def __init__(
        self, session_id: str, conn_id: str = DEFAULT_CONN_ID, get_logs: bool = True
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.session_id, self.conn_id, self.get_logs = session_id, conn_id, get_logs

    async def run(self) -> AsyncIterator[TriggerEvent]:
        async with await AliquotHook(self.conn_id).aget_conn() as client:
            session = await client.session(self.session_id)
            self.log.info("Following session %s from its start.", session.id)
            async with aclosing(session.follow()) as lines:
                async for line in lines:
                    _tasks.log_line(self.log, *line, self.get_logs)
                    await asyncio.sleep(0)  # A flood of output must not hold up other triggers.
        yield TriggerEvent({"session_id": session.id})

    async def on_kill(self) -> None:
        """Airflow also calls this when it has handed the trigger to another triggerer."""
        ti: Any = self.task_instance
        if ti and await sync_to_async(_tasks.state_of)(ti) == "deferred":
            return
        async with await AliquotHook(self.conn_id).aget_conn() as client:
            self.log.info("Stopping session %s.", self.session_id)
            await (await client.session(self.session_id)).stop(wait=False)


class SessionEndedTrigger(_Trigger):
    """Fires when a session exists and has ended."""

    _arguments = "session", "conn_id", "poke_interval"

    def __init__(
        self, session: str, conn_id: str = DEFAULT_CONN_ID, poke_interval: float = 60
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.session, self.conn_id, self.poke_interval = session, conn_id, poke_interval

    async def run(self) -> AsyncIterator[TriggerEvent]:
        async with await AliquotHook(self.conn_id, patience=0).aget_conn() as client:
            while True:
                with _looking.not_yet(self.log):
                    session = await (await client.session(self.session)).wait()
                    break
                await asyncio.sleep(self.poke_interval)
        yield TriggerEvent({"session_id": session.id})


class VfolderFilesTrigger(_Trigger):
    """Fires when a path or a pattern in a vfolder has a match."""

    _arguments = "path", "conn_id", "poke_interval"

    def __init__(
        self, path: str, conn_id: str = DEFAULT_CONN_ID, poke_interval: float = 60
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.path, self.conn_id, self.poke_interval = path, conn_id, poke_interval

    async def run(self) -> AsyncIterator[TriggerEvent]:
        files = await AliquotHook(self.conn_id, patience=0).aget_filesystem()
        while not (found := await asyncio.to_thread(_looking.matches, files, self.path, self.log)):  # noqa: ASYNC110
            await asyncio.sleep(self.poke_interval)
        yield TriggerEvent({"paths": found})
