"""What the API says about the nodes' caches. Sizes are bytes."""

from datetime import datetime
from typing import Literal

from aliquot.model.validation import View

CacheState = Literal["warming", "warm", "partial", "lazy", "outdated", "failed"]


class CachedView(View):
    """One version of a vfolder, or of a folder of it, on one node."""

    vfolder: str
    path: str
    node: str
    tier: str | None
    state: CacheState
    """An `outdated` one stays only until its sessions end."""
    size: int
    files: int
    stored: int
    """How much of its size the node has."""
    pinned: bool
    used_by: list[str]
    """The ids of sessions."""
    used_at: datetime | None
    problem: str | None
    """Why its last warm-up failed."""
    may_manage: bool
    """Whether the caller may pin and evict it."""


class TierView(View):
    node: str
    tier: str
    capacity: int
    used: int
    """Room that is kept for what is arriving counts."""
    problem: str | None


class TrafficView(View):
    """Since the controller started."""

    volume: str | None
    """None is for all existing data that vfolders present."""
    hit_bytes: int
    """What sessions needed, and their nodes had."""
    missed_bytes: int
    hit_rate: float | None
    fetched_bytes: int
    """From the store into caches, warm-ups included."""
    throughput: int
    """Of that, a second, over the last five."""


class CacheView(View):
    entries: list[CachedView]
    """Only of vfolders that the caller may read."""
    tiers: list[TierView]
    volumes: list[TrafficView]
