"""Runs in a member, on Python 3.9 or newer, and imports nothing of ours. It undoes `_sources`."""

from __future__ import annotations

import ast
import functools
import io
import linecache
import logging
import pickle
import sys
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

Names = dict[str, Any]
File = tuple[str, str]
"""Its path and its text."""


def run(payload: bytes) -> object:
    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(name)s: %(message)s")
    function, arguments, keywords = _Unpickler(io.BytesIO(payload)).load()
    return function(*arguments, **keywords)


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        is_ours = module == "aliquot_airflow._rebuilding"
        return globals()[name] if is_ours else super().find_class(module, name)


def within(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from within(constant)


@functools.cache
def _compiled(file: File) -> list[CodeType]:
    """The file is never run."""
    path, text = file
    linecache.cache[path] = len(text), None, text.splitlines(keepends=True), path
    return list(within(compile(text, path, "exec", dont_inherit=True)))


def candidates(file: File, name: str, line: int) -> list[CodeType]:
    return [each for each in _compiled(file) if (each.co_name, each.co_firstlineno) == (name, line)]


def statement(file: File, position: int) -> CodeType:
    """One at the top of the file."""
    future = _compiled(file)[0].co_flags & sys.modules["__future__"].annotations.compiler_flag
    alone = ast.Module([ast.parse(file[1]).body[position]], [])
    code: CodeType = compile(alone, file[0], "exec", future, dont_inherit=True)
    return code


def empty_module(name: str, path: str) -> ModuleType:
    """Under its own name, so that a result of one of its classes is one of the DAG's again."""
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = path
    return module


def empty_cell() -> CellType:
    return CellType()


def function(
    module: ModuleType, file: File, name: str, line: int, number: int, cells: dict[str, CellType]
) -> FunctionType:
    code = candidates(file, name, line)[number]
    closure = tuple(cells[each] for each in code.co_freevars)
    return FunctionType(code, vars(module), closure=closure)


def complete_function(made: Any, state: Any) -> None:
    used, contents, attributes, _submodules = state
    made.__globals__.update(used)
    for cell, value in contents:
        cell.cell_contents = value
    for name, value in attributes.items():
        setattr(made, name, value)


def kind(module: ModuleType, file: File, position: int, name: str, used: Names) -> Any:
    vars(module).update(used)
    exec(statement(file, position), vars(module))
    return vars(module)[name]


def complete_kind(made: type, state: Any) -> None:
    vars(sys.modules[made.__module__]).update(state[0])


def cached(wrapped: Any, options: Names) -> Any:
    return functools.lru_cache(**options)(wrapped)


def same(value: object) -> object:
    return value
