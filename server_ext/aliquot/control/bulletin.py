"""The present state as clients see it. It is worked out once, however many ask or listen."""

from collections.abc import Iterator, Mapping
from itertools import takewhile
from typing import Generic, TypeVar

from aliquot.control import node_views, views
from aliquot.control.access import Principal
from aliquot.control.inventory import Inventory
from aliquot.control.monitor import Monitor, Sample
from aliquot.control.scheduler import Scheduler
from aliquot.control.sessions import Sessions
from aliquot.db.records import SessionRecord
from aliquot.model.node_views import NodeView
from aliquot.model.views import SessionView
from aliquot.scheduling.parties import Node

T = TypeVar("T")

_MOST_VIEWS_KEPT = 1000


class Board(Generic[T]):
    """The latest value for each node. Finding what is new costs only as much as there is."""

    def __init__(self) -> None:
        self.version = 0
        self._posts: dict[str, tuple[int, T]] = {}

    def post(self, name: str, value: T) -> None:
        self.version += 1
        self._posts.pop(name, None)
        self._posts[name] = self.version, value

    def since(self, version: int) -> list[tuple[str, T]]:
        news = takewhile(lambda post: post[1][0] > version, reversed(self._posts.items()))
        return [(name, value) for name, (_, value) in news][::-1]


class Bulletin:
    def __init__(
        self, sessions: Sessions, scheduler: Scheduler, inventory: Inventory, monitor: Monitor
    ) -> None:
        self._sessions, self._scheduler, self._inventory = sessions, scheduler, inventory
        self.samples: Board[Sample] = Board()
        self._nodes: Board[Node | None] = Board()
        self._posted: dict[str, Node] = {}
        self._node_views: dict[str, tuple[Node, NodeView]] = {}
        self._session_views: dict[tuple[str, bool], tuple[SessionRecord, SessionView]] = {}
        self._nodes_as_of: object = None
        self._sessions_as_of: object = None
        for name, sample in monitor.samples.items():
            self.samples.post(name, sample)
        monitor.observe(self.samples.post)

    def session(self, principal: Principal, record: SessionRecord) -> SessionView:
        return self._session(record, is_whole=principal.may_open(record))

    def whole_session(self, record: SessionRecord) -> SessionView:
        return self._session(record, is_whole=True)

    def _session(self, record: SessionRecord, *, is_whole: bool) -> SessionView:
        kept, changed = self._session_views, self._sessions.changed
        if changed is not self._sessions_as_of or len(kept) > _MOST_VIEWS_KEPT:
            self._sessions_as_of = changed
            kept.clear()
        known, view = kept.get((record.id, is_whole), (None, None))
        if view is None or known is not record:
            view = views.session_view(
                record,
                self._scheduler.standing(record.id),
                self._inventory.settings_of(record),
                is_borrowing=record.id in self._scheduler.borrowers,
            )
            view = view if is_whole else views.outline(view)
            kept[record.id, is_whole] = record, view
        return view

    def node(self, name: str) -> NodeView:
        pools = self._scheduler.pools
        node, (known, view) = pools.node(name), self._node_views.get(name, (None, None))
        if view is None or known is not node:
            view = node_views.node_view(self._inventory.nodes[name], node, pools.drains.get(name))
            self._node_views[name] = node, view
        return view

    def nodes(self) -> Iterator[NodeView]:
        """Nodes may come and go while it is read."""
        known = self._inventory.nodes
        return (self.node(name) for name in list(known) if name in known)

    def changed_nodes(self) -> Board[Node | None]:
        """None is one that has been removed."""
        if self._sessions.changed is not self._nodes_as_of:
            self._nodes_as_of = self._sessions.changed
            self._post({name: self._scheduler.pools.node(name) for name in self._inventory.nodes})
        return self._nodes

    def _post(self, nodes: Mapping[str, Node]) -> None:
        for name in self._posted.keys() - nodes.keys():
            self._nodes.post(name, None)
            self._node_views.pop(name, None)
        for name, node in nodes.items():
            if node is not self._posted.get(name):
                self._nodes.post(name, node)
        self._posted = dict(nodes)
