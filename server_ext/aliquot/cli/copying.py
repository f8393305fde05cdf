"""`aliquot cp` and `aliquot result`, and a foreground run's outputs."""

import shutil
import sys
import tempfile
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Annotated

import typer

from aliquot.cli.calling import call
from aliquot.cli.sessions import Id
from aliquot.cli.terminal import say
from aliquot.model.errors import InvalidInput, NotFound, quoted

if TYPE_CHECKING:
    from aliquot.client.api import Api
    from aliquot.client.working_copy import Arrivals
    from aliquot.model.views import SessionView

_NAMED = 3


def _report(arrivals: "Arrivals", root: Path) -> None:
    from aliquot.client.wording import first_few

    if names := [str(path.relative_to(root)) for path in arrivals.files]:
        say(f"Fetched {first_few(names, _NAMED)}.")
    for note in arrivals.notes:
        say(note)


async def bring_home(api: "Api", session: "SessionView", since: float) -> None:
    if session.has_copy and session.workdir:
        from aliquot.client.working_copy import WorkingCopy

        root = Path(session.workdir)
        _report(await WorkingCopy(api, session, root, since).fetch(), root)


def cp(
    source: Annotated[str, typer.Argument(metavar="ID:[PATH]")],
    destination: Annotated[str, typer.Argument(metavar="DEST")],
    member: Annotated[str | None, typer.Option(metavar="HOST", help="Only sub1's, say.")] = None,
    attempt: Annotated[int | None, typer.Option(metavar="N", help="An earlier attempt.")] = None,
) -> None:
    """Fetch a session's outputs, or one of them. While it runs, any file of its folder."""
    reference, has_colon, path = source.partition(":")
    if not has_colon:
        raise InvalidInput(f"Write {source}: for all its outputs, or {source}:PATH for one.")

    async def copy(api: "Api") -> None:
        for session in await api.session_or_array(reference):
            target, is_folder = Path(destination), destination.endswith("/")
            if session.array and session.array.id == reference:
                target, is_folder = target / str(session.array.index), True
            hosts = [member] if member else session.requested.hosts
            if inner := _inside(path, session):
                if is_folder or target.is_dir():
                    target.mkdir(parents=True, exist_ok=True)
                    target /= PurePosixPath(inner).name
                await _copy_one(api, session, hosts, attempt, inner, target)
            else:
                await _copy_all(api, session, hosts, attempt, target)

    try:
        call(copy)
    except OSError as error:
        raise InvalidInput(f"Cannot write {destination}: {error.strerror or error}.") from None


def result(
    reference: Id,
    member: Annotated[
        str | None, typer.Option(metavar="HOST", help="By default the first.")
    ] = None,
) -> None:
    """Print what an ended session has left at ALIQUOT_RESULT, such as an executed notebook."""
    from aliquot.programs.frames import OUTCOMES

    content = call(lambda api: api.result(reference, member))
    if content.startswith(OUTCOMES):
        how = f"aliquot.Client().session({quoted(reference)}).result()"
        raise InvalidInput(f"Its result is a Python value. Read it with {how}.")
    sys.stdout.buffer.write(content)


async def _copy_all(
    api: "Api", session: "SessionView", hosts: list[str], attempt: int | None, target: Path
) -> None:
    from aliquot.client.working_copy import WorkingCopy

    everything = WorkingCopy(api, session, target)
    _report(await everything.fetch(hosts, attempt=attempt), target)
    if not everything.has_fetched:
        say(_why_none(session))


async def _copy_one(
    api: "Api",
    session: "SessionView",
    hosts: list[str],
    attempt: int | None,
    inner: str,
    target: Path,
) -> None:
    from aliquot.client.working_copy import WorkingCopy

    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".aliquot-") as staging:
        for host in hosts:
            if (await WorkingCopy(api, session, Path(staging)).fetch([host], inner, attempt)).files:
                return _move(Path(staging, inner), target)
    raise NotFound(f"{quoted(inner)} is not among its outputs. {_why_none(session, inner)}")


def _move(source: Path, target: Path) -> None:
    if source.is_dir():
        shutil.copytree(
            source, target, symlinks=True, copy_function=shutil.move, dirs_exist_ok=True
        )
    else:
        source.replace(target)


def _inside(path: str, session: "SessionView") -> str:
    inner = PurePosixPath(path)
    if session.workdir and inner.is_relative_to(session.workdir):
        inner = inner.relative_to(session.workdir)
    return "" if str(inner) == "." else str(inner)


def _why_none(session: "SessionView", path: str = "") -> str:
    if session.workdir and not session.has_copy:
        return f"It worked in {session.workdir} itself, so whatever it wrote is there."
    if not session.state.ended and session.state != "running":
        return f"It is {session.state}."
    if session.reason == "node-lost":
        return f"None has been fetched. {session.message}"
    if path:
        return f"`aliquot cp {session.id}: FOLDER` fetches all that there are."
    return "It has written nothing in its working folder."
