"""What the magics do with the notebook's ranks."""

import os
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from aliquot.client import background_loop, calls
from aliquot.client.wording import first_few
from aliquot.client.working_copy import Arrivals
from aliquot.model.errors import AliquotError, Conflict
from aliquot.model.text import as_name
from aliquot.notebook.magics.auto import Auto
from aliquot.notebook.ranks import failures
from aliquot.notebook.ranks.gang import Gang, Rank
from aliquot.notebook.ranks.numbers import parse_ranks, subject
from aliquot.notebook.ranks.running import Execution
from aliquot.programs import pickling
from aliquot.programs.parcel import PACKAGE

_AT_EXIT = 2
_NAMED = 5


def name_for(what: str) -> str:
    notebook = os.path.basename(os.environ.get("JPY_SESSION_NAME", ""))
    return as_name(f"{notebook[:-6][:200]}-{what}") if notebook.endswith(".ipynb") else what


class Ranks:
    def __init__(self, shell: Any) -> None:
        self._shell, self._pid = shell, os.getpid()
        self.auto = Auto(shell)
        self.gang: Gang | None = None

    def submit(self, options: Mapping[str, Any]) -> Gang:
        if self.gang and not self.gang.is_over:
            raise Conflict(
                f"This notebook already has ranks, in {self.gang.view.id}. `%aliquot stop` ends "
                "them, and `%aliquot restart` starts them afresh."
            )
        if self.gang:
            self.stop()
        submission = background_loop.schedule(Gang.submit({"name": name_for("ranks"), **options}))
        try:
            self.gang = submission.result()
        except KeyboardInterrupt:  # Cut short, it would leave a session that we know nothing of.
            submission.add_done_callback(_abandon)
            raise
        return self.gang

    def start(self, options: Mapping[str, Any], show: Callable[[Gang], None]) -> None:
        """A start that fails, or is interrupted, keeps neither a grant nor a place in the queue."""
        gang = self.submit(options)
        try:
            show(gang)
            background_loop.run(gang.until_up())
        except BaseException as error:
            background_loop.run(gang.abandon())
            self.gang = None
            if isinstance(error, KeyboardInterrupt):
                raise failures.RanksInterrupted(f"{gang.view.id} is cancelled.", []) from None
            raise
        print(f"{subject(gang.ranks, 'is', 'are')} ready.")

    def restart(self) -> None:
        gang = self.present()
        background_loop.schedule(gang.restart()).result()  # An interrupt leaves it to go on.
        background_loop.run(gang.until_up())
        print(f"{subject(gang.ranks, 'has', 'have')} been restarted.")

    def stop(self) -> None:
        self.auto.is_on = False
        if self.gang is None:
            return print("There are no ranks to stop.")
        arrivals, session = background_loop.schedule(self.gang.stop()).result(), self.gang.view
        self.gang = None
        print(f"{session.name} ({session.id}) has ended.")
        _report(arrivals)
        if "\n" in (session.message or ""):  # As when a vfolder could not be written back.
            print(session.message, file=sys.stderr)
        return None

    def end_with_kernel(self) -> None:
        """Failing this, the session's grace ends them."""
        if self.gang and os.getpid() == self._pid:
            with suppress(AliquotError, TimeoutError):
                background_loop.schedule(self.gang.abandon()).result(_AT_EXIT)

    def run_cell(self, code: str, ranks: str) -> None:
        # Where it is only a part of the cell, a redraw would wipe what came before.
        is_whole = self.auto.source.rstrip().endswith(code.rstrip())
        self._execution(ranks, may_redraw=is_whole).run(code)

    def push(self, values: Mapping[str, object], ranks: str) -> None:
        self._call("push()", ranks, calls.pickled(values, values))

    def pull(self, expressions: Mapping[str, str], ranks: str) -> dict[str, object]:
        answers = self._call(f"pull({dict(expressions)!r})", ranks)
        try:
            found = [pickling.loads(_take_value(rank)) for rank in answers.values()]
        except Exception as error:
            raise Conflict(f"What the ranks sent cannot be read here: {error}") from None
        if ranks.isdecimal():
            return dict(found[0])
        return {name: [each[name] for each in found] for name in expressions}

    def sync(self) -> None:
        gang = self._started()
        if files := background_loop.run(gang.sync_files()):
            print(
                f"Sent {first_few(files[0], _NAMED)}." if files[0] else "No file has changed here."
            )
            _report(files[1])
        elif gang.view.workdir is None:
            raise Conflict("The ranks' machine does not have this folder. Start them with --image.")
        answers = self._call("reload()", "all").values()
        modules = {name for rank in answers for name in pickling.loads(_take_value(rank))}
        names = first_few(sorted(modules), _NAMED)
        print(f"Reloaded {names}." if modules else "No module needs reloading.")

    def present(self) -> Gang:
        off = " Or `%aliquot auto off` runs cells here." * self.auto.is_on
        if self.gang is None:
            raise Conflict(f"There are no ranks. Start some: `%aliquot start --gpu 2`.{off}")
        if self.gang.is_over:
            why = (self.gang.view.message or "").partition("\n")[0]
            raise Conflict(f"The ranks have ended. {why} `%aliquot start` asks for new ones.{off}")
        return self.gang

    def _started(self) -> Gang:
        if not (gang := self.present()).is_up:  # The form does not wait for them.
            print("Waiting for the ranks to start.", flush=True)
            background_loop.run(gang.until_up())
        return gang

    def _execution(self, ranks: str, *, may_redraw: bool) -> Execution:
        gang, is_live = self._started(), hasattr(self._shell, "kernel")
        numbers = parse_ranks(ranks, len(gang.ranks))
        return Execution(gang, numbers, is_live=is_live, may_redraw=may_redraw)

    def _call(self, call: str, ranks: str, data: bytes = b"") -> Mapping[int, Rank]:
        code = f"__import__('{PACKAGE}.rank').rank.{call}"
        try:
            return self._execution(ranks, may_redraw=False).run(code, data, is_silent=True)
        except failures.RanksInterrupted:
            raise
        except failures.RankError as error:  # Their tracebacks are of our code.
            raise Conflict(error.message.replace("\n", " ")) from None


def _abandon(submission: Future[Gang]) -> None:
    if not submission.exception():
        background_loop.schedule(submission.result().abandon())


def _take_value(rank: Rank) -> bytes:
    value, rank.value = rank.value, None
    return value or b""


def _report(arrivals: Arrivals) -> None:
    if names := [os.path.relpath(path) for path in arrivals.files]:
        print(f"Fetched {first_few(names, _NAMED)}.")
    for note in arrivals.notes:
        print(note, file=sys.stderr)
