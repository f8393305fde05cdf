"""The event stream.

Each listener pulls at its own pace, from the stored history and the present state. So nothing
queues up for a slow one, and a cursor is good for any later controller.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from aliquot.control import node_views, views
from aliquot.control.access import Principal
from aliquot.control.bulletin import Bulletin
from aliquot.control.inventory import Inventory
from aliquot.control.queues import Standing
from aliquot.control.scheduler import Scheduler
from aliquot.control.sessions import Sessions
from aliquot.control.turns import Turns
from aliquot.control.vfolders.catalogue import Catalogue
from aliquot.control.web.parts import Web
from aliquot.db.records import HistoryRecord, SessionRecord
from aliquot.model.node_views import NodeView
from aliquot.model.validation import View
from aliquot.model.views import (
    Event,
    NodeEvent,
    NodeRemovedEvent,
    ServingEvent,
    SessionEvent,
    SessionView,
    SnapshotEvent,
    TelemetryEvent,
    VfoldersEvent,
)

_ENDED_IN_SNAPSHOT = 20
_PAUSE_PER_PLACE = 0.0005
"""One start moves a hundred sessions up, for every listener. So after telling of that, a listener
waits this long for each of them and each listener, which bounds what all of them cost."""


@dataclass
class Feed:
    """What the listeners share."""

    sessions: Sessions
    scheduler: Scheduler
    inventory: Inventory
    bulletin: Bulletin
    catalogue: Catalogue
    web: Web
    turns: Turns
    audience: int = 0
    """How many follow the whole queue."""


class Listener:
    def __init__(
        self, feed: Feed, principal: Principal, only: str | None, *, telemetry: bool
    ) -> None:
        """`only` narrows the stream to one session, without nodes."""
        self._feed, self._sessions = feed, feed.sessions
        self._principal, self._only, self._wants_samples = principal, only, telemetry
        self._cursor = self._node_version = self._sample_version = 0
        self._told_vfolders, self._told_serving = feed.catalogue.changes, feed.web.changes
        self._told_waits: dict[str, Standing] = {}
        self._told_nodes: dict[str, NodeView] = {}
        self._front = [] if only else list(feed.scheduler.front())
        self._places_due = 0.0

    async def messages(self, after: int | None) -> AsyncGenerator[str, None]:
        """Each is an `Event`, as JSON."""
        self._feed.audience += not self._only
        try:
            if after is not None and self._can_replay(after):
                self._cursor = after
            else:
                yield await self._snapshot()
            while True:
                changed, pause = self._sessions.changed, self._places_due - time.monotonic()
                await self._sessions.store.database.flush()
                await self._feed.turns.take()
                async for event in self._feed.turns.through(self._news(with_places=pause <= 0)):
                    if event:
                        yield event.model_dump_json()
                with suppress(TimeoutError):
                    async with asyncio.timeout(pause if pause > 0 else None):
                        await changed.wait()
        finally:
            self._feed.audience -= not self._only

    def _can_replay(self, after: int) -> bool:
        """Not if what came next may be pruned, or the state folder has since been replaced."""
        if after in (0, self._sessions.last_id):
            return True
        oldest = time.time() - self._feed.inventory.config.controller.log_period
        entries = self._sessions.store.history(after=after - 1, limit=1)
        return any(entry.id == after and entry.time > oldest for entry in entries)

    async def _snapshot(self) -> str:
        """What changes while it is made follows it as events."""

        async def listed(items: Iterable[View]) -> str:
            return ",".join([each.model_dump_json() async for each in turns.through(items)])

        self._cursor, turns = self._sessions.last_id, self._feed.turns
        if self._only:
            sessions, nodes = self._view(self._sessions.get(self._only)).model_dump_json(), ""
        else:
            records = self._sessions.listed(None, _ENDED_IN_SNAPSHOT, self._principal.name)
            self._node_version = self._feed.bulletin.changed_nodes().version
            sessions = await listed(map(self._view, records))
            nodes = await listed(map(self._told, self._feed.bulletin.nodes()))
        head = SnapshotEvent(type="snapshot", id=self._cursor, sessions=[], nodes=[])
        opened = head.model_dump_json(exclude={"sessions", "nodes"}).removesuffix("}")
        return f'{opened},"sessions":[{sessions}],"nodes":[{nodes}]}}'

    def _news(self, *, with_places: bool) -> Iterator[Event | None]:
        """None stands for work that had nothing to tell."""
        while entries := self._sessions.history_after(self._cursor):
            for entry in entries:
                self._cursor = entry.id
                is_wanted = self._only in (None, entry.session_id)
                yield self._session_event(entry.session_id, entry) if is_wanted else None
        if with_places:
            yield from self._places()
        if self._only:
            return
        yield from self._node_events()
        if self._wants_samples:
            yield from self._telemetry_events()
        if self._told_vfolders != self._feed.catalogue.changes:
            self._told_vfolders = self._feed.catalogue.changes
            yield VfoldersEvent(type="vfolders", id=self._cursor)
        if self._told_serving != self._feed.web.changes:
            self._told_serving = self._feed.web.changes
            yield ServingEvent(type="serving", id=self._cursor)

    def _places(self) -> Iterator[SessionEvent | None]:
        scheduler, told = self._feed.scheduler, 0
        before, self._front = self._front, [self._only] if self._only else list(scheduler.front())
        # Whoever was pushed out of the front must not be left with a place in it.
        for session_id in dict.fromkeys([*self._front, *before]):
            standing, known = scheduler.standing(session_id), self._told_waits.get(session_id)
            is_news = standing is not None and standing is not known and standing != known
            told += is_news
            yield self._session_event(session_id, None) if is_news else None
        if not self._only:
            self._told_waits = {
                k: self._told_waits[k] for k in self._front if k in self._told_waits
            }
            self._places_due = time.monotonic() + told * self._feed.audience * _PAUSE_PER_PLACE

    def _session_event(self, session_id: str, entry: HistoryRecord | None) -> SessionEvent:
        record = self._sessions.get(session_id)
        if entry and not self._principal.may_open(record):
            entry = replace(entry, message=None)
        change = views.history_view(entry) if entry else None
        return SessionEvent(
            type="session", id=self._cursor, change=change, session=self._view(record)
        )

    def _view(self, record: SessionRecord) -> SessionView:
        if wait := self._feed.scheduler.standing(record.id):
            self._told_waits[record.id] = wait
        else:
            self._told_waits.pop(record.id, None)
        return self._feed.bulletin.session(self._principal, record)

    def _told(self, node: NodeView) -> NodeView:
        self._told_nodes[node.name] = node
        return node

    def _node_events(self) -> Iterator[NodeEvent | NodeRemovedEvent]:
        board = self._feed.bulletin.changed_nodes()
        news, self._node_version = board.since(self._node_version), board.version
        for name, _ in news:
            if name not in self._feed.inventory.nodes:
                if self._told_nodes.pop(name, None):
                    yield NodeRemovedEvent(type="node-removed", id=self._cursor, name=name)
            elif (view := self._feed.bulletin.node(name)) != self._told_nodes.get(name):
                yield NodeEvent(type="node", id=self._cursor, node=self._told(view))

    def _telemetry_events(self) -> Iterator[TelemetryEvent]:
        board = self._feed.bulletin.samples
        news, self._sample_version = board.since(self._sample_version), board.version
        for name, sample in news:
            if name in self._feed.inventory.nodes:
                view = node_views.telemetry(name, sample)
                yield TelemetryEvent(type="telemetry", id=self._cursor, telemetry=view)
