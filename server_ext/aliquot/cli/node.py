"""`aliquot node`: adding and removing nodes, and taking them out of service."""

import os
from typing import TYPE_CHECKING, Annotated

import typer

from aliquot.cli.calling import call
from aliquot.cli.terminal import AsJson, print_json, print_table, say
from aliquot.client.flags import merged_pairs
from aliquot.model.errors import AliquotError

if TYPE_CHECKING:
    from aliquot.client.api import Api
    from aliquot.model.node_views import NodeView

app = typer.Typer(
    no_args_is_help=True, help="Add, drain, resume and remove nodes.", rich_markup_mode=None
)

Name = Annotated[str, typer.Argument(metavar="NAME")]


@app.command()
def add(
    address: Annotated[str, typer.Argument(metavar="ssh://[USER@]HOST[:PORT] | unix://SOCKET")],
    name: Annotated[str | None, typer.Option(help="By default the host's.")] = None,
    pool: Annotated[str, typer.Option(metavar="NAME")] = "default",
    label: Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE")] = None,
    shared: Annotated[
        list[str] | None, typer.Option(metavar="DIR", help="A folder that it has as well.")
    ] = None,
    advertise: Annotated[
        str | None, typer.Option(metavar="IP", help="At which other nodes reach it.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check a machine's SSH and Docker, and run containers there from now on."""
    from aliquot.cli.describing import NODE_HEADER, node_rows
    from aliquot.model.requests import NodeRequest
    from aliquot.model.validation import validated

    labels = merged_pairs(None, label, "--label")
    fields = {"name": name, "pool": pool, "labels": labels, "advertise": advertise}
    request = validated(NodeRequest, {"address": address, "shared": shared or (), **fields})

    async def work(api: "Api") -> "NodeView":
        await api.info()
        say(f"Checking {address}, and sending it Aliquot's helper.")
        node = await api.add_node(request)
        await _also_this_machine(api, node)
        return node

    node = call(work)
    for note in node.notes:
        say(note)
    say(f"{node.name} takes sessions that have an image.")
    print_json(node) if as_json else print_table([NODE_HEADER, *node_rows(node)])


async def _also_this_machine(api: "Api", added: "NodeView") -> None:
    """A session on several nodes runs in containers on all of them."""
    from aliquot.client.home import host_id
    from aliquot.model.requests import NodeRequest

    nodes = (node for node in await api.nodes() if node.pool == added.pool and not node.simulated)
    here = next((node for node in nodes if not node.runs_images), None)
    if here is None or (await api.info()).host_id != host_id():
        return
    address = os.environ.get("DOCKER_HOST", "")
    if not address.startswith("unix:///"):
        address = "unix:///var/run/docker.sock"
    try:
        if (await api.add_node(NodeRequest(address=address, pool=added.pool))).name == here.name:
            say(f"{here.name} runs containers too, so that sessions can span both.")
    except AliquotError as error:
        say(
            f"Sessions cannot span {here.name} and {added.name} yet. {error.message} "
            f"Then run `aliquot node add {address}`."
        )


@app.command()
def remove(name: Name) -> None:
    """Forget a node that was added. It must have no sessions."""

    async def work(api: "Api") -> None:
        is_silent = any(node.name == name and node.unreachable for node in await api.nodes())
        await api.remove_node(name)
        say(f"{name} runs no more containers.")
        if is_silent:
            say("It does not answer, so any containers and outputs of lost sessions stay on it.")

    call(work)


@app.command()
def drain(
    name: Name,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="Shown to everyone.")] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Return once it has no sessions.")] = False,
) -> None:
    """Give a node no new sessions. Those that it has go on."""

    async def work(api: "Api") -> None:
        await api.drain(name, reason)
        running = [
            s
            for s in await api.sessions(everyone=True)
            if any(each.node == name for each in s.members)
        ]
        rest = f" Still on it: {', '.join(each.name for each in running)}." if running else ""
        say(f"{name} is drained; `aliquot node resume {name}` undoes that.{rest}")
        for session in running if wait else ():
            await api.wait(session.id, lambda view: all(m.node != name for m in view.members))

    call(work)


@app.command()
def resume(name: Name) -> None:
    """Let a drained node take sessions again."""
    call(lambda api: api.resume(name))
    say(f"{name} takes sessions again.")
