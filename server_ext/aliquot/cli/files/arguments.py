"""Reading a tool's arguments as GNU's are read: flags anywhere, until `--`."""

import argparse
from typing import NoReturn

from aliquot.model.errors import InvalidInput

_MOST_THREADS = 1024
_WIDTH = 100


def whole_number(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def _threads(text: str) -> int:
    if not 1 <= whole_number(text) <= _MOST_THREADS:
        raise argparse.ArgumentTypeError(f"give from 1 to {_MOST_THREADS}")
    return int(text)


class Arguments(argparse.ArgumentParser):
    def __init__(self, name: str, operands: str, about: str | None) -> None:
        super().__init__(
            f"aliquot fs {name}",
            f"%(prog)s [OPTIONS] {operands}",
            about,
            formatter_class=lambda prog: argparse.RawDescriptionHelpFormatter(prog, width=_WIDTH),
            add_help=False,  # -h has other meanings here.
            allow_abbrev=False,
        )
        self.add_argument("--help", action="help", help="Show this.")
        does = "At most. By default 64, or 16 for a store."
        self.add_argument("--threads", type=_threads, metavar="N", help=does)
        self.add_argument("paths", nargs="*", help=argparse.SUPPRESS)

    def flag(self, spellings: str, does: str) -> None:
        self.add_argument(*spellings.split(), action="store_true", help=does)

    def choice(self, name: str, value: object, spellings: str, does: str) -> None:
        """Of several with one name, the last that is given counts."""
        options = spellings.split()
        self.add_argument(*options, action="store_const", dest=name, const=value, help=does)

    def read(self, words: list[str]) -> argparse.Namespace:
        end = words.index("--") if "--" in words else len(words)
        found = self.parse_intermixed_args(words[:end])
        found.paths = [*found.paths, *words[end + 1 :]]
        return found

    def error(self, message: str) -> NoReturn:
        raise InvalidInput(f"{message}. `{self.prog} --help` lists what it takes.")
