"""`aliquot vfolder`."""

import json
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from aliquot.cli.calling import call
from aliquot.cli.terminal import AsJson, print_json, print_table, say
from aliquot.model.errors import AliquotError, InvalidInput, quoted

if TYPE_CHECKING:
    from aliquot.client.api import Api
    from aliquot.client.vfolders.managing import AsyncVfolders
    from aliquot.model.vfolder_views import SyncView, VfolderView

T = TypeVar("T")

app = typer.Typer(no_args_is_help=True, help="Make and share vfolders.", rich_markup_mode=None)

_POLL = 0.5

Name = Annotated[str, typer.Argument(metavar="NAME")]
NewName = Annotated[str, typer.Argument(metavar="NEW")]
Volume = Annotated[str | None, typer.Option(metavar="NAME", help="The volume to keep it on.")]
Project = Annotated[str | None, typer.Option(metavar="NAME", help="Its owner, instead of you.")]
Quota = Annotated[str | None, typer.Option(metavar="SIZE", help="The most that it may hold.")]
ReuseName = Annotated[bool, typer.Option("--reuse-name", help="Take a renamed vfolder's old name.")]


def _ask(work: Callable[["AsyncVfolders"], Awaitable[T]]) -> T:
    from aliquot.client.vfolders.managing import AsyncVfolders

    return call(lambda api: work(AsyncVfolders(api.connection)))


def _report(vfolder: "VfolderView", as_json: bool) -> None:
    print_json(vfolder) if as_json else print(vfolder.full_name)


def _storage_options(plain: list[str], hidden: list[str]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for number, pair in enumerate([*plain, *hidden]):
        name, has_value, value = pair.partition("=")
        if not has_value:
            raise InvalidInput("Write --option NAME=VALUE, or --secret NAME=VARIABLE.")
        if number >= len(plain):
            if value not in os.environ:
                raise InvalidInput(
                    f"--secret {quoted(name)} takes the name of a variable that is set."
                )
            options[name] = os.environ[value]
        elif value in ("true", "false") or value.startswith("{") or name == "port":
            try:
                options[name] = json.loads(value)
            except ValueError:
                raise InvalidInput(f"--option {quoted(name)} is not JSON.") from None
        else:
            options[name] = value
    return options


@app.command()
def create(
    name: Name,
    volume: Volume = None,
    source: Annotated[
        str | None, typer.Option("--from", metavar="URL", help="Present existing data, uncopied.")
    ] = None,
    option: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="An fsspec option for --from.")
    ] = None,
    secret: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VARIABLE", help="One that is in a variable.")
    ] = None,
    writable: Annotated[bool, typer.Option("--writable", help="Let that be changed.")] = False,
    project: Project = None,
    quota: Quota = None,
    reuse_name: ReuseName = False,
    as_json: AsJson = False,
) -> None:
    """Make a vfolder. One of yours whose name starts with a dot is mounted in all your sessions."""
    if source and "://" not in source:
        source = os.path.abspath(os.path.expanduser(source))
    fields: dict[str, Any] = {"volume": volume, "project": project, "quota": quota}
    fields |= {"source": source, "options": _storage_options(option or [], secret or [])}
    fields |= {"writable": writable, "reuse_name": reuse_name}
    _report(_ask(lambda vfolders: vfolders.create(name, **fields)), as_json)


