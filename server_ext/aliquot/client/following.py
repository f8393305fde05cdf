"""Following a session to its end: its output in every attempt, and sentences on how it fares."""

import codecs
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Literal, NamedTuple

from aliquot.client import output
from aliquot.client.api import Api
from aliquot.client.wording import how_it_waits
from aliquot.model.frames import Output, Stream
from aliquot.model.states import Phase, Reason, State
from aliquot.model.views import SessionView

_GATES = Reason.DEPENDENCY, Reason.START_TIME, Reason.ARRAY_LIMIT, Reason.UNSCHEDULABLE
_BAR_INTERVAL = 30
"""Seconds between two states of a progress bar, in a log that cannot redraw one."""


class Line(NamedTuple):
    source: Literal["stdout", "stderr", "aliquot"]
    text: str


class _NewAttempt(str):
    """The sentence after which no more comes of the last attempt's output."""


class Follower:
    """`session` is the latest that it has seen. Notes are passed on if they are not in `noted`."""

    def __init__(
        self,
        api: Api,
        session: SessionView,
        noted: set[str],
        on_change: Callable[[SessionView], object] = lambda _session: None,
    ) -> None:
        self._api, self.session, self._noted, self._on_change = api, session, noted, on_change

    async def narration(self, hold: bool = False) -> AsyncGenerator[str, None]:
        """Why it waits and when that is over, and its warnings, until it has ended."""
        told = warned = pulled = None
        async with aclosing(self._api.watch(self.session.id, hold)) as views:
            async for session in views:
                self.session = session
                self._on_change(session)
                for note in session.notes:
                    if note not in self._noted:
                        self._noted.add(note)
                        yield note
                if session.state is State.QUEUED and (session.position or session.reason in _GATES):
                    if told != (session.position, session.reason):
                        told = session.position, session.reason
                        yield f"{session.id} {how_it_waits(session)}"
                elif told and session.members:
                    told = None
                    nodes = ", ".join(dict.fromkeys(member.node for member in session.members))
                    yield f"{session.id} started on {nodes}."
                if session.phase in (Phase.PULLING, Phase.STAGING) and session.message != pulled:
                    pulled = session.message
                    yield str(pulled)
                is_plain = session.state is State.RUNNING and not session.phase
                if is_plain and session.reason != warned:
                    warned = session.reason
                    yield (
                        f"Warning: {session.message}"
                        if warned
                        else "The warning no longer applies."
                    )

    def everything(
        self, tail: int | None = None, member: str | None = None, hold: bool = False
    ) -> AsyncGenerator[Output | str, None]:
        """That, and the output of this attempt and of any later ones."""
        attempts = self._attempts(self.session, tail, member)
        return output.merged([self.narration(hold), attempts])

    async def _attempts(
        self, session: SessionView, tail: int | None, member: str | None
    ) -> AsyncGenerator[Output | str, None]:
        api, attempt = self._api, session.attempt
        while True:
            pieces = output.of_attempt(api, session, attempt, member=member, tail=tail, follow=True)
            async with aclosing(pieces):
                async for piece in pieces:
                    yield piece
            if (await api.session(session.id)).attempt == attempt:
                return
            exits = [entry for entry in await api.history(session.id) if entry.attempt == attempt]
            fate = "was preempted" if exits[-1].reason == Reason.PREEMPTED else "failed"
            yield _NewAttempt(f"Attempt {attempt} {fate}; trying again. {exits[-1].message}")
            attempt, tail = attempt + 1, None


async def as_lines(items: AsyncGenerator[Output | str, None]) -> AsyncGenerator[Line, None]:
    splitters: dict[Stream, LineSplitter] = defaultdict(LineSplitter)

    def unfinished() -> list[Line]:
        return [_line(each, text) for each in splitters for text in splitters[each].finish()]

    async with aclosing(items):
        async for item in items:
            if isinstance(item, _NewAttempt):
                for line in unfinished():
                    yield line
            if isinstance(item, str):
                yield Line("aliquot", str(item))
            else:
                for text in splitters[item.stream].feed(item.data, time.monotonic()):
                    yield _line(item.stream, text)
    for line in unfinished():
        yield line


def _line(stream: Stream, text: str) -> Line:
    return Line("stdout" if stream is Stream.STDOUT else "stderr", text)


class LineSplitter:
    """Of a line that is redrawn, it gives the last state, and now and then the present one."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._rest, self._bar_is_due = "", 0.0

    def feed(self, data: bytes, now: float) -> list[str]:
        *lines, self._rest = (self._rest + self._decoder.decode(data)).split("\n")
        if "\r" in self._rest.rstrip("\r"):
            self._rest = self._rest[self._rest.rstrip("\r").rindex("\r") :]
            if now >= self._bar_is_due:
                self._bar_is_due = now + _BAR_INTERVAL
                lines.append(self._rest)
        if len(self._rest) > output.LONGEST_LINE:
            lines, self._rest = [*lines, self._rest], ""
        return [line.rstrip("\r").rpartition("\r")[2] for line in lines]

    def finish(self) -> list[str]:
        self._rest += self._decoder.decode(b"", final=True)
        return self.feed(b"\n", 0) if self._rest else []
