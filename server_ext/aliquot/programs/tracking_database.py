"""A tracking server's SQLite file, and a snapshot from which it recovers.

Where the vfolder is a copy on the node, a file that stays open is written back late, or in the
middle of a transaction. So a closed snapshot is kept beside it. Both count snapshots in
`user_version`, which tells which is the later one without trusting any clock.
"""

from __future__ import annotations

import os
import shutil
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

_INTERVAL = 60
_PAUSE_PER_SECOND_OF_WORK = 100


class Database:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._live, self._snapshot = folder / "mlflow.db", folder / "snapshot.db"
        self.uri = f"sqlite:///{self._live}"

    def open(self, version: str, upgrade: Callable[[], object]) -> None:
        """Recover it if need be, and upgrade it if another version of MLflow has had it."""
        if self._snapshot.exists() and _generation(self._live) < _generation(self._snapshot):
            aside = f"damaged-{int(time.time())}-"
            for file in list(self._folder.glob(f"{self._live.name}*")):
                file.rename(self._folder / (aside + file.name))
            shutil.copyfile(self._snapshot, self._live)
            print(f"The database was damaged or stale. It is now its snapshot; see {aside}*.")
        self._live.open("ab").close()  # SQLite would keep the vfolder's other writers out.
        self._connection = sqlite3.connect(self._live, timeout=60, check_same_thread=False)
        note = self._folder / "mlflow-version"
        before = note.read_text().strip() if note.exists() else "unknown"
        if before != version and self._ask("select count(*) from sqlite_master"):
            if not (backup := self._folder / f"before-{version}.db").exists():
                self._copy_to(backup)
            upgrade()
        note.write_text(f"{version}\n")
        self._saved: int | None = None

    def save_if_changed(self) -> float:
        """Returns how long to wait until the next time."""
        began = time.monotonic()
        try:
            if (changes := self._ask("pragma data_version")) != self._saved:
                self._connection.execute(
                    f"pragma user_version = {self._ask('pragma user_version') + 1}"
                )
                self._copy_to(self._snapshot)
                self._saved = changes
        except (sqlite3.Error, OSError) as error:
            print(f"No snapshot of the database could be made: {error}")
        return max(_INTERVAL, _PAUSE_PER_SECOND_OF_WORK * (time.monotonic() - began))

    def _copy_to(self, target: Path) -> None:
        draft = self._folder / "draft.db"
        draft.write_bytes(b"")
        with closing(sqlite3.connect(draft)) as copy:
            self._connection.backup(copy)
        os.replace(draft, target)

    def _ask(self, question: str) -> int:
        return int(self._connection.execute(question).fetchone()[0])


def _generation(file: Path) -> int:
    """Less than any, for one that is missing or damaged."""
    if file.exists():
        with (
            closing(sqlite3.connect(file, timeout=60)) as connection,
            suppress(sqlite3.DatabaseError),
        ):
            if connection.execute("pragma quick_check").fetchone()[0] == "ok":
                return int(connection.execute("pragma user_version").fetchone()[0])
    return -1
