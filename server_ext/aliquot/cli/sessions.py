"""The commands that look at sessions and act on them."""

from collections import Counter
from typing import TYPE_CHECKING, Annotated

import typer

from aliquot.cli.calling import call
from aliquot.cli.terminal import AsJson, inert, print_json, print_table, say
from aliquot.model.errors import NotFound, quoted
from aliquot.model.quantities import parse_duration, parse_size

if TYPE_CHECKING:
    from aliquot.client.api import Api
    from aliquot.model.series_views import SessionSeries
    from aliquot.model.views import HistoryEntry, SessionView

Id = Annotated[str, typer.Argument(metavar="ID", help="An id, a unique prefix of one, or a name.")]


def ps(
    all: Annotated[bool, typer.Option("--all", "-a", help="Include ended sessions.")] = False,
    everyone: Annotated[bool, typer.Option("--everyone", "-e", help="Other users' too.")] = False,
    limit: Annotated[int, typer.Option(metavar="N", help="How many ended ones.")] = 1000,
    array: Annotated[str | None, typer.Option(metavar="ID", help="All of one array.")] = None,
    as_json: AsJson = False,
) -> None:
    """List your unfinished sessions."""
    from aliquot.cli.describing import SESSION_HEADER, session_row

    found = call(lambda api: api.sessions(all=all, everyone=everyone, limit=limit, array=array))
    if array and not found:
        raise NotFound(f"No array has the id {quoted(array)}. `aliquot show` gives a session's.")
    if as_json:
        print_json(found)
    elif found:
        rows = [SESSION_HEADER, *map(session_row, found)]
        owners = ["OWNER", *(session.owner for session in found)]
        with_owners = ((row[0], owner, *row[1:]) for row, owner in zip(rows, owners, strict=True))
        print_table(with_owners if everyone else rows)
    else:
        say(
            "No sessions." if all else "No sessions are running or waiting. --all shows ended ones."
        )
    if all and sum(session.state.ended for session in found) == limit:
        say(f"These are the last {limit} that ended. --limit shows more.")


def show(reference: Id, as_json: AsJson = False) -> None:
    """Show a session, what it holds and has used, and which limits are enforced."""
    from aliquot.cli.describing import session_details

    async def ask(api: "Api") -> tuple["SessionView", "SessionSeries | None"]:
        session = await api.session(reference)
        return session, None if as_json or session.outline else await api.series(session.id)

    session, series = call(ask)
    if as_json:
        print_json(session)
    else:
        print_table(session_details(session, series))


def why(reference: Id, as_json: AsJson = False) -> None:
    """Explain why a session waits or ended, with its history."""
    from aliquot.cli.describing import wait_details
    from aliquot.client.wording import clock

    async def ask(api: "Api") -> tuple["SessionView", list["HistoryEntry"]]:
        session = await api.session(reference)
        return session, await api.history(session.id)

    session, history = call(ask)
    if as_json:
        fields = {"id", "state", "reason", "message", "position", "wait"}
        return print_json(session.model_dump(include=fields) | {"history": history})
    place = f", in place {session.position}" if session.position else ""
    reason = f" ({session.reason})" if session.reason else ""
    print(inert(f"{session.name}: {session.state}{place}{reason}. {session.message or ''}\n"))
    if details := wait_details(session):
        print_table(details)
        print()
    rows = [(clock(e.time), e.attempt, e.event, e.state, e.message) for e in history]
    return print_table([("TIME", "ATTEMPT", "EVENT", "STATE", "MESSAGE"), *rows])


def logs(
    reference: Id,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until it ends.")] = False,
    attempt: Annotated[int | None, typer.Option(metavar="N", help="An earlier attempt.")] = None,
    member: Annotated[str | None, typer.Option(metavar="HOST", help="Only sub1, say.")] = None,
    tail: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Only about the last 8KiB, say.")
    ] = None,
) -> None:
    """Print a session's output, each stream to its own."""
    from aliquot.cli import following
    from aliquot.client import output

    size = None if tail is None else parse_size(tail)

    async def copy(api: "Api") -> None:
        session = await api.session(reference)
        if follow and attempt is None:
            await following.follow(api, session, size, member)
            return
        chosen = session.attempt if attempt is None else attempt
        async for piece in output.of_attempt(
            api, session, chosen, member=member, tail=size, follow=follow
        ):
            following.write(piece)

    call(copy)


def wait(
    reference: Id,
    timeout: Annotated[
        str | None, typer.Option(metavar="TIME", help="Give up, with code 124.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Wait for a session or an array to end. Exit with the code of the first that failed."""
    import asyncio

    from aliquot.cli import following

    seconds = None if timeout is None else parse_duration(timeout)

    async def until_ended(api: "Api") -> tuple[list["SessionView"], bool]:
        found = await api.session_or_array(reference)
        async with asyncio.timeout(seconds):
            if not _is_array(reference, found):
                return [await following.narrate(api, found[0])], False
            return [await _ended(api, each) for each in found], True

    try:
        sessions, is_array = call(until_ended)
    except TimeoutError:
        say(f"{reference} has not ended after {timeout}. It goes on.")
        raise typer.Exit(124) from None
    for session in sessions:
        following.report_end(session)
    if as_json:
        print_json(sessions if is_array else sessions[0])
    raise typer.Exit(next(filter(None, map(following.exit_code, sessions)), 0))


def stop(
    references: Annotated[list[str], typer.Argument(metavar="ID...")],
    no_wait: Annotated[bool, typer.Option("--no-wait", help="Return before it is gone.")] = False,
) -> None:
    """Stop sessions or arrays, in any state, with every process that they started."""

    async def stop_all(api: "Api") -> None:
        named = [(name, await api.session_or_array(name)) for name in references]
        stopping = {}
        # Later ones first: room made by stopping an earlier one would start them.
        for name, found in sorted(named, key=lambda pair: pair[1][0].created_at)[::-1]:
            if _is_array(name, found):
                stopping[name] = await api.stop_array(name)
            else:
                stopping[name] = [await api.stop(found[0].id)]
        for name, found in () if no_wait else named:
            finals = [await _ended(api, each, or_overdue=True) for each in stopping[name]]
            for stuck in (each for each in finals if not each.state.ended):
                say(str(stuck.message))
            if _is_array(name, found):
                states = Counter(each.state for each in finals)
                say(f"Array {name}: {', '.join(f'{n} {state}' for state, n in states.items())}.")
            elif (final := finals[0]).state.ended:
                had = "had already " * found[0].state.ended
                say(f"{final.name} ({final.id}) {had}{final.state}.")

    call(stop_all)


async def _ended(api: "Api", session: "SessionView", or_overdue: bool = False) -> "SessionView":
    if session.state.ended:
        return session
    return await api.wait(session.id, lambda view: or_overdue and view.phase == "overdue")


def _is_array(reference: str, found: list["SessionView"]) -> bool:
    return found[0].array is not None and found[0].array.id == reference


def keep(reference: Id) -> None:
    """Count a kernel as used just now, so that it is not stopped for being idle."""
    say(f"{call(lambda api: api.keep(reference)).name} is kept.")


def execute(
    reference: Id,
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...")],
    member: Annotated[str | None, typer.Option(metavar="HOST", help="In sub1, say.")] = None,
) -> None:
    """Run a further command inside a running session, under its limits."""
    from aliquot.cli.attach import attach

    raise typer.Exit(call(lambda api: attach(api, reference, command, member)))
