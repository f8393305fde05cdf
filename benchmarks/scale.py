"""The controller with a long past, and with a crowd: real processes on simulated nodes."""

import asyncio
import itertools
import json
import multiprocessing
import random
import sys
import time
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from multiprocessing.queues import Queue
from multiprocessing.synchronize import Semaphore
from pathlib import Path
from statistics import median, quantiles

import psutil
import sqlalchemy as sa
from websockets.asyncio.client import connect

from aliquot.control.team import account_name
from aliquot.db import tables
from aliquot.db.database import Database
from aliquot.db.store import Store
from benchmarks.reporting import in_turns, new_site, seconds, verdict
from tests.support.records import queued, ran
from tests.support.site import Server, Site
from tests.support.waiting import eventually

_FINISHED = 100_000
_USERS = 100
_SECONDS = 60
_READ_PAUSE = 0.03
_SATURATED = 0.95
"""A controller cannot take much more than one core, so its cost would only seem not to grow."""


def _store_a_past(site: Site) -> None:
    """One session is stored as the controller would, and its rows are then multiplied."""
    site.state().mkdir(mode=0o700, parents=True, exist_ok=True)
    with closing(Database(site.state() / "aliquot.db")) as database:
        ran(Store(database), queued("old", account_name()), time.time() - 90, time.time() - 30)
        ids = [f"{random.getrandbits(48):012x}" for _ in range(_FINISHED - 1)]
        for table in (tables.sessions, tables.members, tables.history):
            key = "id" if table is tables.sessions else "session_id"
            columns = [each for each in table.columns if each is not table.autoincrement_column]
            rows = database.rows(sa.select(*columns))
            with database.transaction() as connection:
                copies = [row | {key: each} for each in ids for row in rows]
                connection.execute(sa.insert(table), copies)


def ps() -> bool:
    with new_site() as site:
        _store_a_past(site.with_one_gpu())
        start = seconds(site.start_controller)
        for _ in range(10):
            site.client().submit(["sleep", "600"], gpu=0.25)
        commands = partial(site.cli, "ps"), partial(site.cli, "ps", "--all")
        usual, with_ended = in_turns([partial(seconds, each) for each in commands], rounds=15)
    return verdict(
        f"`aliquot ps` with {_FINISHED:,} finished: {usual:.2f} s (under 0.4); with --all, which "
        f"lists 1,000, {with_ended:.2f}; the first, which starts the controller, {start:.1f}",
        usual < 0.4,
    )


def _listen(url: str, keys: list[str], connected: Semaphore, lags: "Queue[float]") -> None:
    """Once all have heard of every submission, it gives the longest delay."""

    async def one(key: str) -> None:
        headers = {"Authorization": f"token {key}"}
        options = {"proxy": None, "max_size": None, "ping_timeout": None, "open_timeout": None}
        async with connect(url, additional_headers=headers, **options) as socket:
            await socket.recv(decode=False)
            connected.release()
            while message := await socket.recv(decode=False):
                if b'"event":"submitted"' in message:
                    then = datetime.fromisoformat(json.loads(message)["change"]["time"])
                    heard.append(time.time() - then.timestamp())
                    if len(heard) == _SECONDS * len(keys):
                        lags.put(max(heard))

    async def everyone() -> None:
        await asyncio.gather(*map(one, keys))

    heard: list[float] = []
    asyncio.run(everyone())


def _job(number: int) -> dict[str, object]:
    return {"command": ["sleep", "3600"], "gpu": 8, "cpu": 8 + number % 32}


def _churn(server: Server, keys: list[str], running: list[str]) -> None:
    """Each second one session ends, which starts another, and one more is submitted."""
    began = time.monotonic()
    for number, session in enumerate(running):
        server.ask("POST", f"sessions/{session}/stop", server.token).raise_for_status()
        server.ask("POST", "sessions", keys[number % len(keys)], _job(number)).raise_for_status()
        time.sleep(max(0, began + number + 1 - time.monotonic()))


@dataclass
class _Crowd:
    reads: dict[str, list[float]]
    busy: float
    """The part of a core that the controller took."""
    memory: int
    lag: float
    whole_queue: float
    all_nodes: float

    @property
    def p99(self) -> float:
        return quantiles(itertools.chain(*self.reads.values()), n=100)[-1]


