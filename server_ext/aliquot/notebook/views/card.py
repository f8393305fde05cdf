"""A session's card, which follows it until it has ended."""

import asyncio
from contextlib import aclosing, suppress
from typing import Any

import ipywidgets

from aliquot.client import background_loop, output
from aliquot.client.api import Api
from aliquot.model.errors import AliquotError, Forbidden, NotFound
from aliquot.model.states import State
from aliquot.model.views import SessionView
from aliquot.notebook.ranks.gang import Gang
from aliquot.notebook.views.card_content import CardContent
from aliquot.notebook.views.live import Attention, Live

_LOG_BYTES = 2000
_MOST_LOGS = 8
_TO_CONFIRM = 4


class Card:
    def __init__(
        self, shell: Any, api: Api, session: SessionView, gang: Gang | None, attention: Attention
    ) -> None:
        self._api, self._gang, self._attention = api, gang, attention
        self._content, self._made_from = CardContent(session), session
        self._body = ipywidgets.HTML()
        self._stop = ipywidgets.Button(description="Stop", icon="stop", layout={"width": "auto"})
        self._stop.on_click(lambda _button: background_loop.schedule(self._on_stop()))
        self.widget = ipywidgets.VBox([self._body, ipywidgets.HBox([self._stop])])
        self._live = Live(shell, self.widget)
        background_loop.run(self._measure())
        self._draw()
        is_followed = self._live.widget is not None
        self.following = background_loop.schedule(self._follow()) if is_followed else None

    def show(self, session: SessionView) -> None:
        if not self._content.session.state.ended:
            if session is not self._made_from:  # The follower may have a later one than that.
                self._content.session = session
            background_loop.run(self._measure())
            self._draw()
        self._live.show()

    async def _follow(self) -> None:
        measuring = asyncio.create_task(self._keep_measuring())
        try:
            while not self._content.session.state.ended:
                try:
                    await self._watch()
                except AliquotError as error:
                    self._content.problem = error.message
                    self._draw()
                    if isinstance(error, NotFound | Forbidden):
                        return
                    await self._attention.until_next_look()
        finally:
            measuring.cancel()

    async def _watch(self) -> None:
        async with aclosing(self._api.watch(self._content.session.id)) as views:
            async for view in views:
                before = self._content.session
                self._content.session, self._content.problem = view, None
                is_news = (before.state, before.reason) != (view.state, view.reason)
                if is_news:
                    await self._measure()
                self._draw(is_news=is_news)

    async def _keep_measuring(self) -> None:
        while True:
            await self._attention.until_next_look()
            await self._measure()
            self._draw()

    async def _measure(self) -> None:
        content, session = self._content, self._content.session
        usage, data = [], b""
        with suppress(AliquotError):
            if session.state is State.RUNNING and not session.outline:
                usage = await self._api.usage(session.id)
            # The output of ranks is in the notebook already.
            if session.members and not (session.outline or self._gang):
                first = session.members[0].host if session.members[_MOST_LOGS:] else None
                tail = max(200, _LOG_BYTES // len(session.members))
                pieces = output.of_attempt(
                    self._api, session, session.attempt, member=first, tail=tail
                )
                data = b"".join([piece.data async for piece in pieces])
        if content.session.state is session.state:
            content.usage, content.log = usage, data.decode(errors="replace") or content.log

    def _draw(self, *, is_news: bool = False) -> None:
        content = self._content
        content.ranks = self._gang.ranks if self._gang else {}
        self._body.value = html = content.html()
        self._stop.disabled = content.session.state is State.STOPPING
        if content.session.state.ended:
            self._stop.layout.display, self._live.widget = "none", None
        self._live.set(content.text(), html, is_news=is_news)

    async def _on_stop(self) -> None:
        """What runs would lose its work, so that takes a second click."""
        button = self._stop
        if self._content.session.state is not State.QUEUED and not button.button_style:
            button.description, button.button_style = "Click again to stop it", "danger"
            await asyncio.sleep(_TO_CONFIRM)
        else:
            try:
                await self._api.stop(self._content.session.id)
            except AliquotError as error:
                self._content.problem = error.message
                self._draw()
        button.description, button.button_style = "Stop", ""
