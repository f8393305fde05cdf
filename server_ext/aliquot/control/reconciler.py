"""The slow comparison of the engines against the store: a safety net under the events."""

import asyncio
import logging
from contextlib import suppress

from aliquot.control.inventory import Inventory
from aliquot.control.scheduler import Scheduler
from aliquot.control.session_files import SessionFiles
from aliquot.control.sessions import Sessions
from aliquot.engines.protocol import Engine, EngineError, MemberRef
from aliquot.model.errors import Unavailable
from aliquot.model.states import Phase

log = logging.getLogger("aliquot")

_INTERVAL = 30
_CHECK_INTERVAL = 2
_CATCH_UP_TIME = 5


class Reconciler:
    def __init__(
        self, sessions: Sessions, inventory: Inventory, scheduler: Scheduler, files: SessionFiles
    ) -> None:
        self._sessions = sessions
        self._inventory = inventory
        self._scheduler = scheduler
        self._files = files
        self._is_due = asyncio.Event()
        inventory.observe(lambda _node: self._is_due.set())

    async def catch_up(self) -> None:
        """Wait until what ended in our absence is recorded, so that our first answer is true."""
        with suppress(TimeoutError, EngineError):
            async with asyncio.timeout(_CATCH_UP_TIME):
                for engine in self._inventory.engines.values():
                    for status in await engine.members():
                        while status.ending and self._is_unsettled(status.ref, status.run):
                            await self._sessions.changed.wait()
        self._scheduler.run()

    async def run(self) -> None:
        while True:
            for name, engine in list(self._inventory.engines.items()):
                try:
                    await self._remove_strays(engine)
                except (Exception, asyncio.CancelledError):
                    if (task := asyncio.current_task()) and task.cancelling():
                        raise
                    log.exception("Comparing against the %s engine failed.", name)
            self._files.remove_unused_bundles(self._sessions.live.values())
            with suppress(TimeoutError):
                async with asyncio.timeout(_INTERVAL):
                    await self._is_due.wait()
            self._is_due.clear()
            self._scheduler.run()

    async def hold_on(self) -> None:
        """Notice soon if the database, and with it the lock, has been lost."""
        database = self._sessions.store.database
        while isinstance(database.location, str):
            await asyncio.sleep(_CHECK_INTERVAL)
            with suppress(Unavailable):
                database.check()

    async def _remove_strays(self, engine: Engine) -> None:
        for status in await engine.members():
            if not self._is_granted(status.ref):
                self._sessions.store.database.check()  # Or it might be a later controller's.
                await self._sessions.store.database.flush()
                log.warning("Removing the member %s, which has no grant.", status.ref.id)
                await engine.stop(status.ref, self._inventory.config.controller.stop_grace)
                await self._files.keep_outputs(engine, status.ref)
                await engine.teardown([status.ref])

    def _is_granted(self, ref: MemberRef) -> bool:
        record = self._sessions.live.get(ref.session)
        return record is not None and record.attempt == ref.attempt and record.state.holds_grant

    def _is_unsettled(self, ref: MemberRef, run: int) -> bool:
        if not self._is_granted(ref):
            return False
        record = self._sessions.live[ref.session]
        return record.run == run and record.phase is not Phase.EXITED
