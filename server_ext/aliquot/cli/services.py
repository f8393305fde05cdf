"""`aliquot service`."""

import os
import sys
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from aliquot.cli.calling import call
from aliquot.cli.options import option, options_of, shared_flag
from aliquot.cli.terminal import AsJson, print_json, print_table, say
from aliquot.model.errors import InvalidInput

if TYPE_CHECKING:
    from aliquot.client.api import Api
    from aliquot.client.services import AsyncServices
    from aliquot.model.services import ServiceView

T = TypeVar("T")

app = typer.Typer(
    no_args_is_help=True, help="Serve a model behind one address.", rich_markup_mode=None
)

Name = Annotated[str, typer.Argument(metavar="NAME")]
Detach = Annotated[bool, typer.Option("--detach", "-d", help="Do not wait until it is ready.")]


def _ask(work: Callable[["AsyncServices"], Awaitable[T]]) -> T:
    from aliquot.client.services import AsyncServices

    return call(lambda api: work(AsyncServices(api)))


def _report(
    change: Callable[["AsyncServices"], Awaitable["ServiceView"]], *, waits: bool, as_json: bool
) -> None:
    from aliquot.client.services import AsyncServices

    async def work(api: "Api") -> None:
        service = await change(services := AsyncServices(api))
        if waits:
            service = await _settled(services, service)
        print_json(service) if as_json else _describe(service, api.connection.url)

    call(work)


async def _settled(services: "AsyncServices", service: "ServiceView") -> "ServiceView":
    import asyncio

    waiting = asyncio.ensure_future(services.wait(service.id, revision=service.revision))
    told = None
    while not waiting.done():
        if (news := _progress(service)) != told:
            say(told := news)
        await asyncio.wait([waiting], timeout=1)
        service = await services.get(service.id)
    return waiting.result()


def _progress(service: "ServiceView") -> str:
    """Replicas of an earlier revision are no progress."""
    new = [each for each in service.sessions if each.revision == service.revision]
    ready = min(sum(each.state == "ready" for each in new), service.replicas)
    return f"{ready} of {service.replicas} ready. {service.message or ''}".strip()


def _describe(service: "ServiceView", url: str) -> None:
    has_port = url.startswith("http")
    rows = [
        ("name", service.full_name),
        ("state", f"{service.state}, with {service.ready} of {service.replicas} ready"),
        ("message", service.message),
        ("address", (url if has_port else "JUPYTERS_URL/") + service.path),
        ("revision", service.revision),
        ("shared with", ", ".join(service.shared_with)),
    ]
    for each in service.sessions:
        about = f"{each.session_id}, revision {each.revision}, {each.state}. {each.message or ''}"
        rows.append(("replica", about))
    print_table(row for row in rows if row[1])


