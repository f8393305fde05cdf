"""`aliquot app` and `aliquot forward`."""

import re
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from aliquot.cli.calling import call
from aliquot.cli.sessions import Id
from aliquot.cli.terminal import AsJson, print_json, print_table, say
from aliquot.client.flags import merged_pairs
from aliquot.model.errors import InvalidInput

if TYPE_CHECKING:
    from aliquot.client.api import Api
    from aliquot.client.apps import AsyncApps

app = typer.Typer(
    no_args_is_help=True, help="Open TensorBoard, or any port, in a browser.", rich_markup_mode=None
)

AppId = Annotated[str, typer.Argument(metavar="APP", help="Its id, from `aliquot app ls`.")]
Member = Annotated[str | None, typer.Option(metavar="HOST", help="In sub1, say.")]
LocalPort = Annotated[
    int, typer.Option(metavar="N", min=0, max=65535, help="Here. By default a free one.")
]


def _apps(api: "Api") -> "AsyncApps":
    from aliquot.client.apps import AsyncApps

    return AsyncApps(api.connection)


@app.command("open")
def open_app(
    reference: Annotated[str, typer.Argument(metavar="SESSION|APP")],
    what: Annotated[str | None, typer.Argument(metavar="[TEMPLATE|PORT]")] = None,
    parameter: Annotated[
        list[str] | None,
        typer.Option("--parameter", "-p", metavar="NAME=VALUE", help="As in logdir=runs."),
    ] = None,
    member: Member = None,
    port: LocalPort = 0,
    detach: Annotated[bool, typer.Option("--detach", "-d", help="Print only its id.")] = False,
) -> None:
    """Start an app, or enter one by its id; print a link, and keep the way open."""
    from aliquot.cli.app_gateway import serve
    from aliquot.model.apps import APP_ID

    if not (what or re.fullmatch(APP_ID, reference)):
        raise InvalidInput(
            "Name a template or a port after the session, as in `aliquot app open train "
            "tensorboard`; or give an app's id from `aliquot app ls`."
        )
    parameters: Any = merged_pairs(None, parameter, "--parameter")

    async def work(api: "Api") -> None:
        apps, app_id = _apps(api), reference
        if what:
            say(f"Waiting for {what} to answer.")
            which = int(what) if what.isdecimal() else what
            app_id = (await apps.open(reference, which, parameters, member=member)).id
        if detach:
            return print(app_id)
        return await serve(api.connection, await apps.ticket(app_id), port)

    with suppress(KeyboardInterrupt):
        call(work)


@app.command("ls")
def list_apps(as_json: AsJson = False) -> None:
    """List your apps, and those that are shared with you."""
    found = call(lambda api: _apps(api).list())
    if as_json:
        return print_json(found)
    rows = [
        (it.id, it.title, it.session_name, it.member, it.owner, ", ".join(it.shared_with))
        for it in found
    ]
    return print_table([("ID", "APP", "SESSION", "MEMBER", "OWNER", "SHARED WITH"), *rows])


@app.command()
def templates(as_json: AsJson = False) -> None:
    """List what can be started, with each one's parameters."""
    found = call(lambda api: _apps(api).templates())
    if as_json:
        return print_json(found)
    rows = [(it.name, it.title, " ".join(map("=".join, it.parameters.items()))) for it in found]
    return print_table([("NAME", "TITLE", "PARAMETERS"), *rows])


@app.command()
def share(
    app_id: AppId,
    party: Annotated[str, typer.Argument(metavar="USER|PROJECT")],
    remove: Annotated[bool, typer.Option("--remove", help="Take it back.")] = False,
) -> None:
    """Let others use an app. They can do all that it lets you do."""
    shared = call(lambda api: _apps(api).share(app_id, party, not remove))
    say(f"{shared.title} is shared with {', '.join(shared.shared_with) or 'nobody'}.")


@app.command()
def close(app_id: AppId) -> None:
    """End an app. Its session goes on."""
    call(lambda api: _apps(api).close(app_id))


def forward(
    reference: Id,
    inside: Annotated[int, typer.Argument(metavar="PORT", min=1, max=65535)],
    member: Member = None,
    port: LocalPort = 0,
) -> None:
    """Make a member's TCP port a port of this machine, for your account alone."""
    import asyncio
    from functools import partial

    from aliquot.client import tunnel

    async def work(api: "Api") -> None:
        connect = partial(api.tunnel, (await api.session(reference)).id, inside, member)
        await (await connect()).close()  # A refusal would otherwise be only a hang-up.
        local = tunnel.LocalPort(connect)
        try:
            print(f"{tunnel.LOOPBACK}:{await local.open(port)}")
            say(f"That leads to the port {inside}, until you press Ctrl-C.")
            await asyncio.Event().wait()
        finally:
            await local.close()

    with suppress(KeyboardInterrupt):
        call(work)
