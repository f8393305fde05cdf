"""Warning idle kernels, and stopping those whose room is needed.

docs/reference/teams.md states the rule.
"""

import asyncio
import logging
import time
from contextlib import suppress
from functools import partial

from aliquot.control import lifecycle
from aliquot.control.activity import Activity
from aliquot.control.inventory import Inventory
from aliquot.control.members import Members
from aliquot.control.scheduler import Scheduler
from aliquot.control.secret_files import SecretFiles
from aliquot.control.sessions import Sessions
from aliquot.control.views import stops_after
from aliquot.db.records import SessionRecord
from aliquot.model.quantities import format_duration
from aliquot.model.states import Reason, State

log = logging.getLogger("aliquot")

_LONGEST_INTERVAL = 15
_ANSWER_TIME = 2


def _is_settled(record: SessionRecord) -> bool:
    return record.spec.kind.is_attended and (record.state, record.phase) == (
        State.RUNNING,
        None,
    )


class Reclaimer:
    def __init__(
        self,
        sessions: Sessions,
        inventory: Inventory,
        scheduler: Scheduler,
        activity: Activity,
        members: Members,
        secrets: SecretFiles,
    ) -> None:
        self._sessions, self._inventory, self._scheduler = sessions, inventory, scheduler
        self._activity, self._members, self._secrets = activity, members, secrets
        self._questions: dict[str, asyncio.Task[bool]] = {}
        """A kernel that has not answered is running a cell."""

    def keep(self, record: SessionRecord) -> SessionRecord:
        self._members.running(record)
        self._activity.note(record.id)
        return self._sessions.apply(record.id, lifecycle.Kept())

    def note_seen(self, record: SessionRecord) -> SessionRecord:
        return self._sessions.apply(record.id, lifecycle.WarningSeen()) if record.idle else record

    async def outwait_cell(self, session_id: str) -> bool:
        """Returns once the kernel runs no cell, and whether it was running one."""
        began = time.monotonic()
        if _is_settled(record := self._sessions.get(session_id)):
            question = asyncio.create_task(self._until_free(record))
            try:
                while not question.done() and _is_settled(self._sessions.get(session_id)):
                    await asyncio.wait([question], timeout=_ANSWER_TIME)
                if question.done() and (error := question.exception()):
                    log.warning("Cannot ask the kernel %s whether it is busy: %r", record.id, error)
                    return False
            finally:
                question.cancel()
        return time.monotonic() - began >= _ANSWER_TIME

    async def run(self) -> None:
        shortest = min(pool.idle_timeout for pool in self._inventory.config.pools.values())
        try:
            while True:
                await asyncio.sleep(min(shortest / 4, _LONGEST_INTERVAL))
                try:
                    await self._review()
                except Exception:
                    log.exception("Looking for idle sessions failed.")
        finally:
            for question in self._questions.values():
                question.cancel()

    async def _review(self) -> None:
        records = await self._activity.measure([*filter(_is_settled, self._sessions.live.values())])
        for record in list(self._sessions.live.values()):
            is_off = self._inventory.settings_of(record).idle_reclaim == "never"
            if record.idle and (is_off or self._activity.last(record) > record.idle.since):
                self._sessions.apply(record.id, lifecycle.Kept())

        suspects = [record for record in records if self._is_due(record)]
        suspects = [r for r in suspects if not r.idle] + self._needed(
            [r for r in suspects if r.idle]
        )
        questions = {record.id: self._ask(record) for record in suspects}
        if questions:
            await asyncio.wait(questions.values(), timeout=_ANSWER_TIME)
        free = [
            record
            for record in suspects
            if questions[record.id].done()
            and questions[record.id].result()
            and self._is_due(record)
        ]
        now = time.time()
        for record in free:
            if not record.idle:
                self._sessions.apply(record.id, lifecycle.FoundIdle(self._activity.last(record)))
        stops = {}
        for record in self._needed([record for record in free if record.idle]):
            idle_for = format_duration(int(now - self._activity.last(record)))
            message = f"It was stopped after being idle for {idle_for}, and a warning."
            stops[record.id] = lifecycle.StopRequested(Reason.IDLE, message)
        self._sessions.apply_all(stops)

    def _is_due(self, record: SessionRecord) -> bool:
        """For a warning; or if it has had one, for being stopped."""
        pool, now = self._inventory.settings_of(record), time.time()
        if self._sessions.live.get(record.id) is not record or record.id in self._questions:
            return False
        if pool.idle_reclaim == "never":
            return False
        last = self._activity.last(record)
        if record.idle:
            return last <= record.idle.since and now >= stops_after(record.idle, pool)
        if now - last < pool.idle_timeout:
            return False
        return pool.idle_reclaim == "always" or self._scheduler.is_wanted(record)

    def _needed(self, due: list[SessionRecord]) -> list[SessionRecord]:
        """As few as let the same sessions start, sparing the most recently used."""
        always = [r for r in due if self._inventory.settings_of(r).idle_reclaim == "always"]
        chosen = sorted((r for r in due if r not in always), key=self._activity.last, reverse=True)
        if not chosen:
            return always
        gained = self._scheduler.starting_without([*always, *chosen])
        for record in list(chosen):
            others = [each for each in chosen if each is not record]
            if self._scheduler.starting_without([*always, *others]) >= gained:
                chosen = others
        return always + chosen

    def _ask(self, record: SessionRecord) -> "asyncio.Task[bool]":
        self._questions[record.id] = asyncio.create_task(self._answers_at_once(record))
        return self._questions[record.id]

    async def _answers_at_once(self, record: SessionRecord) -> bool:
        """A late answer marks the end of a cell, from which it is idle afresh."""
        began, is_free = time.monotonic(), False
        patience = max(self._inventory.settings_of(record).idle_timeout, 2 * _ANSWER_TIME)
        try:
            with suppress(TimeoutError), self._activity.asking(record.id):
                async with asyncio.timeout(patience):
                    await self._until_free(record)
                is_free = time.monotonic() - began < _ANSWER_TIME
        except Exception as error:
            log.warning("Cannot ask the kernel %s whether it is busy: %r", record.id, error)
        finally:
            del self._questions[record.id]
        if not is_free:
            self._activity.note(record.id)
        return is_free

    async def _until_free(self, record: SessionRecord) -> None:
        if record.spec.kernel:
            from aliquot.control.kernel_probe import until_free  # It loads ZeroMQ.

            secrets = self._secrets.load(record.id)
            keys = secrets.connection if secrets else {}
            await until_free(partial(self._members.connect, record), keys)
