"""Checking a session's options while the DAG is parsed, before their templates can be rendered."""

from collections.abc import Mapping
from typing import Any

import aliquot

_STAND_INS: dict[str, object] = {
    **dict.fromkeys(["gpu", "cpu", "count"], 1),
    **dict.fromkeys(["gpu_memory", "memory"], "1GiB"),
    **dict.fromkeys(["gpu_model", "image", "environment", "workdir", "name"], "x"),
}
"""For a template, a value that is sound. Any other option is checked as if it were left out."""


def check(task_id: str, options: Mapping[str, Any]) -> None:
    known = _known(options)
    if _has_template(options.get("roles")):  # Their counts must add up to these.
        known |= {"members": None, "nodes": None}
    try:
        aliquot.check(**known)
    except aliquot.InvalidInput as error:
        raise aliquot.InvalidInput(f"Task {task_id!r}: {error.message}") from None


def require(task_id: str, name: str, value: object, kind: type, words: str) -> None:
    if not (value is None or isinstance(value, kind) or _has_template(value)):
        raise aliquot.InvalidInput(f"Task {task_id!r}: {name} must be {words}.")


def _known(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _option(name, value) for name, value in options.items()}


def _option(name: str, value: object) -> object:
    if not _has_template(value):
        return value
    if name == "roles" and isinstance(value, Mapping):
        return {
            key: _known(role) if isinstance(role, Mapping) else {} for key, role in value.items()
        }
    if isinstance(value, Mapping):
        return {key: "x" if _has_template(item) else item for key, item in value.items()}
    if isinstance(value, list | tuple):
        return ["x" if _has_template(item) else item for item in value]
    return _STAND_INS.get(name)


def _has_template(value: object) -> bool:
    if isinstance(value, str):
        return "{{" in value or "{%" in value
    if isinstance(value, Mapping):
        return any(map(_has_template, value.values()))
    if isinstance(value, list | tuple):
        return any(map(_has_template, value))
    return type(value).__module__.startswith("airflow.")  # Another task's output, or a parameter.
