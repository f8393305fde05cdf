"""Tab completion on a magic's own line."""

from typing import Any

from aliquot.notebook.magics import parsing, variables

_PARSERS = {
    "%aliquot": parsing.aliquot,
    "%%distributed": parsing.distributed,
    "%%submit": parsing.submit,
}
MAGICS = tuple(_PARSERS)


def complete(shell: Any, event: Any) -> list[str]:
    magic, *words = event.text_until_cursor.split()
    if not event.text_until_cursor[-1].isspace():
        words = words[:-1]
    parser = _PARSERS[magic]()
    if parser.commands and not words:
        return list(parser.commands)
    command = words[0] if parser.commands else magic
    parser = parser.commands.get(command, parser)
    if words[-1:] == ["--ranks"]:
        return ["all"]
    if command == "auto":
        return ["on", "off"]
    if command in ("push", "%%submit") and not event.symbol.startswith("-"):
        return variables.visible(shell.user_ns, shell.user_ns_hidden)
    return parser.flags
