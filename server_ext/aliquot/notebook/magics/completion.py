"""Tab completion on a magic's own line."""

from typing import Any

from IPython.core.completer import (
    CompletionContext,
    SimpleCompletion,
    SimpleMatcherResult,
    context_matcher,
)

from aliquot.notebook.magics import parsing, variables

_PARSERS = {
    "%aliquot": parsing.aliquot,
    "%%distributed": parsing.distributed,
    "%%submit": parsing.submit,
}


class Completer:
    def __init__(self, shell: Any) -> None:
        self._shell = shell

    @context_matcher(priority=100)  # type: ignore[untyped-decorator]
    def match(self, context: CompletionContext) -> SimpleMatcherResult:
        line = context.text_until_cursor.lstrip()
        magic, has_space, rest = line.partition(" ")
        if not (has_space and magic in _PARSERS):
            return {"completions": []}
        *words, typed = rest.split(" ")
        choices = self._choices(magic, list(filter(None, words)), typed)
        found = [SimpleCompletion(each, type="param") for each in choices if each.startswith(typed)]
        return {"completions": found, "matched_fragment": typed, "suppress": bool(found)}

    def _choices(self, magic: str, words: list[str], typed: str) -> list[str]:
        parser = _PARSERS[magic]()
        if parser.commands and not words:
            return list(parser.commands)
        command = words[0] if parser.commands else magic
        if words[-1:] == ["--ranks"]:
            return ["all"]
        if command == "auto":
            return ["on", "off"]
        if command in ("push", "%%submit") and not typed.startswith("-"):
            return variables.visible(self._shell.user_ns, self._shell.user_ns_hidden)
        return parser.commands.get(command, parser).flags