def _deploy(
    context: typer.Context,
    name: Name,
    command: Annotated[list[str] | None, typer.Argument(metavar="-- COMMAND...")] = None,
    replicas: Annotated[int | None, option("N", "By default one.")] = None,
    health: Annotated[str | None, option("PATH", "Answers 200 when a replica is well.")] = None,
    port: Annotated[int | None, option("N", "If it does not listen on {port}.")] = None,
    start_timeout: Annotated[str | None, option("TIME", "To become healthy: 10m.")] = None,
    drain_timeout: Annotated[str | None, option("TIME", "To finish its answers: 5m.")] = None,
    resend: Annotated[
        bool | None, typer.Option(help="Try another replica if one breaks off.", show_default=False)
    ] = None,
    gpu: Annotated[str | None, shared_flag("gpu")] = None,
    gpu_memory: Annotated[str | None, shared_flag("gpu_memory")] = None,
    gpu_model: Annotated[str | None, shared_flag("gpu_model")] = None,
    cpu: Annotated[str | None, shared_flag("cpu")] = None,
    memory: Annotated[str | None, shared_flag("memory")] = None,
    selector: Annotated[list[str] | None, shared_flag("selector")] = None,
    image: Annotated[str | None, shared_flag("image")] = None,
    environment: Annotated[str | None, shared_flag("environment")] = None,
    workdir: Annotated[str | None, shared_flag("workdir")] = None,
    mount: Annotated[list[str] | None, shared_flag("mount")] = None,
    env: Annotated[list[str] | None, shared_flag("env")] = None,
    secret: Annotated[list[str] | None, shared_flag("secret")] = None,
    label: Annotated[list[str] | None, shared_flag("label")] = None,
    pool: Annotated[str | None, shared_flag("pool")] = None,
    project: Annotated[str | None, shared_flag("project")] = None,
    priority: Annotated[int | None, shared_flag("priority")] = None,
    file: Annotated[Path | None, option("YAML", "Options and command; flags win.")] = None,
    detach: Detach = False,
    as_json: AsJson = False,
) -> None:
    options = options_of(context.params, file, "detach", "as_json")
    if environment and os.path.isdir(environment):
        options["environment"] = os.path.abspath(environment)
    del options["name"]
    words = options.pop("command", None)
    if not words and context.info_name == "create":
        raise InvalidInput("There is no command. Put one after `--`, that listens on {port}.")

    def change(services: "AsyncServices") -> Awaitable["ServiceView"]:
        act = services.create if context.info_name == "create" else services.update
        return act(name, words, **options)

    _report(change, waits=not detach, as_json=as_json)


app.command("create", help="Keep replicas of a server running. Amounts are for each.")(_deploy)
app.command("update", help="Replace the replicas one by one. What is not given stays.")(_deploy)


@app.command()
def scale(
    name: Name,
    replicas: Annotated[int, typer.Argument(metavar="REPLICAS")],
    detach: Detach = False,
    as_json: AsJson = False,
) -> None:
    """Change the number of replicas. With 0 it holds nothing, and keeps its address."""
    _report(lambda services: services.scale(name, replicas), waits=not detach, as_json=as_json)


@app.command()
def show(name: Name, as_json: AsJson = False) -> None:
    """Show a service's address and its replicas."""
    _report(lambda services: services.get(name), waits=False, as_json=as_json)


@app.command("ls")
def list_services(as_json: AsJson = False) -> None:
    """List your services, and those that are shared with you."""
    found = _ask(lambda services: services.list())
    if as_json:
        return print_json(found)
    rows = [(it.full_name, it.state, f"{it.ready}/{it.replicas}", it.message) for it in found]
    return print_table([("NAME", "STATE", "READY", "MESSAGE"), *rows])


@app.command("call")
def call_service(
    name: Name,
    path: Annotated[str, typer.Argument(metavar="[PATH]")] = "",
    data: Annotated[str | None, option("JSON", "To post; - reads standard input.")] = None,
) -> None:
    """Send one request, and print the answer as it comes."""
    given = None if data is None else os.fsencode(data)
    content = sys.stdin.buffer.read() if data == "-" else given
    headers = {} if content is None else {"Content-Type": "application/json"}

    async def work(services: "AsyncServices") -> None:
        async with aclosing(services.stream(name, path, content=content, headers=headers)) as reply:
            async for piece in reply:
                sys.stdout.buffer.write(piece)
                sys.stdout.buffer.flush()

    _ask(work)


@app.command()
def share(
    name: Name,
    party: Annotated[str, typer.Argument(metavar="USER|PROJECT")],
    remove: Annotated[bool, typer.Option("--remove", help="Take it back.")] = False,
) -> None:
    """Let others call a service, with their own keys."""
    shared = _ask(lambda services: services.share(name, party, not remove))
    say(f"{shared.full_name} is shared with {', '.join(shared.shared_with) or 'nobody'}.")


@app.command("rm")
def remove_service(name: Name) -> None:
    """Remove a service. Its replicas finish their answers first."""
    _ask(lambda services: services.remove(name))
