"""Values as bytes, for a Python that may be of another version, and may have no GPU."""

from __future__ import annotations

import io
import pickle
import sys
from functools import partial
from types import CodeType
from typing import Any

import cloudpickle

_VERSION = bytes(sys.version_info[:2])
_ANY_VERSION = bytes(2)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    has_code = False

    def reducer_override(self, value: object) -> Any:
        self.has_code |= isinstance(value, CodeType)
        return super().reducer_override(value)


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if (module, name) == ("torch.storage", "_load_from_bytes"):
            # The sender's `cuda:3` is not the receiver's, if it has one at all.
            load = partial(sys.modules["torch"].load, map_location="cpu", weights_only=False)
            return lambda data: load(io.BytesIO(data))
        return found


def dumps(value: object) -> bytes:
    file = io.BytesIO()
    file.write(_ANY_VERSION)
    pickler = _Pickler(file, protocol=5)
    pickler.dump(value)
    if pickler.has_code:
        file.seek(0)
        file.write(_VERSION)
    return file.getvalue()


def loads(data: bytes) -> Any:
    file = io.BytesIO(data)
    if (version := file.read(2)) not in (_ANY_VERSION, _VERSION):
        # Its byte code would crash the interpreter.
        theirs, ours = (".".join(map(str, each)) for each in (version, _VERSION))
        raise pickle.UnpicklingError(
            f"A function or class that was defined in Python {theirs} cannot run in {ours}. Use "
            "one version on both sides, or define it in a file of the working folder."
        )
    return _Unpickler(file).load()
