"""The console script. It spares a command the loading of what it does not need."""

import gc
import os
import sys

_GLANCES = "ps", "show", "why", "nodes"
"""These end at once, and pass their variables on to nobody."""


def main() -> None:
    # Modules never die, and the file tools' objects form no cycles: looking often is wasted time.
    gc.set_threshold(50_000)
    words = sys.argv[1:]
    if words[:1] == ["fs"] and not any("://" in word for word in words):
        from aliquot.cli.files.commands import COMMANDS, run

        if words[1:2] and words[1] in COMMANDS:
            sys.stdout = sys.stdout or open(os.devnull, "w")  # noqa: SIM115 (it was closed)
            code = run(words[1], words[2:])
            gc.freeze()
            sys.exit(code)
    if words and words[0] in _GLANCES:
        gc.disable()
        os.environ["PYDANTIC_DISABLE_PLUGINS"] = "1"  # It would look through every package.
    # httpx would load a command line of its own, with rich and pygments. It does without.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    from aliquot.cli.main import main as any_command

    any_command()
