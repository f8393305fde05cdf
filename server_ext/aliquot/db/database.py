"""The controller's own connection, to a database that is sound and has this version's schema."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from aliquot.db import postgres, revisions
from aliquot.db.connecting import (
    Location,
    Row,
    cause_of,
    damaged,
    engine_for,
    explained,
    is_damage,
    name_of,
    snapshot,
    writing,
)
from aliquot.db.copying import copy
from aliquot.db.flushing import Flusher
from aliquot.db.tables import REVISION
from aliquot.model.errors import Unavailable


class Database:
    """The one writer's. With PostgreSQL it is one connection, which holds the lock: whoever loses
    the lock has lost the means to write with it."""

    def __init__(self, location: Location, backups: Path | None = None) -> None:
        """The folder `backups` gets a copy before the schema is changed."""
        self.location, self.name = location, name_of(location)
        self.on_lost: Callable[[], object] = lambda: None
        """What is in memory may then be out of date, so the controller must start afresh."""
        self._is_lost, self._waits = False, True
        self._flusher = Flusher(location) if isinstance(location, Path) else None
        if isinstance(location, Path):
            _examine_or_create(location)
        with ExitStack() as parts:
            self._engine = engine_for(location)
            parts.callback(self._engine.dispose)
            with explained(location):
                self._connection = parts.enter_context(self._engine.connect())
                if isinstance(location, str):
                    postgres.lock(self._connection, self.name)
                with self._connection.begin():
                    self._migrate(backups)
            self._parts = parts.pop_all()

    def _migrate(self, backups: Path | None) -> None:
        found = revisions.revision_of(self._connection, self.name)
        if found is None:
            revisions.create(self._connection)
        elif found != REVISION:
            if backups:
                _back_up(self.location, backups / f"aliquot-{found}.db")
            revisions.upgrade(self._connection)

    def close(self) -> None:
        self._parts.close()

    @contextmanager
    def transaction(self, *, flushed_later: bool = False) -> Iterator[sa.Connection]:
        """Inside another, it is part of that one.

        Any commit survives the death of this process. With `flushed_later` it does not wait for
        the disk, and survives a power cut only after `flush`, or after a later commit without.
        """
        if self._is_lost:
            raise Unavailable("The controller has lost its database, and is starting again.")
        if self._connection.in_transaction():
            yield self._connection
            return
        try:
            self._set_waiting(waits=not flushed_later)
            with self._connection.begin():
                yield self._connection
            if flushed_later and self._flusher:
                self._flusher.note_commit()
        except sa.exc.DatabaseError as error:
            if is_damage(error):
                raise damaged(self.location, cause_of(error)) from error
            if not isinstance(error, sa.exc.OperationalError):
                raise
            cause = cause_of(error)
            raise Unavailable(f"The controller cannot use its database: {cause}.") from error
        finally:
            if self._connection.invalidated:
                self._is_lost = True
                self.on_lost()
            elif self._connection.in_transaction():  # Its commit has failed.
                self._connection.rollback()

    def _set_waiting(self, *, waits: bool) -> None:
        if self._flusher and waits != self._waits:
            driver: Any = self._connection.connection.driver_connection  # It begins nothing.
            driver.execute(f"PRAGMA synchronous = {'FULL' if waits else 'NORMAL'}")
            self._waits = waits

    async def flush(self) -> None:
        """Return once all that is committed is on the disk. Call it before acting or answering."""
        if self._flusher:
            await self._flusher.flush()

    def save(self, key: sa.Column[Any], row: Row) -> None:
        """Add the row, or replace the one that has its key."""
        with self.transaction() as connection:
            update = sa.update(key.table).where(key == row[key.name])
            if not connection.execute(update, row).rowcount:
                connection.execute(sa.insert(key.table), row)

    def rows(self, query: sa.Executable, values: Row | None = None) -> list[Row]:
        with self.transaction() as connection:
            try:
                return [dict(row) for row in connection.execute(query, values).mappings()]
            except ValueError as error:
                if isinstance(error, UnicodeEncodeError):  # That is the query's.
                    raise
                raise damaged(self.location, "a stored value cannot be read") from error

    def check(self) -> None:
        """Raise `Unavailable` unless the database answers, and is still ours."""
        self.rows(sa.select(1))


def _examine_or_create(file: Path) -> None:
    """A new file appears with its schema, so one without has lost it."""
    if not file.exists():
        with writing(file) as connection:
            revisions.create(connection)
        return
    with snapshot(file) as connection:
        if revisions.revision_of(connection, str(file)) is None:
            raise damaged(file, "it is empty, or is not Aliquot's")
        if (finding := connection.scalar(sa.text("PRAGMA quick_check(1)"))) != "ok":
            raise damaged(file, finding.splitlines()[-1])


def _back_up(location: Location, file: Path) -> None:
    with suppress(OSError):  # The copy says what is wrong.
        file.parent.mkdir(mode=0o700)
    try:
        copy(location, file, replace=True)
    except Unavailable as error:
        raise Unavailable(
            f"The database was not upgraded, since it could not be backed up first. {error.message}"
        ) from error
