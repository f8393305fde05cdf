"""A notebook's parameters. They go into a cell of their own, by papermill's convention."""

from __future__ import annotations

import ast
import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from .names import READ, READ_LATER, WRITE, accesses, parsed

Cell = dict[str, Any]

_INJECTED = "injected-parameters"


def source_of(cell: Cell) -> str:
    return "".join(cell["source"])


def tags_of(cell: Cell) -> list[str]:
    return list(cell.get("metadata", {}).get("tags", ()))


def as_code(text: str) -> str:
    """`0.1`, `[1, 2]` and `true` are what they look like, and anything else is a string."""
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        ast.literal_eval(text)
        return text.strip()
    with suppress(ValueError, RecursionError):
        return repr(json.loads(text, parse_constant=str))
    return repr(text)


def _code_of(cells: list[Cell]) -> dict[int, ast.Module]:
    """By the cell's place. One that is not Python would fail when it is run."""
    found = {}
    for place, cell in enumerate(cells):
        if cell["cell_type"] == "code" and not {_INJECTED, "skip-execution"} & {*tags_of(cell)}:
            with suppress(SyntaxError, ValueError):
                found[place] = parsed(source_of(cell))
    return found


def defaults(cells: list[Cell]) -> dict[str, ast.expr | None]:
    """What is plainly assigned at the top level, as it first is."""
    found: dict[str, ast.expr | None] = {}
    for statement in (each for code in _code_of(cells).values() for each in code.body):
        if isinstance(statement, (ast.Assign, ast.AnnAssign)):
            for name in (each.name for each in accesses(statement) if each.how == WRITE):
                found.setdefault(name, statement.value)
    return found


def place_for(cells: list[Cell], names: Collection[str]) -> int:
    """Where their cell goes.

    Raises `LookupError` for a name that is no variable of the notebook, and `ValueError` for one
    whose value would not take effect.
    """
    uses: dict[str, list[tuple[int, str]]] = {name: [] for name in names}
    for place, code in _code_of(cells).items():
        for name, how in accesses(code):
            uses.get(name, []).append((place, how))
    tagged = [place for place, cell in enumerate(cells) if "parameters" in tags_of(cell)]
    firsts = (next((use for use in each if use[1] != READ_LATER), None) for each in uses.values())
    with_defaults = [first[0] for first in firsts if first and first[1] == WRITE]
    place = (tagged[0] if tagged else max(with_defaults, default=-1)) + 1

    for name, own in uses.items():
        if not own:
            raise LookupError(name)
        if next((how for at, how in own if at >= place), None) == WRITE:
            raise ValueError(f"{name} is set again before it is used, so its value would be lost.")
        if not tagged and any(how == READ for at, how in own if at < place):
            raise ValueError(
                f"{name} is used before all the parameters are set. Set their defaults in a cell "
                "of their own, and tag it `parameters`."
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
