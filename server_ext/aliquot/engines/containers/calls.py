"""Calling the helper's methods over channels. Both sides are the same version of Aliquot.

The first message names the method and its arguments, and the last is its result or its error. In
between, a method that takes the `channel` may exchange anything. Values travel as JSON that names
only Aliquot's own data types, so a node cannot make the controller run code.
"""

import asyncio
import base64
import inspect
import json
import sys
import traceback
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass
from enum import Enum
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from aliquot.engines.containers.channels import Channel
from aliquot.engines.protocol import EngineError, Stamp, Taken
from aliquot.model.errors import AliquotError

_RAW, _VALUE, _ERROR = b"R", b"V", b"E"
_BATCH = 500
_SEQUENCES = {"list": list, "tuple": tuple}


def _encoded(value: Any) -> Any:
    name = f"{type(value).__module__}:{type(value).__name__}"
    if isinstance(value, Enum):
        return [name, value.value]
    if isinstance(value, BaseModel):
        return [name, value.model_dump(mode="json", exclude_unset=True)]
    if is_dataclass(value):
        return [name, {each.name: _encoded(getattr(value, each.name)) for each in fields(value)}]
    if isinstance(value, Stamp):
        return ["stamp", value]
    if isinstance(value, Mapping):
        return ["dict", [[_encoded(key), _encoded(each)] for key, each in value.items()]]
    if isinstance(value, list | tuple):
        return [type(value).__name__, list(map(_encoded, value))]
    if isinstance(value, bytes):
        return ["bytes", base64.b64encode(value).decode()]
    return ["path", str(value)] if isinstance(value, Path) else value


def _decoded(value: Any) -> Any:
    if not isinstance(value, list):
        return value
    name, content = value
    if name in _SEQUENCES:
        return _SEQUENCES[name](map(_decoded, content))
    match name:
        case "dict":
            return {_decoded(key): _decoded(each) for key, each in content}
        case "bytes":
            return base64.b64decode(content)
        case "path":
            return Path(content)
        case "stamp":
            return Stamp(*content)
    module, _, name = name.partition(":")
    kind: Any = getattr(sys.modules[module], name) if module.startswith("aliquot.") else None
    if isinstance(kind, type) and kind.__module__ == module:
        if issubclass(kind, Enum):
            return kind(content)
        if issubclass(kind, BaseModel):
            return kind.model_validate(content)
        if is_dataclass(kind):
            return kind(**{key: _decoded(each) for key, each in content.items()})
    raise EngineError(f"The node sent a value of the unknown type {name!r}.")


async def send(channel: Channel, value: object) -> None:
    is_raw = isinstance(value, bytes)
    body = value if isinstance(value, bytes) else json.dumps(_encoded(value)).encode()
    await channel.send((_RAW if is_raw else _VALUE) + body)


async def receive(channel: Channel) -> Any:
    message = await channel.receive()
    kind, body = message[:1], message[1:]
    if kind == _ERROR:
        is_taken, text, code = json.loads(body)
        raise (Taken if is_taken else EngineError)(text, code=code)
    return body if kind == _RAW else _decoded(json.loads(body))


async def send_all(channel: Channel, values: Sequence[object]) -> None:
    """In batches, since one message may not be of any size."""
    for start in range(0, len(values), _BATCH):
        await send(channel, values[start : start + _BATCH])


async def receive_all(channel: Channel) -> list[Any]:
    found = []
    while batch := await receive(channel):
        found += batch
    return found


async def accepted(channel: Channel) -> None:
    """Wait for a method to say that a conversation can begin."""
    try:
        await receive(channel)
    except BaseException:
        channel.close()
        raise


async def chunks(channel: Channel) -> AsyncGenerator[bytes, None]:
    """Until anything but bytes comes."""
    while isinstance(data := await receive(channel), bytes):
        yield data


async def answer(target: object, channel: Channel) -> None:
    """Serve one call. It is cancelled if the caller leaves."""
    with suppress(EngineError):
        try:
            name, arguments = await receive(channel)
            method = getattr(target, name)
            if "channel" in inspect.signature(method).parameters:
                arguments = channel, *arguments
            work = asyncio.ensure_future(method(*arguments))
            channel.ending.add_done_callback(lambda _: work.cancel())
            result = await work
        except Exception as error:
            await channel.send(_ERROR + json.dumps(_described(error)).encode())
        else:
            await send(channel, result)


def _described(error: Exception) -> tuple[bool, str, str | None]:
    if isinstance(error, AliquotError):
        return isinstance(error, Taken), error.message, error.code
    traceback.print_exception(error)
    return False, f"The node's helper failed: {error!r}.", None
