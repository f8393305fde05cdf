"""`aliquot top`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from aliquot.cli.calling import call
from aliquot.cli.terminal import AsJson, print_json

if TYPE_CHECKING:
    from aliquot.client.api import Api

_INTERVAL = 2


def top(
    once: Annotated[bool, typer.Option("--once", help="Print once, as into a pipe.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show what each device and session really uses, until Ctrl-C."""
    if as_json:
        print_json(call(lambda api: api.telemetry()))
    elif once or not sys.stdout.isatty():
        print(call(_page))
    else:
        call(_keep_showing)


async def _page(api: "Api") -> str:
    from aliquot.cli.usage_tables import page

    telemetry = await api.telemetry()
    return page(await api.nodes(), await api.sessions(everyone=True), telemetry)


async def _keep_showing(api: "Api") -> None:
    import asyncio

    from rich.console import Console
    from rich.text import Text

    text = await _page(api)  # Before the screen is taken over, which would hide any notice.
    with Console().screen() as screen:
        while True:
            screen.update(Text(text, no_wrap=True, overflow="ellipsis"))
            await asyncio.sleep(_INTERVAL)
            text = await _page(api)
