"""What a terminal would make of a stream: finished lines, and rows that go on changing."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count

_UP = "\x1b[A"
_CONTROLS = re.compile(r"(\r|\n|\x1b\[A)")
_ERASURES = re.compile(r"\x1b\[[012]?K|\x1b\[\?25[hl]")
_LONGEST_ROW = 1 << 20
_DEEPEST_NEST = 16
_PATIENCE = 0.5
"""Until an unfinished line is shown. Most are about to be finished."""

_numbers = count()


@dataclass
class Row:
    text: str = ""
    is_live: bool = False
    """It is shown by itself, and updated in place."""
    has_changed: bool = False
    is_logged: bool = True
    since: float = 0
    id: str = field(default_factory=lambda: f"row-{next(_numbers)}")


class Screen:
    def __init__(
        self,
        on_lines: Callable[[list[str]], None],
        on_row: Callable[[str, str], None],
        log: Callable[[list[str]], None],
    ) -> None:
        self._on_lines, self._on_row, self._log = on_lines, on_row, log
        self._rows, self._cursor = [Row()], 0
        """All but the last are live. Nested progress bars move up and down among them."""
        self._has_returned = False

    def write(self, text: str) -> None:
        if "\r" not in text and "\x1b" not in text and text.count("\n") > _DEEPEST_NEST:
            first, *middle, text = text.split("\n")
            self.write(first + "\n")
            self._finish(middle)
        for part in _CONTROLS.split(_ERASURES.sub("", text)):
            if part == "\n":
                self._go_down()
            elif part == "\r":
                self._has_returned = True
            elif part == _UP:
                self._cursor = max(0, self._cursor - 1)
            elif part:
                self._put(part)

    def refresh(self) -> None:
        for row in self._rows:
            if row.has_changed and (row.is_live or time.monotonic() - row.since > _PATIENCE):
                self._show(row)

    def end(self) -> None:
        while self._rows[self._cursor].text:
            self._go_down()
        self.refresh()
        self._rows, self._cursor, self._has_returned = [Row()], 0, False

    def _put(self, text: str) -> None:
        row = self._rows[self._cursor]
        row.since = row.since or time.monotonic()
        row.is_live |= self._has_returned
        row.text = text if self._has_returned else row.text + text
        row.has_changed, row.is_logged, self._has_returned = True, False, False
        if len(row.text) > _LONGEST_ROW:
            self._go_down()

    def _go_down(self) -> None:
        row, self._has_returned = self._rows[self._cursor], False
        if not row.is_live:
            return self._finish([row.text])
        if row.has_changed:
            self._show(row)
        if not row.is_logged and row.text.strip():
            self._log([row.text])
        row.is_logged = True
        if row is self._rows[-1]:
            self._rows = [*self._rows[-_DEEPEST_NEST:], Row()]
        self._cursor = min(self._cursor + 1, len(self._rows) - 1)
        return None

    def _finish(self, lines: list[str]) -> None:
        for row in self._rows:
            if row.has_changed and row.is_live:
                self._show(row)
        self._log(lines)
        self._on_lines(lines)
        self._rows, self._cursor = [Row()], 0

    def _show(self, row: Row) -> None:
        row.is_live, row.has_changed = True, False
        self._on_row(row.id, row.text.replace("\b", "").rstrip())
