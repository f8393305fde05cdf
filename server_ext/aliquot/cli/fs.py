"""`aliquot fs` among the other commands. Its tools read their own arguments, as GNU's do."""

from typing import Any

import typer
from typer.core import TyperCommand

from aliquot.cli.files.commands import COMMANDS, run

app = typer.Typer(
    no_args_is_help=True,
    help="Work on many files at once: here, at vfolder://NAME/PATH, or at an fsspec URL.",
    rich_markup_mode=None,
)


class _Unparsed(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.args = args
        return args


def _tool(context: typer.Context) -> None:
    raise typer.Exit(run(str(context.info_name), context.args))


for _name, _command in COMMANDS.items():
    app.command(_name, cls=_Unparsed, help=_command.__doc__)(_tool)
