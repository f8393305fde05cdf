"""Calling the routes of vfolders."""

import json

import httpx

from aliquot.client.api import segment
from aliquot.client.connection import Connection, target_of
from aliquot.model.errors import NotFound
from aliquot.model.validation import Input
from aliquot.model.vfolders import PROTOCOL


def route_of(reference: str, action: str = "", among: str = "vfolders") -> str:
    if not (name := reference.removeprefix(f"{PROTOCOL}://").rstrip("/")):
        raise NotFound("A vfolder's name cannot be empty. `aliquot vfolder ls` lists them.")
    return f"{among}/{segment(name)}/{action}".removesuffix("/")


async def ask(
    connection: Connection,
    method: str,
    route: str,
    body: Input | bytes | None = None,
    **query: object,
) -> httpx.Response:
    """It waits as long as the store takes."""
    if isinstance(body, Input):
        body = json.dumps(body.model_dump(exclude_unset=True)).encode()
    return await connection.call(method, target_of(route, query), body, is_slow=True)
