"""Input for parsers, drawn at random: near enough to the real thing to get past the first check."""

import os

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from aliquot.model.errors import AliquotError
from tests.support.machines import seeded

many = settings(
    seeded,
    max_examples=int(os.environ.get("ALIQUOT_FUZZ_EXAMPLES", 100)),
    suppress_health_check=list(HealthCheck),
)

_AWKWARD = (
    *("", " ", "\n", "\t", "\0", "\\", "'", '"', "-", "0", "1", "-1", "1e999", "nan", "\u00b2"),
    *("\u0663", "\u00a0", "\ufeff", "\U0001f600", "9" * 30, "9" * 5000),
)
RAW_BYTE = "\udcff"
"""As a byte that is not UTF-8 reaches Python in an argument or a variable."""


def words(*own):
    return st.sampled_from(own) | st.sampled_from([*_AWKWARD, RAW_BYTE]) | st.text(max_size=4)


def texts(*own, most=6):
    """Made of a grammar's own words and of awkward ones."""
    return st.lists(st.sampled_from(own) | words(*own), max_size=most).map("".join)


@st.composite
def damaged(draw, sound, *own):
    """A sound text, with a few of its parts replaced."""
    text = sound
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(text)))
        text = text[:start] + draw(words(*own)) + text[start + draw(st.integers(0, 6)) :]
    return text


def values(*own):
    """Whatever JSON can hold."""
    leaves = st.none() | st.booleans() | st.integers() | st.floats() | words(*own)
    return st.recursive(
        leaves,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words(*own), inner, max_size=3),
        max_leaves=4,
    )


@st.composite
def altered(draw, sound, *own):
    """Sound data, with one value replaced, at any depth."""
    if not (sound and isinstance(sound, dict | list)) or draw(st.integers(0, 9)) == 9:
        return draw(values(*own))
    copy = sound.copy()
    key = draw(st.sampled_from(list(sound) if isinstance(sound, dict) else range(len(sound))))
    copy[key] = draw(altered(sound[key], *own))
    return copy


def saved(path, text):
    path.write_bytes(text.encode(errors="surrogateescape"))
    return path


def parsed(parse, *arguments, refusal=AliquotError):
    """Its value; or None if it refuses, which it must do with a reason and in no other way."""
    try:
        return parse(*arguments)
    except refusal as error:
        assert str(error).strip()  # noqa: PT017
        return None
