"""What the controller may assume of a node's cache.

The cache knows what it holds and decides what makes way. Only the controller knows what is in use,
so each call that may remove something names the versions to `keep`.
"""

from collections.abc import AsyncIterable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from aliquot.storage.tree import Entry, is_within

NO_ROOM = "no-room"
"""The code of an `EngineError`: it does not fit beside what must stay."""
NO_CACHE = "no-cache"
"""The node has no tier that works."""


@dataclass(frozen=True)
class Version:
    """A vfolder, or a folder of one, as it was at one time."""

    id: str
    vfolder: str
    path: str
    size: int
    files: int
    folders: int = 0
    """Below its own."""
    tier: str = ""
    folder: str = ""
    """Where the node has it."""
    stored: int = 0
    """How much of its size is there."""
    is_whole: bool = False
    allowance: int = 0
    """If it is read lazily, how much it may keep."""
    is_pinned: bool = False
    used_at: float = 0

    @property
    def is_lazy(self) -> bool:
        return self.allowance > 0

    @property
    def dataset(self) -> tuple[str, str]:
        """The same for all versions of one folder."""
        return self.vfolder, self.path

    def overlaps(self, vfolder: str, path: str) -> bool:
        is_kin = is_within(self.path, path) or is_within(path, self.path)
        return self.vfolder == vfolder and is_kin

    @property
    def root(self) -> str:
        """What a member mounts."""
        inner = DOOR if self.is_lazy else f"{TREE}/{self.path}".rstrip("/")
        return f"{self.folder}/{inner}"


TREE, DOOR = "tree", "door"


@dataclass(frozen=True)
class TierState:
    name: str
    capacity: int
    used: int
    problem: str | None = None


@dataclass(frozen=True)
class Survey:
    tiers: Sequence[TierState] = ()
    versions: Sequence[Version] = ()


@dataclass(frozen=True)
class Admission:
    version: Version
    missing: Sequence[int]
    """Places in the manifest, in the order in which `fill` expects their contents."""
    begun: Mapping[int, int]
    """How much of some of those is there already."""


class Supplier(Protocol):
    """The controller's side of a lazy version."""

    async def fetch(self, file: Entry, start: int, count: int) -> bytes:
        """Raises `OSError`; with `EAGAIN` if it may work later."""

    async def note_hits(self, size: int) -> None: ...


class Cache(Protocol):
    async def survey(self) -> Survey: ...

    async def admit(self, wanted: Version, manifest: bytes, keep: Collection[str]) -> Admission:
        """Make room for it, and take what earlier versions have. Repeating it resumes.

        `wanted` may name a tier, and may ask for a pin. With an allowance, it is lazy.
        """

    async def fill(self, version: str, content: AsyncIterable[bytes]) -> None:
        """All that its last admission missed, end to end. Only then is it whole."""

    async def serve(self, version: str, supplier: Supplier) -> None:
        """Answer a lazy version's mounts, until cancelled."""

    async def unpin(self, versions: Collection[str]) -> None: ...

    async def remove(self, versions: Collection[str]) -> None: ...
