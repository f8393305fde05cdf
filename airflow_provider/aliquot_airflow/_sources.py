"""Sending a function of a DAG's file to a member.

The member cannot import that file, which needs Airflow. Nor can it run this Python's byte code,
since an image seldom has the same version. So this pickles functions and classes as their file's
text and their place in it, and the member compiles them again.
"""

import ast
import dis
import inspect
import io
import linecache
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache, reduce
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

import aliquot
from aliquot_airflow import _rebuilding
from aliquot_airflow._values import as_plain

_RUN = "exec(compile(loader, '<loader>', 'exec'), names) or names['run'](payload)"
_ATTRIBUTES = "__name__", "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__"
"""Not annotations, which often name what only Airflow's side has."""
_DAG_MODULE = "unusual_prefix_"
_Cached = type(cache(int))


def call_of(
    function: Callable[..., object], arguments: Sequence[object], keywords: Mapping[str, object]
) -> tuple[Callable[..., object], str, dict[str, object]]:
    """A built-in function, and arguments for it that amount to this call."""
    file = io.BytesIO()
    try:
        _Pickler(file, getattr(function, "__module__", "")).dump((function, arguments, keywords))
    except aliquot.InvalidInput:
        raise
    except Exception as error:
        raise aliquot.InvalidInput(
            f"Something that the function uses cannot be sent: {error}. Make it inside instead."
        ) from None
    return (
        eval,
        _RUN,
        {"loader": inspect.getsource(_rebuilding), "names": {}, "payload": file.getvalue()},
    )


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, home: str) -> None:
        """`home` is the module that has the task, and so imports Airflow."""
        super().__init__(file, protocol=5)
        self._home = home
        self._files: dict[str, _rebuilding.File] = {}

    def _stays_here(self, module: object) -> bool:
        return module in (self._home, "__main__") or str(module).startswith(_DAG_MODULE)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ModuleType) and self._stays_here(value.__name__):
            return _rebuilding.empty_module, (value.__name__, value.__file__)
        if isinstance(value, CellType):  # Its content comes with its function, which it may be.
            return _rebuilding.empty_cell, ()
        if isinstance(value, FunctionType) and not self._can_be_imported(value):
            return self._function(value)
        if isinstance(value, type) and not self._can_be_imported(value):
            if self._stays_here(value.__module__):
                return self._class(value)
        elif isinstance(value, _Cached) and not self._can_be_imported(value):
            return _rebuilding.cached, (value.__wrapped__, value.cache_parameters())
        elif hasattr(type(value), "_airflow_is_task_decorator"):
            return _rebuilding.same, (value.function,)
        return super().reducer_override(value)

    def _can_be_imported(self, value: Any) -> bool:
        with suppress(AttributeError, KeyError):
            found = reduce(getattr, value.__qualname__.split("."), sys.modules[value.__module__])
            return found is value and not self._stays_here(value.__module__)
        return False

    def _file(self, path: str, what: str) -> _rebuilding.File:
        if not (lines := linecache.getlines(path)):
            raise aliquot.InvalidInput(f"{what} cannot be sent, since no file has its source.")
        return self._files.setdefault(path, (path, "".join(lines)))

    def _function(self, function: FunctionType) -> Any:
        code, module = function.__code__, sys.modules[function.__globals__["__name__"]]
        file = self._file(code.co_filename, function.__qualname__)
        place = code.co_name, code.co_firstlineno
        found = _rebuilding.candidates(file, *place)  # One line may have several lambdas.
        number = found.index(code) if len(found) > 1 else 0
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        contents = []
        for cell in cells.values():
            with suppress(ValueError):  # It is never assigned.
                contents.append((cell, as_plain(cell.cell_contents)))
        codes = list(_rebuilding.within(code))
        used = _used(module, _loaded(codes)) if self._stays_here(module.__name__) else {}
        attributes = vars(function) | {name: getattr(function, name) for name in _ATTRIBUTES}
        modules = [*used.values(), *(value for _, value in contents)]
        state = used, contents, as_plain(attributes), _submodules(modules, codes)
        arguments = module, file, *place, number, cells
        return _rebuilding.function, arguments, state, None, None, _rebuilding.complete_function

    def _class(self, kind: type) -> Any:
        """It is made by its own statement: first what that needs, and later what its methods do."""
        module, name = sys.modules[kind.__module__], kind.__qualname__
        if "." in name and "<locals>" not in name:
            outer, _, inner = name.rpartition(".")
            return getattr, (reduce(getattr, outer.split("."), module), inner)
        file = self._file(str(module.__file__), name)
        makers = [(n, each) for n, each in enumerate(ast.parse(file[1]).body) if _makes(each, name)]
        if not makers:
            raise aliquot.InvalidInput(
                f"Define the class {kind.__name__} in the function, or at the top of its file."
            )
        position, node = makers[-1]
        codes = list(_rebuilding.within(_rebuilding.statement(file, position)))
        early = _loaded(each for each in codes if not _is_a_def(each))
        for each in ast.walk(node):  # A dataclass looks up `ClassVar`, even in a string.
            if isinstance(each, ast.AnnAssign):
                early |= {n.id for n in ast.walk(each.annotation) if isinstance(n, ast.Name)}
        arguments = module, file, position, name, _used(module, early - {name})
        used = _used(module, _loaded(codes))
        state = used, _submodules(used.values(), codes)
        return _rebuilding.kind, arguments, state, None, None, _rebuilding.complete_kind


def _makes(node: ast.stmt, name: str) -> bool:
    if isinstance(node, ast.Assign):  # As with `namedtuple`.
        return any(isinstance(each, ast.Name) and each.id == name for each in node.targets)
    return isinstance(node, ast.ClassDef) and node.name == name


def _is_a_def(code: CodeType) -> bool:
    return bool(code.co_flags & inspect.CO_OPTIMIZED) and not code.co_name.startswith("<")


def _loaded(codes: Iterable[CodeType]) -> set[str]:
    steps = (step for code in codes for step in dis.get_instructions(code))
    return {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}


def _used(module: ModuleType, names: set[str]) -> dict[str, object]:
    return {name: as_plain(vars(module)[name]) for name in sorted(names & vars(module).keys())}


def _submodules(values: Iterable[object], codes: list[CodeType]) -> list[ModuleType]:
    """`import xml.dom` binds only `xml`."""
    words = {name for code in codes for name in code.co_names}
    prefixes = [f"{each.__name__}." for each in values if isinstance(each, ModuleType)]
    return [
        module
        for prefix in prefixes
        for path, module in list(sys.modules.items())
        if path.startswith(prefix) and words.issuperset(path[len(prefix) :].split("."))
    ]
