"""The commands that start and end controllers."""

import os
import sys
import time
from typing import TYPE_CHECKING, Annotated

import typer

from aliquot.cli.calling import call
from aliquot.cli.terminal import say

if TYPE_CHECKING:
    from aliquot.client.api import Api
    from aliquot.client.home import Home

Demo = Annotated[bool, typer.Option("--demo", help="Use two simulated nodes with four GPUs each.")]


def choose_demo() -> None:
    from aliquot.client.home import DEMO_VARIABLE

    os.environ[DEMO_VARIABLE] = "1"


def _home_to_serve(demo: bool) -> "Home":
    from aliquot.client.home import Home, demo_chosen

    home = Home.find(demo=demo or bool(demo_chosen()))
    os.environ.update(home.variables)
    return home


def _check_configuration(home: "Home") -> None:
    """A server would carry on without a controller; a command should refuse at once."""
    import asyncio

    from aliquot.control.inventory import Inventory
    from aliquot.control.locating import database_of
    from aliquot.model.config import load_config

    home.create()
    config = load_config(home.config_file, demo=home.demo)
    database_of(home, config)
    asyncio.run(Inventory(config, home, "").check())


def lab(context: typer.Context, demo: Demo = False) -> None:
    """Open JupyterLab. Further arguments go to `jupyter lab`."""
    from aliquot.client.destination import find_destination

    home = _home_to_serve(demo)
    if home.demo or find_destination().home:
        _check_configuration(home)
    os.execv(sys.executable, [sys.executable, "-P", "-m", "jupyterlab", *context.args])


def serve(
    context: typer.Context,
    demo: Demo = False,
    ip: Annotated[str | None, typer.Option(metavar="A", help="By default 127.0.0.1.")] = None,
    port: Annotated[
        int | None, typer.Option(metavar="N", min=0, max=65535, help="By default 8765.")
    ] = None,
    background: Annotated[bool, typer.Option("--background", hidden=True)] = False,
) -> None:
    """Run the controller without JupyterLab. Further arguments go to Jupyter's server."""
    home = _home_to_serve(demo)
    if background:
        from aliquot.server.background import serve_in_background

        return serve_in_background(home)
    from aliquot.server import headless

    _check_configuration(home)
    return headless.serve(ip, port, context.args)


def shutdown() -> None:
    """End a controller that is not part of a JupyterLab. Running sessions go on."""
    from aliquot.client.destination import find_destination

    home = find_destination().home
    if home and not home.is_served():
        return say("No controller is running.")

    async def end(api: "Api") -> tuple[int | None, int]:
        info, unfinished = await api.info(), len(await api.sessions(everyone=True))
        await api.shutdown()
        return info.pid, unfinished

    pid, unfinished = call(end)
    if home and pid:
        _wait_until_gone(pid)
    rest = (
        f" Unfinished sessions: {unfinished}. Running ones go on; waiting ones need a controller."
    )
    return say("The controller has ended." + rest * bool(unfinished))


def _wait_until_gone(pid: int) -> None:
    import psutil

    deadline = time.monotonic() + 30
    try:
        process = psutil.Process(pid)
        while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
            time.sleep(0.02)
    except psutil.Error:
        pass
