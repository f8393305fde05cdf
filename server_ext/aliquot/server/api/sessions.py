"""The routes for sessions. Their docstrings are the API's documentation."""

from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing

from pydantic import Field

from aliquot.control.access import Access
from aliquot.control.views import history_view
from aliquot.db.records import SessionRecord
from aliquot.model import views
from aliquot.model.errors import NotFound, quoted
from aliquot.model.fields import Name, Text
from aliquot.model.node_views import UsageView
from aliquot.model.quantities import MiB
from aliquot.model.requests import (
    ArrayRequest,
    EditRequest,
    PreviewRequest,
    RenameRequest,
    RestartRequest,
    SessionRequest,
    SignalRequest,
)
from aliquot.model.validation import Input
from aliquot.server.api.queries import MemberAttemptQuery
from aliquot.server.api.routing import Call, PlainText, route


class ListQuery(Input):
    all: bool = False
    """Include ended sessions."""
    everyone: bool = False
    """Include other users' sessions."""
    limit: int = Field(default=1000, ge=0, le=100_000)
    """How many of the last ended sessions."""
    array: Text | None = None
    """Instead: all the sessions of this array, ended or not."""
    idempotency_key: Name | None = None
    """Instead: what the caller has submitted with this key, ended or not."""


class LogQuery(MemberAttemptQuery):
    tail: int = Field(default=8 * MiB, ge=0, le=64 * MiB)
    """About how many bytes, from the end."""


@route("POST", "previews", Access.USER)
async def preview(call: Call, body: PreviewRequest) -> views.Preview:
    """Say whether a session of this size would start now. Changes nothing."""
    return await call.controller.submissions.preview(call.principal, body)


@route("GET", "sessions", Access.USER)
async def sessions(call: Call, query: ListQuery) -> Iterable[views.SessionView]:
    """List the caller's sessions in order of arrival."""
    known, whose = call.controller.sessions, None if query.everyone else call.principal.name
    if query.idempotency_key is not None:
        records = known.store.by_idempotency_key(call.principal.name, query.idempotency_key)
    elif query.array is not None:
        records = known.store.in_array(query.array)
    else:
        records = known.listed(whose, query.all * query.limit, whose)
    return map(call.view, records)


@route("POST", "sessions", Access.USER, status=201)
async def submit(call: Call, body: SessionRequest) -> views.SessionView:
    """Queue a session, or refuse one that could never run."""
    (record,) = await call.controller.submissions.submit(call.principal, body)
    return call.view(record)


@route("POST", "arrays", Access.USER, status=201)
async def submit_array(call: Call, body: ArrayRequest) -> Iterable[views.SessionView]:
    """Queue one session for each index: all of them, or none."""
    return map(call.view, await call.controller.submissions.submit(call.principal, body))


@route("POST", "arrays/{name}/stop", Access.USER, audited=True)
async def stop_array(call: Call, name: str) -> Iterable[views.SessionView]:
    """Begin to stop all the sessions of the array that has this id."""
    controller = call.controller
    if not (records := controller.sessions.store.in_array(name)):
        raise NotFound(f"No array has the id {quoted(name)}.")
    call.principal.require(Access.OVERSEER, records[0])
    return map(call.view, controller.stop(call.principal, *records))


@route("GET", "sessions/{id}", Access.USER)
async def show(call: Call, session: SessionRecord) -> views.SessionView:
    """Show a session, found by its id, a unique prefix of that, or its name.

    A name means one of the caller's own. Of anyone else's, this gives an outline.
    """
    return call.view(session)


@route("POST", "sessions/{id}/stop", Access.OVERSEER, audited=True)
async def stop(call: Call, session: SessionRecord) -> views.SessionView:
    """Begin to stop a session. Works in every state."""
    return call.view(*call.controller.stop(call.principal, session))


@route("POST", "sessions/{id}/restart", Access.OWNER)
async def restart(call: Call, session: SessionRecord, body: RestartRequest) -> views.SessionView:
    """Replace a kernel's or an interactive session's processes, keeping its grant and its ports."""
    return call.view(call.controller.restart(session, body.run))


@route("POST", "sessions/{id}/keep", Access.OWNER)
async def keep(call: Call, session: SessionRecord) -> views.SessionView:
    """Count a running session as used just now, which lifts a warning that it is idle."""
    return call.view(call.controller.reclaimer.keep(session))


@route("POST", "sessions/{id}/seen", Access.OWNER)
async def seen(call: Call, session: SessionRecord) -> views.SessionView:
    """Say that a person has seen the warning that it is idle. Only its owner's word counts."""
    if call.principal.name == session.owner and not call.principal.session:
        session = call.controller.reclaimer.note_seen(session)
    return call.view(session)


@route("POST", "sessions/{id}/rename", Access.OWNER)
async def rename(call: Call, session: SessionRecord, body: RenameRequest) -> views.SessionView:
    """Rename an unfinished session."""
    return call.view(call.controller.rename(session, body.name))


@route("POST", "sessions/{id}/signal", Access.OWNER, status=204)
async def signal(call: Call, session: SessionRecord, body: SignalRequest) -> None:
    """Signal the process group of a running session's command, in each member."""
    await call.controller.members.signal(session, body.signal)


@route("POST", "sessions/{id}/edits", Access.OWNER, status=204)
async def edit(call: Call, session: SessionRecord, body: EditRequest) -> None:
    """Apply a bundle to the running members' copies of the working folder."""
    bundle = call.controller.files.bundle(body.bundle)
    await call.controller.members.edit_files(session, bundle)


@route("GET", "sessions/{id}/history", Access.OWNER)
async def history(call: Call, session: SessionRecord) -> list[views.HistoryEntry]:
    """List everything that has happened to a session."""
    return list(map(history_view, call.controller.sessions.store.history(session_id=session.id)))


@route("GET", "sessions/{id}/usage", Access.OWNER)
async def usage(call: Call, session: SessionRecord) -> list[UsageView]:
    """Measure what a running session's members use."""
    return await call.controller.usage(session)


@route("GET", "sessions/{id}/logs", Access.OWNER)
async def logs(call: Call, session: SessionRecord, query: LogQuery) -> PlainText:
    """Read the end of an attempt's output, both streams in order, as plain text."""
    pieces = call.controller.members.output(
        session, query.attempt, query.member, 0, query.tail, follow=False
    )

    async def text() -> AsyncGenerator[bytes, None]:
        async with aclosing(pieces):
            async for piece in pieces:
                yield piece.data

    return PlainText(text())
