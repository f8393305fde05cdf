"""Which global names a cell reads and writes, in about the order in which it does."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

READ, READ_LATER, WRITE = "read", "read later", "write"
"""A function reads later, when it is called."""

_TAKE_CODE = "capture", "prun", "time", "timeit"
_EXPANSION = re.compile(r"[{$]\s*([^\W\d]\w*)")
_COMPREHENSIONS = ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp
_FIRST = {"value": 0, "iter": 0, "generators": 0}
"""Fields that are evaluated before those that are written to their left."""


class Access(NamedTuple):
    name: str
    how: str


def parsed(source: str) -> ast.Module:
    """With its magics as the calls that IPython makes of them."""
    from IPython.core.inputtransformer2 import TransformerManager

    return ast.parse(TransformerManager().transform_cell(source))


def accesses(node: ast.AST) -> Iterator[Access]:
    if isinstance(node, ast.Name):
        yield Access(node.id, WRITE if isinstance(node.ctx, ast.Store) else READ)
    elif isinstance(node, ast.alias):
        yield Access((node.asname or node.name).partition(".")[0], WRITE)
    elif isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)):
        yield from _of_definition(node)
    elif isinstance(node, _COMPREHENSIONS):
        yield from accesses(node.generators[0].iter)
        yield from _from_outside(_of_all(_children(node)), READ)
    else:
        if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            yield Access(node.target.id, READ)
        if isinstance(node, ast.ExceptHandler) and node.name:
            yield Access(node.name, WRITE)
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            yield from _of_magic(node.func, node.args)
        yield from _of_all(_children(node))


def _children(node: ast.AST) -> Iterator[ast.AST]:
    for _, value in sorted(ast.iter_fields(node), key=lambda field: _FIRST.get(field[0], 1)):
        values = value if isinstance(value, list) else [value]
        yield from (each for each in values if isinstance(each, ast.AST))


def _of_all(nodes: Iterable[ast.AST]) -> list[Access]:
    return [access for node in nodes for access in accesses(node)]


def _from_outside(inner: list[Access], how: str, own: Iterable[str] = ()) -> Iterator[Access]:
    local = {*own, *(each.name for each in inner if each.how == WRITE)}
    for name, inner_how in inner:
        if name not in local:
            yield Access(name, how if inner_how == READ else inner_how)


def _of_definition(
    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | ast.ClassDef,
) -> Iterator[Access]:
    body = node.body if isinstance(node.body, list) else [node.body]
    yield from _of_all(each for each in _children(node) if each not in body)
    if isinstance(node, ast.ClassDef):
        yield from _from_outside(_of_all(body), READ)
    else:
        parameters = (each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg))
        yield from _from_outside(_of_all(body), READ_LATER, parameters)
    if not isinstance(node, ast.Lambda):
        yield Access(node.name, WRITE)


def _of_magic(method: ast.Attribute, arguments: list[ast.expr]) -> Iterator[Access]:
    if isinstance(method.value, ast.Call) and ast.unparse(method.value) == "get_ipython()":
        texts = [str(each.value) for each in arguments if isinstance(each, ast.Constant)]
        if texts and texts[0] in _TAKE_CODE:
            with suppress(SyntaxError, ValueError):
                yield from accesses(parsed(texts[-1]))
        else:
            yield from (Access(name, READ) for name in _EXPANSION.findall(" ".join(texts)))
