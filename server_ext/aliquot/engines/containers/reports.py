"""What a helper says of a member comes from a file that the member can write."""

import re
from dataclasses import replace

from aliquot.engines.protocol import Ending, MemberRef, MemberStatus
from aliquot.model.resources import Limit
from aliquot.model.text import is_showable

_LONGEST_TEXT = 2000


def _text(value: object) -> str:
    return "".join(c for c in str(value)[:_LONGEST_TEXT] if is_showable(c) or c == "\n")


def believable(
    status: MemberStatus, ref: MemberRef, *, ended_just_now: bool = False
) -> MemberStatus:
    """It is about the member that was asked about, and can be stored."""
    limits = {
        _text(name): Limit(bool(v.enforced), _text(v.detail)) for name, v in status.limits.items()
    }
    if ending := status.ending:
        code, time = ending.exit_code, ending.time
        ending = Ending(
            ending.cause,
            code if isinstance(code, int) and 0 <= code < 256 else None,
            _text(ending.detail) if ending.detail else None,
            time if isinstance(time, float) and not ended_just_now else None,
        )
    return replace(status, ref=ref, limits=limits, ending=ending, grant=None)


def is_a_name(ref: MemberRef) -> bool:
    """Its parts become parts of paths."""
    return isinstance(ref.attempt, int) and bool(re.fullmatch(r"\w+-\d+-[\w-]+", ref.id, re.ASCII))
