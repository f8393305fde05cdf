"""A rank's ipywidgets as text. Its kernel has no front end, and most are progress bars."""

from __future__ import annotations

import html
import re
from typing import Any

VIEW = "application/vnd.jupyter.widget-view+json"

_BAR = 20


class Widgets:
    def __init__(self) -> None:
        self._states: dict[str, dict[str, Any]] = {}
        self._shown: dict[str, str] = {}
        self._has_changed = False
        self.capturing: str | None = None
        """The Output widget that takes what is displayed now, as Rich's live displays do."""

    def take(self, kind: str, content: dict[str, Any]) -> None:
        model, state = content["comm_id"], content.get("data", {}).get("state")
        if kind == "comm_close":
            self._states.pop(model, None)
        elif isinstance(state, dict) and state.get("_model_name") != "LayoutModel":
            self._states.setdefault(model, {}).update(state)
            if "msg_id" in state:
                self.capturing = model if state["msg_id"] else None
        self._has_changed = True

    def show(self, model: str) -> str:
        self._shown[model] = self._text(model)
        return self._shown[model]

    def changes(self) -> dict[str, str]:
        """Of those that are shown. One that has been closed becomes empty."""
        now = {model: self._text(model) for model in self._shown if self._has_changed}
        changed = {model: text for model, text in now.items() if text != self._shown[model]}
        self._shown = {m: text for m, text in (self._shown | now).items() if m in self._states}
        self._has_changed = False
        return changed

    def end(self) -> None:
        self._shown = {}

    def _text(self, model: str) -> str:
        state = self._states.get(model, {})
        kind, value = state.get("_model_name", ""), state.get("value", "")
        if "children" in state:
            parts = (self._text(each.removeprefix("IPY_MODEL_")) for each in state["children"])
            return (" " if kind == "HBoxModel" else "\n").join(filter(None, parts))
        if kind.endswith("ProgressModel"):
            low, high = state.get("min", 0), state.get("max", 100)
            filled = round(_BAR * (value - low) / (high - low)) if high > low else 0
            value = f"|{'█' * filled:<{_BAR}}|"
        elif kind.startswith("HTML"):
            value = html.unescape(re.sub(r"<[^>]*>", "", value)).replace("\u2007", " ")
        return f"{state.get('description', '')} {value}".strip()
