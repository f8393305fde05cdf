"""Which database is a home's."""

from pathlib import Path

from aliquot.client.home import Home
from aliquot.db.connecting import Location
from aliquot.model.config import Config
from aliquot.model.errors import InvalidInput


def sqlite_file(home: Home) -> Path:
    return home.state / "aliquot.db"


def moved_file(home: Home) -> Path:
    """What `aliquot db move` leaves."""
    return home.state / "aliquot.db.moved"


def database_of(home: Home, config: Config) -> Location:
    """Starting on an empty one by mistake would disown every running member."""
    if config.database and sqlite_file(home).exists():
        raise InvalidInput(
            f"aliquot.toml names a PostgreSQL database, but the state is in {sqlite_file(home)}. "
            "Run `aliquot db move`."
        )
    if not config.database and moved_file(home).exists() and not sqlite_file(home).exists():
        raise InvalidInput(
            "The state was moved to PostgreSQL, which aliquot.toml no longer names. Put "
            "`[database]` back, or run `aliquot db restore` with a backup."
        )
    return config.database.url if config.database else sqlite_file(home)
