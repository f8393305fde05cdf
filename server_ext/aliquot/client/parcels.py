"""Sessions whose program the client sends along, so that a member needs only Python."""

import asyncio
import os
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from aliquot.client.api import Api
from aliquot.client.options import session_request
from aliquot.model.errors import InvalidInput, NotFound, quoted
from aliquot.model.requests import INPUT_FILE, SessionRequest
from aliquot.model.views import SessionView
from aliquot.programs import parcel

RequestT = TypeVar("RequestT", bound=SessionRequest)

_MOST_RANKS = 256


@dataclass(frozen=True, repr=False)
class Parcel:
    program: str
    """A module of `aliquot.programs`."""
    settings: Mapping[str, object]
    content: bytes = b""

    async def attach(self, api: Api, request: RequestT) -> RequestT:
        with tempfile.TemporaryFile() as file:
            await asyncio.to_thread(parcel.pack, file, self.program, self.settings, self.content)
            changes: dict[str, object] = {"input": await api.upload(file)}
        if not (request.image or request.environment) and (image := await _own_image(api)):
            python, *rest = request.command  # That image has this very Python.
            changes |= {"image": image, "command": (python, "--", *rest)}
        return request.model_copy(update=changes)

    async def submit(self, api: Api, options: Mapping[str, Any]) -> SessionView:
        request = session_request(command_for(options), options)
        if any(role.command for role in request.roles.values()):
            raise InvalidInput("roles: here every member runs the same code. Give them no command.")
        return await api.submit(await self.attach(api, request))


def command_for(options: Mapping[str, object]) -> list[str]:
    """The controller takes a node's own Python where ours is not to be had."""
    return ["python" if options.get("environment") else sys.executable, INPUT_FILE]


def checked_ranks(per_member: object) -> int | None:
    if per_member is None or (type(per_member) is int and 1 <= per_member <= _MOST_RANKS):
        return per_member
    raise InvalidInput(f"ranks_per_member: {quoted(per_member)} is not from 1 to {_MOST_RANKS}.")


async def _own_image(api: Api) -> str | None:
    """Code that is sent from a container expects that container's packages."""
    with suppress(KeyError, NotFound):
        return (await api.session(os.environ["ALIQUOT_SESSION_ID"])).image
    return None
