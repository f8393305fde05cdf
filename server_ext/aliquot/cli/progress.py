"""Showing how far work on files is: on a terminal as a bar, elsewhere as a line now and then."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_QUIET = 2
_LINE_INTERVAL = 10
_FRAME = 0.1


class Meter:
    """Any thread may advance it."""

    def __init__(self, total: int) -> None:
        self.total, self.done, self.is_over = total, 0, threading.Event()
        self._turn = threading.Lock()

    def advance(self, size: int) -> None:
        if self.is_over.is_set():  # After Ctrl-C, which only the main thread hears.
            raise InterruptedError
        with self._turn:
            self.done += size


@contextmanager
def metered(title: str, total: int) -> Iterator[Meter]:
    meter = Meter(total)
    show = _draw if sys.stderr.isatty() else _tell
    (thread := threading.Thread(target=show, args=(title, meter), daemon=True)).start()
    try:
        yield meter
    finally:
        meter.is_over.set()
        thread.join()


def _tell(title: str, meter: Meter) -> None:
    from aliquot.cli.terminal import say
    from aliquot.model.quantities import format_size

    pause = _QUIET
    while not meter.is_over.wait(pause):
        done = f"{format_size(meter.done)} of " * bool(meter.done)  # The controller may not say.
        say(f"{title}: {done}{format_size(meter.total)}.")
        pause = _LINE_INTERVAL


def _draw(title: str, meter: Meter) -> None:
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn(title, markup=False),
        progress.BarColumn(),
        progress.DownloadColumn(binary_units=True),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(title, total=meter.total, start=False)
        while not meter.is_over.wait(_FRAME):
            if meter.done:  # Until then the bar only pulses.
                bar.start_task(task)
            bar.update(task, completed=meter.done)


class Tally:
    """For work whose end is not known: how many files it has met, on a terminal."""

    def __init__(self, *, is_shown: bool = True) -> None:
        self.count = 0
        self._is_shown, self._is_drawn = is_shown and sys.stderr.isatty(), False
        self._due = time.monotonic() + _QUIET

    def show(self, count: int) -> None:
        self.count = count
        if self._is_shown and time.monotonic() >= self._due:
            print(f"\r{count:,} files", end="", file=sys.stderr, flush=True)
            self._is_drawn, self._due = True, time.monotonic() + _FRAME

    def erase(self) -> None:
        """Before anything else is printed."""
        if self._is_drawn:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
            self._is_drawn = False
