"""The controller's machine: the real controller on a stepped loop, and a disk that can fail."""

import asyncio
import os
import shutil
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

import sqlalchemy as sa

from aliquot.client.home import Home
from aliquot.control import inventory
from aliquot.control.controller import Controller
from aliquot.db import connecting, database
from aliquot.db.flushing import Flusher
from aliquot.model.plugins import load_plugin
from tests.faults.clock import SteppedLoop
from tests.faults.engine import FaultyEngine


@cache
def _engine_for(location, read_only=False, *, _real=connecting.engine_for):
    """Kept, since compiling the statements anew would take most of a life's time."""
    engine = _real(location, read_only=read_only)
    # So the journal only grows, and a power cut is a matter of shortening it.
    sa.event.listen(engine, "connect", lambda raw, _: raw.execute("PRAGMA wal_autocheckpoint = 0"))
    return engine


class Machine(ExitStack):
    def __init__(self, folder, world, on_error):
        super().__init__()
        self.home, self._world, self._on_error = Home(folder), world, on_error
        self.controller = self.loop = None
        self.is_full = False
        self._journal, self._on_disk = Path(self.home.state, "aliquot.db-wal"), 0

    def __enter__(self):
        def plugin(kind, name):
            return (
                partial(FaultyEngine, self._world) if kind == "engine" else load_plugin(kind, name)
            )

        @contextmanager
        def transaction(self_, *, flushed_later=False, real=database.Database.transaction):
            before, is_outermost = self._written(), not self_._connection.in_transaction()
            if is_outermost and not self_._connection.closed:
                raw = self_._connection.connection.driver_connection
                raw.execute(f"PRAGMA query_only = {self.is_full}")
            with real(self_, flushed_later=flushed_later) as connection:
                yield connection
            if is_outermost and not flushed_later and self._written() > before:
                self._sync()

        for target, name, value in (
            (inventory, "load_plugin", plugin),
            (database, "engine_for", _engine_for),
            (database.Database, "transaction", transaction),
            (Flusher, "_sync", lambda _flusher: self._sync()),
            (os, "fsync", lambda _file: None),
        ):
            self.enter_context(patch.object(target, name, value))
        self.callback(self.crash)
        return self

    def _written(self):
        try:
            return self._journal.stat().st_size
        except FileNotFoundError:
            return 0

    def _sync(self):
        self._on_disk = self._written()

    def boot(self, then):
        """`then` is a coroutine function that gets the controller."""

        async def live():
            async with Controller.running(self.home, on_lost=lambda: None) as self.controller:
                await then(self.controller)

        delay = partial(self._world.chance.choice, [0.001, 0.001, 0.01, 0.3])
        self.loop = SteppedLoop(self._world.clock, delay, self._on_error)
        asyncio._set_running_loop(self.loop)
        self._on_disk = min(self._on_disk, self._written())
        self.life = self.loop.create_task(live())

    def crash(self, *, loses_power=False):
        """Its tasks must unwind to be freed, so the disk is put back as it was before they did."""
        if (loop := self.loop) is None:
            return
        kept = self.home.folder / "kept"
        shutil.copytree(self.home.state, kept, ignore=shutil.ignore_patterns("*-shm"))
        if loses_power and (kept / self._journal.name).exists():
            os.truncate(kept / self._journal.name, self._on_disk)
        self.controller = self.loop = None
        self._world.on_change = lambda _node: None
        with self._world.looking_away():
            loop.abandon()
        asyncio._set_running_loop(None)
        shutil.rmtree(self.home.state)
        kept.rename(self.home.state)