@app.command()
def ls(
    trash: Annotated[bool, typer.Option("--trash", help="Those in the trash.")] = False,
    everyone: Annotated[bool, typer.Option("--everyone", help="For administrators.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the vfolders that you can use."""
    from aliquot.cli import vfolder_tables as tables

    found = _ask(lambda vfolders: vfolders.list(trash=trash, everyone=everyone))
    if as_json:
        print_json(found)
    elif found:
        print_table([tables.HEADER, *map(tables.row, found)])
    else:
        say(
            "The trash is empty." if trash else "You have none. `aliquot vfolder create` makes one."
        )


@app.command()
def show(
    name: Name,
    measure: Annotated[bool, typer.Option("--measure", help="Count its files afresh.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show a vfolder's usage, shares and sessions."""
    from aliquot.cli.vfolder_tables import details

    found = _ask(lambda vfolders: vfolders.get(name, measure=measure))
    print_json(found) if as_json else print_table(details(found))


@app.command()
def rename(
    name: Name, new: NewName, reuse_name: ReuseName = False, as_json: AsJson = False
) -> None:
    """Rename a vfolder. Its old name keeps working."""
    _report(_ask(lambda vfolders: vfolders.rename(name, new, reuse_name=reuse_name)), as_json)


@app.command()
def quota(name: Name, size: Annotated[str, typer.Argument(metavar="SIZE|none")]) -> None:
    """Limit what a vfolder may hold. Only an administrator may raise or lift a limit."""
    from aliquot.cli.vfolder_tables import amount

    found = _ask(lambda vfolders: vfolders.set_quota(name, None if size == "none" else size))
    say(f"{found.full_name} has {amount(found)}.")


@app.command()
def share(
    name: Name,
    party: Annotated[str | None, typer.Argument(metavar="[USER|PROJECT]")] = None,
    everyone: Annotated[bool, typer.Option("--everyone", help="With all users.")] = False,
    write: Annotated[bool, typer.Option("--rw/--ro", help="By default they only read.")] = False,
    remove: Annotated[bool, typer.Option("--remove", help="Take the share back.")] = False,
) -> None:
    """Share a vfolder."""
    from aliquot.cli.vfolder_tables import shares

    if everyone == bool(party):
        raise InvalidInput("Give either a user or project to share it with, or --everyone.")
    mode: Any = None if remove else "rw" if write else "ro"
    found = _ask(lambda vfolders: vfolders.share(name, party or "*", mode))
    say(f"{found.full_name} is shared with {shares(found) or 'nobody'}.")


@app.command()
def clone(
    name: Name,
    new: NewName,
    volume: Volume = None,
    project: Project = None,
    quota: Quota = None,
    reuse_name: ReuseName = False,
    as_json: AsJson = False,
) -> None:
    """Copy a vfolder to a new one, on any volume."""
    import asyncio

    from aliquot.cli.progress import metered

    async def work(vfolders: "AsyncVfolders") -> "VfolderView":
        where: dict[str, Any] = {"volume": volume, "project": project, "quota": quota}
        original, made = await vfolders.get(name), None
        cloning = asyncio.ensure_future(vfolders.clone(name, new, reuse_name=reuse_name, **where))
        try:
            with metered("Cloning", original.size) as meter:
                while not (await asyncio.wait([cloning], timeout=_POLL))[0]:
                    begun = (v for v in await vfolders.list() if v.state == "cloning")
                    if made := next((v for v in begun if v.name == new and v.may_manage), made):
                        meter.done = made.size
        except asyncio.CancelledError:
            if made:
                with suppress(AliquotError):
                    await vfolders.remove(made.id)
            raise
        return cloning.result()

    _report(_ask(work), as_json)


@app.command()
def move(
    name: Name,
    volume: Annotated[str, typer.Argument(metavar="VOLUME")],
    force: Annotated[bool, typer.Option("--force", help="Even if that loses permissions.")] = False,
    as_json: AsJson = False,
) -> None:
    """Move a vfolder to another volume. Nothing that names it has to change."""
    import asyncio

    from aliquot.cli.progress import metered

    async def work(vfolders: "AsyncVfolders") -> "VfolderView":
        before = await vfolders.get(name)
        moving = asyncio.ensure_future(vfolders.move(before.id, volume, force=force))
        try:
            with metered("Moving", before.size) as meter:
                while not (await asyncio.wait([moving], timeout=_POLL))[0]:
                    meter.done = (await vfolders.get(before.id)).moved or meter.done
        finally:
            moving.cancel()
            await asyncio.wait([moving])
        return moving.result()

    _report(_ask(work), as_json)


@app.command()
def rm(name: Name) -> None:
    """Move a vfolder to the trash."""
    from aliquot.client.wording import clock

    found = _ask(lambda vfolders: vfolders.remove(name))
    say(f"{found.full_name} is in the trash, and can be restored until {clock(found.purge_at)}.")


@app.command()
def restore(
    name: Name,
    new: Annotated[str | None, typer.Option("--as", metavar="NEW", help="Another name.")] = None,
    reuse_name: ReuseName = False,
    as_json: AsJson = False,
) -> None:
    """Bring a vfolder back from the trash."""
    _report(_ask(lambda vfolders: vfolders.restore(name, new, reuse_name=reuse_name)), as_json)


@app.command()
def purge(name: Name) -> None:
    """Remove a vfolder from the trash, for good. Data that it only presents stays."""
    _ask(lambda vfolders: vfolders.purge(name))


@app.command()
def sync(
    session: Annotated[str | None, typer.Argument(metavar="[ID]")] = None,
    discard: Annotated[
        bool, typer.Option("--discard", help="Throw away what an ended session could not send.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Write a session's copies back, and fetch what others wrote. Inside one, no ID is needed."""
    if not (reference := session or os.environ.get("ALIQUOT_SESSION_ID")):
        raise InvalidInput("Give a session's id or name.")

    async def work(api: "Api") -> "SyncView":
        return await api.sync(reference, discard)

    done = call(work)
    if as_json:
        print_json(done)
    elif not discard:
        say(f"Files sent: {done.sent}; removed: {done.removed}; fetched: {done.fetched}.")
    for note in done.notes:
        say(note)
    if done.changing:
        say(f"Not sent, since they were being written: {', '.join(done.changing[:5])}.")
        raise typer.Exit(1)


@app.command()
def volumes(as_json: AsJson = False) -> None:
    """List the volumes."""
    from aliquot.cli import vfolder_tables as tables

    found = _ask(lambda vfolders: vfolders.volumes())
    if as_json:
        print_json(found)
    else:
        print_table([tables.VOLUME_HEADER, *map(tables.volume_row, found)])
