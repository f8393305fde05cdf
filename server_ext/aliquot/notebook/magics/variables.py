"""Which of the notebook's variables a magic means."""

import ast
import keyword
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from types import ModuleType
from typing import Any

from aliquot.model.errors import InvalidInput, quoted, suggestion
from aliquot.programs import names


def checked_name(name: str) -> str:
    if not name.isidentifier() or keyword.iskeyword(name):
        raise InvalidInput(
            f"{quoted(name)} is not a variable's name. Write NAME or NAME=EXPRESSION."
        )
    return name


def expressions(words: Iterable[str]) -> dict[str, str]:
    """From `a`, `a,b` and `c=a.shape`."""
    found = {}
    for word in words:
        name, _, expression = word.partition("=")
        for each in [name] if expression else filter(None, name.split(",")):
            found[checked_name(each)] = expression or each
    return found


def visible(namespace: Mapping[str, Any], hidden: Collection[str]) -> list[str]:
    return [name for name in namespace if not name.startswith("_") and name not in hidden]


def values(
    words: Iterable[str], namespace: dict[str, Any], hidden: Collection[str]
) -> dict[str, Any]:
    found = {}
    for name, expression in expressions(words).items():
        if (
            expression.isidentifier()
            and expression not in namespace
            and not keyword.iskeyword(expression)
        ):
            hint = suggestion(expression, visible(namespace, hidden))
            raise InvalidInput(f"There is no variable {quoted(expression)} here. {hint}")
        try:
            found[name] = eval(expression, namespace)
        except Exception as error:
            raise InvalidInput(
                f"{quoted(expression)} raised {type(error).__name__}: {error}"
            ) from None
    return found


def for_cell(
    source: str, chosen: dict[str, Any], namespace: Mapping[str, Any], known: Collection[str]
) -> dict[str, Any]:
    """Those, and the modules that it uses. It should not fail on a name after hours in the queue.

    `known` are the names that it may miss: this notebook's own, less what every rank has.
    """
    try:
        code = ast.parse(source)
    except SyntaxError as error:
        raise InvalidInput(
            f"The cell has a syntax error in line {error.lineno}: {error.msg}."
        ) from None
    needed, later, written = set[str](), set[str](), set[str]()
    for name, how in names.accesses(code):
        if name not in written:
            {names.READ: needed, names.READ_LATER: later, names.WRITE: written}[how].add(name)
    missing = sorted((needed | (later - written)).intersection(known) - chosen.keys())
    modules = {name: namespace[name] for name in missing if isinstance(namespace[name], ModuleType)}
    if others := [name for name in missing if name not in modules]:
        raise InvalidInput(
            f"The cell uses {', '.join(others)} from this notebook. To send that along, add "
            f"`{' '.join(others)}` to the %%submit line."
        )
    return modules | chosen | {"__submodules__": list(_submodules(code, modules))}


def _submodules(code: ast.AST, modules: Mapping[str, ModuleType]) -> Iterator[ModuleType]:
    """After `import xml.dom`, `xml` alone would arrive without it."""
    for node in (each for each in ast.walk(code) if isinstance(each, ast.Attribute)):
        root, _, rest = ast.unparse(node).partition(".")
        if root in modules and (found := sys.modules.get(f"{modules[root].__name__}.{rest}")):
            yield found
