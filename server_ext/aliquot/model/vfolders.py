"""Vfolders, and the ways in which they are named."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from aliquot.model.errors import quoted

PROTOCOL = "vfolder"
LOCAL_VOLUME = "local"
EVERYONE = "*"
"""Among those with whom a vfolder is shared."""
FOLDER_VARIABLE = "ALIQUOT_VFOLDERS"
MOUNTS_VARIABLE = "ALIQUOT_MOUNTS"
"""Private: a member's mounts as JSON, for `vfolder://`."""


class Mode(StrEnum):
    READ_ONLY = "ro"
    READ_WRITE = "rw"


class VfolderState(StrEnum):
    CLONING = "cloning"
    READY = "ready"
    MOVING = "moving"
    TRASHED = "trashed"
    PURGING = "purging"


@dataclass(frozen=True)
class Vfolder:
    id: str
    owner: str
    """A user or a project."""
    name: str
    creator: str
    created_at: float
    volume: str | None = None
    source: str | None = None
    """Instead of a volume: the URL of data that is not Aliquot's."""
    is_writable: bool = True
    quota: int | None = None
    state: VfolderState = VfolderState.READY
    trashed_at: float | None = None
    shares: Mapping[str, Mode] = field(default_factory=dict)
    """By user or project."""
    former_names: tuple[str, ...] = ()
    size: int = 0
    files: int = 0
    measured_at: float | None = None

    @property
    def full_name(self) -> str:
        return f"{self.owner}+{self.name}"


@dataclass(frozen=True)
class Mount:
    """As it was admitted."""

    vfolder: str
    """Its id."""
    names: tuple[str, ...]
    """All that meant it then. The first is its full name."""
    folder: str
    """Its name in `ALIQUOT_VFOLDERS`."""
    path: str
    """The part of it that is mounted."""
    read_only: bool
    automatic: bool = False

    @property
    def place(self) -> str:
        return f"{self.folder}/{self.path}".rstrip("/")


class WrittenMount(NamedTuple):
    reference: str
    path: str
    mode: Mode | None


def vfolder_name(text: str) -> str:
    if not re.fullmatch(r"[\w.][\w. -]{0,62}", text) or text.endswith((" ", ".")):
        raise ValueError(
            f"{quoted(text)} cannot name a vfolder. Use up to 63 letters, digits, spaces, dots, "
            "dashes and underscores."
        )
    return text


def split_reference(reference: str) -> tuple[str | None, str]:
    """The owner, if it is given, and the name. Only an owner can have a `+`."""
    owner, is_full, name = reference.rpartition("+")
    return owner if is_full else None, name


def parse_mount(text: str) -> WrittenMount:
    """`REF[/sub][:ro]`."""
    rest, mode = text.removeprefix(f"{PROTOCOL}://"), None
    if rest.endswith((":ro", ":rw")):
        rest, mode = rest[:-3], Mode(rest[-2:])
    reference, _, path = rest.partition("/")
    if not reference or ":" in reference:
        raise ValueError(
            f"{quoted(text)} is not like NAME, NAME:ro or NAME/sub:ro. A mount names a vfolder, "
            "not a path, and appears under $ALIQUOT_VFOLDERS."
        )
    return WrittenMount(reference, sub_folder(path), mode)


def sub_folder(path: str) -> str:
    """A folder of a vfolder, in its one spelling."""
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if ".." in parts:
        raise ValueError(f"{quoted(path)}: `..` cannot be used in a vfolder.")
    return "/".join(parts)
