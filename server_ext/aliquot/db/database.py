"""Opening the database, and bringing it up to this version's schema."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from aliquot import __version__
from aliquot.db import postgres
from aliquot.db.tables import REVISION
from aliquot.model.errors import Unavailable

if TYPE_CHECKING:
    from alembic.config import Config

Location = Path | str
"""A SQLite file, or a PostgreSQL URL."""
Row = dict[str, Any]


class Database:
    """The one writer's. With PostgreSQL it is one connection, which holds the lock: whoever loses
    the lock has lost the means to write with it."""

    def __init__(self, location: Location) -> None:
        self.location, self.name = location, name_of(location)
        self.on_lost: Callable[[], object] = lambda: None
        """What is in memory may then be out of date, so the controller must start afresh."""
        self._is_lost = False
        with ExitStack() as parts:
            self._engine = engine_for(location)
            parts.callback(self._engine.dispose)
            with explained(location):
                self._connection = parts.enter_context(self._engine.connect())
                if isinstance(location, str):
                    postgres.lock(self._connection, self.name)
                with self._connection.begin():
                    _migrate(self._connection, self.name)
            self._parts = parts.pop_all()

    def close(self) -> None:
        self._parts.close()

    @contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        """Inside another, it is part of that one."""
        if self._is_lost:
            raise Unavailable("The controller has lost its database, and is starting again.")
        if self._connection.in_transaction():
            yield self._connection
            return
        try:
            with self._connection.begin():
                yield self._connection
        except sa.exc.OperationalError as error:
            raise Unavailable(
                f"The controller cannot use its database: {_cause(error)}."
            ) from error
        finally:
            if self._connection.invalidated:
                self._is_lost = True
                self.on_lost()
            elif self._connection.in_transaction():  # Its commit has failed.
                self._connection.rollback()

    def save(self, key: sa.Column[Any], row: Row) -> None:
        """Add the row, or replace the one that has its key."""
        with self.transaction() as connection:
            update = sa.update(key.table).where(key == row[key.name])
            if not connection.execute(update, row).rowcount:
                connection.execute(sa.insert(key.table), row)

    def rows(self, query: sa.Executable) -> list[Row]:
        with self.transaction() as connection:
            return [dict(row) for row in connection.execute(query).mappings()]

    def check(self) -> None:
        """Raise `Unavailable` unless the database answers, and is still ours."""
        self.rows(sa.select(1))


def engine_for(location: Location) -> sa.Engine:
    if isinstance(location, str):
        return postgres.engine_for(location)
    engine = sa.create_engine(sa.URL.create("sqlite", database=str(location)), hide_parameters=True)
    sa.event.listen(engine, "connect", _configure)
    # Python's driver would leave schema changes outside any transaction.
    sa.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    return engine


@contextmanager
def snapshot(location: Location) -> Iterator[sa.Connection]:
    """The database as it is at one moment. It needs no lock, and keeps no writer waiting."""
    engine = engine_for(location)
    try:
        with explained(location), engine.connect() as connection:
            if isinstance(location, str):
                connection.execution_options(isolation_level="REPEATABLE READ")
            with connection.begin():
                yield connection
    finally:
        engine.dispose()


def name_of(location: Location) -> str:
    """Without any password."""
    return str(location) if isinstance(location, Path) else postgres.name_of(location)


@contextmanager
def explained(location: Location) -> Iterator[None]:
    try:
        yield
    except sa.exc.DatabaseError as error:
        advice = "Check that it runs, and the URL in aliquot.toml."
        if isinstance(location, Path):
            advice = "If it is damaged, restore it, or move it away to start afresh."
        problem = f"Cannot use {name_of(location)}: {_cause(error)}."
        raise Unavailable(f"{problem} It was not changed. {advice}") from error


def _cause(error: sa.exc.DBAPIError) -> str:
    return str(error.orig).partition("\n")[0].rstrip(".")


def _configure(connection: Any, _record: object) -> None:
    connection.isolation_level = None
    # FULL: what the API has acknowledged must also survive a power cut.
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")


def alembic_config(connection: sa.Connection) -> "Config":
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "aliquot.db:migrations")
    return config


def revision_of(connection: sa.Connection, name: str) -> str | None:
    """None for an empty database."""
    if not sa.inspect(connection).has_table("alembic_version"):
        return None
    found: str | None = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
    if found and found > REVISION:
        raise Unavailable(
            f"{name} was written by a newer Aliquot than this one ({__version__}). "
            "It was not changed. Upgrade Aliquot."
        )
    return found


def upgrade(connection: sa.Connection, revision: str = REVISION) -> None:
    from alembic import command  # Slow to import, and needed only once for each version.

    command.upgrade(alembic_config(connection), revision)


def _migrate(connection: sa.Connection, name: str) -> None:
    if revision_of(connection, name) != REVISION:
        upgrade(connection)
