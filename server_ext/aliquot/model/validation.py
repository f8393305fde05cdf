"""Checking input against a model, with errors that a person can act on."""

import json
import typing
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from aliquot.model.errors import InvalidInput, TooLarge, quoted, suggestion

ModelT = TypeVar("ModelT", bound=BaseModel)

MAX_DEPTH = 32
MAX_VALUES = 100_000

_MOST_PROBLEMS = 3
_HOLDERS = dict, list, tuple
_PLAIN_WORDS = {
    "missing": "this is required.",
    "model_type": "must be a set of keys and values.",
    "dict_type": "must be a set of keys and values.",
    "string_type": "must be text.",
    "string_unicode": "must be valid UTF-8 text.",
    "tuple_type": "must be a list.",
}


class Input(BaseModel):
    """Something that a user wrote: unknown keys are mistakes."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class View(BaseModel):
    """Something that Aliquot wrote: unknown keys are from a later version."""

    model_config = ConfigDict(frozen=True, defer_build=True)


def too_deep(source: object) -> InvalidInput:
    return InvalidInput(f"{source} is nested more than {MAX_DEPTH} levels deep.")


def check_shape(data: object, source: object) -> None:
    """Before anything else walks it. A few lines of YAML can stand for billions of values."""
    level, count = [data], 0
    for _ in range(MAX_DEPTH + 1):
        holders = [each for each in level if isinstance(each, _HOLDERS)]
        if not holders:
            return
        if (count := count + sum(map(len, holders))) > MAX_VALUES:
            raise TooLarge(f"{source} has more than {MAX_VALUES:,} values.")
        level = [
            value
            for each in holders
            for value in (each.values() if isinstance(each, dict) else each)
        ]
    raise too_deep(source)


def parse_json(text: str | bytes, source: object = "The request") -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise InvalidInput(f"{source} is not JSON: {error.msg} at {where}.") from None
    except (ValueError, RecursionError):
        raise InvalidInput(f"{source} is not UTF-8 JSON of ordinary depth and size.") from None


def validated(model: type[ModelT], data: object, source: str = "") -> ModelT:
    """Check `data`. The message never repeats a value by itself, as it might be a secret."""
    check_shape(data, source or "The request")
    try:
        return model.model_validate(data)
    except ValidationError as error:
        found = error.errors(include_url=False, include_input=False)
        problems = [_problem(model, details) for details in found[:_MOST_PROBLEMS]]
        raise InvalidInput(f"{source}: " * bool(source) + " ".join(problems)) from None


def validated_json(model: type[ModelT], text: str | bytes) -> ModelT:
    return validated(model, parse_json(text))


def _problem(model: type[BaseModel], details: Mapping[str, Any]) -> str:
    path = [str(part) for part in details["loc"]]
    if details["type"] == "extra_forbidden":
        key = path.pop()
        text = f"Unknown key {quoted(key)}. {suggestion(key, _keys_at(model, path))}"
    elif details["type"] == "value_error":
        text = str(details["ctx"]["error"])
    else:
        text = _PLAIN_WORDS.get(details["type"], f"{details['msg'].removeprefix('Input ')}.")
    where = ".".join(quoted(part)[1:-1] for part in path if part != "[key]")
    return f"{where}: {text}" if where else text


def _keys_at(annotation: Any, path: list[str]) -> list[str]:
    """The keys that the model at `path` accepts."""
    arguments = typing.get_args(annotation)
    if typing.get_origin(annotation) is dict:
        return _keys_at(arguments[1], path[1:])
    if typing.get_origin(annotation) is tuple:
        return _keys_at(arguments[0], path[1:])
    if arguments:  # `Model | None`
        return _keys_at(arguments[0], path)
    fields = annotation.model_fields
    return _keys_at(fields[path[0]].annotation, path[1:]) if path else list(fields)
