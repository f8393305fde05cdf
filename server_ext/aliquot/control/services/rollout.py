"""Which replicas a service retires or adds next. It does no I/O.

An update has one replica more than is wanted, and retires an old one for each new one that is
ready. Where the extra one finds no room, an old one makes way first; but never the last.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum


class Standing(StrEnum):
    QUEUED = "queued"
    STARTING = "starting"
    READY = "ready"
    DRAINING = "draining"
    STOPPING = "stopping"


@dataclass(frozen=True)
class Seen:
    id: str
    is_current: bool
    standing: Standing


@dataclass(frozen=True)
class Step:
    retire: list[str]
    add: int


_LEAVING = Standing.DRAINING, Standing.STOPPING


def next_step(wanted: int, replicas: Sequence[Seen]) -> Step:
    """`replicas` are in order of arrival."""
    staying = [each for each in replicas if each.standing not in _LEAVING]
    old = [each for each in staying if not each.is_current and each.standing is Standing.READY]
    current = [each for each in staying if each.is_current]
    current.sort(key=lambda each: -list(Standing).index(each.standing))
    del current[wanted:]
    ready = sum(each.standing is Standing.READY for each in current)
    del old[wanted - ready :]

    has_no_room = any(each.standing is Standing.QUEUED for each in current)
    is_settled = len(old) + len(current) == len(replicas)
    if old and has_no_room and is_settled and len(old) + ready >= max(2, wanted):
        old.pop()
    kept = [*old, *current]
    add = min(wanted - len(current), wanted + 1 - len(kept))
    if len(old) + ready < wanted and has_no_room:  # More would only lengthen the queue.
        add = min(add, wanted - len(kept))
    return Step([each.id for each in staying if each not in kept], max(0, add))
