"""The routes that carry files. Their docstrings are the API's documentation."""

import json
from collections.abc import AsyncIterator
from contextlib import aclosing

from pydantic import TypeAdapter

from aliquot.control.access import Access
from aliquot.db.records import SessionRecord
from aliquot.engines.content import content_of
from aliquot.model.errors import AliquotError, InvalidInput, quoted
from aliquot.model.files import is_inside
from aliquot.model.validation import parse_json
from aliquot.server.api.queries import MemberAttemptQuery
from aliquot.server.api.routing import Call, Download, Talk, route
from aliquot.server.conversation import Conversation
from aliquot.server.replies import error_body

_TIMES = TypeAdapter(list[int])


class OutputsQuery(MemberAttemptQuery):
    path: str = ""
    """Only this file or folder. While the session runs, a file need not be an output."""


@route("WEBSOCKET", "bundles", Access.USER)
async def bundles(call: Call) -> Talk:
    """Send a working folder as a tar file, or any file as a session's input.

    Binary messages carry it, and an empty one ends it. The answer is `{"id": ID}` or an error.
    """

    async def talk(socket: Conversation) -> None:
        async def chunks() -> AsyncIterator[bytes]:
            while isinstance(data := await socket.receive(), bytes) and data:
                yield data

        try:
            await socket.send({"id": await call.controller.files.add_bundle(chunks())})
        except AliquotError as error:
            await socket.send(error_body(error))

    return talk


@route("WEBSOCKET", "sessions/{id}/outputs", Access.OWNER)
async def outputs(call: Call, session: SessionRecord, query: OutputsQuery) -> Talk:
    """Fetch the files that a member has made or changed in its copy of the working folder.

    The client first sends a JSON object with the `modified` of each path that it has already. Each
    other file comes as `{"path": ..., "modified": ..., "mode": ..., "link": ...}` and then binary
    messages. `link` is null, or a symbolic link's target. Last is `{"end": true}` or an error.
    """
    controller = call.controller
    host = session.spec.layout.hosts[controller.members.rank(session, query.member)]
    if query.path and not is_inside(query.path):
        raise InvalidInput(f"{quoted(query.path)} is not a path inside the working folder.")

    async def talk(socket: Conversation) -> None:
        try:
            known = _known(await socket.receive())
            record = controller.sessions.get(session.id)
            for file in await controller.outputs.of(record, host, query.attempt, query.path, known):
                _, modified, mode, link = file.stamp or (0, 0, 0o644, None)
                header = {"path": file.path, "modified": modified, "mode": mode, "link": link}
                await socket.send(json.dumps(header))
                async with aclosing(file.read()) as chunks:
                    async for chunk in chunks:
                        await socket.send(chunk)
            await socket.send({"end": True})
        except AliquotError as error:
            await socket.send(error_body(error))

    return talk


@route("GET", "sessions/{id}/result", Access.OWNER)
async def result(call: Call, session: SessionRecord, query: MemberAttemptQuery) -> Download:
    """Read the file that a member of an ended attempt has left at `ALIQUOT_RESULT`."""
    host = session.spec.layout.hosts[call.controller.members.rank(session, query.member)]
    file = call.controller.outputs.result(session, host, query.attempt)
    return Download(content_of(file), {"Content-Length": str(file.stat().st_size)})


def _known(message: str | bytes) -> dict[str, int]:
    """Not by a model, which would refuse a file's name that is not UTF-8."""
    try:
        known = dict(parse_json(message))
        return dict(zip(known, _TIMES.validate_python([*known.values()]), strict=True))
    except (ValueError, TypeError):
        raise InvalidInput("First send a JSON object of paths and their times.") from None
