"""The event stream.

Each listener pulls at its own pace, from the stored history and the present state. So nothing
queues up for a slow one, and a cursor is good for any later controller.
"""

import asyncio
import json
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache

from aliquot.control import node_views, views
from aliquot.control.access import Principal
from aliquot.control.bulletin import Bulletin
from aliquot.control.inventory import Inventory
from aliquot.control.queues import Standing
from aliquot.control.scheduler import FRONT, Scheduler
from aliquot.control.sessions import Sessions
from aliquot.control.turns import Turns
from aliquot.control.vfolders.catalogue import Catalogue
from aliquot.control.web.parts import Web
from aliquot.db.records import HistoryRecord, SessionRecord

_ENDED_IN_SNAPSHOT = 20
_PART_LENGTH = 1 << 17
_REST_PER_PLACE = 0.002
"""One start moves a hundred sessions up, for every listener. So after telling of that, a listener
tells only of its user's own for this long for each place and each listener."""


class Part(str):
    """Of an event that goes on in the next text. A whole snapshot may take tens of megabytes."""


@dataclass
class Feed:
    """What the listeners share."""

    sessions: Sessions
    scheduler: Scheduler
    inventory: Inventory
    bulletin: Bulletin
    catalogue: Catalogue
    web: Web
    turns: Turns = field(default_factory=Turns)
    snapshot_turns: Turns = field(default_factory=Turns)
    """Apart, so that who follows one session does not wait for a crowd that is connecting."""
    paced_turns: Turns = field(default_factory=lambda: Turns(pause=0.003))
    """For the whole queue's events, which Jupyter's thread must pass on as fast as they come."""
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
        self._told_nodes: dict[str, str] = {}
        self._front = dict.fromkeys(() if only else feed.scheduler.front())
        """Those that the client may take to be in the front."""
        self._rests_until, self._owes_places = 0.0, False

    async def messages(self, after: int | None) -> AsyncGenerator[str, None]:
        """Each is an `Event`, as JSON, or a `Part` of one."""
        self._feed.audience += not self._only
        try:
            if after is not None and self._can_replay(after):
                self._cursor = after
            else:
                async for part in _in_parts(self._feed.snapshot_turns.through(self._snapshot())):
                    await self._sessions.store.database.flush()
                    yield part
            turns = self._feed.turns if self._only else self._feed.paced_turns
            while True:
                await turns.take()
                changed = self._sessions.changed
                async for message in turns.through(self._news()):
                    if message:
                        await self._sessions.store.database.flush()
                        yield message
                rest = self._rests_until - time.monotonic() if self._owes_places else None
                with suppress(TimeoutError):
                    async with asyncio.timeout(rest):
                        await changed.wait()
        finally:
            self._feed.audience -= not self._only

    def _can_replay(self, after: int) -> bool:
        """Not if what came next may be pruned, or the state folder has since been replaced."""
        if not 0 < after < self._sessions.last_id:
            return after <= self._sessions.last_id
        oldest = time.time() - self._feed.inventory.config.controller.log_period
        entries = self._sessions.store.history(after=after - 1, limit=1)
        return any(entry.id == after and entry.time > oldest for entry in entries)

    def _snapshot(self) -> Iterator[str]:
        """In bits. What changes while it is made follows it as events."""
        self._cursor, known = self._sessions.last_id, self._feed.inventory.nodes
        if self._only:
            records, names = [self._sessions.get(self._only)], []
        else:
            records = self._sessions.listed(None, _ENDED_IN_SNAPSHOT, self._principal.name)
            names, self._node_version = list(known), self._feed.bulletin.changed_nodes().version
        yield f'{{"type":"snapshot","id":{self._cursor},"sessions":['
        yield from _with_commas(map(self._session, records))
        yield '],"nodes":['
        yield from _with_commas(self._node(name) for name in names if name in known)
        yield "]}"

    def _message(self, kind: str, **fields: str) -> str:
        """The fields are JSON already, which all listeners share."""
        rest = "".join(f',"{name}":{text}' for name, text in fields.items())
        return f'{{"type":"{kind}","id":{self._cursor}{rest}}}'

    def _news(self) -> Iterator[str | None]:
        """None stands for work that had nothing to tell. A change never waits for the rest."""
        yield from self._changes()
        for message in self._present():
            yield message
            yield from self._changes()

    def _changes(self) -> Iterator[str | None]:
        while entries := self._sessions.history_after(self._cursor):
            for entry in entries:
                self._cursor = entry.id
                is_wanted = self._only in (None, entry.session_id)
                yield self._session_event(entry.session_id, entry) if is_wanted else None

    def _present(self) -> Iterator[str | None]:
        yield from self._places()
        if self._only:
            return
        yield from self._node_events()
        if self._wants_samples:
            yield from self._telemetry_events()
        if self._told_vfolders != self._feed.catalogue.changes:
            self._told_vfolders = self._feed.catalogue.changes
            yield self._message("vfolders")
        if self._told_serving != self._feed.web.changes:
            self._told_serving = self._feed.web.changes
            yield self._message("serving")

    def _places(self) -> Iterator[str | None]:
        scheduler, live, told = self._feed.scheduler, self._sessions.live, 0
        front = [self._only] if self._only else list(scheduler.front())
        # Whoever was pushed out of the front must not be left with a place in it.
        wanted = [each for each in dict.fromkeys([*front, *self._front]) if each in live]
        is_resting = time.monotonic() < self._rests_until
        self._front = dict.fromkeys(wanted if is_resting else front)
        self._owes_places = is_resting
        if is_resting:
            wanted = [each for each in wanted if live[each].owner == self._principal.name]
        for session_id in wanted:
            standing, known = scheduler.standing(session_id), self._told_waits.get(session_id)
            is_news = standing is not None and standing is not known and standing != known
            told += is_news
            yield self._session_event(session_id, None) if is_news else None
        if not (is_resting or self._only):
            self._told_waits = {k: self._told_waits[k] for k in front if k in self._told_waits}
            self._rests_until = time.monotonic() + told * self._feed.audience * _REST_PER_PLACE

    def _session_event(self, session_id: str, entry: HistoryRecord | None) -> str:
        record = self._sessions.get(session_id)
        if entry and not self._principal.may_open(record):
            entry = replace(entry, message=None)
        change = _history_json(entry) if entry else "null"
        return self._message("session", change=change, session=self._session(record))

    def _session(self, record: SessionRecord) -> str:
        if wait := self._feed.scheduler.standing(record.id):
            self._told_waits[record.id] = wait
            if wait.position and wait.position <= FRONT:
                self._front[record.id] = None
        else:
            self._told_waits.pop(record.id, None)
        return self._feed.bulletin.session_json(self._principal, record)

    def _node(self, name: str) -> str:
        self._told_nodes[name] = self._feed.bulletin.node_json(name)
        return self._told_nodes[name]

    def _node_events(self) -> Iterator[str]:
        board = self._feed.bulletin.changed_nodes()
        news, self._node_version = board.since(self._node_version), board.version
        for name, _ in news:
            if name not in self._feed.inventory.nodes:
                if self._told_nodes.pop(name, None):
                    yield self._message("node-removed", name=json.dumps(name))
            elif self._told_nodes.get(name) != (text := self._node(name)):
                yield self._message("node", node=text)

    def _telemetry_events(self) -> Iterator[str]:
        board = self._feed.bulletin.samples
        news, self._sample_version = board.since(self._sample_version), board.version
        for name, sample in news:
            if name in self._feed.inventory.nodes:
                view = node_views.telemetry(name, sample)
                yield self._message("telemetry", telemetry=view.model_dump_json())


def _with_commas(texts: Iterable[str]) -> Iterator[str]:
    return ("," * bool(number) + text for number, text in enumerate(texts))


async def _in_parts(bits: AsyncIterator[str]) -> AsyncIterator[str]:
    gathered, length = list[str](), 0
    async for bit in bits:
        if length >= _PART_LENGTH:
            yield Part("".join(gathered))
            gathered, length = [], 0
        gathered.append(bit)
        length += len(bit)
    yield "".join(gathered)


@lru_cache(maxsize=64)
def _history_json(entry: HistoryRecord) -> str:
    return views.history_view(entry).model_dump_json()
