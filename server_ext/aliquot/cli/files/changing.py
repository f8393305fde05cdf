"""`chmod` and `chown`."""

import errno
import os
import stat
from collections.abc import Callable
from dataclasses import dataclass

from aliquot.cli.files.modes import ModeChange, current_umask
from aliquot.cli.files.operands import fact_of, operands_of
from aliquot.cli.files.owners import UNCHANGED, group_name, ids_of, user_name
from aliquot.cli.files.running import Run
from aliquot.model.errors import InvalidInput
from aliquot.storage.items import Item
from aliquot.storage.sweep import Visitor


@dataclass(frozen=True)
class Rules:
    is_recursive: bool
    names_all: bool
    names_changes: bool
    is_silent: bool


def _spelled(mode: int) -> str:
    return f"{mode:04o} ({stat.filemode(mode)[1:]})"


class _Modes(Visitor[str]):
    """A folder changes before it is read, so `u+rx` opens the way."""

    def __init__(self, change: ModeChange, rules: Rules, minds_umask: bool) -> None:
        self._change, self._rules, self._minds_umask = change, rules, minds_umask
        self._umask = current_umask()
        self._tells = rules.names_all or rules.names_changes
        self._fixed = None if self._tells else change.of_any_file
        self.needs_statuses = self._fixed is None

    def skim(self, items: list[Item]) -> list[Item]:
        if self._tells or self._minds_umask:
            return items
        files, modes, rest = [], [], []
        for item in items:
            if item.format == stat.S_IFREG and self._fixed is not None:
                modes.append(self._fixed)
            elif item.format == stat.S_IFREG and isinstance(item.known_status, os.stat_result):
                modes.append(self._change.apply(item.mode(), False, self._umask))
            else:
                rest.append(item)
                continue
            files.append(item)
        return rest + files[items[0].folder.set_modes(files, modes) :]

    def enters_after_failure(self) -> bool:
        return self._rules.is_recursive

    def visit(self, item: Item, give: Callable[[str], None]) -> bool:
        if item.format == stat.S_IFLNK:
            if self._rules.names_all:
                give(f"neither symbolic link {item.path!r} nor referent has been changed\n")
        elif self._fixed is not None and not item.is_folder:
            item.folder.set_mode(item, self._fixed)
        else:
            self._apply(item, give)
        return self._rules.is_recursive

    def _apply(self, item: Item, give: Callable[[str], None]) -> None:
        old = item.mode()
        new = self._change.apply(old, item.is_folder, self._umask)
        item.folder.set_mode(item, new)
        if self._tells and new != old:
            give(f"mode of {item.path!r} changed from {_spelled(old)} to {_spelled(new)}\n")
        elif self._rules.names_all:
            give(f"mode of {item.path!r} retained as {_spelled(old)}\n")
        if self._minds_umask and new & ~(meant := self._change.apply(old, item.is_folder, 0)):
            why = f"The umask makes its mode {_spelled(new)}, not {_spelled(meant)}"
            raise OSError(errno.EINVAL, why)


class _Owners(Visitor[str]):
    """A folder changes last, so that its new owner cannot change what is in it meanwhile."""

    def __init__(self, uid: int, gid: int, rules: Rules) -> None:
        self._uid, self._gid, self._rules = uid, gid, rules

    def visit(self, item: Item, give: Callable[[str], None]) -> bool:
        if not (item.is_folder and self._rules.is_recursive):
            self.leave(item, give)
        return self._rules.is_recursive

    def leave(self, folder: Item, give: Callable[[str], None]) -> None:
        tells = self._rules.names_all or self._rules.names_changes
        found = folder.posix_status("owners") if tells else None
        folder.folder.set_owner(folder, self._uid, self._gid)
        if found:
            old, new = (
                self._spelled(found.st_uid, found.st_gid),
                self._spelled(self._uid, self._gid),
            )
            what = "group" if self._uid == UNCHANGED else "ownership"
            if old != new:
                give(f"changed {what} of {folder.path!r} from {old} to {new}\n")
            elif self._rules.names_all:
                give(f"{what} of {folder.path!r} retained as {old}\n")

    def _spelled(self, uid: int, gid: int) -> str:
        user = [user_name(uid)] if self._uid != UNCHANGED else []
        group = [group_name(gid)] if self._gid != UNCHANGED else []
        return ":".join(user + group)


def change_modes(
    words: list[str], dashed: str, reference: str | None, rules: Rules, threads: int | None
) -> int:
    """`dashed` is a mode that was written like an option."""
    if reference is None:
        text, *paths = [dashed, *words] if dashed else words or [""]
        change = ModeChange.parse(text)
    elif dashed:
        raise InvalidInput("Give a mode or --reference, not both.")
    else:
        change, paths = ModeChange.exactly(fact_of(reference, Item.mode)), words
    return _change(paths, _Modes(change, rules, bool(dashed)), True, rules, threads)


def change_owners(
    words: list[str], reference: str | None, follows: bool, rules: Rules, threads: int | None
) -> int:
    if reference is None:
        (uid, gid), paths = ids_of(words[0] if words else ""), words[1:]
    else:
        found = fact_of(reference, lambda item: item.posix_status("owners"))
        uid, gid, paths = found.st_uid, found.st_gid, words
    return _change(paths, _Owners(uid, gid, rules), follows, rules, threads)


def _change(
    paths: list[str], visitor: Visitor[str], follows: bool, rules: Rules, threads: int | None
) -> int:
    if not paths:
        raise InvalidInput("Name the files to change.")
    operands = operands_of(paths)
    with Run(threads, is_silent=rules.is_silent) as run:
        run.change(operands, lambda each: (each.item(follow=follows, to_change=True), visitor))
    return run.code
