"""What `cp` adds to a plain copy: what it replaces, and the modes and owners that it keeps."""

import errno
import os
import stat
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from aliquot.client.vfolders.places import Place
from aliquot.storage.copying import Copying, Progress
from aliquot.storage.entries import Entry, Kind
from aliquot.storage.items import Item, StoredStatus
from aliquot.storage.posix_folder import opened
from aliquot.storage.tree import join


@dataclass(frozen=True)
class Rules:
    is_recursive: bool
    follows: bool
    """A source that is a link. Those below one are never followed."""
    preserves: bool
    keeps_existing: bool
    keeps_newer: bool
    is_verbose: bool

    @property
    def is_plain(self) -> bool:
        return not (self.keeps_existing or self.keeps_newer or self.is_verbose)


@dataclass(frozen=True)
class Shared:
    """By all the copies of one command."""

    rules: Rules
    progress: Progress
    large: threading.Semaphore
    umask: int


@dataclass
class _Made:
    """The state of a folder: its copy."""

    path: str
    is_new: bool
    mode: int | None = None
    """That it is to have in the end."""


class Copier(Copying):
    def __init__(self, source: Place, target: Place, target_text: str, shared: Shared) -> None:
        places = source.tree, source.path, target.to_write(), target.path
        super().__init__(*places, shared.progress, shared.large)
        self._rules, self._umask, self._is_here = shared.rules, shared.umask, target.is_here
        self._source_path, self._target_text = source.path, target_text

    def copy(self, item: Item, entry: Entry, give: Callable[[str], None]) -> None:
        """Items have the paths that the user knows, and entries those of their tree."""
        below = item.below_top
        entry = replace(entry, path=join(self._source_path, below))
        there = self.target_of(entry.path)
        shown = os.path.join(self._target_text, below) if below else self._target_text
        if entry.kind is Kind.OTHER:
            raise OSError(errno.EINVAL, "It is not a plain file, so it is left out")
        try:
            may_matter = self._is_here or not self._rules.is_plain
            is_in_new = item.parent and item.parent.state.is_new
            before = self.target.find(there) if may_matter and not is_in_new else None
            if before and self._keeps(before, entry):
                return
            is_rewrite = before and before.kind is entry.kind is Kind.FILE and self._is_here
            old = self.target.item(there).status() if is_rewrite else None
            if before and old and not self._rules.preserves:
                entry = replace(entry, mode=before.mode)
            super().copy(item, entry, give)
            if item.is_folder:
                item.state = _Made(there, is_new=not before)
            if isinstance(old, os.stat_result) and not self._rules.preserves:
                self._restore(there, old)
            elif self._is_here:
                self._finish(item, there, before)
        except OSError as error:
            if error.filename is not None:
                error.strerror = f"It cannot be copied to {shown!r}: {error.strerror}"
            raise
        if self._rules.is_verbose and not (before and item.is_folder):
            give(f"{item.path!r} -> {shown!r}\n")

    def leave(self, folder: Item, give: Callable[[str], None]) -> None:
        if folder.state.mode is not None:
            self._give(folder, folder.state.path, folder.state.mode)

    def _keeps(self, before: Entry, entry: Entry) -> bool:
        if entry.kind is Kind.FOLDER:
            return False
        is_newer = before.kind is not Kind.FOLDER and before.modified >= entry.modified
        return self._rules.keeps_existing or (self._rules.keeps_newer and is_newer)

    def _restore(self, there: str, old: os.stat_result) -> None:
        """A file that is written over stays its owner's, with its mode."""
        copy = self.target.item(there)
        mode = self._own(copy, old, stat.S_IMODE(old.st_mode))
        if copy.mode() != mode:
            copy.folder.set_mode(copy, mode)

    def _own(self, copy: Item, like: os.stat_result, mode: int) -> int:
        """Returns the mode that it may then have."""
        try:
            copy.folder.set_owner(copy, like.st_uid, like.st_gid)
        except PermissionError:  # As GNU's: it stays the caller's, and must not run as them.
            with suppress(PermissionError):
                copy.folder.set_owner(copy, -1, like.st_gid)
            mode &= ~(stat.S_ISUID | stat.S_ISGID)
        return mode

    def _finish(self, item: Item, there: str, before: Entry | None) -> None:
        found = item.status()
        has_mode = not isinstance(found, StoredStatus) or found.entry.mode is not None
        if self._rules.preserves and has_mode:
            mode = item.mode()
        elif item.is_folder and has_mode and not before:
            inherited = self.target.item(there).mode() & stat.S_ISGID
            mode = item.mode() & 0o1777 & ~self._umask | inherited
        else:
            return
        if item.is_folder:
            # Others are kept out at once, and its owner only when all is in it.
            copy = self.target.item(there)
            with suppress(PermissionError):
                copy.folder.set_mode(copy, mode | stat.S_IRWXU)
            item.state.mode = mode
        else:
            self._give(item, there, mode)

    def _give(self, item: Item, there: str, mode: int) -> None:
        copy, found = self.target.item(there), item.status()
        if self._rules.preserves and not isinstance(found, StoredStatus):
            mode = self._own(copy, found, mode)
        if copy.format == stat.S_IFLNK:
            return
        if self._rules.preserves and copy.is_folder:
            with opened(copy) as folder:
                os.utime(folder, ns=(found.st_mtime_ns, found.st_mtime_ns))
        if self._rules.preserves or copy.mode() != mode:
            copy.folder.set_mode(copy, mode)
