"""Asking a kernel itself whether it runs a cell, so that no browser or server has to say.

A shell answers one request at a time. So it answers ours only once it has no cell to run.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any

import zmq
import zmq.asyncio
from jupyter_client.session import Session

from aliquot.engines.relay import Streams, relay

Connect = Callable[[str], Awaitable[Streams]]
_Ask = Callable[..., Awaitable[dict[str, Any]]]


async def until_free(connect: Connect, keys: Mapping[str, str]) -> None:
    async with _channel(connect, "shell", keys) as shell:
        about = await shell("kernel_info_request")
        if "kernel subshells" in about.get("supported_features", ()):
            async with _channel(connect, "control", keys) as control:
                subshells = (await control("list_subshell_request"))["subshell_id"]
            for subshell in subshells:
                await shell("kernel_info_request", subshell_id=subshell)


@asynccontextmanager
async def _channel(connect: Connect, port: str, keys: Mapping[str, str]) -> AsyncIterator[_Ask]:
    scheme = keys.get("signature_scheme", "hmac-sha256")
    signer = Session(key=keys["key"].encode(), signature_scheme=scheme)
    # ZeroMQ makes its own connections, so it needs an address, if only for a moment.
    name, streams = f"aliquot-{secrets.token_hex(16)}", await connect(port)

    async def connected() -> Streams:
        return streams

    async def only_once(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        server.close()
        await relay(connected, reader, writer)

    async def ask(kind: str, **header: str) -> dict[str, Any]:
        message = signer.msg(kind, header=signer.msg_header(kind) | header)
        await socket.send_multipart(signer.serialize(message))
        _, parts = signer.feed_identities(await socket.recv_multipart())
        return dict(signer.deserialize(parts)["content"])

    server = await asyncio.start_unix_server(only_once, f"\0{name}")
    socket = zmq.asyncio.Context.instance().socket(zmq.DEALER)
    try:
        if "curve_publickey" in keys:
            socket.curve_serverkey = socket.curve_publickey = keys["curve_publickey"].encode()
            socket.curve_secretkey = keys["curve_secretkey"].encode()
        socket.reconnect_ivl = -1
        socket.connect(f"ipc://@{name}")
        yield ask
    finally:
        socket.close(linger=0)
        server.close()
        streams[1].close()
