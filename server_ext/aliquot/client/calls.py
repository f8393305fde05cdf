"""Sending a function or a cell to run on every rank of a batch session."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence

from aliquot.client.parcels import Parcel, checked_ranks
from aliquot.model.errors import InvalidInput, quoted
from aliquot.model.text import as_name
from aliquot.programs import pickling


def pickled(whole: object, parts: Mapping[str, object]) -> bytes:
    """`parts` are what it consists of, by the names under which a failure is reported."""
    try:
        return pickling.dumps(whole)
    except Exception as error:
        cause, culprit = error, "That"
    for name, part in parts.items():
        try:
            pickling.dumps(part)
        except Exception as error:
            cause, culprit = error, name
            break
    raise InvalidInput(f"{culprit} cannot be sent: {cause}. Make it where it is used instead.")


def of_function(
    function: Callable[..., object],
    arguments: Sequence[object],
    keywords: Mapping[str, object],
    per_member: object,
) -> Parcel:
    if not callable(function):
        raise InvalidInput(f"{quoted(function)} is not a function. `submit` runs a command.")
    parts = {f"Argument {number}": each for number, each in enumerate(arguments, 1)}
    parts |= {**keywords, "Something that the function uses": function}
    content = pickled((function, tuple(arguments), dict(keywords)), parts)
    return Parcel("call", _settings(per_member), content)


def of_cell(source: str, variables: Mapping[str, object], per_member: object) -> Parcel:
    return Parcel("call", _settings(per_member) | {"cell": source}, pickled(variables, variables))


def name_of(function: Callable[..., object]) -> str:
    name = getattr(getattr(function, "func", function), "__name__", "")
    return as_name(name.strip("<>")) or "call"


def _settings(per_member: object) -> dict[str, object]:
    """A function from a module is sent by name, so its folder must be on the member's path."""
    installed = tuple(os.path.join(each, "") for each in (sys.prefix, sys.base_prefix))
    path = [
        each
        for each in map(os.path.abspath, sys.path)
        if not each.startswith(installed) and "-packages" not in each and os.path.isdir(each)
    ]
    return {"per_member": checked_ranks(per_member), "path": path}
