"""Visiting all that is below a folder, on many threads and in bounded memory.

The work is a stack, so the sweep goes deep before it goes wide, and it reads more of a folder only
when what it has read is nearly done. Results pass to the caller's thread through a bounded list.
"""

import errno
import threading
import time
from collections.abc import Callable, Generator, Iterator
from typing import Generic, NamedTuple, TypeVar

from aliquot.storage.items import Item, NotKept

T = TypeVar("T")

THREADS = 16
"""At most, unless the caller says otherwise. A controller runs several sweeps at once."""

_MOST_RESULTS = 8192
_TICK = 0.01
_ENOUGH = 500
"""Names to read at a time, at least."""
_BUSY = 0.8
"""Of one core. Python runs on one at a time, so beyond this more threads only get in the way."""


class Failure(NamedTuple):
    path: str
    error: OSError


def is_about_store(error: OSError) -> bool:
    """Whether every other file there would fail in the same way."""
    return isinstance(error, NotKept) or error.errno == errno.EHOSTUNREACH


class Visitor(Generic[T]):
    """It is called on any thread. An `OSError` becomes a `Failure`, and the sweep goes on."""

    grain = 32
    """How many items a thread takes at once."""
    least_threads = 1
    """More, if most of its work is not Python's."""
    needs_statuses = False
    only_looks = False
    """Then what it has the facts about is not worth sharing among threads."""

    def skim(self, items: list[Item]) -> list[Item]:
        """It may deal with some together. They are of one folder. It returns those to visit."""
        return items

    def visit(self, item: Item, give: Callable[[T], None]) -> bool:
        """Whether to go into it, if it is a folder. What it gives comes before all from there."""
        return True

    def enters_after_failure(self) -> bool:
        """Whether to go into a folder whose own visit has failed."""
        return False

    def leave(self, folder: Item, give: Callable[[T], None]) -> None:
        """One that it went into, once all that is below has been left."""

    def cannot_read(self, folder: Item, error: OSError) -> None:
        """It is left all the same."""
        raise error


class _Open:
    """A folder that the sweep is in."""

    def __init__(self, item: Item | None, above: "_Open | None") -> None:
        self.item, self.above = item, above
        self.jobs = 1
        """That have not ended. Each folder in it counts as one until it has been left."""
        self.unread: Iterator[list[Item]] | None = None


_Job = tuple[_Open, list[Item] | None]
"""Items to visit, or else to read on."""


