"""The command's entry point. Commands import what they need when they run, to start fast."""

import atexit
import gc
import io
import logging
import sys
from importlib import import_module
from typing import Annotated, Any

import typer

from aliquot import __version__
from aliquot.cli.terminal import say
from aliquot.model.errors import AliquotError

_COMMANDS = {
    "lab": ("servers", "lab"),
    "serve": ("servers", "serve"),
    "run": ("run", "run"),
    "ps": ("sessions", "ps"),
    "show": ("sessions", "show"),
    "why": ("sessions", "why"),
    "logs": ("sessions", "logs"),
    "wait": ("sessions", "wait"),
    "stop": ("sessions", "stop"),
    "keep": ("sessions", "keep"),
    "exec": ("sessions", "execute"),
    "ssh": ("ssh", "ssh"),
    "ssh-config": ("ssh", "ssh_config"),
    "ssh-proxy": ("ssh", "ssh_proxy"),
    "cp": ("copying", "cp"),
    "result": ("copying", "result"),
    "app": ("apps", "app"),
    "forward": ("apps", "forward"),
    "service": ("services", "app"),
    "vfolder": ("vfolder", "app"),
    "cache": ("cache", "app"),
    "fs": ("fs", "app"),
    "mlflow": ("mlflow", "app"),
    "nodes": ("machines", "nodes"),
    "node": ("node", "app"),
    "top": ("top", "top"),
    "usage": ("reports", "usage"),
    "login": ("login", "login"),
    "logout": ("login", "logout"),
    "whoami": ("login", "whoami"),
    "user": ("team", "users"),
    "project": ("team", "projects"),
    "key": ("team", "keys"),
    "audit": ("reports", "audit"),
    "db": ("database", "app"),
    "probe": ("machines", "probe"),
    "doctor": ("machines", "doctor"),
    "simulate": ("simulate", "simulate"),
    "shutdown": ("servers", "shutdown"),
}
"""Each one's module, and its function or group there."""

_PASSES_ARGUMENTS_ON = {"allow_extra_args": True, "ignore_unknown_options": True}
_ENDS_WITH_A_COMMAND = {"allow_interspersed_args": False}
_SETTINGS: dict[str, dict[str, Any]] = {
    "lab": {"context_settings": _PASSES_ARGUMENTS_ON},
    "serve": {"context_settings": _PASSES_ARGUMENTS_ON},
    "run": {"context_settings": _ENDS_WITH_A_COMMAND},
    "ssh": {"context_settings": _ENDS_WITH_A_COMMAND},
    "ssh-proxy": {"hidden": True},
}


def application(first_word: str = "") -> typer.Typer:
    """With only the command that the word names, if it names one."""
    app = typer.Typer(
        name="aliquot",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback(invoke_without_command=True)(_common)
    for name in [first_word] if first_word in _COMMANDS else _COMMANDS:
        module_name, attribute = _COMMANDS[name]
        module = import_module(f"aliquot.cli.{module_name}")
        if isinstance(command := getattr(module, attribute), typer.Typer):
            app.add_typer(command, name=name)
        else:
            parser = module.RunCommand if name == "run" else None
            app.command(name, cls=parser, **_SETTINGS.get(name, {}))(command)
    return app


def _common(
    demo: Annotated[bool, typer.Option("--demo", help="Use the demo's controller.")] = False,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Share GPUs: queue work on a part of one or on several, and see who holds what."""
    if version:
        print(f"aliquot {__version__}")
        raise typer.Exit
    if demo:
        from aliquot.cli.servers import choose_demo

        choose_demo()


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
        application(*sys.argv[1:2])(prog_name="aliquot")
    except AliquotError as error:
        say(error.message)
        sys.exit(2 if error.status in (400, 404, 413) else 1)
