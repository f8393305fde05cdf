"""`aliquot fs`. Paths are literal: only a shell expands patterns."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from aliquot.cli.terminal import AsJson, inert, print_table
from aliquot.model.errors import InvalidInput, quoted

if TYPE_CHECKING:
    from aliquot.client.vfolders.places import Place
    from aliquot.storage.tree import Entry

app = typer.Typer(
    no_args_is_help=True,
    help="List, copy and remove files, here and at vfolder://NAME/PATH.",
    rich_markup_mode=None,
)

_PREFIX = "vfolder://"

Paths = Annotated[list[str], typer.Argument(metavar="PATH...")]
Recursive = Annotated[bool, typer.Option("--recursive", "-R", "-r", help="Folders too, whole.")]


def _place(text: str, *, follow: bool = True) -> "Place":
    from aliquot.client.vfolders.places import Places, local_place

    if text.startswith(_PREFIX):
        return Places().of(text.removeprefix(_PREFIX))
    if not text or ("://" in text and not os.path.lexists(text.partition("//")[0])):
        raise InvalidInput(f"{quoted(text)} is neither a path nor like {_PREFIX}NAME/PATH.")
    return local_place(text, follow=follow)


@contextmanager
def _about(text: str) -> Iterator[None]:
    from aliquot.storage.errors import as_api_error

    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        inner = error.filename if isinstance(error.filename, str) else ""
        is_named = not inner or text.rstrip("/").endswith(inner)
        failure = as_api_error(
            OSError(error.errno, error.strerror), inner if not is_named else text
        )
        # What the controller says is whole already.
        message = error.strerror if error.filename is None and error.strerror else failure.message
        raise type(failure)(message, failure.code) from None


@app.command()
def ls(
    path: Annotated[str, typer.Argument(metavar="[PATH]")] = ".",
    long: Annotated[bool, typer.Option("--long", "-l", help="With sizes and times.")] = False,
    recursive: Annotated[bool, typer.Option("--recursive", "-R", help="All below it.")] = False,
    as_json: AsJson = False,
) -> None:
    """List a folder."""
    import json
    from dataclasses import replace

    from aliquot.storage.tree import Kind, relative_to
    from aliquot.storage.views import file_view

    with _about(path):
        place, top = _place(path).followed()
        entries = [replace(top, path=os.path.basename(path))]
        if top.kind is Kind.FOLDER:
            found = (place.tree.walk if recursive else place.tree.list)(top.path)
            entries = [replace(each, path=relative_to(each.path, top.path)) for each in found]
    entries.sort(key=lambda entry: entry.path)
    if as_json:
        print(json.dumps([dict(file_view(entry)) for entry in entries], indent=2))
    elif long:
        print_table(map(_row, entries))
    else:
        for entry in entries:
            print(_name(entry))


def _name(entry: "Entry") -> str:
    return inert(entry.path).replace("\n", "\\n") + "/" * (entry.kind == "folder")


def _row(entry: "Entry") -> tuple[object, ...]:
    from datetime import UTC, datetime

    from aliquot.client.wording import clock
    from aliquot.model.quantities import format_size

    when = clock(datetime.fromtimestamp(entry.modified / 1e9, UTC)) if entry.modified else "-"
    size = format_size(entry.size) if entry.kind == "file" else entry.kind
    return size, when, _name(entry) + (f" -> {entry.link}" if entry.link else "")


@app.command()
def cp(
    paths: Annotated[list[str], typer.Argument(metavar="SOURCE... TARGET")],
    recursive: Recursive = False,
) -> None:
    """Copy files. Each appears whole, and a large upload that was cut off resumes."""
    from aliquot.cli.progress import metered
    from aliquot.storage.copying import measure

    *sources, target = paths
    if not sources:
        raise InvalidInput(f"Give a target too, as in `aliquot fs cp FILE {_PREFIX}data/`.")
    if not any(each.startswith(_PREFIX) for each in paths):
        _hint_at_vfolder(paths)
    copies, total = [], 0
    for text in sources:
        there = _target_for(text, target, is_one=len(sources) == 1)
        with _about(text):
            source, entry = _place(text).followed()
            if entry.kind == "folder" and not recursive:
                raise InvalidInput(f"{quoted(text)} is a folder. Add -R to copy all of it.")
            if entry.kind == "other":
                raise InvalidInput(f"{quoted(text)} is not a plain file.")
            total += measure(source.tree, entry).size
        copies.append((source, entry, there))
    with metered("Copying", total) as meter, _about(target):
        for source, entry, there in copies:
            source.copy_to(there, entry, meter.advance)


def _hint_at_vfolder(paths: list[str]) -> None:
    for text in paths:
        if text.startswith("vfolder:"):
            raise InvalidInput(f"Write {quoted(text)} with two slashes: {_PREFIX}NAME/PATH.")


def _target_for(source: str, target: str, *, is_one: bool) -> "Place":
    """As `cp` has it. `FOLDER/.` is what a folder has."""
    name = os.path.basename(source.removeprefix(_PREFIX).rstrip("/"))
    with _about(target):
        place = _place(target)
        try:
            led_to, entry = place.followed()
            is_folder = entry.kind == "folder"
            place = led_to if is_folder else place
            if target.endswith("/") and not is_folder:
                raise InvalidInput(f"{quoted(target)} is not a folder.")
        except FileNotFoundError:
            is_folder = target.endswith("/")
    if not (is_folder or is_one):
        raise InvalidInput(f"{quoted(target)} is not a folder. End it with / to make one.")
    return place.below(name) if is_folder and name not in (".", "..") else place


@app.command()
def rm(
    paths: Paths,
    recursive: Recursive = False,
    force: Annotated[bool, typer.Option("--force", "-f", help="One may be missing.")] = False,
) -> None:
    """Remove files, for good."""
    for text in paths:
        if os.path.basename(text.rstrip("/")) in (".", ".."):
            raise InvalidInput(f"{quoted(text)} is not removed. Give its name.")
        with _about(text):
            place = _place(text, follow=False)
            try:
                if place.path and not recursive and place.tree.stat(place.path).kind == "folder":
                    raise InvalidInput(f"{quoted(text)} is a folder. Add -R to remove all of it.")
                place.remove(recursive=recursive)
            except OSError as error:
                if not (force and error.errno == errno.ENOENT):
                    raise
                place.tree.stat("")  # The vfolder itself must exist.
