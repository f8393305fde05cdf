"""Sets of ranks, as people write and read them."""

import re
from collections.abc import Collection

from aliquot.model.errors import InvalidInput, quoted
from aliquot.model.topology import format_cpu_list


def parse_ranks(text: str, count: int) -> list[int]:
    """Read `0,2-3` or `all`."""
    if text == "all":
        return list(range(count))
    found: set[int] = set()
    for part in text.replace(" ", "").split(","):
        match = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", part)
        if not match or (last := int(match[2] or match[1])) < int(match[1]):
            raise InvalidInput(f"--ranks: {quoted(part)} is not a rank or a range, as in 0,2-3.")
        if last >= count:
            raise InvalidInput(f"--ranks: there is no rank {last}, only {label(range(count))}.")
        found.update(range(int(match[1]), last + 1))
    return sorted(found)


def label(ranks: Collection[int]) -> str:
    return format_cpu_list(sorted(ranks))


def subject(ranks: Collection[int], one: str = "", many: str = "") -> str:
    """`Rank 1 is`, `Ranks 0,2-3 are`."""
    words = ("Rank", one) if len(ranks) == 1 else ("Ranks", many or one)
    return f"{words[0]} {label(ranks)} {words[1]}".strip()
