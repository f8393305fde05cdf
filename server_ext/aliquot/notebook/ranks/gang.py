"""An interactive session whose members keep ranks, and what is known of each rank.

Its coroutines run on the client's background event loop. The notebook's thread only reads: a rank's
output is there before it stops being busy, and `bell` rings when those last asked are all done.
"""

import asyncio
import secrets
import time
from collections import deque
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Self

from aliquot.client.api import Api
from aliquot.client.connection import Connection
from aliquot.client.parcels import Parcel, checked_ranks
from aliquot.client.working_copy import Arrivals, WorkingCopy
from aliquot.model.errors import Conflict
from aliquot.model.quantities import format_duration
from aliquot.model.states import Phase, State
from aliquot.model.views import SessionView
from aliquot.notebook.held import HeldSession, is_down, is_ready
from aliquot.notebook.ranks.member_line import keep_connected
from aliquot.programs.frames import Header
from aliquot.programs.line import Line
from aliquot.programs.outlet import Output

GRACE = 30
"""Seconds. Long enough for a network to come back, and short for a GPU to stand unused."""

_UNREAD_OUTPUTS = 10_000
_ANSWER_TIME = 3
_TO_END = 5


@dataclass
class Rank:
    host: str
    is_ready: bool = False
    is_busy: bool = False
    outputs: deque[Output] = field(default_factory=lambda: deque(maxlen=_UNREAD_OUTPUTS))
    error: Header | None = None
    """Of what it ran last, as is `value`."""
    value: bytes | None = None
    failed_at: float | None = None
    death: str | None = None
    """How it came about, to follow its name in a sentence."""
    where: Header | None = None


