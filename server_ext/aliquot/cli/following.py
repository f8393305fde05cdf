"""Following a session from a terminal."""

import asyncio
import sys
from contextlib import aclosing

from aliquot.cli.copying import bring_home
from aliquot.cli.terminal import say
from aliquot.client.api import Api
from aliquot.client.following import Follower
from aliquot.model.frames import Output, Stream
from aliquot.model.states import Reason, State
from aliquot.model.views import SessionView


def write(piece: Output) -> None:
    file = sys.stdout if piece.stream is Stream.STDOUT else sys.stderr
    file.buffer.write(piece.data)
    file.buffer.flush()


def exit_code(session: SessionView) -> int:
    """The command's own code; but never 0 for a session that did not succeed."""
    return 0 if session.state is State.SUCCEEDED else session.exit_code or 1


def report_end(session: SessionView) -> None:
    if session.state is not State.SUCCEEDED:
        say(f"{session.name} {session.state} ({session.reason}). {session.message}")


async def narrate(api: Api, session: SessionView) -> SessionView:
    """Say how it fares, and return the ended session."""
    follower = Follower(api, session, set(session.notes))
    async with aclosing(follower.narration()) as sentences:
        async for sentence in sentences:
            say(sentence)
    return follower.session


async def follow(
    api: Api, session: SessionView, tail: int | None = None, member: str | None = None
) -> SessionView:
    """The same, and copy its output."""
    follower = Follower(api, session, set(session.notes))
    async with aclosing(follower.everything(tail, member)) as items:
        async for item in items:
            say(item) if isinstance(item, str) else write(item)
    return follower.session


async def run_in_foreground(api: Api, session: SessionView, since: float) -> int:
    """Ctrl-C stops the session. Anything else that ends us, such as logging out, leaves it be."""
    try:
        session = await follow(api, session)
    except asyncio.CancelledError:
        await api.stop(session.id)
        say(f"Stopping {session.id}. Press Ctrl-C again to leave without waiting.")
        session = await api.wait(session.id, lambda view: view.state.ended)
        if "\n" in (session.message or ""):  # There is more to it than that it was stopped.
            report_end(session)
        await bring_home(api, session, since)
        return 130
    except BrokenPipeError:
        say(f"{session.id} goes on; `aliquot stop {session.id}` ends it.")
        raise
    is_plain_exit = session.reason == Reason.EXIT_CODE and (session.exit_code or 0) < 128
    is_plain_exit &= len(session.members) == 1 and "\n" not in (session.message or "")
    has_said_why = session.reason == Reason.START_FAILED and session.exit_code
    if not (is_plain_exit or has_said_why):
        report_end(session)
    await bring_home(api, session, since)
    return exit_code(session)
