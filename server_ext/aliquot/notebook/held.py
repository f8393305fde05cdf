"""A session that lives as long as we hold it. This runs on the client's background event loop."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import aclosing, suppress

from aliquot.client.api import Api
from aliquot.model.errors import AliquotError, Conflict, NotFound
from aliquot.model.states import Phase, State
from aliquot.model.views import SessionView

log = logging.getLogger("aliquot")


def is_ready(view: SessionView) -> bool:
    return view.state is State.RUNNING and view.phase is None


def is_down(view: SessionView) -> bool:
    return view.state.ended or view.phase == Phase.EXITED


class HeldSession:
    def __init__(
        self, api: Api, view: SessionView, on_change: Callable[[SessionView], None]
    ) -> None:
        self.view = view
        self._api = api
        self._on_change = on_change
        self._changed = asyncio.Event()

    def hold(self) -> None:
        self._follower = asyncio.create_task(self._follow())

    def let_go(self, why: str) -> None:
        self._follower.cancel()
        self._give_up(why)

    async def stop(self) -> None:
        if not self.view.state.ended:
            await self._api.stop(self.view.id)
            await self.until(lambda view: view.state.ended)

    async def until(self, condition: Callable[[SessionView], bool]) -> None:
        while not (condition(self.view) or self.view.state.ended):
            await self._changed.wait()

    async def restart(self) -> None:
        run = self.view.run
        with suppress(Conflict):  # It is ending, as the next view will say.
            await self._api.restart(self.view.id, run)
        await self.until(lambda view: view.run > run)

    async def _follow(self) -> None:
        while not self.view.state.ended:
            try:
                async with aclosing(self._api.watch(self.view.id, hold=True)) as views:
                    async for view in views:
                        self._update(view)
            except NotFound:
                self._give_up("The controller no longer knows this session.")
            except Exception as error:  # Losing contact is not the session's end.
                if not isinstance(error, AliquotError):
                    log.exception("Following the session %s failed.", self.view.id)
                await asyncio.sleep(1)

    def _give_up(self, message: str) -> None:
        if not self.view.state.ended:
            self._update(self.view.model_copy(update={"state": State.FAILED, "message": message}))

    def _update(self, view: SessionView) -> None:
        self._on_change(view)
        self.view = view
        self._changed.set()
        self._changed = asyncio.Event()
