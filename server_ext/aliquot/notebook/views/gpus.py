"""The cluster's GPUs: each a bar, divided among its holders."""

from collections.abc import Iterator, Sequence
from typing import Any

import ipywidgets

from aliquot.client import background_loop
from aliquot.client.api import Api
from aliquot.model.errors import AliquotError
from aliquot.model.node_views import NodeGpuView, NodeView
from aliquot.notebook.views.live import Attention, Live, framed, html_table, safe, text_table

_HEADER = "Node", "GPU", "Free", "Held by"
_MOST_ROWS = 64
_WIDTH = 120
_COLOURS = "#1e88e5", "#43a047", "#fb8c00", "#8e24aa", "#00acc1", "#e53935"
_FOREIGN = "#9e9e9e"


class Gpus:
    def __init__(self, shell: Any, api: Api, attention: Attention) -> None:
        self._api, self._attention = api, attention
        self._body = ipywidgets.HTML()
        self._live = Live(shell, self._body)
        if self._live.widget:
            self._following = background_loop.schedule(self._follow())

    def show(self) -> None:
        self._draw(background_loop.run(self._api.nodes()))
        self._live.show()

    async def _follow(self) -> None:
        while True:
            await self._attention.until_next_look()
            try:
                self._draw(await self._api.nodes())
            except AliquotError as error:
                self._body.value = framed(safe(error.message))

    def _draw(self, nodes: Sequence[NodeView]) -> None:
        gpus = [(node, gpu) for node in nodes for gpu in node.gpus]
        free = sum(gpu.free for node, gpu in gpus if not _why_unusable(node, gpu))
        title = f"{free:g} of {len(gpus)} GPUs free" if gpus else "No node has a GPU."
        title += f"; these are the first {_MOST_ROWS}" * (len(gpus) > _MOST_ROWS)
        rows = [_row(*each) for each in gpus[:_MOST_ROWS]]
        drawn = (
            [*map(safe, row[:2]), _bar(gpu), *map(safe, row[2:])]
            for row, (_, gpu) in zip(rows, gpus, strict=False)
        )
        table = html_table([*_HEADER[:2], "", *_HEADER[2:]], drawn, str) if rows else ""
        html = framed(f"<b>{title}</b>{table}")
        is_news, self._body.value = html != self._body.value, html
        text = "\n".join([title, *(text_table([_HEADER, *rows]) if rows else ())])
        self._live.set(text, html, is_news=is_news)


def _why_unusable(node: NodeView, gpu: NodeGpuView) -> str | None:
    if gpu.out_of_service:
        return f"out of service: {gpu.out_of_service}"
    states = {"unreachable": node.unreachable, "drained": node.drained, "closed": node.closed}
    return next((word for word, holds in states.items() if holds), None)


def _row(node: NodeView, gpu: NodeGpuView) -> list[str]:
    holders = [f"{each.owner}'s {each.name} ({each.share:g})" for each in gpu.holders]
    holders += [f"{use.summary} ({use.share:g})" for use in gpu.foreign if use.share]
    name = node.name + " (simulated)" * node.simulated if gpu is node.gpus[0] else ""
    held = ", ".join(filter(None, [_why_unusable(node, gpu), *holders]))
    return [name, f"{gpu.index}: {gpu.model}", f"{gpu.free:g}", held]


def _bar(gpu: NodeGpuView) -> str:
    def parts() -> Iterator[tuple[float, str]]:
        for holder in gpu.holders:
            yield holder.share, _COLOURS[int(holder.session_id, 16) % len(_COLOURS)]
        yield from ((use.share, _FOREIGN) for use in gpu.foreign if use.share)

    box = "display:inline-block;height:12px;vertical-align:middle;box-sizing:border-box"
    edge = "border-right:1px solid var(--jp-layout-color1,#fff)"
    inner = "".join(
        f'<span style="{box};{edge};float:left;width:{share:.1%};background:{colour}"></span>'
        for share, colour in parts()
    )
    style = f"{box};width:{_WIDTH}px;background:var(--jp-layout-color2,#eee)"
    return f'<span style="{style}">{inner}</span>'
