"""Sending a function of a DAG's file to a member, as source.

The member cannot import that file, which needs Airflow. Nor can it run this Python's byte code,
since an image seldom has the same version. So the function goes as text, with whatever else of the
file it uses; modules go by name, and other values are pickled.
"""

import __future__

import ast
import dis
import inspect
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any

import aliquot
from aliquot_airflow._values import as_plain

_RUN = "exec(loader) or names[function](*arguments, **keywords)"
_LOADER = """
import linecache, sys
linecache.cache[file] = len(source), None, source.splitlines(True), file
names = vars(sys.modules["__main__"])
names.update(values)
exec(compile(source, file, "exec"), names)
"""
_HEADER = "from __future__ import annotations"
"""Annotations often name what only Airflow's side has."""


def call_of(
    function: Callable[..., object], arguments: Sequence[object], keywords: Mapping[str, object]
) -> tuple[Callable[..., object], str, dict[str, object]]:
    """A built-in function, and arguments for it that amount to this call."""
    plain = inspect.unwrap(function)
    if not isinstance(plain, FunctionType):
        raise aliquot.InvalidInput(f"{function!r} must be defined with `def` to be sent.")
    module = _Module(plain)
    module.define(function)
    scope: dict[str, object] = {
        "loader": _LOADER,
        "file": f"<{plain.__name__} of {os.path.basename(plain.__code__.co_filename)}>",
        "source": "\n\n".join([_HEADER, *module.sources]) + "\n",
        "values": module.values,
        "submodules": module.submodules,
        "function": plain.__code__.co_name,
        "arguments": arguments,
        "keywords": keywords,
    }
    return eval, _RUN, scope


class _Module:
    """The part of a file that a function needs, each definition after those that it uses."""

    def __init__(self, function: FunctionType) -> None:
        self._globals = function.__globals__
        try:
            self._tree = ast.parse("".join(inspect.findsource(function)[0]))
        except OSError:
            raise aliquot.InvalidInput(f"The source of {function.__name__} is not found.") from None
        self._seen: set[int] = set()
        self.sources: list[str] = []
        self.values: dict[str, object] = {}
        self.submodules: list[ModuleType] = []

    def define(self, thing: Any) -> str:
        node, around = self._class(thing) if inspect.isclass(thing) else self._function(thing)
        if id(thing) not in self._seen:
            self._seen.add(id(thing))
            source, aliases = ast.unparse(node), []
            flags = __future__.annotations.compiler_flag
            codes = list(_within(compile(source, node.name, "exec", flags, dont_inherit=True)))
            for name in filter(around.__contains__, _globals_of(codes)):
                if name != node.name and (defined := self._take(name, around[name], codes)) != name:
                    aliases.append(f"{name} = {defined}")
            self.sources += [*aliases, source]
        return node.name

    def _take(self, name: str, value: Any, codes: list[CodeType]) -> str:
        """Returns the name under which the member will have it."""
        plain = (
            value if inspect.isclass(value) else inspect.unwrap(value) if callable(value) else None
        )
        is_ours = getattr(plain, "__module__", None) == self._globals.get("__name__")
        is_definition = inspect.isclass(plain) or inspect.isfunction(plain)
        if is_ours and is_definition:
            return self.define(getattr(value, "function", value))  # A task stands for its function.
        self.values[name] = as_plain(value)
        if isinstance(value, ModuleType):  # `import xml.dom` binds only `xml`.
            words, prefix = {each for code in codes for each in code.co_names}, f"{value.__name__}."
            self.submodules += [
                module
                for path, module in list(sys.modules.items())
                if path.startswith(prefix) and words.issuperset(path[len(prefix) :].split("."))
            ]
        return name

    def _function(
        self, function: Any
    ) -> tuple[ast.FunctionDef | ast.AsyncFunctionDef, dict[str, Any]]:
        plain, depth = function, 0
        while hasattr(plain, "__wrapped__"):
            plain, depth = plain.__wrapped__, depth + 1
        code = plain.__code__
        for found in ast.walk(self._tree):
            if isinstance(found, ast.FunctionDef | ast.AsyncFunctionDef):
                first = min(each.lineno for each in [found, *found.decorator_list])
                if (found.name, first) == (code.co_name, code.co_firstlineno):
                    break
        else:
            raise aliquot.InvalidInput(
                f"{plain.__qualname__} must be defined with `def` to be sent."
            )
        node: Any = ast.parse(ast.unparse(found)).body[0]
        # The others are Airflow's, which are applied last.
        node.decorator_list = (
            node.decorator_list[len(node.decorator_list) - depth :] if depth else []
        )

        around = dict(self._globals)
        for name, cell in zip(code.co_freevars, plain.__closure__ or (), strict=True):
            with suppress(ValueError):  # It is never assigned.
                around[name] = cell.cell_contents

        def kept(name: str, value: object) -> ast.expr:
            """A default's expression may use names that are gone."""
            around[key := f"_{node.name}_{name}"] = value
            return ast.Name(key)

        node.args.defaults = [kept(str(n), each) for n, each in enumerate(plain.__defaults__ or ())]
        named = plain.__kwdefaults__ or {}
        node.args.kw_defaults = [
            kept(each.arg, named[each.arg]) if each.arg in named else None
            for each in node.args.kwonlyargs
        ]
        return node, around

    def _class(self, kind: type) -> tuple[ast.ClassDef, dict[str, Any]]:
        for node in self._tree.body:
            if isinstance(node, ast.ClassDef) and node.name == kind.__qualname__:
                return node, self._globals
        raise aliquot.InvalidInput(
            f"Define the class {kind.__name__} in the task's function, or at the top of its file."
        )


def _within(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _within(constant)


def _globals_of(codes: list[CodeType]) -> list[str]:
    steps = (step for code in codes for step in dis.get_instructions(code))
    names = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    return sorted(names - {"__name__"})
