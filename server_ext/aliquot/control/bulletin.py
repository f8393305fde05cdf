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
        self._nodes: Board[None] = Board()
        self._posted: dict[str, Node] = {}
        self._node_views: dict[str, tuple[Node, NodeView, str]] = {}
        self._session_texts: dict[tuple[str, bool], tuple[SessionRecord, str]] = {}
        self._nodes_as_of: object = None
        self._sessions_as_of: object = None
        for name, sample in monitor.samples.items():
            self.samples.post(name, sample)
        monitor.observe(self.samples.post)

    def session(self, principal: Principal, record: SessionRecord) -> SessionView:
        view = self.whole_session(record)
        return view if principal.may_open(record) else views.outline(view)

    def whole_session(self, record: SessionRecord) -> SessionView:
        return views.session_view(
            record,
            self._scheduler.standing(record.id),
            self._inventory.settings_of(record),
            is_borrowing=record.id in self._scheduler.borrowers,
        )

    def session_json(self, principal: Principal, record: SessionRecord) -> str:
        if self._sessions.changed is not self._sessions_as_of:
            self._sessions_as_of, self._session_texts = self._sessions.changed, {}
        key = record.id, principal.may_open(record)
        known, text = self._session_texts.get(key, (None, ""))
        if known is not record:
            text = self.session(principal, record).model_dump_json()
            self._session_texts[key] = record, text
        return text

    def node(self, name: str) -> NodeView:
        return self._node(name)[1]

    def node_json(self, name: str) -> str:
        return self._node(name)[2]

    def _node(self, name: str) -> tuple[Node, NodeView, str]:
        pools = self._scheduler.pools
        node, known = pools.node(name), self._node_views.get(name)
        if known is None or known[0] is not node:
            view = node_views.node_view(self._inventory.nodes[name], node, pools.drains.get(name))
            known = self._node_views[name] = node, view, view.model_dump_json()
        return known

    def nodes(self) -> Iterator[NodeView]:
        """Nodes may come and go while it is read."""
        known = self._inventory.nodes
        return (self.node(name) for name in list(known) if name in known)

    def changed_nodes(self) -> Board[None]:
        """And those that have been removed."""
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
                self._nodes.post(name, None)
        self._posted = dict(nodes)
