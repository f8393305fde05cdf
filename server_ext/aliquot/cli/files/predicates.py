"""The tests of `find`, each made from the word that follows it."""

import operator
import os
import re
import stat
import time
from collections.abc import Callable
from functools import partial

from aliquot.cli.files.modes import ModeChange
from aliquot.cli.files.operands import fact_of
from aliquot.cli.files.owners import gid_of, uid_of
from aliquot.cli.files.patterns import matcher
from aliquot.model.errors import InvalidInput, quoted
from aliquot.storage.items import Item

Test = Callable[[Item], bool]

_FORMATS = {
    "f": stat.S_IFREG,
    "d": stat.S_IFDIR,
    "l": stat.S_IFLNK,
    "p": stat.S_IFIFO,
    "s": stat.S_IFSOCK,
    "b": stat.S_IFBLK,
    "c": stat.S_IFCHR,
}
_UNITS = {"c": 1, "w": 2, "b": 512, "": 512, "k": 1 << 10, "M": 1 << 20, "G": 1 << 30}
_COMPARISONS = {"+": operator.gt, "-": operator.lt, "": operator.eq}
_MINUTE = 60 * 10**9
_DAY = 1440 * _MINUTE


def _amount(text: str, units: str = "") -> tuple[str, int, str]:
    found = re.fullmatch(r"([-+]?)([0-9]{1,30})(.?)", text)
    if not found or found[3] not in units:
        more = f", and then perhaps one of {', '.join(units)}" if units else ""
        raise InvalidInput(f"{quoted(text)} must be a whole number N, +N or -N{more}.")
    return found[1], int(found[2]), found[3]


def _name(text: str, ignores_case: bool = False) -> Test:
    matches = matcher(text, ignores_case=ignores_case)
    return lambda item: matches(
        item.name if item.parent else os.path.basename(item.path.rstrip("/")) or "/"
    )


def _path(text: str, ignores_case: bool = False) -> Test:
    matches = matcher(text, ignores_case=ignores_case)
    return lambda item: matches(item.path)


def _type(text: str) -> Test:
    if not set(text.split(",")) <= set(_FORMATS):
        raise InvalidInput(f"{quoted(text)} must be among {','.join(_FORMATS)}.")
    formats = {_FORMATS[letter] for letter in text.split(",")}
    return lambda item: item.format in formats


def _size(text: str) -> Test:
    sign, number, letter = _amount(text, "".join(_UNITS))
    compare, unit = _COMPARISONS[sign], _UNITS[letter]
    return lambda item: compare(-(-item.status().st_size // unit), number)


def _counted(field: str, wanted: str, text: str) -> Test:
    sign, number, _ = _amount(text)
    return lambda item: _COMPARISONS[sign](getattr(item.posix_status(wanted), field), number)


def _age(letter: str, unit: int, text: str) -> Test:
    sign, number, _ = _amount(text)
    now = time.time_ns()
    # Days are rounded down, but minutes up.
    most = (number + (unit == _DAY)) * unit

    def test(item: Item) -> bool:
        if letter == "m":
            if not (when := item.status().st_mtime_ns) and item.entry().mode is None:
                return False  # A store of objects has no time for a folder.
        else:
            when = getattr(item.posix_status("times of access or change"), f"st_{letter}time_ns")
        if sign:
            return now - when >= most if sign == "+" else now - when < number * unit
        return most - unit <= now - when < most

    return test


def _newer(text: str) -> Test:
    then = fact_of(text, lambda item: item.status().st_mtime_ns, follow=False)
    return lambda item: item.status().st_mtime_ns > then


def _perm(text: str) -> Test:
    how = text[0] if text.startswith(("-", "/")) else ""
    change = ModeChange.parse(text.removeprefix(how))
    wanted = change.apply(0, False, 0), change.apply(0, True, 0)

    def test(item: Item) -> bool:
        mode, bits = item.mode(), wanted[item.is_folder]
        if how == "/":
            return not bits or bool(mode & bits)
        return (mode & bits if how else mode) == bits

    return test


def is_empty(item: Item) -> bool:
    if item.is_folder:
        return not any(item.folder.enter(item.name).items(item))
    return item.format == stat.S_IFREG and not item.status().st_size


BY_NAME = "-name", "-iname", "-path", "-wholename", "-ipath", "-type"
"""These need no more than a listing tells."""

WITH_A_WORD: dict[str, Callable[[str], Test]] = {
    "-name": _name,
    "-iname": partial(_name, ignores_case=True),
    "-path": _path,
    "-wholename": _path,
    "-ipath": partial(_path, ignores_case=True),
    "-type": _type,
    "-size": _size,
    "-perm": _perm,
    "-newer": _newer,
    "-links": partial(_counted, "st_nlink", "hard links"),
    "-uid": partial(_counted, "st_uid", "owners"),
    "-gid": partial(_counted, "st_gid", "owners"),
    "-user": lambda text: _counted("st_uid", "owners", str(uid_of(text))),
    "-group": lambda text: _counted("st_gid", "owners", str(gid_of(text))),
    **{f"-{letter}time": partial(_age, letter, _DAY) for letter in "acm"},
    **{f"-{letter}min": partial(_age, letter, _MINUTE) for letter in "acm"},
}
