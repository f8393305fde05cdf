"""Running code on ranks, from the notebook's own thread."""

import math
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import copy
from queue import Empty

from aliquot.client import background_loop
from aliquot.model.errors import Conflict
from aliquot.notebook.ranks import failures
from aliquot.notebook.ranks.gang import Gang, Rank
from aliquot.notebook.ranks.numbers import subject
from aliquot.notebook.ranks.transcript import Transcript

_TICK = 0.1
_AFTER_FAILURE = 2
"""How long the others get. They are then left running, since they may be saving something."""
_AFTER_INTERRUPT = 3
_OUT_OF_TOUCH = 5


class Execution:
    def __init__(
        self, gang: Gang, numbers: Sequence[int], *, is_live: bool, may_redraw: bool
    ) -> None:
        self._gang, self._ranks = gang, {number: gang.ranks[number] for number in numbers}
        logs = f"`aliquot logs {gang.view.id}`"
        self._transcript = Transcript(numbers, logs, is_live=is_live, may_redraw=may_redraw)
        self._warning: str | None = None
        self._in_touch_at = time.monotonic()

    def run(self, code: str, data: bytes = b"", *, is_silent: bool = False) -> Mapping[int, Rank]:
        """Raises `RankError` unless every rank has finished without an error."""
        was_interrupted = False
        try:
            self._outwait_earlier_cell()
            background_loop.run(self._gang.run(self._ranks, code, data, is_silent))
            self._follow()
        except KeyboardInterrupt:
            was_interrupted = True
            background_loop.run(self._gang.interrupt(self._busy()))
            self._follow(until=time.monotonic() + _AFTER_INTERRUPT)
        finally:
            self._transcript.show(is_end=True)
        if was_interrupted or any(rank.failed_at for rank in self._ranks.values()):
            background_loop.run(self._gang.locate(self._busy()))
            report, is_over = self._take_errors(self._ranks), self._gang.is_over
            raise failures.failure_of(report, was_interrupted=was_interrupted, is_over=is_over)
        return self._ranks

    def _take_errors(self, ranks: Mapping[int, Rank]) -> dict[int, Rank]:
        """The ranks as they are now. An error that comes later is kept for the next cell."""
        now = {number: copy(rank) for number, rank in ranks.items()}
        for number in (number for number, rank in now.items() if rank.error):
            ranks[number].error = None
        return now

    def _busy(self) -> list[int]:
        return [number for number, rank in self._ranks.items() if rank.is_busy]

    def _outwait_earlier_cell(self) -> None:
        if busy := self._busy():
            background_loop.run(self._gang.locate(busy))
        self._refuse_if_stuck()
        behind = {n: r for n, r in self._ranks.items() if r.is_busy or r.outputs or r.error}
        if not behind:
            return
        if doing := " ".join(failures.stragglers(behind)):
            way_out = failures.way_out(self._gang.ranks)
            self._transcript.note(f"This waits for an earlier cell. {doing} {way_out}")
        else:
            self._transcript.note(f"{subject(behind)} went on with an earlier cell:")
        self._follow(until=math.inf)
        for sentence in failures.errors(self._take_errors(behind)):
            self._transcript.note(sentence)
        self._refuse_if_stuck()
        self._transcript.note("This cell:")

    def _refuse_if_stuck(self) -> None:
        busy = (rank for rank in self._ranks.values() if rank.is_busy)
        causes = failures.deaths(self._ranks)
        if not causes and any(rank.where and rank.where["collective"] for rank in busy):
            causes = failures.stragglers(self._ranks)
        if causes:
            cause = " ".join(each.partition("\n")[0] for each in causes)
            raise Conflict(f"{cause} {failures.way_out(self._gang.ranks)}")

    def _follow(self, until: float | None = None) -> None:
        """Until all have finished; or until then, which by default a failure decides."""
        while True:
            is_done = not self._busy()
            self._take_outputs()
            first = min(filter(None, (r.failed_at for r in self._ranks.values())), default=None)
            deadline = until or (first and first + _AFTER_FAILURE)
            if is_done or (deadline and time.monotonic() > deadline):
                return
            self._pass_warning_on()
            self._transcript.show()
            with suppress(Empty):
                self._gang.bell.get(timeout=_TICK)

    def _take_outputs(self) -> None:
        for number, rank in self._ranks.items():
            if count := len(rank.outputs):
                self._transcript.add(number, [rank.outputs.popleft() for _ in range(count)])

    def _pass_warning_on(self) -> None:
        view, lost = self._gang.view, self._gang.out_of_touch()
        warning = view.message if view.reason and not view.phase else None
        if not lost:
            self._in_touch_at = time.monotonic()
        elif time.monotonic() - self._in_touch_at > _OUT_OF_TOUCH:
            warning = warning or f"{', '.join(lost)} cannot be reached. The cell goes on there."
        if warning and warning != self._warning:
            self._transcript.note(f"Warning: {warning}")
        self._warning = warning