class Gang:
    def __init__(self, api: Api, view: SessionView, key: str, since: float) -> None:
        self.ranks: dict[int, Rank] = {}
        self.bell: SimpleQueue[None] = SimpleQueue()
        self._api, self._key = api, key
        self._held = HeldSession(api, view, self._follow)
        self._copy = (
            WorkingCopy(api, view, Path(view.workdir or ""), since) if view.has_copy else None
        )
        self._lines: dict[str, Line] = {}
        self._tasks: list[asyncio.Task[None]] = []
        self._run = 0
        self._last_asked: list[Rank] = []
        self._news = asyncio.Event()

    @classmethod
    async def submit(cls, options: Mapping[str, Any]) -> Self:
        options, key, since = dict(options), secrets.token_hex(32), time.time()
        settings = {"key": key, "per_member": checked_ranks(options.pop("ranks_per_member", None))}
        options |= {"kind": "interactive", "grace": options.get("grace") or GRACE}
        api = Api(Connection())
        try:
            gang = cls(api, await Parcel("ranks", settings).submit(api, options), key, since)
        except BaseException:
            await api.aclose()
            raise
        gang._held.hold()
        return gang

    @property
    def view(self) -> SessionView:
        return self._held.view

    @property
    def is_over(self) -> bool:
        return self.view.state.ended or self.view.state is State.STOPPING

    @property
    def is_up(self) -> bool:
        """Every rank has started, though some may have died since."""
        ranks = list(self.ranks.values())
        hosts = {rank.host for rank in ranks}
        return len(hosts) == self.view.requested.members and all(rank.is_ready for rank in ranks)

    def out_of_touch(self) -> list[str]:
        return [host for host, line in list(self._lines.items()) if not line.is_connected]

    async def until_up(self) -> None:
        """However long the queue is. Raises if the ranks do not start."""
        await self._held.until(lambda view: is_ready(view) or is_down(view))
        seconds = (await self._api.info()).start_timeout

        def deaths() -> list[str]:
            return [f"Rank {n} {rank.death}" for n, rank in self.ranks.items() if rank.death]

        if not await self._until(lambda: self.is_up or is_down(self.view) or deaths(), seconds):
            fix = "If they need longer, raise start_timeout in aliquot.toml."
            raise Conflict(f"The ranks were not ready in {format_duration(seconds)}. {fix}")
        if not self.is_up:
            why = self.view.message if is_down(self.view) else deaths()[0]
            raise Conflict(f"The ranks did not start. {why}")

    async def restart(self) -> None:
        self._disconnect("was restarted.")
        self.ranks = {}
        try:
            await self._held.restart()
        except BaseException:
            self._run = 0  # Whichever run there is now, the next view connects to it.
            raise

    async def stop(self) -> Arrivals:
        """Idle ranks first get to close their files. Then its outputs are fetched."""
        idle = {n: rank for n, rank in self.ranks.items() if rank.is_ready and not rank.is_busy}
        self._ask(idle, {"do": "end"})
        await self._until(lambda: all(rank.death for rank in idle.values()), _TO_END)
        await self._held.stop()
        arrivals = await self._copy.fetch() if self._copy else Arrivals()
        if self._copy:
            self._copy.forget()
        await self._api.aclose()
        return arrivals

    async def abandon(self) -> None:
        """Ask for the stop, and wait for nothing."""
        if not self.view.state.ended:
            await self._api.stop(self.view.id)

    async def sync_files(self) -> tuple[list[str], Arrivals] | None:
        """What went there, and what came here. None if they work in a folder itself."""
        if self._copy is None:
            return None
        arrivals = await self._copy.fetch()
        limit = (await self._api.info()).workdir_limit
        shared = await self._api.shared_folders(self.view.pool)
        await self._copy.send_edits(self.view.requested.hosts[0], limit, shared)
        return self._copy.last_sent, arrivals

    async def run(self, numbers: Collection[int], code: str, data: bytes, is_silent: bool) -> None:
        for rank in (self.ranks[number] for number in numbers if not self.ranks[number].death):
            rank.is_busy, rank.error, rank.value, rank.failed_at = True, None, None, None
        self._last_asked = [self.ranks[number] for number in numbers]
        self._ask(numbers, {"do": "run", "code": code, "silent": is_silent}, data)

    async def interrupt(self, numbers: Collection[int]) -> None:
        self._ask(numbers, {"do": "interrupt"})

    async def locate(self, numbers: Collection[int]) -> None:
        """Sets their `where`, as far as they answer."""
        ranks = [self.ranks[number] for number in numbers]
        for rank in ranks:
            rank.where = None
        self._ask(numbers, {"do": "where"})
        await self._until(lambda: all(r.where or not r.is_busy for r in ranks), _ANSWER_TIME)

    def _ask(self, numbers: Collection[int], request: Header, data: bytes = b"") -> None:
        for host, line in self._lines.items():
            own = [n for n in numbers if self.ranks[n].host == host and not self.ranks[n].death]
            if own:
                line.send(request | {"ranks": own}, data)

    async def _until(self, condition: Callable[[], object], seconds: float) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    self._news.clear()
                    await self._news.wait()
        return bool(condition())

    def _follow(self, view: SessionView) -> None:
        if view.state.ended or view.state is State.STOPPING:
            self._disconnect(f"ended with the session. {view.message or ''}".strip())
        elif is_ready(view) and view.run != self._run:
            self._disconnect("was restarted.")
            self._connect(view)
        asyncio.get_running_loop().call_soon(self._announce)  # By when `view` is the new one.

    def _connect(self, view: SessionView) -> None:
        self._run, self.ranks = view.run, {}
        self._lines = {host: Line(self._key) for host in view.requested.hosts}
        for host, line in self._lines.items():
            callbacks = partial(self._take, host), partial(self._lose, host)
            work = keep_connected(self._api, view.id, host, line, *callbacks)
            self._tasks.append(asyncio.create_task(work))

    def _disconnect(self, death: str) -> None:
        while self._tasks:
            self._tasks.pop().cancel()
        self._lines = {}
        for rank in self.ranks.values():
            self._bury(rank, death)

    def _lose(self, host: str) -> None:
        if self.view.phase == Phase.EXITED:
            for rank in (each for each in self.ranks.values() if each.host == host):
                self._bury(rank, f"ended with its member. {self.view.message}")
            self._announce()

    def _bury(self, rank: Rank, death: str) -> None:
        rank.death, rank.failed_at = rank.death or death, rank.failed_at or time.monotonic()
        rank.is_busy = False

    def _take(self, host: str, message: Header, body: bytes) -> None:
        if message["is"] == "member":
            self.ranks = self.ranks | {number: Rank(host) for number in message["ranks"]}
            return
        rank = self.ranks[message["rank"]]
        match message["is"]:
            case "ready":
                rank.is_ready = True
            case "output":
                rank.outputs.extend(message["outputs"])
            case "value":
                rank.value = body
            case "where":
                rank.where = message
            case "done":
                rank.error = message["error"]
                rank.failed_at = time.monotonic() if rank.error else None
                rank.is_busy = False
            case "died":
                self._bury(rank, message["how"])
        self._announce()

    def _announce(self) -> None:
        self._news.set()
        if self.bell.empty() and not any(rank.is_busy for rank in self._last_asked):
            self.bell.put(None)
