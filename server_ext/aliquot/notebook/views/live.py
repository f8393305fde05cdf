"""A widget, together with what stands for it where no front end shows widgets."""

import asyncio
import contextvars
import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from html import escape
from typing import Any

from aliquot.model.text import is_showable
from aliquot.notebook.views.saving import LIVE
from aliquot.programs.widgets import VIEW

QUIET = "color:var(--jp-ui-font-color2,#616161)"

_ATTENTION = 1800
_LOOK = 2


class Attention:
    """Measurements pause when no cell has run for long, or they would keep a kernel from idling."""

    def __init__(self) -> None:
        self.renew()

    def renew(self) -> None:
        self._until = time.monotonic() + _ATTENTION

    @property
    def has_lapsed(self) -> bool:
        return time.monotonic() > self._until

    async def until_next_look(self) -> None:
        await asyncio.sleep(_LOOK)
        while self.has_lapsed:  # noqa: ASYNC110  Another thread renews it.
            await asyncio.sleep(_LOOK)


class Live:
    """`widget` is None once it has nothing more to follow. All its outputs change together."""

    def __init__(self, shell: Any, widget: Any) -> None:
        self._shell, self.widget = shell, widget if hasattr(shell, "kernel") else None
        self._id = uuid.uuid4().hex
        self._text = self._html = ""
        self._is_shown = False

    def set(self, text: str, html: str, *, is_news: bool = False) -> None:
        """News is worth drawing the widget again for, since only that changes what is saved."""
        self._text, self._html = text, html
        if is_news and self._is_shown and hasattr(self._shell, "kernel"):
            # With no context it goes out under the latest cell. papermill would ignore any other.
            contextvars.Context().run(self._publish, is_update=True)

    def show(self) -> None:
        self._is_shown = True
        self._publish(is_update=False)

    def _publish(self, *, is_update: bool) -> None:
        data: dict[str, object] = {"text/plain": self._text, "text/html": self._html}
        if widget := self.widget:
            data[VIEW] = {"version_major": 2, "version_minor": 0, "model_id": widget.model_id}
        metadata = {LIVE: True} if widget else {}
        self._shell.display_pub.publish(
            data, metadata, transient={"display_id": self._id}, update=is_update
        )


def plain(text: object) -> str:
    return "".join(filter(lambda each: each == "\n" or is_showable(each), str(text)))


def safe(text: object) -> str:
    """A dollar sign is set apart, or JupyterLab would read what lies between two as mathematics."""
    return escape(plain(text)).replace("$", "<span>$</span>")


def text_table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [plain("  ".join(map(str.ljust, row, widths)).rstrip()) for row in rows]


def html_table(
    header: Iterable[str], rows: Iterable[Iterable[str]], as_html: Callable[[str], str] = safe
) -> str:
    cell = "text-align:left;padding:1px 16px 1px 0;line-height:1.5"
    head = "".join(f'<th style="{cell};font-weight:normal;{QUIET}">{each}</th>' for each in header)
    body = "".join(
        f"""<tr>{"".join(f'<td style="{cell}">{as_html(each)}</td>' for each in row)}</tr>"""
        for row in rows
    )
    return f'<table style="margin:4px 0;border-collapse:collapse"><tr>{head}</tr>{body}</table>'


def framed(html: str) -> str:
    return (
        '<div class="aq-View" style="line-height:1.5;padding:6px 10px;max-width:760px;'
        f'border:1px solid var(--jp-border-color2,#e0e0e0);border-radius:3px">{html}</div>'
    )