class Sweep(Generic[T]):
    def __init__(self, top: Item, visitor: Visitor[T], threads: int = THREADS) -> None:
        self.visited = 0
        self._visitor, self._most = visitor, threads
        self._jobs: list[_Job] = [(_Open(None, None), [top])]
        self._results: list[T | Failure] = []
        self._turn = threading.Lock()
        self._has_work = threading.Condition(self._turn)
        self._has_news = threading.Condition(self._turn)
        self._threads: list[threading.Thread] = []
        self._is_over = False
        self._crash: BaseException | None = None

    def batches(self, *, waits: bool = True) -> Generator[list[T | Failure], None, None]:
        """Several a second, even if empty. Closing it stops the sweep, and `waits` for that."""
        try:
            self._grow(self._visitor.least_threads)
            is_over, began, used = False, time.monotonic(), time.process_time()
            while not is_over:
                with self._turn:
                    if not self._is_over and len(self._results) < _MOST_RESULTS:
                        self._has_news.wait(_TICK)
                    results, self._results, is_over = self._results, [], self._is_over
                    is_behind = bool(self._jobs) and len(results) < _MOST_RESULTS
                    if len(results) >= _MOST_RESULTS:
                        self._has_work.notify_all()
                if (now := time.monotonic()) - began >= _TICK:
                    if is_behind and time.process_time() - used < _BUSY * (now - began):
                        self._grow(4 * len(self._threads))
                    began, used = now, time.process_time()
                yield results
        finally:
            self._stop()
            for thread in self._threads if waits else ():
                thread.join()
        if self._crash:
            raise self._crash

    def _grow(self, wanted: int) -> None:
        while len(self._threads) < min(wanted, self._most):
            thread = threading.Thread(target=self._work, name="aliquot-files", daemon=True)
            try:
                thread.start()
            except RuntimeError:  # A container may allow only a few.
                if not self._threads:
                    raise
                self._most = len(self._threads)
            else:
                self._threads.append(thread)

    def _stop(self) -> None:
        with self._turn:
            self._is_over = True
            self._has_work.notify_all()
            self._has_news.notify()
            dropped, self._jobs = self._jobs, []
        del dropped  # Only now, since closing a folder can take a while.

    def _work(self) -> None:
        try:
            while self._do_one():
                pass
        except BaseException as error:
            self._crash = error
            self._stop()

    def _do_one(self) -> bool:
        with self._turn:
            while not self._is_over and (not self._jobs or len(self._results) >= _MOST_RESULTS):
                self._has_work.wait()
            if self._is_over:
                return False
            here, items = self._jobs.pop()
            self.visited += len(items or ())
        results: list[T | Failure] = []
        jobs = self._read(here, results) if items is None else self._visit(here, items, results)
        while self._end_job(here, jobs, results):
            if here.item is None or here.above is None:
                self._stop()
                break
            jobs, results = [], []
            try:
                self._visitor.leave(here.item, results.append)
            except OSError as error:
                results.append(_failure(here.item, error))
            here = here.above
        return True

    def _end_job(self, here: _Open, jobs: list[_Job], results: list[T | Failure]) -> bool:
        """Whether it was the folder's last."""
        with self._turn:
            self._results += results
            if len(self._results) >= _MOST_RESULTS:
                self._has_news.notify()
            if self._is_over:
                return False
            self._jobs += jobs
            self._has_work.notify(max(0, len(jobs) - 1))  # This thread takes one itself.
            here.jobs += len(jobs) - 1
            return not here.jobs

    def _visit(self, here: _Open, items: list[Item], results: list[T | Failure]) -> list[_Job]:
        jobs: list[_Job] = []
        visit, give = self._visitor.visit, results.append
        for item in self._skimmed(here, items):
            if self._is_over:
                break
            try:
                enters = visit(item, give)
            except OSError as error:
                give(_failure(item, error))
                enters = self._visitor.enters_after_failure()
            if enters and item.is_folder:
                jobs.append((_Open(item, here), None))
        return jobs

    def _skimmed(self, here: _Open, items: list[Item]) -> list[Item]:
        try:
            return self._visitor.skim(items) if here.item else items
        except OSError:
            return items  # Each visit will say what is wrong.

    def _read(self, here: _Open, results: list[T | Failure]) -> list[_Job]:
        folder, visitor, items = here.item, self._visitor, list[Item]()
        assert folder
        try:
            here.unread = here.unread or folder.folder.enter(folder.name).items(folder)
            for some in here.unread:
                if visitor.needs_statuses and some:
                    some[0].folder.preload(some)
                items += some
                if len(items) >= _ENOUGH:
                    break
            else:
                here.unread = None
        except OSError as error:
            here.unread = None
            try:
                visitor.cannot_read(folder, error)
            except OSError as refusal:
                results.append(_failure(folder, refusal))
        grain = visitor.grain
        if visitor.only_looks and items and (items[-1].known_status or not visitor.needs_statuses):
            grain = len(items)
        jobs: list[_Job] = [(here, items[at : at + grain]) for at in range(0, len(items), grain)]
        if here.unread:
            # Reading on comes first only while other threads would run out of work.
            is_short = len(self._jobs) < len(self._threads) - 1
            jobs.insert(len(jobs) if is_short else 0, (here, None))
        return jobs


def _failure(item: Item, error: OSError) -> Failure:
    above: Item | None = item
    while above and not above.has_failed:
        above.has_failed, above = True, above.parent
    # Its frames would keep folders open.
    error.__context__ = error.__traceback__ = None
    if error.filename == item.name:
        error.filename = item.path
    return Failure(item.path, error)


def results_of(
    top: Item, visitor: Visitor[T], threads: int = THREADS, *, waits: bool = True
) -> Iterator[T]:
    """It stops at the first failure, and raises that."""
    batches = Sweep(top, visitor, threads).batches(waits=waits)
    try:
        for batch in batches:
            for result in batch:
                if isinstance(result, Failure):
                    raise result.error
                yield result
    finally:
        batches.close()
