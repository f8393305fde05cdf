"""The event stream.

Each listener pulls at its own pace, from the stored history and the present state. So nothing
queues up for a slow one, and a cursor is good for any later controller.
"""

from collections.abc import AsyncGenerator, Callable, Iterator, Mapping
from dataclasses import replace

from aliquot.control import node_views, views
from aliquot.control.access import Principal
from aliquot.control.inventory import Inventory
from aliquot.control.monitor import Sample
from aliquot.control.queues import Standing
from aliquot.control.scheduler import Scheduler
from aliquot.control.sessions import Sessions
from aliquot.control.vfolders.catalogue import Catalogue
from aliquot.control.web.parts import Web
from aliquot.db.records import HistoryRecord, SessionRecord
from aliquot.model.node_views import NodeView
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
from aliquot.scheduling.parties import Node

_ENDED_IN_SNAPSHOT = 20


class Listener:
    def __init__(
        self,
        sessions: Sessions,
        scheduler: Scheduler,
        inventory: Inventory,
        view: Callable[[Principal, SessionRecord], SessionView],
        principal: Principal,
        only: str | None,
        samples: Mapping[str, Sample],
        catalogue: Catalogue,
        web: Web,
    ) -> None:
        """`only` narrows the stream to one session, without nodes. New `samples` are sent too."""
        self._sessions = sessions
        self._scheduler = scheduler
        self._inventory = inventory
        self._view_for, self._principal = view, principal
        self._only = only
        self._samples = samples
        self._told_samples: dict[str, Sample] = {}
        self._catalogue, self._told_vfolders = catalogue, catalogue.changes
        self._web, self._told_serving = web, web.changes
        self._cursor = 0
        self._told_waits: dict[str, Standing] = {}
        self._told_nodes: dict[str, tuple[Node, NodeView]] = {}

    async def events(self, after: int | None) -> AsyncGenerator[Event, None]:
        # A cursor from the future belongs to a state folder that has since been replaced.
        if after is None or after > self._sessions.last_id:
            yield self._snapshot()
        else:
            self._cursor = after
        front = [] if self._only else list(self._scheduler.front())
        while True:
            changed = self._sessions.changed
            while entries := self._sessions.history_after(self._cursor):
                for entry in entries:
                    self._cursor = entry.id
                    if event := self._session_event(entry.session_id, entry):
                        yield event
            # Whoever was pushed out of the front must not be left with a place in it.
            before, front = front, [self._only] if self._only else list(self._scheduler.front())
            for session_id in dict.fromkeys([*front, *before]):
                standing = self._scheduler.standing(session_id)
                is_news = standing and standing != self._told_waits.get(session_id)
                if is_news and (event := self._session_event(session_id, None)):
                    yield event
            for name in self._told_nodes.keys() - self._inventory.nodes.keys():
                del self._told_nodes[name]
                yield NodeRemovedEvent(type="node-removed", id=self._cursor, name=name)
            for node_event in list(self._node_events()):
                yield node_event
            for telemetry_event in self._telemetry_events():
                yield telemetry_event
            if not self._only and self._told_vfolders != self._catalogue.changes:
                self._told_vfolders = self._catalogue.changes
                yield VfoldersEvent(type="vfolders", id=self._cursor)
            if not self._only and self._told_serving != self._web.changes:
                self._told_serving = self._web.changes
                yield ServingEvent(type="serving", id=self._cursor)
            await changed.wait()

    def _snapshot(self) -> SnapshotEvent:
        self._cursor = self._sessions.last_id
        if self._only:
            records = [self._sessions.get(self._only)]
        else:
            records = self._sessions.listed(None, _ENDED_IN_SNAPSHOT, self._principal.name)
        return SnapshotEvent(
            type="snapshot",
            id=self._cursor,
            sessions=[self._view(record) for record in records],
            nodes=[event.node for event in self._node_events()],
        )

    def _session_event(self, session_id: str, entry: HistoryRecord | None) -> SessionEvent | None:
        if self._only not in (None, session_id):
            return None
        record = self._sessions.get(session_id)
        if entry and not self._principal.may_open(record):
            entry = replace(entry, message=None)
        change = views.history_view(entry) if entry else None
        return SessionEvent(
            type="session", id=self._cursor, change=change, session=self._view(record)
        )

    def _view(self, record: SessionRecord) -> SessionView:
        wait = self._scheduler.standing(record.id)
        if wait:
            self._told_waits[record.id] = wait
        else:
            self._told_waits.pop(record.id, None)
        return self._view_for(self._principal, record)

    def _node_events(self) -> Iterator[NodeEvent]:
        pools = self._scheduler.pools
        for name, entry in () if self._only else self._inventory.nodes.items():
            node, (told_node, told) = pools.node(name), self._told_nodes.get(name, (None, None))
            if node is not told_node:
                view = node_views.node_view(entry, node, pools.drains.get(name))
                self._told_nodes[name] = node, view
                if view != told:
                    yield NodeEvent(type="node", id=self._cursor, node=view)

    def _telemetry_events(self) -> Iterator[TelemetryEvent]:
        for name, sample in list(self._samples.items()):
            if self._told_samples.get(name) is not sample:
                self._told_samples[name] = sample
                view = node_views.telemetry(name, sample)
                yield TelemetryEvent(type="telemetry", id=self._cursor, telemetry=view)