def _fill(site: Site, server: Server, nodes: int) -> tuple[list[str], list[str], list[str]]:
    """Returns the users' keys, and the ids of the sessions that run and of those that wait."""
    keys = [site.add_user(f"user{number}") for number in range(_USERS)]

    def array(number: int, length: int) -> list[str]:
        body = _job(number) | {"array": list(range(length))}
        reply = server.ask("POST", "arrays", keys[number % _USERS], body).raise_for_status()
        return [session["id"] for session in reply.json()]

    def runs(session: str) -> bool:
        return bool(
            server.http.get(f"aliquot/api/v1/sessions/{session}").json()["state"] == "running"
        )

    running = [each for number in range(nodes // 50) for each in array(number, 50)]
    for each in running:
        eventually(partial(runs, each))
    waiting = [each for number in range(_USERS) for each in array(number, 10 * nodes // _USERS)]
    return keys, running, waiting


def _read(server: Server, keys: list[str], waiting: list[str]) -> dict[str, list[float]]:
    def timed(kind: str, path: str, key: str) -> None:
        headers = {"Authorization": f"token {key}"}
        began = time.perf_counter()
        server.http.get(f"aliquot/api/v1/{path}", headers=headers).raise_for_status()
        reads[kind].append(time.perf_counter() - began)
        time.sleep(random.expovariate(1 / _READ_PAUSE))

    reads: dict[str, list[float]] = defaultdict(list)
    until = time.monotonic() + _SECONDS
    while time.monotonic() < until:
        timed("a session", f"sessions/{random.choice(waiting)}", server.token)
        timed("its history", f"sessions/{random.choice(waiting)}/history", server.token)
        timed("one user's sessions", "sessions", random.choice(keys))
        timed("info", "info", random.choice(keys))
    return reads


def _get(server: Server, path: str) -> None:
    server.http.get(path).raise_for_status()


def _peak_memory(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) << 10


def _crowd(nodes: int) -> _Crowd:
    """With ten waiting sessions for each node, and a listener for every ten nodes."""
    with new_site() as site:
        shapes = "".join(f'[nodes.n{number}]\nsimulate = "dgx-h100"\n' for number in range(nodes))
        site.configure(f"[team]\ntrust_everyone = true\n{shapes}")
        server = site.serve()
        keys, running, waiting = _fill(site, server, nodes)
        url, forks = server.url.replace("http", "ws"), multiprocessing.get_context("fork")
        connected, lags, listeners = forks.Semaphore(0), forks.Queue(), keys[: nodes // 10]
        others = (
            forks.Process(
                target=_listen, args=(f"{url}aliquot/api/v1/events", listeners, connected, lags)
            ),
            forks.Process(target=_churn, args=(server, keys, running[:_SECONDS])),
        )
        try:
            others[0].start()
            assert all(connected.acquire(timeout=600) for _ in listeners)
            controller = psutil.Process(server.process.pid)
            before = sum(controller.cpu_times()[:2])
            others[1].start()
            reads = _read(server, keys, waiting)
            busy = (sum(controller.cpu_times()[:2]) - before) / _SECONDS
            others[1].join()
            assert (others[0].is_alive(), others[1].exitcode) == (True, 0)
            lag, memory = lags.get(timeout=60), _peak_memory(controller.pid)
            paths = "aliquot/api/v1/sessions?everyone=true", "aliquot/api/v1/nodes"
            listings = [partial(seconds, partial(_get, server, path)) for path in paths]
            return _Crowd(reads, busy, memory, lag, *in_turns(listings, rounds=3))
        finally:
            for each in others:
                if each.is_alive():
                    each.kill()


def crowd() -> bool:
    small, large = crowds = [_crowd(nodes) for nodes in (100, 1000)]
    for name, each in zip(("A tenth of the load", "The whole load"), crowds, strict=True):
        medians = ", ".join(f"{k} {median(v) * 1000:.0f}" for k, v in each.reads.items())
        print(
            f"      {name}: {sum(map(len, each.reads.values()))} reads, median ms: {medians}; "
            f"99th percentile {each.p99 * 1000:.0f} ms; {each.busy:.0%} of a core, "
            f"{each.memory >> 20} MiB; events at most {each.lag:.2f} s late; listing every "
            f"session {each.whole_queue:.2f} s, and every node {each.all_nodes:.2f}"
        )
    costs = {"CPU": "busy", "memory": "memory", "events' delay": "lag"}
    growth = {name: getattr(large, cost) / getattr(small, cost) for name, cost in costs.items()}
    listing = max(large.whole_queue, large.all_nodes)
    verdicts = [
        verdict(
            f"Reads in the crowd: {large.p99 * 1000:.0f} ms at the 99th percentile (under 100)",
            large.p99 < 0.1 and large.busy < _SATURATED,
        ),
        verdict(f"Listing everything: {listing * 1000:.0f} ms (under 100)", listing < 0.1),
        *(
            verdict(f"Ten times the load: {times:.1f} times the {name} (at most 10)", times <= 10)
            for name, times in growth.items()
        ),
    ]
    return all(verdicts)


def main() -> int:
    parts = {each.__name__: each for each in (ps, crowd)}
    verdicts = [parts[name]() for name in sys.argv[1:] or parts]
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
