"""A form that starts ranks or submits a job. It asks the scheduler as you type."""

import asyncio
import shlex
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any

import ipywidgets

from aliquot.client import background_loop
from aliquot.client.blocking import Client
from aliquot.client.options import size_request
from aliquot.model.errors import AliquotError, InvalidInput
from aliquot.model.views import SessionView
from aliquot.notebook.ranks.gang import Gang
from aliquot.notebook.views.card import Card
from aliquot.notebook.views.live import QUIET, Live, framed, plain, safe

_FIELDS = {
    "gpu": ("GPUs", "0.25, 2"),
    "cpu": ("CPUs", "any"),
    "memory": ("Memory", "any"),
    "members": ("Members", "1"),
    "image": ("Image", "none"),
    "mount": ("Mounts", "data:ro results"),
    "name": ("Name", "automatic"),
}
_TYPING = 0.2


class Form:
    def __init__(
        self,
        shell: Any,
        client: Client,
        start_ranks: Callable[[Mapping[str, Any]], Gang],
        card_of: Callable[[SessionView, Gang | None], Card],
    ) -> None:
        self._client, self._start_ranks, self._card_of = client, start_ranks, card_of
        self._fields = {name: _field(*words) for name, words in _FIELDS.items()}
        self._fields["gpu"].value = "1" if any(node.gpus for node in client.nodes()) else ""
        self._is_spread = ipywidgets.Checkbox(description="One on each node", indent=False)
        self._is_spread.layout.width = "200px"
        self._command = _field("Command", "python train.py", "420px")
        self._verdict, self._cards = ipywidgets.HTML(), ipywidgets.VBox()
        start = ipywidgets.Button(description="Start ranks", button_style="primary")
        submit = ipywidgets.Button(description="Submit job")
        start.on_click(lambda _button: self._launch(self._start))
        submit.on_click(lambda _button: self._launch(self._submit))
        gpu, cpu, memory, members, *others = self._fields.values()
        rows = [gpu, cpu, memory], [members, self._is_spread], others, [self._command]
        boxes = [ipywidgets.HBox(row, layout={"flex_flow": "row wrap"}) for row in rows]
        buttons = ipywidgets.HBox([start, submit])
        self._live = Live(shell, ipywidgets.VBox([*boxes, self._verdict, buttons, self._cards]))
        self._asking: Future[None] | None = None
        for each in (*self._fields.values(), self._is_spread):
            each.observe(self._on_change, "value")

    def show(self) -> None:
        background_loop.run(self._ask(0))
        self._live.show()

    def _options(self) -> dict[str, Any]:
        options = {name: text for name, f in self._fields.items() if (text := f.value.strip())}
        if count := options.pop("members", None):
            if not count.isdecimal():
                raise InvalidInput("Members must be a whole number.")
            options["nodes" if self._is_spread.value else "members"] = int(count)
        if mounts := options.pop("mount", None):
            options["mounts"] = mounts.replace(",", " ").split()
        return options

    def _flags(self) -> str:
        options = self._options()
        pairs = [("mount", each) for each in options.pop("mounts", ())]
        return shlex.join(w for k, v in [*options.items(), *pairs] for w in (f"--{k}", str(v)))

    def _on_change(self, _change: object) -> None:
        if self._asking:
            self._asking.cancel()
        self._asking = background_loop.schedule(self._ask(_TYPING))

    async def _ask(self, pause: float) -> None:
        await asyncio.sleep(pause)
        try:
            size = {k: v for k, v in self._options().items() if k not in ("name", "mounts")}
            preview = await self._client._async._api.preview(size_request(size))
        except AliquotError as error:
            return self._say(error.message, is_error=True)
        return self._say(
            " ".join([preview.message, *preview.notes]), f"%aliquot start {self._flags()}"
        )

    def _say(
        self, sentence: str, same: str = "", *, is_error: bool = False, is_news: bool = False
    ) -> None:
        """`same` does without the form what it would do, or has done."""
        colour = "color:var(--jp-error-color1,#d32f2f)" * is_error
        html = f'<div style="line-height:1.5;{colour}" role="status">{safe(sentence)}</div>'
        html += f'<code style="{QUIET}">{safe(same)}</code>' if same else ""
        self._verdict.value = html
        text = plain(f"A launch form. Without widgets, use: {same or '%aliquot start'}\n{sentence}")
        self._live.set(text, framed(f"<b>A launch form</b>{html}"), is_news=is_news)

    def _launch(self, action: Callable[[], tuple[SessionView, Gang | None, str]]) -> None:
        if self._asking:
            self._asking.cancel()
        try:
            session, gang, same = action()
        except AliquotError as error:
            return self._say(error.message, is_error=True)
        self._cards.children = [self._card_of(session, gang).widget, *self._cards.children]
        return self._say(f"Submitted {session.name} ({session.id}).", same, is_news=True)

    def _start(self) -> tuple[SessionView, Gang | None, str]:
        gang = self._start_ranks(self._options())
        return gang.view, gang, f"%aliquot start {self._flags()}"

    def _submit(self) -> tuple[SessionView, Gang | None, str]:
        try:
            command = shlex.split(self._command.value)
        except ValueError:
            raise InvalidInput("A quote in the command is not closed.") from None
        if not command:
            raise InvalidInput("A job needs a command, such as `python train.py`.")
        session = self._client.submit(command, **self._options())
        return session.info, None, f"aliquot run --detach {self._flags()} -- {shlex.join(command)}"


def _field(description: str, placeholder: str, width: str = "208px") -> Any:
    style = {"description_width": "68px"}
    return ipywidgets.Text(
        description=description, placeholder=placeholder, style=style, layout={"width": width}
    )
