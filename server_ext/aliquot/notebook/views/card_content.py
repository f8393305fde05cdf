"""What a session's card says, as text and as HTML."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from aliquot.client.wording import how_it_waits, place_of
from aliquot.model.node_views import UsageView
from aliquot.model.quantities import format_duration, format_size
from aliquot.model.states import State
from aliquot.model.views import MemberView, SessionView
from aliquot.notebook.ranks.gang import Rank
from aliquot.notebook.ranks.numbers import label
from aliquot.notebook.views.live import QUIET, framed, html_table, plain, safe, text_table

_COLOURS = {
    State.QUEUED: "var(--jp-warn-color0,#e65100)",
    State.RUNNING: "var(--jp-brand-color1,#1976d2)",
    State.SUCCEEDED: "var(--jp-success-color1,#388e3c)",
    State.FAILED: "var(--jp-error-color1,#d32f2f)",
}
_MOST_MEMBERS = 8
_LOG_LINES = 6
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


@dataclass
class CardContent:
    session: SessionView
    usage: Sequence[UsageView] = ()
    log: str = ""
    ranks: Mapping[int, Rank] = field(default_factory=dict)
    problem: str | None = None

    def text(self) -> str:
        session, rows = self.session, self._members()
        title = f"{session.name} ({session.id}): {self._state()}; {session.requested.summary}"
        lines = [title, *self._sentences(), *(text_table(rows) if rows[1:] else ()), *self._tail()]
        return plain("\n".join(lines))

    def html(self) -> str:
        session, (header, *rows) = self.session, self._members()
        colour = _COLOURS.get(session.state, "var(--jp-ui-font-color2,#616161)")
        parts = [
            f"<b>{safe(session.name)}</b> &nbsp;"
            f'<b style="color:{colour}">{safe(self._state())}</b> &nbsp;'
            f'<span style="{QUIET}">{safe(session.requested.summary)} · {session.id}</span>',
            *(
                f'<div style="white-space:pre-wrap">{safe(each)}</div>'
                for each in self._sentences()
            ),
            html_table(header, rows) if rows else "",
        ]
        if tail := "\n".join(self._tail()):
            style = "margin:4px 0 2px;padding:4px 6px;line-height:1.3;white-space:pre-wrap"
            parts.append(
                f'<pre style="{style};background:var(--jp-layout-color2,#eee)">{safe(tail)}</pre>'
            )
        return framed("".join(parts))

    def _state(self) -> str:
        session = self.session
        if session.ended_at and session.started_at:
            took = int((session.ended_at - session.started_at).total_seconds())
            return f"{session.state} after {format_duration(max(1, took))}"
        state = "waiting" if session.state is State.QUEUED else str(session.state)
        return f"{state} ({session.phase})" if session.phase else state

    def _sentences(self) -> list[str]:
        session = self.session
        message = (
            f"It {how_it_waits(session)}" if session.state is State.QUEUED else session.message
        )
        return [each for each in (self.problem, message, *session.notes) if each]

    def _members(self) -> list[list[str]]:
        """Without the columns that would be empty."""
        members = self.session.members
        rows = [["Member", "Where", "Ranks", "Use"], *map(self._member, members[:_MOST_MEMBERS])]
        if more := members[_MOST_MEMBERS:]:
            rows.append([f"and {len(more)} more", "", "", ""])
        used = [any(column[1:]) for column in zip(*rows, strict=True)]
        return [[cell for cell, is_used in zip(row, used, strict=True) if is_used] for row in rows]

    def _member(self, member: MemberView) -> list[str]:
        states: dict[str, list[int]] = {}
        for number, rank in self.ranks.items():
            if rank.host == member.host and not self.session.state.ended:
                state = "busy" if rank.is_busy else "idle" if rank.is_ready else "starting"
                states.setdefault("dead" if rank.death else state, []).append(number)
        ranks = ", ".join(f"[{label(numbers)}] {state}" for state, numbers in states.items())
        usage = next((each for each in self.usage if each.host == member.host), None)
        return [member.host, place_of(member), ranks, _use(member, usage) if usage else ""]

    def _tail(self) -> list[str]:
        lines = _ESCAPES.sub("", self.log).replace("\r\n", "\n").rstrip().split("\n")[-_LOG_LINES:]
        return [line.rstrip("\r").rpartition("\r")[2][:200] for line in lines if self.log.strip()]


def _use(member: MemberView, usage: UsageView) -> str:
    parts = []
    if sizes := [gpu.memory for gpu in usage.gpus if gpu.memory is not None]:
        granted = sum(share.memory or 0 for share in member.gpus)
        parts.append(f"GPU memory {format_size(sum(sizes))} of {format_size(granted)}")
    if busy := [gpu.utilisation for gpu in usage.gpus if gpu.utilisation is not None]:
        parts.append(f"GPU {sum(busy) / len(busy):.0%} busy")
    if usage.cpu is not None:
        parts.append(f"{usage.cpu:.1f} CPUs")
    if usage.memory is not None:
        parts.append(f"{format_size(usage.memory >> 20 << 20)} of memory")
    return ", ".join(parts)
