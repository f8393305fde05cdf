"""`aliquot cache`."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from aliquot.cli.calling import call
from aliquot.cli.terminal import AsJson, print_json, print_table, say

if TYPE_CHECKING:
    from aliquot.client.cache import AsyncCache
    from aliquot.model.cache_views import CachedView, CacheView

T = TypeVar("T")

app = typer.Typer(
    no_args_is_help=True, help="Keep vfolders on the nodes that read them.", rich_markup_mode=None
)

Data = Annotated[str, typer.Argument(metavar="NAME[/sub]")]
Nodes = Annotated[
    list[str] | None, typer.Option("--node", metavar="NAME", help="Only there. Repeatable.")
]


def _ask(work: Callable[["AsyncCache"], Awaitable[T]]) -> T:
    from aliquot.client.cache import AsyncCache

    return call(lambda api: work(AsyncCache(api.connection)))


@app.command()
def warm(
    data: Data,
    nodes: Nodes = None,
    tier: Annotated[
        str | None, typer.Option(metavar="memory|ssd|disk", help="If not the fastest that fits.")
    ] = None,
    pin: Annotated[bool, typer.Option("--pin", help="Keep it until `unpin`.")] = False,
    detach: Annotated[bool, typer.Option("--detach", "-d", help="Do not wait.")] = False,
    as_json: AsJson = False,
) -> None:
    """Fetch a vfolder to the nodes. Ctrl-C only stops the waiting; `evict` stops the fetching."""
    from aliquot.cli import cache_tables as tables
    from aliquot.cli.progress import metered

    async def work(cache: "AsyncCache") -> "list[CachedView]":
        wanted: Any = tier
        begun = await cache.warm(data, nodes or (), tier=wanted, pin=pin, wait=False)
        if detach:
            return begun
        with metered("Warming", 0) as meter:

            def progress(entries: "list[CachedView]") -> None:
                meter.total = max(each.size for each in entries) * len(entries)
                meter.done = sum(each.stored for each in entries)

            return await cache.until_warm(begun, progress)

    found = _ask(work)
    print_json(found) if as_json else print_table(tables.entries(found))


@app.command()
def ls(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]")] = None,
    nodes: Nodes = None,
    as_json: AsJson = False,
) -> None:
    """Show what the caches hold, how full they are, and each volume's hit rate."""
    from aliquot.cli import cache_tables as tables
    from aliquot.client.api import Api
    from aliquot.client.cache import AsyncCache
    from aliquot.client.vfolders.managing import AsyncVfolders
    from aliquot.model.errors import InvalidInput, quoted, suggestion

    async def work(api: Api) -> "tuple[CacheView, str | None]":
        full = (
            (await AsyncVfolders(api.connection).get(name.partition("/")[0])).full_name
            if name
            else None
        )
        known = [each.name for each in await api.nodes()] if nodes else []
        for node in set(nodes or ()) - set(known):
            raise InvalidInput(f"There is no node {quoted(node)}. {suggestion(node, known)}")
        return await AsyncCache(api.connection).show(), full

    view, full = call(work)
    entries = [
        e for e in view.entries if full in (None, e.vfolder) and e.node in (nodes or [e.node])
    ]
    tiers = [each for each in view.tiers if each.node in (nodes or [each.node])]
    if as_json:
        return print_json(view.model_copy(update={"entries": entries, "tiers": tiers}))
    if not entries:
        say(f"{'It is not' if name else 'Nothing is'} cached. See `aliquot cache warm`.")
    parts = [tables.entries(entries)]
    parts += [] if name else [tables.tiers(tiers), tables.volumes(view.volumes)]
    for number, rows in enumerate(each for each in parts if each[1:]):
        print(end="\n" * bool(number))
        print_table(rows)
    return None


@app.command()
def unpin(data: Data, nodes: Nodes = None) -> None:
    """Let a pinned vfolder make way for others again."""
    _ask(lambda cache: cache.unpin(data, nodes or ()))


@app.command()
def evict(
    data: Data,
    nodes: Nodes = None,
    unpin: Annotated[bool, typer.Option("--unpin", help="Even if it is pinned.")] = False,
) -> None:
    """Take a vfolder out of the caches, except where it is in use. Its store is not touched."""
    _ask(lambda cache: cache.evict(data, nodes or (), unpin=unpin))
