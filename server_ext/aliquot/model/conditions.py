"""What keeps part of a node from being granted, other than our own grants."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum


class ForeignKind(StrEnum):
    PROGRAM = "program"
    """Memory that a program outside Aliquot has taken."""
    SESSION = "session"
    """A share that another Aliquot has claimed."""
    EXCESS = "excess"
    """Memory that a session, ours or not, has taken beyond its share."""
    POD = "pod"
    """A whole device that someone else's pod has asked for. `user` is its namespace."""


@dataclass(frozen=True)
class ForeignUse:
    """What someone else holds of one device. It is subtracted and shown, never touched."""

    gpu: str
    memory: int
    share: int
    """Thousandths that cannot be granted because of it; 0 within the allowance."""
    user: str | None = None
    command: str | None = None
    """Or the name of a session."""
    pid: int | None = None
    kind: ForeignKind = ForeignKind.PROGRAM

    def describe(self) -> str:
        if not self.command:
            return f"process {self.pid}" if self.pid else "programs that cannot be identified"
        if self.kind is ForeignKind.POD:
            return f"the pod `{self.user}/{self.command}`"
        title = f"{self.user}'s `{self.command}`" if self.user else f"`{self.command}`"
        if self.kind is ForeignKind.EXCESS:
            return f"{title} beyond its share"
        return f"{title} (process {self.pid})" if self.pid else title


@dataclass(frozen=True)
class Conditions:
    foreign: tuple[ForeignUse, ...] = ()
    faults: Mapping[str, str] = field(default_factory=dict)
    """Why a device is out of service, by UUID."""
    unreachable: str | None = None
    """Why the node as a whole can take nothing."""
    closed: str | None = None
    """Why its cluster gives it no new work, though it answers."""
    foreign_cpu: int = 0
    """Thousandths that others have reserved, on no core in particular."""
    foreign_memory: int = 0
    """Bytes that others have reserved, on no NUMA node in particular."""


UNDISTURBED = Conditions()
