"""The console script. It spares `aliquot fs` the loading of every other command."""

import gc
import os
import sys


def main() -> None:
    words = sys.argv[1:]
    if words[:1] == ["fs"] and not any("://" in word for word in words):
        from aliquot.cli.files.commands import COMMANDS, run

        if words[1:2] and words[1] in COMMANDS:
            sys.stdout = sys.stdout or open(os.devnull, "w")  # noqa: SIM115 (it was closed)
            # Its many short-lived objects form no cycles, so looking for those is wasted time.
            gc.set_threshold(50_000)
            code = run(words[1], words[2:])
            gc.freeze()
            sys.exit(code)
    from aliquot.cli.main import main as any_command

    any_command()
