"""What has come from the caches and from the stores, since the controller started."""

import time
from collections import defaultdict, deque
from dataclasses import dataclass, field

from aliquot.model.vfolders import Vfolder

_WINDOW = 5


@dataclass
class Traffic:
    """One volume's, in bytes."""

    hit: int = 0
    """Wanted by sessions, and on their nodes already."""
    missed: int = 0
    fetched: int = 0
    """From the store into caches, warm-ups included."""
    _recent: deque[tuple[float, int]] = field(default_factory=deque)

    def note_fetched(self, size: int) -> None:
        self.fetched += size
        self._recent.append((time.monotonic(), size))
        self._forget()

    @property
    def throughput(self) -> float:
        """Bytes a second from the store, lately."""
        self._forget()
        return sum(size for _, size in self._recent) / _WINDOW

    def _forget(self) -> None:
        while self._recent and self._recent[0][0] < time.monotonic() - _WINDOW:
            self._recent.popleft()


class Volumes:
    def __init__(self) -> None:
        self.all: dict[str | None, Traffic] = defaultdict(Traffic)
        """None is for all existing data that vfolders present."""

    def of(self, vfolder: Vfolder) -> Traffic:
        return self.all[vfolder.volume]
