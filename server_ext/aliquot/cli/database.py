"""`aliquot db`. These work on the controller's machine, as its account, and need no controller."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from aliquot.cli.terminal import say
from aliquot.model.errors import Conflict, InvalidInput

if TYPE_CHECKING:
    from aliquot.client.home import Home
    from aliquot.db.connecting import Location
    from aliquot.model.config import Config

app = typer.Typer(
    no_args_is_help=True, help="Back up, restore and move the database.", rich_markup_mode=None
)

File = Annotated[Path, typer.Argument(metavar="FILE")]


def _site() -> tuple["Home", "Config"]:
    from aliquot.client.home import Home
    from aliquot.model.config import load_config

    home = Home.find()
    return home, load_config(home.config_file, demo=home.demo)


@contextmanager
def _without_controller(home: "Home") -> Iterator[None]:
    if (lock := home.try_lock()) is None:
        raise Conflict("The controller is running. End it first; its sessions go on meanwhile.")
    try:
        yield
    finally:
        os.close(lock)


def _copy(source: "Location", target: "Location") -> int:
    from aliquot.db.copying import copy

    return copy(source, target)


@app.command()
def backup(file: File) -> None:
    """Write the database, as it is at one moment, to a SQLite file. The controller may run."""
    from aliquot.control.locating import sqlite_file

    home, config = _site()
    is_moved = config.database and not sqlite_file(home).exists()
    source = config.database.url if config.database and is_moved else sqlite_file(home)
    say(f"{file} has the database, with {_copy(source, file)} sessions.")


@app.command()
def restore(file: File) -> None:
    """Fill an empty database from a backup."""
    from aliquot.control.locating import sqlite_file

    home, config = _site()
    with _without_controller(home):
        count = _copy(file, config.database.url if config.database else sqlite_file(home))
    say(f"The database is restored, with {count} sessions.")
    say(
        "The next controller will stop sessions that are newer than the backup, and run those that "
        "were waiting in it. Revoke again any key that was revoked since."
    )


@app.command()
def move() -> None:
    """Move from SQLite to the empty PostgreSQL database that aliquot.toml names."""
    from aliquot.control.locating import moved_file, sqlite_file

    home, config = _site()
    if config.database is None:
        raise InvalidInput(
            f'First add `[database]` with url = "postgresql://..." to {home.config_file}.'
        )
    with _without_controller(home):
        count = _copy(sqlite_file(home), config.database.url)
        sqlite_file(home).replace(moved_file(home))
    say(f"PostgreSQL has the database, with {count} sessions. The old one is {moved_file(home)}.")
