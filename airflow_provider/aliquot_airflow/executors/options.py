"""From `executor_config` to the options of a task's session."""

import json
from collections.abc import Mapping
from typing import Any

from airflow.sdk import conf

import aliquot

_ONE_MEMBER = "a task has one member. AliquotOperator takes this."
_AIRFLOW_DECIDES = "Airflow decides when a task runs, and how often."
_OURS = "the executor sets this itself."
_REFUSED = {
    **dict.fromkeys(["members", "nodes", "roles", "share_devices"], _ONE_MEMBER),
    **dict.fromkeys(["retries", "after", "start_at", "grace"], _AIRFLOW_DECIDES),
    **dict.fromkeys(["command", "caller", "idempotency_key"], _OURS),
}
_ALTERNATIVES = ("gpu", "gpu_memory"), ("image", "environment")


def defaults() -> dict[str, Any]:
    source = "[aliquot] session_defaults"
    try:
        return _checked(
            json.loads(conf.get("aliquot", "session_defaults", fallback="") or "{}"), source
        )
    except json.JSONDecodeError as error:
        raise aliquot.InvalidInput(f"{source} is not JSON: {error}.") from None


def options_of(executor_config: object) -> dict[str, Any]:
    """Over the defaults. Variables, labels and selectors are merged with theirs."""
    own, options = _mapping(executor_config or {}, "executor_config"), defaults()
    for group in _ALTERNATIVES:
        if own.keys() & group:
            options = {name: value for name, value in options.items() if name not in group}
    for name, value in own.items():
        is_merged = isinstance(value, Mapping) and isinstance(options.get(name), Mapping)
        options[name] = {**options[name], **value} if is_merged else value
    return _checked(options, "executor_config")


def _mapping(options: object, source: str) -> Mapping[str, Any]:
    if not isinstance(options, Mapping):
        raise aliquot.InvalidInput(f'{source} must be options of a session, as in {{"gpu": 0.5}}.')
    return {str(name): value for name, value in options.items()}


def _checked(given: object, source: str) -> dict[str, Any]:
    options = dict(_mapping(given, source))
    try:
        for name in sorted(options.keys() & _REFUSED.keys()):
            raise aliquot.InvalidInput(f"{name}: {_REFUSED[name]}")
        aliquot.check(**options)
    except aliquot.InvalidInput as error:
        raise aliquot.InvalidInput(f"{source}: {error.message}") from None
    return options
