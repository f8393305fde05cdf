"""The magics' arguments. Their help and their completion are made from the same parsers."""

import argparse
import re
import shlex
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NoReturn

from aliquot.client.flags import FLAGS, PAIRED, merged_pairs
from aliquot.model.errors import InvalidInput, quoted, suggestion
from aliquot.notebook.ranks.gang import GRACE

_TOKEN = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.|[^\\]""")
_BATCH_ONLY = "retries", "preemptible", "after", "start_at"
_RANKS_HELP = "Such as 0,2-3, or all. By default {}."
_NAMES_HELP = "A variable; or NAME=EXPRESSION, in brackets if that has spaces."


class HelpShown(Exception):
    pass


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        settings.setdefault("formatter_class", _Formatter)
        super().__init__(allow_abbrev=False, **settings)
        self.commands: dict[str, Parser] = {}

    @property
    def flags(self) -> list[str]:
        return [flag for flag in self._option_string_actions if flag.startswith("--")]

    def parse(self, line: str) -> argparse.Namespace:
        return self._parse(_words(line, self.prog))

    def _parse(self, words: Sequence[str]) -> argparse.Namespace:
        if self.commands and words and not words[0].startswith("-"):
            if words[0] not in self.commands:
                hint = suggestion(words[0], self.commands)
                raise InvalidInput(f"{self.prog} has no command {quoted(words[0])}. {hint}")
            found = self.commands[words[0]]._parse(words[1:])
            found.command = words[0]
            return found
        if self.commands and words and words[0] not in ("-h", "--help"):
            raise InvalidInput(f"{self.prog}: give a command first, as in `{self.prog} start`.")
        if self.commands:
            self.print_help()
            raise HelpShown
        for flag in (word.partition("=")[0] for word in words if word.startswith("--")):
            if flag not in self.flags:
                hint = suggestion(flag, self.flags)
                raise InvalidInput(f"{self.prog} has no option {quoted(flag)}. {hint}")
        return self.parse_intermixed_args(words) if words[1:] else self.parse_args(words)

    def error(self, message: str) -> NoReturn:
        raise InvalidInput(f"{self.prog}: {message}. See `{self.prog} --help`.")

    def exit(self, status: int = 0, message: str | None = None) -> NoReturn:
        raise HelpShown


def _words(line: str, magic: str) -> list[str]:
    """As a shell splits them, except that NAME=EXPRESSION is Python, and stays as it is."""
    written, depth = [""], 0
    for token in _TOKEN.findall(line):
        if token in ("'", '"'):
            raise InvalidInput(f"{magic}: a quote is not closed.")
        if token == "#" and not written[-1]:
            break
        if token.isspace() and depth <= 0:
            written.append("")
        else:
            depth += (token in "([{") - (token in ")]}")
            written[-1] += token
    written = list(filter(None, written))
    paired = [f"--{name}" for name in PAIRED]
    return [
        word if re.match(r"\w+=", word) and before not in paired else " ".join(shlex.split(word))
        for before, word in zip(["", *written], written, strict=False)
    ]


class _Formatter(argparse.HelpFormatter):
    def __init__(self, prog: str, **_more: Any) -> None:
        super().__init__(prog, max_help_position=28, width=100)

    def _format_text(self, text: str) -> str:
        return text.strip("\n") + "\n\n"


def _add_session_flags(parser: Parser, names: Iterable[str]) -> None:
    for name in names:
        flag, spelling = FLAGS[name], "--" + name.replace("_", "-")
        how: dict[str, Any] = {"action": "store_true", "default": None}
        if flag.metavar:
            how = {"metavar": flag.metavar, "action": "append" if flag.adds_to else "store"}
            how |= {"type": int} if flag.metavar == "N" else {}
        parser.add_argument(spelling, help=flag.help.replace("%", "%%"), **how)
    per_member = "Instead of a rank for each GPU, or for each member without several."
    parser.add_argument("--ranks-per-member", metavar="N", type=int, help=per_member)


def session_options(arguments: argparse.Namespace) -> dict[str, Any]:
    options = {name: getattr(arguments, name, None) for name in ("ranks_per_member", "grace")}
    for name, flag in FLAGS.items():
        if (value := getattr(arguments, name, None)) is not None:
            is_paired = name in PAIRED
            options[flag.adds_to or name] = (
                merged_pairs(None, value, f"--{name}") if is_paired else value
            )
    return {name: value for name, value in options.items() if value is not None}


@cache
def aliquot() -> Parser:
    parser = Parser(prog="%aliquot", usage=argparse.SUPPRESS, add_help=False)

    def command(name: str, summary: str, usage: str = "", more: str = "") -> Parser:
        parser.commands[name] = Parser(
            prog=f"%aliquot {name}",
            usage=f"%%aliquot {name} {usage}",
            description=summary,
            epilog=more,
        )
        return parser.commands[name]

    start = command(
        "start",
        "Ask for a gang, and start a kernel for each rank.",
        "[OPTIONS]",
        "Each rank has `rank`, `local_rank` and `world_size`, and the variables that\n"
        "torch.distributed.init_process_group() reads. The ranks end with this kernel.",
    )
    _add_session_flags(start, (name for name in FLAGS if name not in _BATCH_ONLY))
    grace = f"How long the ranks outlast a crash, or a lost network. By default {GRACE}s."
    start.add_argument("--grace", metavar="TIME", help=grace)
    start.add_argument("--auto", action="store_true", help="Then send every cell to the ranks.")
    status = command("status", "Show the card of the ranks, or of any session.", "[ID]")
    status.add_argument("id", nargs="?", metavar="ID", help="A session's id or name.")
    for name, summary, default, more in (
        ("push", "Copy variables to the ranks.", "all", ""),
        ("pull", "Copy variables from ranks.", "0", "From several ranks, each becomes a list."),
    ):
        moving = command(name, summary, "NAME... [--ranks RANKS]", more)
        moving.add_argument("names", nargs="+", metavar="NAME", help=_NAMES_HELP)
        moving.add_argument("--ranks", default=default, help=_RANKS_HELP.format(default))
    command("sync", "Send changed files, reload their modules, and fetch what the ranks wrote.")
    auto = command(
        "auto",
        "Send every cell to the ranks.",
        "[on|off]",
        "A cell stays here if it begins with %%local, or uses another magic of Aliquot's.",
    )
    auto.add_argument("mode", nargs="?", choices=("on", "off"), default="on")
    command("restart", "Start all ranks afresh on the same grant. Their variables are lost.")
    command("stop", "End the ranks, give back their grant, and fetch what they wrote.")
    command("form", "Show a form that starts ranks or submits a job.")
    command("gpus", "Show the cluster's GPUs, and who holds them.")

    rows = (f"  {name:<9}{each.description}" for name, each in parser.commands.items())
    parser.description = "\n".join(
        [
            "Ranks: kernels on GPUs of the cluster, which keep their variables between cells.\n",
            "  %aliquot start --nodes 2 --gpu 1\n",
            *rows,
            "\n`%aliquot COMMAND --help` has the options. See also %%distributed and %%submit.",
        ]
    )
    return parser


@cache
def distributed() -> Parser:
    parser = Parser(
        prog="%%distributed",
        usage="%%%%distributed [--ranks RANKS]",
        description="Run this cell on the ranks that `%aliquot start` has started.",
        epilog="Output is labelled by rank. An error on any rank fails the cell.",
    )
    parser.add_argument("--ranks", default="all", help=_RANKS_HELP.format("all"))
    return parser


@cache
def submit() -> Parser:
    parser = Parser(
        prog="%%submit",
        usage="%%%%submit [OPTIONS] [NAME...]",
        description="Run this cell as a batch session, which outlives the notebook.",
        epilog="It gives the session, whose `result()` is the value of the cell's last expression.",
    )
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"What to send along. {_NAMES_HELP}"
    )
    parser.add_argument("--as", dest="handle", metavar="NAME", help="A variable for the session.")
    _add_session_flags(parser, FLAGS)
    return parser
