"""Following a session from a terminal."""

import asyncio
import sys
from contextlib import aclosing

from aliquot.cli.copying import bring_home
from aliquot.cli.terminal import say
from aliquot.client import output
from aliquot.client.api import Api
from aliquot.client.wording import how_it_waits
from aliquot.model.frames import Output, Stream
from aliquot.model.states import Phase, Reason, State
from aliquot.model.views import SessionView

_GATES = Reason.DEPENDENCY, Reason.START_TIME, Reason.ARRAY_LIMIT, Reason.UNSCHEDULABLE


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


def _pass_on(session: SessionView, noted: set[str]) -> None:
    for note in session.notes:
        if note not in noted:
            noted.add(note)
            say(note)


async def narrate(api: Api, session: SessionView, noted: set[str]) -> SessionView:
    """Say why it waits and when that is over, and pass warnings on, until it has ended."""
    told = warned = pulled = None
    async with aclosing(api.watch(session.id)) as views:
        async for session in views:
            _pass_on(session, noted)
            if session.state is State.QUEUED and (session.position or session.reason in _GATES):
                if told != (session.position, session.reason):
                    told = session.position, session.reason
                    say(f"{session.id} {how_it_waits(session)}")
            elif told and session.members:
                told = None
                nodes = ", ".join(dict.fromkeys(member.node for member in session.members))
                say(f"{session.id} started on {nodes}.")
            if session.phase in (Phase.PULLING, Phase.STAGING) and session.message != pulled:
                pulled = session.message
                say(str(pulled))
            if session.state is State.RUNNING and not session.phase and session.reason != warned:
                warned = session.reason
                say(f"Warning: {session.message}" if warned else "The warning no longer applies.")
    return session


async def follow(
    api: Api, session: SessionView, tail: int | None = None, member: str | None = None
) -> SessionView:
    """Copy the output of this attempt and of any later ones, and return the ended session."""
    noted = set(session.notes)
    narration = asyncio.create_task(narrate(api, session, noted))
    try:
        attempt = session.attempt
        while True:
            pieces = output.of_attempt(api, session, attempt, member=member, tail=tail, follow=True)
            async with aclosing(pieces):
                async for piece in pieces:
                    write(piece)
            session = await api.session(session.id)
            if session.attempt == attempt:
                _pass_on(session, noted)
                return session
            exits = [entry for entry in await api.history(session.id) if entry.attempt == attempt]
            fate = "was preempted" if exits[-1].reason == Reason.PREEMPTED else "failed"
            say(f"Attempt {attempt} {fate}; trying again. {exits[-1].message}")
            attempt, tail = attempt + 1, None
    finally:
        narration.cancel()
        await asyncio.gather(narration, return_exceptions=True)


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
