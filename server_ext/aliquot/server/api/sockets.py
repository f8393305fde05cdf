"""The WebSocket routes. Their docstrings are the API's documentation."""

import asyncio
import json
from collections.abc import Callable
from contextlib import aclosing, suppress
from functools import partial

from pydantic import Field

from aliquot.control.access import Access
from aliquot.control.feed import Part
from aliquot.db.records import SessionRecord
from aliquot.engines.protocol import Exec
from aliquot.engines.relay import Streams
from aliquot.model.errors import AliquotError, InvalidInput
from aliquot.model.fields import Text
from aliquot.model.requests import ExecRequest, TerminalSize
from aliquot.model.validation import Input, validated_json
from aliquot.server.api.queries import MemberAttemptQuery, MemberQuery
from aliquot.server.api.routing import Call, Talk, route
from aliquot.server.conversation import Conversation
from aliquot.server.replies import error_body

_CHUNK = 1 << 18


class EventQuery(Input):
    after: int | None = Field(default=None, ge=0)
    """The id of the last event seen."""
    session: Text | None = None
    """Only this session's events, and no nodes."""
    hold: bool = False
    """Count as the client of `session`, a kernel or one with a `grace`, while connected."""
    telemetry: bool = False
    """Also send each node's measurements, every two seconds."""


class OutputQuery(MemberAttemptQuery):
    after: int = Field(default=0, ge=0)
    """The cursor of the last message seen."""
    tail: int | None = Field(default=None, ge=0)
    """Begin about this many bytes before the end."""
    follow: bool = False
    """Go on until the attempt has ended."""


@route("WEBSOCKET", "events", Access.USER)
async def events(call: Call, query: EventQuery) -> Talk:
    """Follow sessions and nodes.

    Each message is an `Event`. Without `after` the first is a snapshot. With it, every change
    since is replayed, also across restarts of the controller, and then the nodes are sent.
    """
    controller = call.controller
    only = controller.sessions.find(call.principal, query.session) if query.session else None
    if only and query.hold:
        call.principal.require(Access.OWNER, only)

    async def talk(socket: Conversation) -> None:
        stream = controller.events(
            call.principal, query.after, only, hold=query.hold, telemetry=query.telemetry
        )
        async with aclosing(stream):
            async for event in stream:
                await socket.send(event, goes_on=isinstance(event, Part))

    return talk


@route("WEBSOCKET", "sessions/{id}/output", Access.OWNER)
async def output(call: Call, session: SessionRecord, query: OutputQuery) -> Talk:
    """Stream an attempt's output, byte for byte.

    A binary message is one byte for the stream (1 for standard output, 2 for standard error), an
    eight-byte big-endian cursor, and the data. The text message `{"end": true}` comes last.
    """
    pieces = call.controller.members.output(
        session, query.attempt, query.member, query.after, query.tail, query.follow
    )

    async def talk(socket: Conversation) -> None:
        async with aclosing(pieces):
            async for piece in pieces:
                await socket.send(piece.pack())
        await socket.send({"end": True})

    return talk


@route("WEBSOCKET", "sessions/{id}/tunnel/{port}", Access.OWNER)
async def tunnel(call: Call, session: SessionRecord, port: str, query: MemberQuery) -> Talk:
    """Open a TCP stream to a port on which the member listens.

    `port` is a number; a kernel's `shell`, `iopub`, `stdin`, `control` or `hb`; or an interactive
    or service session's `main`. Binary messages carry the bytes; an empty one from the client ends
    its input.
    """
    number = int(port) if port.isdecimal() and len(port) <= 5 else None
    streams = await call.controller.members.connect(session, number or port, query.member)
    return partial(carry, streams, partial(call.controller.activity.note_traffic, session.id, port))


async def carry(streams: Streams, note_traffic: Callable[..., None], socket: Conversation) -> None:
    reader, writer = streams

    async def to_member() -> None:
        with suppress(OSError):
            while data := await socket.receive():
                note_traffic(is_outward=False)
                writer.write(data if isinstance(data, bytes) else data.encode())
                await writer.drain()
            writer.write_eof()

    sending = asyncio.create_task(to_member())
    try:
        while data := await reader.read(_CHUNK):
            note_traffic(is_outward=True)
            await socket.send(data)
    finally:
        sending.cancel()
        writer.close()


@route("WEBSOCKET", "sessions/{id}/exec", Access.OWNER, audited=True)
async def execute(call: Call, session: SessionRecord) -> Talk:
    """Run a further command inside a running member.

    The client first sends an `ExecRequest`. Then its binary messages are input, which an empty one
    ends, and its text messages are each a `TerminalSize`. The server sends output as on the route
    `output`, and last either `{"exit_code": N}` or an error.
    """
    call.controller.members.running(session)
    note_use = partial(call.controller.activity.note, session.id)
    note_use()

    async def to_command(socket: Conversation, command: Exec) -> None:
        while True:
            message = await socket.receive()
            note_use()
            if isinstance(message, bytes):
                await command.write(message)
            else:
                with suppress(InvalidInput):
                    await command.resize(validated_json(TerminalSize, message))

    async def talk(socket: Conversation) -> None:
        try:
            request = validated_json(ExecRequest, await socket.receive())
            command = await call.controller.members.exec(session, request)
        except AliquotError as error:
            return await socket.send(error_body(error))
        sending = asyncio.create_task(to_command(socket, command))
        try:
            async with aclosing(command.output()) as pieces:
                async for piece in pieces:
                    note_use()
                    await socket.send(piece.pack())
            return await socket.send(json.dumps({"exit_code": await command.wait()}))
        finally:
            sending.cancel()
            await asyncio.wait([sending])
            await command.close()

    return talk
