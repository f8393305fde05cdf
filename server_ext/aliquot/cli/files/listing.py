"""`ls`. Folders are read in any order, and all their lines are then sorted as one."""

import locale
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from aliquot.cli.files.operands import Operand, operands_of
from aliquot.cli.files.rows import Row, Style, line_of
from aliquot.cli.files.running import Run, escaped
from aliquot.cli.files.sorting import Keyed, Sorter
from aliquot.storage.items import Item, StoredStatus
from aliquot.storage.sweep import Visitor

_SERIOUS = 2
"""The exit code if an operand itself cannot be listed."""
_OPPOSITE = bytes(range(255, -1, -1))

Key = tuple[int, bytes, bytes]


@dataclass(frozen=True)
class Choice:
    has_hidden: bool
    has_dots: bool
    is_recursive: bool
    is_itself: bool
    order: str
    is_reversed: bool

    def key(self, item: Item, name: str) -> Key:
        amount = 0
        if self.order != "name":
            amount = item.status().st_size if self.order == "size" else item.status().st_mtime_ns
        raw = os.fsencode(name)
        try:
            collated = locale.strxfrm(name).encode(errors="surrogatepass")
        except (OSError, ValueError):
            collated = raw
        if self.is_reversed:  # With an end, so that a name comes after those that it begins.
            return amount, (collated + b"\0").translate(_OPPOSITE), raw.translate(_OPPOSITE)
        return -amount, collated, raw


class _Heading(NamedTuple):
    """It sorts before its folder's rows."""

    path: str | None
    widths: list[int]
    size: int | None
    """None for the files that are named."""


Line = _Heading | Row


@dataclass
class _Block:
    """The state of a folder."""

    key: tuple[Key, ...]
    widths: list[int] = field(default_factory=lambda: [0] * 5)
    size: int = 0

    def widen(self, row: Row) -> None:
        self.widths = list(map(max, self.widths, map(len, row)))


class _Listing(Visitor[Keyed[Line]]):
    only_looks = True

    def __init__(self, choice: Choice, style: Style, shown: Callable[[str], str]) -> None:
        self._choice, self._style, self._shown = choice, style, shown
        self._turn = threading.Lock()
        self.is_top_unread = False
        self.needs_statuses = (
            style.is_long or style.is_json or style.marks_all or choice.order != "name"
        )

    def visit(self, item: Item, give: Callable[[Keyed[Line]], None]) -> bool:
        if not item.parent:
            item.state = _Block(())
            return True
        if item.name.startswith(".") and not self._choice.has_hidden:
            return False
        key = self._add(item, item.parent, give)
        if item.is_folder and self._choice.is_recursive:
            item.state = _Block((*item.parent.state.key, key))
        return self._choice.is_recursive

    def cannot_read(self, folder: Item, error: OSError) -> None:
        folder.state = None
        self.is_top_unread |= not folder.parent
        raise error

    def leave(self, folder: Item, give: Callable[[Keyed[Line]], None]) -> None:
        if (block := folder.state) is None or self._style.is_json:
            return
        if self._choice.has_dots:
            inside, is_stored = folder.folder.enter(folder.name), _is_stored(folder)
            for name in (".", ".."):
                status = folder.status() if is_stored else inside.status(name)
                self._add(Item(inside, name, folder.format, name, folder, status), folder, give)
        give(((block.key, ()), _Heading(folder.path, block.widths, block.size)))

    def _add(self, item: Item, folder: Item, give: Callable[[Keyed[Line]], None]) -> Key:
        block, key = folder.state, self._choice.key(item, item.name)
        if self._style.is_json:
            give(((*block.key, key), self._style.row(item, item.below_top, self._shown)))
            return key
        row = self._style.row(item, item.name, self._shown)
        give(((block.key, key), row))
        if self._style.is_long:
            found = item.status()
            with self._turn:
                block.widen(row)
                block.size += (
                    found.st_size if isinstance(found, StoredStatus) else found.st_blocks * 512
                )
        return key


def _is_stored(item: Item) -> bool:
    return isinstance(item.status(), StoredStatus)


def list_all(paths: list[str], choice: Choice, style: Style, threads: int | None) -> int:
    operands = operands_of(paths)
    for category in (locale.LC_COLLATE, locale.LC_TIME):
        with suppress(locale.Error):
            locale.setlocale(category, "")
    with Run(threads) as run:
        lines = _lines(run, operands, choice, style)
        texts = _as_json(lines) if style.is_json else _as_text(lines, style, _shown(run, style))
        while some := list(islice(texts, 1000)):
            run.write(some)
    return run.code


def _shown(run: Run, style: Style) -> Callable[[str], str]:
    return run.shown if style.is_literal else escaped


def _lines(run: Run, operands: list[Operand], choice: Choice, style: Style) -> Iterator[Line]:
    """The files that are named come first, and then each folder."""
    files: list[tuple[Key, Row]] = []
    folders: list[tuple[Key, Operand]] = []
    named, shown = _Block(()), _shown(run, style)
    follows = not (choice.is_itself or style.is_long or style.marks_all)
    for operand in operands:
        with run.trying(operand.text, _SERIOUS):
            item = operand.item()
            with suppress(OSError):
                if (
                    follows
                    and item.entry().link
                    and (led_to := operand.item(follow=True)).is_folder
                ):
                    item = led_to
            row = style.row(item, operand.name if style.is_json else operand.text, shown)
            named.widen(row)
            if item.is_folder and not choice.is_itself:
                folders.append((choice.key(item, operand.text), operand))
            else:
                files.append((choice.key(item, operand.text), row))
    if files:
        yield _Heading(None, named.widths, None)
        yield from (row for _, row in sorted(files))
    has_titles = choice.is_recursive or len(operands) > 1
    for _, operand in sorted(folders, key=lambda each: each[0]):
        listing, sorter = _Listing(choice, style, shown), Sorter[Line]()
        with run.trying(operand.text, _SERIOUS):
            run.sweep(operand, operand.item(follow=True), listing, sorter.add)
        run.code = _SERIOUS if listing.is_top_unread else run.code
        for line in sorter.in_order():
            yield (
                line._replace(path=None) if isinstance(line, _Heading) and not has_titles else line
            )


def _as_text(lines: Iterable[Line], style: Style, shown: Callable[[str], str]) -> Iterator[str]:
    widths: list[int] = []
    for line in lines:
        if not isinstance(line, _Heading):
            yield line_of(line, widths)
            continue
        if line.path is not None:
            yield "\n" * bool(widths) + f"{shown(line.path)}:\n"
        if style.is_long and line.size is not None:
            yield f"total {style.size(line.size, 1024)}\n"
        widths = line.widths


def _as_json(lines: Iterable[Line]) -> Iterator[str]:
    before = "[\n"
    for line in lines:
        if not isinstance(line, _Heading):
            yield f"{before}  {line[0]}"
            before = ",\n"
    yield "[]\n" if before == "[\n" else "\n]\n"
