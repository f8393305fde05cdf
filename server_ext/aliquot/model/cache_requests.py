"""What can be asked of the nodes' caches."""

from typing import Annotated

from pydantic import AfterValidator

from aliquot.model.config import TierName
from aliquot.model.fields import Identifier, Text
from aliquot.model.validation import Input
from aliquot.model.vfolders import sub_folder


class CachePart(Input):
    path: Annotated[Text, AfterValidator(sub_folder)] = ""
    """A folder of the vfolder, if not all of it."""
    nodes: tuple[Identifier, ...] = ()
    """If not every node."""


class WarmRequest(CachePart):
    tier: TierName | None = None
    """If not the fastest in which it fits."""
    pin: bool = False
    """Keep it, and its later versions, until it is unpinned."""


class EvictRequest(CachePart):
    unpin: bool = False
    """Take it even if it is pinned."""
