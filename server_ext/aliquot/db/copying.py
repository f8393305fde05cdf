"""Copying a whole database, between any two kinds: for backups, restoring, and moving."""

from pathlib import Path

import sqlalchemy as sa

from aliquot.db import postgres, tables
from aliquot.db.database import (
    Location,
    engine_for,
    explained,
    name_of,
    revision_of,
    snapshot,
    upgrade,
)
from aliquot.model.errors import Conflict, InvalidInput

_BATCH = 2000


def copy(source: Location, target: Location) -> int:
    """Into an empty database, all or nothing. Returns the number of sessions."""
    if isinstance(source, Path) and not source.is_file():
        raise InvalidInput(f"There is no database at {source}.")
    engine = engine_for(target)
    try:
        with snapshot(source) as reading:
            revision = revision_of(reading, name_of(source))
            if revision is None:
                raise InvalidInput(f"{name_of(source)} is not a database of Aliquot's.")
            with explained(target), engine.connect() as writing:
                if isinstance(target, str):
                    postgres.lock(writing, name_of(target))
                with writing.begin():
                    if revision_of(writing, name_of(target)):
                        raise Conflict(f"{name_of(target)} is not empty. Nothing was changed.")
                    # The source's own schema: a backup before an upgrade must not upgrade it.
                    upgrade(writing, revision)
                    _copy_rows(reading, writing)
                    count = sa.select(sa.func.count()).select_from(tables.sessions)
                    return int(writing.execute(count).scalar_one())
    finally:
        engine.dispose()


def _copy_rows(reading: sa.Connection, writing: sa.Connection) -> None:
    schema = sa.MetaData()
    schema.reflect(writing, only=lambda name, _: name in tables.metadata.tables)
    for table in reversed(schema.sorted_tables):
        writing.execute(sa.delete(table))  # What the migrations have put in.
    for table in schema.sorted_tables:
        # Null must stay SQL's, and not become JSON's.
        for column in table.columns:
            if isinstance(column.type, sa.JSON):
                column.type = sa.JSON(none_as_null=True)
        rows = reading.execute(sa.select(table).execution_options(yield_per=_BATCH)).mappings()
        for batch in rows.partitions():
            writing.execute(sa.insert(table), [dict(row) for row in batch])
        counter = table.autoincrement_column
        if counter is not None and writing.dialect.name == "postgresql":
            sequence = sa.func.pg_get_serial_sequence(table.name, counter.name)
            writing.execute(sa.select(sa.func.setval(sequence, sa.func.max(counter))))
