"""Who on a machine can use the files of a folder that Aliquot keeps."""

import errno
import os
import stat
import struct
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from aliquot.storage.posix_folder import item_at
from aliquot.storage.removing import remove_whole

# A default ACL of rwx for owner, group and others. Below it, a program's umask does not apply.
_OPEN_BY_DEFAULT = struct.pack("<I", 2) + b"".join(
    struct.pack("<HHi", tag, 7, -1) for tag in (0x01, 0x04, 0x20)
)


@dataclass(frozen=True)
class Ownership:
    """For root to apply."""

    uid: int
    gid: int
    is_open: bool = False
    """Several accounts work here, so all may write. What keeps others out is further up."""

    def is_met_by(self, found: os.stat_result) -> bool:
        if self.is_open:
            return _opened(found.st_mode) == stat.S_IMODE(found.st_mode)
        return found.st_uid == self.uid

    def give(self, file: int) -> None:
        """To something new."""
        with suppress(PermissionError):  # As on a NAS that squashes root.
            os.fchown(file, self.uid, self.gid)
        if self.is_open:
            self.restore(file)

    def restore(self, file: int) -> None:
        if not self.is_open:
            return self.give(file)
        mode = os.fstat(file).st_mode
        os.fchmod(file, _opened(mode))
        if stat.S_ISDIR(mode):
            try:
                os.setxattr(file, "system.posix_acl_default", _OPEN_BY_DEFAULT)
            except OSError as error:
                if error.errno != errno.ENOTSUP:
                    raise
        return None


def _opened(mode: int) -> int:
    """Everyone gets what its owner has."""
    return (mode >> 6 & 0o7) * 0o111


def open_up(folder: Path) -> None:
    """Some tools leave files that their owner may not read, or folders that are read-only.

    It goes by paths, so it is only for an account's own files, once nothing else changes them.
    """
    _allow(folder)
    for parent, folders, files in os.walk(folder):
        for name in (*folders, *files):
            _allow(Path(parent, name))


def _allow(path: Path) -> None:
    with suppress(OSError):
        found = path.lstat()
        wanted = found.st_mode | (stat.S_IRWXU if stat.S_ISDIR(found.st_mode) else stat.S_IRUSR)
        if wanted != found.st_mode and found.st_uid == os.geteuid():
            path.chmod(stat.S_IMODE(wanted))


def remove_tree(folder: Path) -> None:
    """As far as it can."""
    with suppress(OSError):
        remove_whole(item_at(str(folder)))
    if os.path.lexists(folder) and not folder.is_symlink():
        open_up(folder)
        with suppress(OSError):
            remove_whole(item_at(str(folder)))
