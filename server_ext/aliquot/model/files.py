"""What both ends agree on when a working folder is copied.

It travels as a bundle, which is a tar file. Later edits do too.
"""

import filecmp
import os
from collections.abc import Sequence
from itertools import count
from pathlib import Path, PurePosixPath

NEEDS_BUNDLE = "needs-bundle"
"""The code of the answer to a submission that will run in containers, and has none."""
NO_RESULT = "no-result"
DELETED = b"3"
"""The type of a bundle's entry that removes a file. To tar it is a character device."""
REPLACES = "ALIQUOT.replaces"
"""In an entry's header: the time of the member's version that the sender already has."""
OWN_FOLDER = ".aliquot"
NEVER_COPIED = frozenset({OWN_FOLDER, ".git", ".ipynb_checkpoints", "__pycache__"})


def working_folder(callers: str, asked: str | None) -> str:
    path = os.path.join(callers, os.path.expanduser(asked or ""))
    return os.path.normpath(path)


def is_shared(path: str, shared: Sequence[str]) -> bool:
    return any(PurePosixPath(path).is_relative_to(each) for each in shared)


def is_inside(name: str) -> bool:
    """Whether a path stays below the folder that it is relative to."""
    return "\0" not in name and {"", ".", ".."}.isdisjoint(name.split("/"))


def other_version(path: Path, tag: str) -> Path:
    """An unused name beside it: `model.pt` gives `model.TAG.pt`."""
    tags = (tag if number == 1 else f"{tag}-{number}" for number in count(1))
    names = (path.with_name(f"{path.stem[:200]}.{each}{path.suffix}") for each in tags)
    return next(name for name in names if not (name.exists() or name.is_symlink()))


def is_same(one: Path, other: Path) -> bool:
    """Two files with one content, or two links with one target."""
    if one.is_symlink() or other.is_symlink():
        return one.is_symlink() and other.is_symlink() and one.readlink() == other.readlink()
    filecmp.clear_cache()  # It goes by size and time, which drafts may have in common.
    return one.is_file() and other.is_file() and filecmp.cmp(one, other, shallow=False)
