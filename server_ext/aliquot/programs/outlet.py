"""What of a rank's output goes to the notebook, and when. All its text also goes to the log.

An output is one of `{"lines", "stream"}`, `{"data", "metadata", "id"}`, `{"clear"}` and
`{"skipped", "of"}`. One that has the `id` of an earlier one replaces that.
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
_LINE_COST = 40
_DISPLAYS = 100
_REFILL_TIME = 120
_TAIL, _TAIL_WIDTH, _TAIL_INTERVAL = 10, 500, 5


class Valve:
    """Lets a burst through, and after that a trickle: now and then the last few, with a count."""

    def __init__(self, what: str, burst: int) -> None:
        self._what, self._burst = what, burst
        self._credit, self._credited_at = float(burst), time.monotonic()
        self.tail: deque[Output] = deque(maxlen=_TAIL)
        self._held_back, self._closed_at = 0, 0.0

    def admits(self, cost: int) -> bool:
        if self._held_back or cost > self._credit:
            return False
        self._credit -= cost
        return True

    def hold_back(self, last: list[Output], count: int) -> None:
        if not self._held_back:
            self._closed_at = time.monotonic()
        self._held_back += count
        self.tail += last

    def release(self, *, is_due: bool) -> list[Output]:
        now = time.monotonic()
        earned = self._burst * (now - self._credited_at) / _REFILL_TIME
        self._credit, self._credited_at = min(self._burst, self._credit + earned), now
        if not (self._held_back and (is_due or now - self._closed_at > _TAIL_INTERVAL)):
            return []
        skipped = self._held_back - len(self.tail)
        outputs = [{"skipped": skipped, "of": self._what}] * bool(skipped) + list(self.tail)
        self.tail.clear()
        self._held_back = 0
        return outputs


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
        self._lines, self._displays = Valve("lines", self._burst), Valve("displays", _DISPLAYS)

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
        self._pending += self._lines.release(is_due=is_end) + self._displays.release(is_due=is_end)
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
        while count < len(lines) and self._lines.admits(_LINE_COST + len(lines[count])):
            count += 1
        if count:
            self._pending.append({"stream": stream, "lines": lines[:count]})
        cut = (
            line[:_TAIL_WIDTH] + "…" * (len(line) > _TAIL_WIDTH) for line in lines[count:][-_TAIL:]
        )
        self._lines.hold_back(
            [{"stream": stream, "lines": [each]} for each in cut], len(lines) - count
        )

    def _add_row(self, name: str, text: str) -> None:
        data = {"text/plain": text[-4 * _TAIL_WIDTH :]}
        self._add({"data": data, "metadata": {}, "id": name})

    def _add(self, display: Output) -> None:
        name = display["id"]
        held = (each for each in self._displays.tail if name and each["id"] == name)
        if waiting := self._by_id.get(name) or next(held, None):
            waiting.update(display)
        elif name in self._by_id or self._displays.admits(1):
            self._pending += [*self._lines.release(is_due=name not in self._by_id), display]
            self._by_id |= {name: display} if name else {}
        else:
            self._displays.hold_back([display], 1)
