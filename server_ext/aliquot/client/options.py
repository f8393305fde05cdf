"""The options of `submit` and `preview`, and how they become a request."""

import os
import uuid
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from fractions import Fraction
from itertools import islice
from pathlib import PurePath
from typing import Any, Protocol, TypedDict, Unpack

from aliquot.client.destination import HUB_TOKENS
from aliquot.client.home import host_id
from aliquot.client.shorthands import parse_indexes, parse_moment
from aliquot.model import mlflow
from aliquot.model.errors import InvalidInput, quoted, suggestion
from aliquot.model.requests import (
    MAX_ARRAY,
    ArrayRequest,
    Demand,
    SessionRequest,
    is_reserved_variable,
)
from aliquot.model.validation import Input, validated


class HasId(Protocol):
    @property
    def id(self) -> str: ...


Parent = str | HasId
"""A session; or a session's or an array's id."""


class NodeOptions(TypedDict, total=False):
    name: str
    pool: str
    labels: Mapping[str, str]
    shared: Sequence[str]
    advertise: str


class SizeOptions(TypedDict, total=False):
    gpu: float | str | Fraction | None
    gpu_memory: int | str | None
    gpu_model: str | None
    cpu: float | str | None
    memory: int | str | None
    project: str | None
    pool: str | None
    selector: Mapping[str, str] | None
    members: int | None
    nodes: int | None
    share_devices: bool | None
    priority: int | None
    preemptible: bool | None
    image: str | None
    roles: Mapping[str, Mapping[str, object]] | None
    time_limit: int | str | timedelta | None


class CallerOptions(TypedDict, total=False):
    """Stands for this process, whose folder and variables a session would otherwise inherit."""

    folder: str | PurePath | None
    variables: Mapping[str, str] | None


class SessionOptions(SizeOptions, total=False):
    name: str | None
    environment: str | PurePath | None
    workdir: str | PurePath | None
    mounts: Sequence[str] | None
    env: Mapping[str, str] | None
    secrets: Mapping[str, str] | None
    labels: Mapping[str, str] | None
    retries: int | None
    after: Parent | Sequence[Parent] | None
    start_at: datetime | timedelta | str | None
    idempotency_key: str | None
    grace: int | str | timedelta | None
    caller: CallerOptions | None
    mlflow: str | Mapping[str, str] | None


class SubmitOptions(SessionOptions, total=False):
    input: bytes | None


class CallOptions(SessionOptions, total=False):
    ranks_per_member: int | None


Arguments = Sequence[str | PurePath]


class _Caller(Input):
    folder: str | None = None
    variables: dict[str, str] | None = None


def _plain(value: object) -> object:
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value


def given(options: Mapping[str, object]) -> dict[str, object]:
    return {name: _plain(value) for name, value in options.items() if value is not None}


def size_request(options: Mapping[str, object]) -> Demand:
    return validated(Demand, given(options))


def session_request(command: object, options: Mapping[str, object]) -> SessionRequest:
    return validated(SessionRequest, fields_of(command, options))


def array_request(command: object, options: Mapping[str, object]) -> ArrayRequest:
    indexes = options["array"]
    if isinstance(indexes, str):
        indexes = parse_indexes(indexes)
    if isinstance(indexes, Iterable):
        indexes = list(islice(indexes, MAX_ARRAY + 1))
    return validated(ArrayRequest, fields_of(command, {**options, "array": indexes}))


def fields_of(command: object, options: Mapping[str, object]) -> dict[str, object]:
    fields = {**options, "command": command}
    if (after := fields.get("after")) is not None:
        parents = after if isinstance(after, list | tuple | set) else [after]
        fields["after"] = [getattr(parent, "id", parent) for parent in parents]
    if (start := fields.get("start_at")) is not None:
        fields["start_at"] = parse_moment(start, datetime.now())
    if (stand_in := fields.get("caller")) is not None:
        own = validated(_Caller, _plain(stand_in), "caller")
        fields["caller"] = caller(own.variables or {}, own.folder and absolute(own.folder))
    # With a key, a request whose answer was lost can be sent again safely.
    return {"idempotency_key": uuid.uuid4().hex} | given(fields)


def check(command: Arguments | None = None, **options: Unpack[SessionOptions]) -> None:
    """Raise `InvalidInput` for what any controller would refuse. It asks none."""
    for name in sorted(options.keys() - SessionOptions.__optional_keys__):
        hint = suggestion(name, SessionOptions.__optional_keys__)
        raise InvalidInput(f"Unknown key {quoted(name)}. {hint}")
    session_request(["true"] if command is None else command, options)


def absolute(folder: str) -> str | None:
    try:
        return os.path.abspath(folder)
    except FileNotFoundError:
        return None  # The current folder was deleted.


def caller(variables: Mapping[str, str], workdir: str | None) -> dict[str, Any]:
    """A folder and variables, less those that no member may or can be given."""
    not_its_own = {*HUB_TOKENS, *variables.get(mlflow.SET_BY_ALIQUOT, "").split(",")}
    if variables.get(mlflow.URI_VARIABLE) != variables.get(mlflow.GIVEN_URI):
        not_its_own.discard(mlflow.URI_VARIABLE)
    passed = {
        name: value
        for name, value in variables.items()
        if name
        and not (is_reserved_variable(name) or name in not_its_own)
        and _is_text(name + value)
    }
    return {"host_id": host_id(), "workdir": workdir, "variables": passed}


def _is_text(value: str) -> bool:
    return value.encode(errors="ignore").decode() == value
