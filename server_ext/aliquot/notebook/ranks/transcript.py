"""One cell's output from all its ranks: labelled, and with what is identical shown once.

An entry waits a moment for the other ranks to say the same. If they do so later, a short transcript
is drawn again, so that what is folded does not depend on which rank was quicker.
"""

import json
import sys
import time
import uuid
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from IPython.display import clear_output, publish_display_data

from aliquot.notebook.ranks.numbers import label
from aliquot.programs.outlet import Output

_HOLD = 0.3
_REDRAW_INTERVAL = 1
_MOST_REFOLDED = 300
_MOST_KEPT = 5000
_REDRAWN_A_SECOND = 1000


@dataclass(eq=False)
class _Entry:
    ranks: set[int]
    stream: str | None
    """None for a display."""
    text: str
    """A line; or whatever tells a display from others."""
    display: Output = field(default_factory=dict)
    since: float = field(default_factory=time.monotonic)
    display_id: str | None = None
    is_shown: bool = False


class Transcript:
    def __init__(
        self, ranks: Sequence[int], log_command: str, *, is_live: bool, may_redraw: bool
    ) -> None:
        """Without `is_live` nothing can be changed once it is shown, as in a terminal."""
        self._count, self._log_command = len(ranks), log_command
        self._is_live, self._may_redraw = is_live, is_live and may_redraw
        self._entries: list[_Entry] = []
        self._changing: dict[tuple[int, str], _Entry] = {}
        self._changed: dict[_Entry, None] = {}
        self._redraw_at: float | None = None
        self._redrawn_at = 0.0

    def add(self, rank: int, outputs: Iterable[Output]) -> None:
        batch: list[_Entry] = []
        for output in outputs:
            if "clear" in output:
                batch = []
                self._clear(rank)
            elif entry := self._changing.get((rank, output.get("id") or "")):
                entry.display, self._changed[entry] = output, None
            else:
                batch += self._entries_of(rank, output)
        if batch:
            self._merge(rank, batch)

    def note(self, text: str) -> None:
        """Words of our own."""
        self._entries.append(_Entry(set(), "stderr", text, since=0))

    def show(self, *, is_end: bool = False) -> None:
        now = time.monotonic()
        if self._redraw_at is not None and (is_end or now >= self._redraw_at):
            clear_output(wait=bool(self._entries) or not is_end)
            self._redraw_at, self._redrawn_at = None, now
            for entry in self._entries:
                entry.is_shown, entry.since = False, 0
        for entry in self._changed if self._is_live or is_end else ():
            if entry.is_shown:
                _publish(entry, is_update=True)
        self._changed = {} if self._is_live else {e: None for e in self._changed if e.is_shown}

        due = [entry for entry in self._entries if not entry.is_shown]
        while due and not (
            is_end or len(due[-1].ranks) == self._count or now - due[-1].since > _HOLD
        ):
            due.pop()
        for entry in due:
            entry.is_shown = True
        _write(due)
        if len(self._entries) > _MOST_KEPT and self._redraw_at is None:
            old, recent = self._entries[:-_MOST_KEPT], self._entries[-_MOST_KEPT:]
            self._entries = [entry for entry in old if not entry.is_shown] + recent

    def _entries_of(self, rank: int, output: Output) -> Iterator[_Entry]:
        if "lines" in output:
            yield from (_Entry({rank}, output["stream"], line) for line in output["lines"])
        elif "skipped" in output:
            text = f"… {output['skipped']:,} {output['of']} are left out."
            text += f" {self._log_command} has them." * (output["of"] == "lines")
            yield _Entry({rank}, "stderr", text)
        elif output["id"]:
            name = uuid.uuid4().hex
            self._changing[rank, output["id"]] = _Entry({rank}, None, name, output, display_id=name)
            yield self._changing[rank, output["id"]]
        else:
            yield _Entry({rank}, None, json.dumps(output, sort_keys=True), output)

    def _merge(self, rank: int, batch: list[_Entry]) -> None:
        """Each rank's own order is kept. Of differing lines not yet shown, the lower's go first."""
        entries, may_redraw = (
            self._entries,
            self._may_redraw and len(self._entries) < _MOST_REFOLDED,
        )
        start = len(entries)
        while start and (before := entries[start - 1]).ranks:
            if {rank} < before.ranks or (before.is_shown and not may_redraw):
                break
            start -= 1
        ahead, places = entries[start:], defaultdict[tuple[str | None, str], deque[int]](deque)
        for place, entry in enumerate(ahead):
            if rank not in entry.ranks:
                places[entry.stream, entry.text].append(place)

        merged, passed, own, moved = [], 0, list[_Entry](), set[_Entry]()
        for entry in batch:
            same = places[entry.stream, entry.text]
            while same and same[0] < passed:
                same.popleft()
            if not same:
                own.append(entry)
                continue
            twin, overtaken = ahead[same[0]], list[_Entry]()
            if not passed:  # What it has said alone must stay before the line that it now shares.
                overtaken = [each for each in ahead[same[0] :] if rank in each.ranks]
                moved = set(overtaken)
            between = [each for each in ahead[passed : same[0]] if each not in moved]
            merged += [*_interleaved(between, overtaken + own, rank), twin]
            passed, own = same[0] + 1, []
            twin.ranks.add(rank)
            if twin.is_shown and self._redraw_at is None:
                self._redraw_at = time.monotonic() + _REDRAW_INTERVAL
        entries[start:] = merged + _interleaved(
            [e for e in ahead[passed:] if e not in moved], own, rank
        )

    def _clear(self, rank: int) -> None:
        """Only what this rank has shown."""
        if self._may_redraw:
            self._entries = [entry for entry in self._entries if entry.ranks != {rank}]
            for entry in self._entries:
                entry.ranks.discard(rank)
            self._changing = {key: e for key, e in self._changing.items() if key[0] != rank}
            self._changed = {entry: None for entry in self._changed if entry.ranks != {rank}}
            self._redraw_at = self._redrawn_at + len(self._entries) / _REDRAWN_A_SECOND


def _interleaved(others: list[_Entry], own: list[_Entry], rank: int) -> list[_Entry]:
    place = len(others)
    while place and not others[place - 1].is_shown and min(others[place - 1].ranks) > rank:
        place -= 1
    return [*others[:place], *own, *others[place:]]


def _labelled(entry: _Entry, text: str) -> str:
    prefix = f"[{label(entry.ranks)}] " if entry.ranks else ""
    return "\n".join(prefix + line for line in text.split("\n"))


def _write(entries: list[_Entry]) -> None:
    for stream, group in groupby(entries, key=lambda entry: entry.stream):
        if stream:
            file = getattr(sys, stream)
            file.write("".join(_labelled(entry, entry.text) + "\n" for entry in group))
            file.flush()
        for entry in () if stream else group:
            data = entry.display["data"]
            if data.keys() != {"text/plain"} and data.get("text/plain", "?").strip():
                print(_labelled(entry, "").strip(), flush=True)
            _publish(entry, is_update=False)


def _publish(entry: _Entry, *, is_update: bool) -> None:
    data: dict[str, Any] = entry.display["data"]
    if data.keys() == {"text/plain"} and data["text/plain"]:
        data = {"text/plain": _labelled(entry, data["text/plain"])}
    transient = {"display_id": entry.display_id} if entry.display_id else None
    publish_display_data(data, entry.display["metadata"], transient=transient, update=is_update)
