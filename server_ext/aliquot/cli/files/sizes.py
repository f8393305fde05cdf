"""Sizes as GNU's tools print them, always rounded up."""

_LETTERS = "KMGTPE"


def in_units(size: int, unit: int | None) -> str:
    """With no unit, as for `-h`."""
    if unit is not None:
        return str(-(-size // unit))
    if size < 1024:
        return str(size)
    for power, letter in enumerate(_LETTERS, start=1):
        if (tenths := -(-10 * size // 1024**power)) < 100:
            return f"{tenths // 10}.{tenths % 10}{letter}"
        if (whole := -(-size // 1024**power)) < 1024:
            break
    return f"{whole}{letter}"
