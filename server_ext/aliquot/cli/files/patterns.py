"""Shell patterns, matched by the C library as in GNU's tools: Python's lack escapes and classes."""

import ctypes
import os
from collections.abc import Callable

_IGNORE_CASE = 16

# Unlike CDLL, this does not hand Python over to another thread for so short a call.
_fnmatch = ctypes.PyDLL(None).fnmatch


def matcher(pattern: str, *, ignores_case: bool = False) -> Callable[[str], bool]:
    encoded, flags = os.fsencode(pattern), _IGNORE_CASE * ignores_case
    return lambda text: _fnmatch(encoded, os.fsencode(text), flags) == 0
