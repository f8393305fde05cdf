"""Copying a whole database, between any two kinds: for backups, restoring, and moving."""

import os
from pathlib import Path

import sqlalchemy as sa

from aliquot.db import tables
from aliquot.db.connecting import Location, name_of, snapshot, writing
from aliquot.db.revisions import revision_of, upgrade
from aliquot.model.errors import Conflict, InvalidInput

_BATCH = 2000


def copy(source: Location, target: Location, *, replace: bool = False) -> int:
    """Into an empty database or a new file, all or nothing. Returns the number of sessions."""
    if isinstance(target, Path) and os.path.lexists(target) and not replace:
        raise InvalidInput(f"{target} exists. Move it away first.")
    if isinstance(source, Path) and not source.is_file():
        raise InvalidInput(f"There is no database at {source}.")
    with snapshot(source) as original:
        revision = revision_of(original, name_of(source))
        if revision is None:
            raise InvalidInput(f"{name_of(source)} is not a database of Aliquot's.")
        with writing(target) as duplicate:
            if revision_of(duplicate, name_of(target)):
                raise Conflict(f"{name_of(target)} is not empty. Nothing was changed.")
            # The source's own schema: a backup before an upgrade must not upgrade it.
            upgrade(duplicate, revision)
            _copy_rows(original, duplicate)
            count = sa.select(sa.func.count()).select_from(tables.sessions)
            return int(duplicate.execute(count).scalar_one())


def _copy_rows(original: sa.Connection, duplicate: sa.Connection) -> None:
    schema = sa.MetaData()
    schema.reflect(duplicate, only=lambda name, _: name in tables.metadata.tables)
    for table in reversed(schema.sorted_tables):
        duplicate.execute(sa.delete(table))  # What the migrations have put in.
    for table in schema.sorted_tables:
        # Null must stay SQL's, and not become JSON's.
        for column in table.columns:
            if isinstance(column.type, sa.JSON):
                column.type = sa.JSON(none_as_null=True)
        rows = original.execute(sa.select(table).execution_options(yield_per=_BATCH)).mappings()
        for batch in rows.partitions():
            duplicate.execute(sa.insert(table), [dict(row) for row in batch])
        counter = table.autoincrement_column
        if counter is not None and duplicate.dialect.name == "postgresql":
            sequence = sa.func.pg_get_serial_sequence(table.name, counter.name)
            duplicate.execute(sa.select(sa.func.setval(sequence, sa.func.max(counter))))
