"""A notebook's parameters. They go into a cell of their own, by papermill's convention."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any

Cell = dict[str, Any]

_INJECTED = "injected-parameters"


def source_of(cell: Cell) -> str:
    return "".join(cell["source"])


def tags_of(cell: Cell) -> list[str]:
    return list(cell.get("metadata", {}).get("tags", ()))


def as_code(text: str) -> str:
    """`0.1`, `[1, 2]` and `true` are what they look like, and anything else is a string."""
    with suppress(ValueError, SyntaxError, TypeError):
        ast.literal_eval(text)
        return text.strip()
    with suppress(ValueError):
        return repr(json.loads(text, parse_constant=str))
    return repr(text)


def _statements(cell: Cell) -> list[ast.stmt]:
    with suppress(SyntaxError, ValueError):
        return ast.parse(re.sub(r"(?m)^(\s*)[%!].*", r"\1pass", source_of(cell))).body
    return []


def _names(statement: ast.stmt, context: type) -> set[str]:
    found = ast.walk(statement)
    return {each.id for each in found if isinstance(each, ast.Name) and type(each.ctx) is context}


def _assignments(cell: Cell) -> Iterator[tuple[str, ast.expr | None]]:
    for statement in _statements(cell):
        if isinstance(statement, (ast.Assign, ast.AnnAssign)):
            yield from ((name, statement.value) for name in _names(statement, ast.Store))


def _code_cells(cells: list[Cell]) -> dict[int, Cell]:
    numbered = enumerate(cells)
    return {n: c for n, c in numbered if c["cell_type"] == "code" and _INJECTED not in tags_of(c)}


def defaults(cells: list[Cell]) -> dict[str, ast.expr | None]:
    """What is assigned at the top level, as it first is."""
    found: dict[str, ast.expr | None] = {}
    for cell in _code_cells(cells).values():
        found = dict(_assignments(cell)) | found
    return found


def place_for(cells: list[Cell], names: Collection[str]) -> int:
    """Where their cell goes.

    Raises `LookupError` for a name that the notebook never uses, and `ValueError` for one whose
    value would not take effect.
    """
    code = _code_cells(cells)
    for name in names:
        if not any(re.search(rf"\b{name}\b", source_of(cell)) for cell in code.values()):
            raise LookupError(name)
    assigning = {n: dict(_assignments(cell)).keys() & names for n, cell in code.items()}
    firsts = {name: min((n for n in code if name in assigning[n]), default=-1) for name in names}
    if tagged := [number for number, cell in code.items() if "parameters" in tags_of(cell)]:
        if late := [name for name, first in firsts.items() if first > tagged[0]]:
            raise ValueError(f"{late[0]} is set after the cell tagged `parameters`. Move it there.")
        return tagged[0] + 1
    place = max(firsts.values(), default=-1) + 1
    for statement in (each for n in code if n < place for each in _statements(code[n])):
        if used := _names(statement, ast.Load).intersection(names):
            raise ValueError(
                f"{min(used)} is used before all the parameters are set. Set their defaults in a "
                "cell of their own, and tag it `parameters`."
            )
    return place


def inject(notebook: dict[str, Any], values: Mapping[str, str]) -> None:
    """Those that an earlier run has injected stay, unless they are given again."""
    cells = notebook["cells"]
    earlier = [cell for cell in cells if _INJECTED in tags_of(cell)]
    lines = [f"{name} = {as_code(text)}" for name, text in values.items()]
    if earlier:
        earlier[-1]["source"] = "\n".join([source_of(earlier[-1]).rstrip(), *lines])
        return
    cell: Cell = {"cell_type": "code", "metadata": {"tags": [_INJECTED]}, "outputs": []}
    cell |= {"execution_count": None, "source": "\n".join(["# Parameters", *lines])}
    if notebook["nbformat_minor"] >= 5:
        cell["id"] = _INJECTED
    cells.insert(place_for(cells, values), cell)
