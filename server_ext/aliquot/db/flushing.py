"""Bringing SQLite's journal to the disk on a thread, once for all the commits that wait for it."""

import asyncio
import os
from pathlib import Path

from aliquot.model.errors import Unavailable


class Flusher:
    def __init__(self, database: Path) -> None:
        self._journal = f"{database.resolve()}-wal"
        self._committed, self._flushed = 1, 0  # A killed controller may have left some.
        self._turn = asyncio.Lock()

    def note_commit(self) -> None:
        self._committed += 1

    async def flush(self) -> None:
        wanted = self._committed
        if self._flushed >= wanted:
            return
        async with self._turn:
            if self._flushed < wanted:
                covered = self._committed
                await asyncio.to_thread(self._sync)
                self._flushed = covered

    def _sync(self) -> None:
        # SQLite keeps no lock on this file, so closing it releases none.
        try:
            with open(self._journal, "rb") as file:
                os.fdatasync(file.fileno())
        except OSError as error:
            raise Unavailable(f"Cannot write {self._journal}: {error.strerror}.") from None
