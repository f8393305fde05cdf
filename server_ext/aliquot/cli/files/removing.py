"""`rm`."""

import errno
import os
import stat
from collections.abc import Callable
from dataclasses import dataclass, replace

from aliquot.cli.files.operands import Operand, operands_of
from aliquot.cli.files.running import Run, Work
from aliquot.storage.items import Item
from aliquot.storage.removing import Removal

_ROOT = "/"


@dataclass(frozen=True)
class Rules:
    is_recursive: bool
    is_forced: bool
    takes_empty: bool
    stays_on_device: bool
    is_verbose: bool


def _word(item: Item) -> str:
    return f"removed {'directory ' * item.is_folder}{item.path!r}\n"


class _Removal(Removal):
    def __init__(self, top: Item, rules: Rules) -> None:
        super().__init__(_word if rules.is_verbose else None)
        self._rules, self._top = rules, top

    def visit(self, item: Item, give: Callable[[str], None]) -> bool:
        if not (item.is_folder and self._rules.is_recursive):
            self.remove(item, give)
            return False
        if self._rules.stays_on_device and item.device != self._top.device:
            raise OSError(errno.EXDEV, "It is skipped, since it is on another file system")
        return True


def remove_each(paths: list[str], rules: Rules, threads: int | None) -> int:
    operands = operands_of(paths)
    with Run(threads) as run:
        run.change(operands, lambda operand: _plan(operand, rules))
    return run.code


def _plan(operand: Operand, rules: Rules) -> Work | None:
    if operand.name in (".", ".."):
        raise OSError(errno.EINVAL, "It is not removed. Give its name")
    place = operand.place
    if place and not place.path:
        why = "That is a whole vfolder, mount or bucket. `aliquot vfolder rm` removes a vfolder"
        raise OSError(errno.EBUSY, why)
    try:
        top = _unfollowed(operand)
    except (FileNotFoundError, NotADirectoryError):
        if not rules.is_forced:
            raise
        if place:
            place.tree.stat("")  # The vfolder itself must exist.
        return None
    if top.is_folder and not (rules.is_recursive or rules.takes_empty):
        raise OSError(errno.EISDIR, "It is a folder. Add -R to remove all of it")
    if not place and os.path.samestat(top.posix_status("inodes"), os.stat(_ROOT)):
        raise OSError(errno.EPERM, "The root folder is never removed")
    is_whole = top.is_folder and rules.is_recursive
    if place and not place.is_here and is_whole and not rules.is_verbose:
        place.remove(recursive=True)  # A store, or the controller, has a faster way of its own.
        return None
    return top, _Removal(top, rules)


def _unfollowed(operand: Operand) -> Item:
    """With `LINK/`, which a shell's completion writes, GNU's would empty what it leads to."""
    bare = operand.path.rstrip("/") or operand.path
    top = replace(operand, text=operand.text.rstrip("/"), path=bare).item(to_change=True)
    top.path = operand.text
    if operand.text.endswith("/") and not top.is_folder:
        if top.format == stat.S_IFLNK:
            raise OSError(errno.ELOOP, "It is a link. To remove that, leave out the slash")
        raise OSError(errno.ENOTDIR, os.strerror(errno.ENOTDIR))
    return top
