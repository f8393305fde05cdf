"""The command's entry point. Commands import what they need when they run, to start fast."""

import atexit
import gc
import io
import logging
import sys
from typing import Annotated

import typer

from aliquot import __version__
from aliquot.cli import (
    apps,
    cache,
    copying,
    database,
    fs,
    login,
    machines,
    mlflow,
    node,
    reports,
    run,
    servers,
    services,
    sessions,
    simulate,
    ssh,
    team,
    top,
    vfolder,
)
from aliquot.cli.terminal import say
from aliquot.model.errors import AliquotError

app = typer.Typer(
    name="aliquot",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_PASSES_ARGUMENTS_ON = {"allow_extra_args": True, "ignore_unknown_options": True}

app.command(context_settings=_PASSES_ARGUMENTS_ON)(servers.lab)
app.command(context_settings=_PASSES_ARGUMENTS_ON)(servers.serve)
app.command(cls=run.RunCommand, context_settings={"allow_interspersed_args": False})(run.run)
app.command()(sessions.ps)
app.command()(sessions.show)
app.command()(sessions.why)
app.command()(sessions.logs)
app.command()(sessions.wait)
app.command()(sessions.stop)
app.command()(sessions.keep)
app.command("exec")(sessions.execute)
app.command(context_settings={"allow_interspersed_args": False})(ssh.ssh)
app.command()(ssh.ssh_config)
app.command(hidden=True)(ssh.ssh_proxy)
app.command()(copying.cp)
app.command()(copying.result)
app.add_typer(apps.app, name="app")
app.command()(apps.forward)
app.add_typer(services.app, name="service")
app.add_typer(vfolder.app, name="vfolder")
app.add_typer(cache.app, name="cache")
app.add_typer(fs.app, name="fs")
app.add_typer(mlflow.app, name="mlflow")
app.command()(machines.nodes)
app.add_typer(node.app, name="node")
app.command()(top.top)
app.command()(reports.usage)
app.command()(login.login)
app.command()(login.logout)
app.command()(login.whoami)
app.add_typer(team.users, name="user")
app.add_typer(team.projects, name="project")
app.add_typer(team.keys, name="key")
app.command()(reports.audit)
app.add_typer(database.app, name="db")
app.command()(machines.probe)
app.command()(machines.doctor)
app.command()(simulate.simulate)
app.command()(servers.shutdown)


@app.callback(invoke_without_command=True)
def _common(
    demo: Annotated[bool, typer.Option("--demo", help="Use the demo's controller.")] = False,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Share GPUs: queue work on a part of one or on several, and see who holds what."""
    if version:
        print(f"aliquot {__version__}")
        raise typer.Exit
    if demo:
        servers.choose_demo()


class _ToStandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


def main() -> None:
    atexit.register(gc.freeze)  # Collecting at exit would be a seventh of a short command's time.
    notices = logging.getLogger("aliquot.notices")
    notices.setLevel(logging.INFO)
    notices.addHandler(_ToStandardError())
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Names may hold what the locale cannot; and a closed pipe should be met here, not at exit.
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    try:
        app(prog_name="aliquot")
    except AliquotError as error:
        say(error.message)
        sys.exit(2 if error.status in (400, 404, 413) else 1)
