"""Values as bytes, for a Python that may be of another version, and may have no GPU.

They are two bytes for the version of Python, if that matters, the value's pickle, and a pickle of
its functions' sources. Results are stored in this form, so it stays.
"""

from __future__ import annotations

import io
import linecache
import marshal
import pickle
import sys
from functools import partial
from types import CodeType, FunctionType
from typing import IO, Any

import cloudpickle

_VERSION = bytes(sys.version_info[:2])
_ANY_VERSION = bytes(2)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, protocol=5)
        self.sources: dict[str, list[str]] = {}
        """Of the code that it has met, so that tracebacks can show their lines."""

    def reducer_override(self, value: object) -> Any:
        if not isinstance(value, CodeType):
            return super().reducer_override(value)
        self.sources[value.co_filename] = linecache.getlines(value.co_filename)
        return marshal.loads, (marshal.dumps(value),)  # cloudpickle would drop its file's name.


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
    pickler = _Pickler(file)
    pickler.dump(value)
    pickle.dump(pickler.sources, file, protocol=5)
    if pickler.sources:
        file.seek(0)
        file.write(_VERSION)
    return file.getvalue()


def loads(data: bytes, main: dict[str, object] | None = None) -> Any:
    """`main` gets what the sender's `__main__` defined, where multiprocessing will look for it."""
    file = io.BytesIO(data)
    if (version := file.read(2)) not in (_ANY_VERSION, _VERSION):
        # Its byte code would crash the interpreter.
        theirs, ours = (".".join(map(str, each)) for each in (version, _VERSION))
        raise pickle.UnpicklingError(
            f"A function or class that was defined in Python {theirs} cannot run in {ours}. Use "
            "one version on both sides, or define it in a file of the working folder."
        )
    unpickler = _Unpickler(file)
    value = unpickler.load()
    if main is not None:
        everything: Any = unpickler.memo.copy().values()
        defined = (
            each for each in everything if type(each) is FunctionType or isinstance(each, type)
        )
        main |= {each.__qualname__: each for each in defined if each.__module__ == "__main__"}
    for name, lines in pickle.load(file).items():
        linecache.cache.setdefault(name, (0, None, lines, name))
    return value
