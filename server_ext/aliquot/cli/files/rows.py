"""How `ls` shows a file."""

import json
import os
import stat
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from aliquot.cli.files.owners import group_name, user_name
from aliquot.cli.files.sizes import in_units
from aliquot.storage.items import Item, StoredStatus

Row = tuple[str, ...]
"""The columns that are aligned, and then the rest."""

_MARKS = {stat.S_IFDIR: "/", stat.S_IFLNK: "@", stat.S_IFIFO: "|", stat.S_IFSOCK: "="}
_HALF_YEAR = 31556952 / 2
_UNKNOWN = "?"


@dataclass(frozen=True)
class Style:
    is_long: bool
    is_numeric: bool
    is_human: bool
    marks_folders: bool
    marks_all: bool
    is_literal: bool
    is_json: bool

    def row(self, item: Item, name: str, shown: Callable[[str], str]) -> Row:
        if self.is_json:
            from aliquot.storage.views import file_view

            return (json.dumps(dict(file_view(replace(item.entry(), path=name)))),)
        if not self.is_long:
            return (shown(name) + self._mark(item),)
        found, link = item.status(), item.entry().link if item.format == stat.S_IFLNK else None
        ending = self._mark(item) if link is None else f" -> {shown(link)}"
        mode, size = stat.filemode(found.st_mode), self.size(found.st_size, 1)
        links = owner = group = _UNKNOWN
        when = _moment(found.st_mtime_ns // 10**9)
        if isinstance(found, StoredStatus):
            mode = mode if found.entry.mode is not None else mode[0] + _UNKNOWN * 9
            when = when if found.st_mtime_ns else _UNKNOWN.rjust(len(when))
        else:
            links = str(found.st_nlink)
            owner = str(found.st_uid) if self.is_numeric else user_name(found.st_uid)
            group = str(found.st_gid) if self.is_numeric else group_name(found.st_gid)
            if item.format in (stat.S_IFBLK, stat.S_IFCHR):
                size = f"{os.major(found.st_rdev)}, {os.minor(found.st_rdev)}"
        return mode, links, owner, group, size, f"{when} {shown(name)}{ending}"

    def size(self, size: int, unit: int) -> str:
        return in_units(size, None if self.is_human else unit)

    def _mark(self, item: Item) -> str:
        if self.marks_all and item.format == stat.S_IFREG:
            return "*" if item.status().st_mode & 0o111 else ""
        is_marked = self.marks_all or (self.marks_folders and item.is_folder)
        return _MARKS.get(item.format, "") if is_marked else ""


def _moment(seconds: int) -> str:
    is_recent = 0 <= time.time() - seconds < _HALF_YEAR
    with suppress(OverflowError, OSError, ValueError):
        return time.strftime("%b %e %H:%M" if is_recent else "%b %e  %Y", time.localtime(seconds))
    return str(seconds)


def line_of(row: Row, widths: Sequence[int]) -> str:
    """Numbers go to the right, and names to the left."""
    cells = (
        cell.ljust(width) if column in (2, 3) and not cell.isdecimal() else cell.rjust(width)
        for column, (cell, width) in enumerate(zip(row[:-1], widths, strict=False))
    )
    return " ".join([*cells, row[-1]]) + "\n"
