"""What every store can say of a file."""

from dataclasses import dataclass, field
from enum import StrEnum

DRAFT_PREFIX = ".aliquot-draft-"
"""Of files that are still being written. They are never listed."""


class Kind(StrEnum):
    FILE = "file"
    FOLDER = "folder"
    LINK = "link"
    OTHER = "other"
    """A socket, a pipe or a device."""


@dataclass(frozen=True, slots=True)
class Entry:
    path: str
    kind: Kind
    size: int = 0
    modified: int = 0
    """Nanoseconds since 1970; 0 if not known."""
    version: str = ""
    """It changes whenever a file or a link does, and may change when they do not."""
    mode: int | None = None
    link: str | None = None
    is_tagged: bool = field(default=False, compare=False)
    """The version is known to be the store's own, so it shows a change that the time does not."""
