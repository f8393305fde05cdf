"""Requests for apps and services, which go through the controller's API as they are."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx

from aliquot.client.connection import Connection
from aliquot.model import http
from aliquot.model.errors import Unavailable


@asynccontextmanager
async def pass_through(
    connection: Connection, route: str, asked: http.Asked
) -> AsyncIterator[http.Answer]:
    """With the connection's key, unless the request has an `Authorization`."""

    async def pieces() -> AsyncIterator[bytes]:
        try:
            async for piece in response.aiter_raw():
                yield piece
        except httpx.TransportError:
            raise Unavailable("The answer was broken off.") from None

    content = asked.body.pieces() if asked.body else None
    response = await connection.send_once(
        asked.method, route + asked.target, asked.headers, content
    )
    try:
        headers = http.end_to_end(http.decoded(response.headers.raw))
        upgraded = response.extensions["network_stream"] if response.status_code == 101 else None
        yield http.Answer(response.status_code, headers, pieces(), upgraded)
    finally:
        await response.aclose()
