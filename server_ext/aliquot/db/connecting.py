"""Reaching a database of either kind, and saying why that failed."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from aliquot.db import postgres
from aliquot.model.errors import Unavailable

Location = Path | str
"""A SQLite file, or a PostgreSQL URL."""
Row = dict[str, Any]

_DAMAGE = "SQLITE_CORRUPT", "SQLITE_NOTADB"


def engine_for(location: Location, *, read_only: bool = False, journal: str = "WAL") -> sa.Engine:
    if isinstance(location, str):
        return postgres.engine_for(location)
    # Merely closing a writable connection would move the journal into the file.
    query = {"mode": "ro" if read_only else "rwc", "uri": "true"}
    url = sa.URL.create("sqlite", database=location.absolute().as_uri(), query=query)
    engine = sa.create_engine(url, hide_parameters=True)
    # FULL: what the API has acknowledged must also survive a power cut.
    pragmas = f"journal_mode = {journal}", "synchronous = FULL", "foreign_keys = ON"

    def configure(connection: Any, _record: object) -> None:
        connection.isolation_level = None
        for pragma in () if read_only else pragmas:
            connection.execute(f"PRAGMA {pragma}")

    sa.event.listen(engine, "connect", configure)
    # Python's driver would leave schema changes outside any transaction.
    sa.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    return engine


@contextmanager
def snapshot(location: Location) -> Iterator[sa.Connection]:
    """The database as it is at one moment. It needs no lock, and keeps no writer waiting."""
    engine = engine_for(location, read_only=True)
    try:
        with explained(location), engine.connect() as connection:
            if isinstance(location, str):
                connection.execution_options(isolation_level="REPEATABLE READ")
            with connection.begin():
                yield connection
    finally:
        engine.dispose()


@contextmanager
def writing(location: Location) -> Iterator[sa.Connection]:
    """One transaction. A SQLite file is made anew: whole or not at all, and only for its owner."""
    with _drafted(location) as draft:
        engine = engine_for(draft, journal="DELETE")  # So that reading it writes nothing.
        try:
            with explained(location), engine.connect() as connection:
                if isinstance(location, str):
                    postgres.lock(connection, name_of(location))
                with connection.begin():
                    yield connection
        finally:
            engine.dispose()


@contextmanager
def _drafted(location: Location) -> Iterator[Location]:
    if isinstance(location, str):
        yield location
        return
    try:
        with tempfile.TemporaryDirectory(dir=location.parent) as folder:
            (draft := Path(folder, "draft")).touch(mode=0o600)
            yield draft
            for leftover in ("wal", "shm"):  # SQLite would apply another database's journal.
                Path(f"{location}-{leftover}").unlink(missing_ok=True)
            draft.replace(location)
        parent = os.open(location.parent, os.O_RDONLY)
        try:
            os.fsync(parent)
        finally:
            os.close(parent)
    except OSError as error:
        raise Unavailable(f"Cannot write {location}: {error.strerror}.") from None


def name_of(location: Location) -> str:
    """Without any password."""
    return str(location) if isinstance(location, Path) else postgres.name_of(location)


@contextmanager
def explained(location: Location) -> Iterator[None]:
    try:
        yield
    except sa.exc.DatabaseError as error:
        if is_damage(error):
            raise damaged(location, cause_of(error)) from error
        advice = "Check that it runs, and the URL in aliquot.toml."
        if isinstance(location, Path):
            advice = "Check that its disk has room, and that this account can write there."
        problem = f"Cannot use {name_of(location)}: {cause_of(error)}."
        raise Unavailable(f"{problem} It was not changed. {advice}") from error


def is_damage(error: sa.exc.DBAPIError) -> bool:
    return getattr(error.orig, "sqlite_errorname", "").startswith(_DAMAGE)


def damaged(location: Location, cause: str) -> Unavailable:
    first = "Point aliquot.toml at an empty database"
    if isinstance(location, Path):
        first = f"Move it away, with any {location.name}-wal"
    return Unavailable(
        f"Cannot use {name_of(location)}, which is damaged: {cause}. It was not changed. {first}. "
        "Then run `aliquot db restore` with a backup, or start afresh without one."
    )


def cause_of(error: sa.exc.DBAPIError) -> str:
    return str(error.orig).partition("\n")[0].rstrip(".")
