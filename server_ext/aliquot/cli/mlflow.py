"""`aliquot mlflow`."""

import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from aliquot.cli.calling import call
from aliquot.cli.options import shared_flag
from aliquot.cli.terminal import AsJson, print_json, print_table, say
from aliquot.client.flags import merged_pairs

if TYPE_CHECKING:
    from aliquot.client.api import Api
    from aliquot.client.mlflow import AsyncMlflow
    from aliquot.model.views import MlflowServerView

T = TypeVar("T")

app = typer.Typer(
    no_args_is_help=True, help="Give a project an MLflow server.", rich_markup_mode=None
)

Project = Annotated[str | None, typer.Option(metavar="NAME", help="By default your usual one.")]


def _ask(work: Callable[["AsyncMlflow"], Awaitable[T]]) -> T:
    from aliquot.client.mlflow import AsyncMlflow

    async def with_servers(api: "Api") -> T:
        servers = AsyncMlflow(api)
        try:
            return await work(servers)
        finally:
            await servers.close()

    return call(with_servers)


def _report(server: "MlflowServerView", as_json: bool) -> None:
    if as_json:
        return print_json(server)
    rows = [("project", server.project), ("server", server.uri or "none")]
    if session := server.session:
        state = "starting" if session.state == "running" and not server.ready else session.state
        rows[1:] = [
            ("server", f"{state}, as the session {session.id} of {session.owner}"),
            ("message", session.message or ""),
            ("vfolder", ", ".join(each.vfolder for each in session.mounts if not each.automatic)),
        ]
    return print_table(row for row in [*rows, ("secrets", ", ".join(server.secrets))] if row[1])


@app.command()
def start(
    project: Project = None,
    vfolder: Annotated[
        str | None, typer.Option(metavar="NAME", help="For its data. By default PROJECT+mlflow.")
    ] = None,
    image: Annotated[str | None, shared_flag("image")] = None,
    environment: Annotated[str | None, shared_flag("environment")] = None,
    env: Annotated[list[str] | None, shared_flag("env")] = None,
    cpu: Annotated[str | None, shared_flag("cpu")] = None,
    memory: Annotated[str | None, shared_flag("memory")] = None,
    pool: Annotated[str | None, shared_flag("pool")] = None,
    selector: Annotated[list[str] | None, shared_flag("selector")] = None,
    as_json: AsJson = False,
) -> None:
    """Run a tracking server as a session. The project's sessions find it by themselves."""
    if environment and os.path.isdir(environment):
        environment = os.path.abspath(environment)
    options: dict[str, Any] = {"vfolder": vfolder, "image": image, "environment": environment}
    options |= {"cpu": cpu, "memory": memory, "pool": pool}
    options["env"] = merged_pairs(None, env, "--env") or None
    options["selector"] = merged_pairs(None, selector, "--selector") or None

    async def work(servers: "AsyncMlflow") -> "MlflowServerView":
        if (server := await servers.start(project, wait=False, **options)).ready:
            say("It runs already. To change its options, stop it first.")
            return server
        if session := server.session:
            for note in filter(None, [*session.notes, session.message]):
                say(note)
            say(f"Waiting for the session {session.id} to answer.")
        server = await servers.until_ready(project)
        say(
            "Track a job with `aliquot run --mlflow EXPERIMENT`, and look with `aliquot mlflow ui`."
        )
        return server

    _report(_ask(work), as_json)


@app.command()
def stop(project: Project = None, as_json: AsJson = False) -> None:
    """Stop that server. Its data stays in its vfolder."""
    _report(_ask(lambda servers: servers.stop(project)), as_json)


@app.command()
def ui(
    project: Project = None,
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="By default a free one.")
    ] = 0,
) -> None:
    """Print an address for a browser and for MLFLOW_TRACKING_URI, and keep it open."""
    import asyncio

    async def work(servers: "AsyncMlflow") -> None:
        print(await servers.tracking_uri(project, port=port))
        if (await servers.server(project)).session:
            say("That works for your account on this machine, until you press Ctrl-C.")
            await asyncio.Event().wait()

    with suppress(KeyboardInterrupt):
        _ask(work)


@app.command("set")
def set_server(
    uri: Annotated[str, typer.Argument(metavar="URI")],
    project: Project = None,
    secret: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A variable to keep, such as MLFLOW_TRACKING_TOKEN."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Use a tracking server that exists, with these credentials."""
    secrets: Any = merged_pairs(None, secret, "--secret")
    _report(_ask(lambda servers: servers.set(uri, project, secrets)), as_json)


@app.command()
def unset(project: Project = None, as_json: AsJson = False) -> None:
    """Leave the project without a server, and erase its credentials. No run is removed."""
    _report(_ask(lambda servers: servers.set(None, project)), as_json)


@app.command()
def show(project: Project = None, as_json: AsJson = False) -> None:
    """Say which server the project has."""
    _report(_ask(lambda servers: servers.server(project)), as_json)
