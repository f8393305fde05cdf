"""What can be asked of the nodes' caches."""

from pydantic import field_validator

from aliquot.model.config import TierName
from aliquot.model.fields import Identifier, Text
from aliquot.model.validation import Input


class CachePart(Input):
    path: Text = ""
    """A folder of the vfolder, if not all of it."""
    nodes: tuple[Identifier, ...] = ()
    """If not every node."""

    @field_validator("path")
    @classmethod
    def _is_inside(cls, path: str) -> str:
        if ".." in (parts := [each for each in path.split("/") if each not in ("", ".")]):
            raise ValueError("`..` cannot be used in a vfolder.")
        return "/".join(parts)


class WarmRequest(CachePart):
    tier: TierName | None = None
    """If not the fastest in which it fits."""
    pin: bool = False
    """Keep it, and its later versions, until it is unpinned."""


class EvictRequest(CachePart):
    unpin: bool = False
    """Take it even if it is pinned."""
