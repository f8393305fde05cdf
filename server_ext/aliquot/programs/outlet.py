"""What of a rank's output goes to the notebook, and when. All its text also goes to the log.

An output is one of `{"lines", "stream"}`, `{"data", "metadata", "id"}`, `{"clear"}` and
`{"skipped"}`. One that has the `id` of an earlier one replaces that.
"""

from __future__ import annotations

import sys
import time
from collections import deque
from functools import partial
from typing import Any

from .screen import Screen
from .widgets import VIEW, Widgets

Output = dict[str, Any]

_BURST = 1 << 19
"""Characters, for all ranks together. Jupyter itself drops output past 3 MB in three seconds."""
_LEAST_BURST = 1 << 15
_REFILL_TIME = 120
_LINE_COST, _DISPLAY_COST = 40, 1000
_TAIL, _TAIL_WIDTH, _TAIL_INTERVAL = 10, 500, 5


class Outlet:
    def __init__(self, rank: int, world_size: int) -> None:
        self._label = f"[{rank}] "
        self._burst = max(_LEAST_BURST, _BURST // world_size)
        self._screens = {
            name: Screen(partial(self._add_lines, name), self._add_row, partial(self._log, name))
            for name in ("stdout", "stderr")
        }
        self._widgets = Widgets()
        self.begin()

    def begin(self) -> None:
        """With an empty cell."""
        self._pending: list[Output] = []
        self._by_id: dict[str, Output | None] = {}
        """What has been let through, and its latest version if that is pending."""
        self._credit, self._credited_at = float(self._burst), time.monotonic()
        self._tail: deque[Output] = deque(maxlen=_TAIL)
        self._held_back, self._flooded_at = 0, 0.0

    def take(self, kind: str, content: dict[str, Any]) -> None:
        if kind == "stream":
            self._screens.get(content["name"], self._screens["stdout"]).write(content["text"])
        elif kind.startswith("comm_"):
            self._widgets.take(kind, content)
        elif kind == "clear_output" and not self._widgets.capturing:
            self.begin()
            self._pending.append({"clear": True})
        elif view := content.get("data", {}).get(VIEW):
            self._add_row(view["model_id"], self._widgets.show(view["model_id"]))
        elif content.get("data"):
            name = self._widgets.capturing or (content.get("transient") or {}).get("display_id")
            self._add({"data": content["data"], "metadata": content["metadata"], "id": name})

    def flush(self, *, is_end: bool = False) -> list[Output]:
        for screen in self._screens.values():
            screen.end() if is_end else screen.refresh()
        for model, text in self._widgets.changes().items():
            self._add_row(model, text)
        if is_end:
            self._widgets.end()
        now = time.monotonic()
        earned = self._burst * (now - self._credited_at) / _REFILL_TIME
        self._credit, self._credited_at = min(self._burst, self._credit + earned), now
        if self._held_back and (is_end or now - self._flooded_at > _TAIL_INTERVAL):
            if skipped := self._held_back - len(self._tail):
                self._pending.append({"skipped": skipped})
            self._pending += self._tail
            self._tail.clear()
            self._held_back, self._credit = 0, 0
        pending, self._pending = self._pending, []
        self._by_id |= {each["id"]: None for each in pending if each.get("id")}
        return pending

    def _log(self, stream: str, lines: list[str]) -> None:
        text = self._label + f"\n{self._label}".join(lines) + "\n"
        file = getattr(sys, stream).buffer
        file.write(text.encode(errors="replace"))
        file.flush()

    def _add_lines(self, stream: str, lines: list[str]) -> None:
        count = 0
        while count < len(lines) and self._pays(_LINE_COST + len(lines[count])):
            count += 1
        if count:
            self._pending.append({"stream": stream, "lines": lines[:count]})
        for line in lines[count:][-_TAIL:]:
            cut = f"{line[:_TAIL_WIDTH]}…" if len(line) > _TAIL_WIDTH else line
            self._tail.append({"stream": stream, "lines": [cut]})
        self._hold_back(len(lines) - count)

    def _add_row(self, name: str, text: str) -> None:
        data = {"text/plain": text[-4 * _TAIL_WIDTH :]}
        self._add({"data": data, "metadata": {}, "id": name})

    def _add(self, display: Output) -> None:
        name = display["id"]
        waiting = self._by_id.get(name) or next(
            (e for e in self._tail if name and e.get("id") == name), None
        )
        if waiting:
            waiting.update(display)
        elif name in self._by_id or self._pays(_DISPLAY_COST):
            self._pending.append(display)
            self._by_id |= {name: display} if name else {}
        else:
            self._tail.append(display)
            self._hold_back(1)

    def _pays(self, cost: int) -> bool:
        if self._held_back or cost > self._credit:
            return False
        self._credit -= cost
        return True

    def _hold_back(self, count: int) -> None:
        if not self._held_back:
            self._flooded_at = time.monotonic()
        self._held_back += count
