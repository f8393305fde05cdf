"""Which schema a database has, and making or upgrading one."""

import uuid
from typing import TYPE_CHECKING

import sqlalchemy as sa

from aliquot import __version__
from aliquot.db import tables
from aliquot.db.tables import REVISION
from aliquot.model.errors import Unavailable

if TYPE_CHECKING:
    from alembic.config import Config

_VERSION = sa.Table(
    "alembic_version",
    sa.MetaData(),
    sa.Column("version_num", sa.String(32)),
    sa.PrimaryKeyConstraint("version_num", name="alembic_version_pkc"),
)


def revision_of(connection: sa.Connection, name: str) -> str | None:
    """None for an empty database."""
    if not sa.inspect(connection).has_table(_VERSION.name):
        return None
    found: str | None = connection.scalar(sa.select(_VERSION))
    if found and found > REVISION:
        raise Unavailable(
            f"{name} was written by a newer Aliquot than this one ({__version__}). It was not "
            "changed. Upgrade Aliquot, or restore the copy that the newer one left in `backups`."
        )
    return found


def create(connection: sa.Connection) -> None:
    """What all the migrations would make of an empty one, without loading them."""
    tables.metadata.create_all(connection, checkfirst=False)
    _VERSION.create(connection, checkfirst=True)
    connection.execute(sa.insert(_VERSION), {"version_num": REVISION})
    connection.execute(sa.insert(tables.installation), {"id": uuid.uuid4().hex})
    connection.execute(sa.insert(tables.projects), {"name": "default", "quota": {}})


def upgrade(connection: sa.Connection, revision: str = REVISION) -> None:
    from alembic import command  # Slow to import, and needed only once for each version.

    command.upgrade(alembic_config(connection), revision)


def alembic_config(connection: sa.Connection) -> "Config":
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "aliquot.db:migrations")
    return config
