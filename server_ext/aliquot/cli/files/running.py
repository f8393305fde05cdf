"""One run of a command: its sweeps, its output and its failures."""

import os
import resource
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any, TypeVar

from aliquot.cli.files.operands import Operand
from aliquot.cli.progress import Tally
from aliquot.storage.items import Item
from aliquot.storage.sweep import Failure, Sweep, Visitor, is_about_store

T = TypeVar("T")

Work = tuple[Item, Visitor[str]]

_OPEN_FILES = 10240


def escaped(name: str) -> str:
    if name.isprintable():
        return name
    from aliquot.cli.terminal import inert

    return inert(name).replace("\n", "\\n")


class Run:
    """It goes on after a failure, which then shows in `code`."""

    def __init__(
        self, threads: int | None, *, is_silent: bool = False, counts: bool = True
    ) -> None:
        self.code = 0
        self.stopped = threading.Event()
        """For long work on other threads, which do not hear Ctrl-C."""
        self.shown: Callable[[str], str] = escaped if sys.stdout.isatty() else str
        """A name, for output. A pipe gets it as it is."""
        self._threads, self._is_silent = threads, is_silent
        self._tally = Tally(is_shown=counts)
        self._turn = threading.RLock()

    def __enter__(self) -> "Run":
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < _OPEN_FILES:  # Each thread holds the folders above it open.
            with suppress(OSError, ValueError):
                most = min(hard, _OPEN_FILES) if hard > 0 else _OPEN_FILES
                resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))
        return self

    def __exit__(self, *_exception: object) -> None:
        self._tally.erase()

    def write(self, lines: Iterable[str]) -> None:
        if text := "".join(lines):
            with self._turn:
                self._tally.erase()
                left = memoryview(os.fsencode(text))
                while left:  # With PYTHONUNBUFFERED, a write may take only a part.
                    left = left[sys.stdout.buffer.write(left) :]
                sys.stdout.buffer.flush()

    def fail(self, path: str, error: OSError, code: int = 1) -> None:
        from aliquot.cli.terminal import say

        text = error.strerror or str(error)
        is_whole = error.filename is None and text.endswith((".", "?"))  # As the controller's are.
        with self._turn:
            self.code = max(self.code, code)
            if not self._is_silent:
                self._tally.erase()
                say(text if is_whole else f"{path!r}: {text}{'' if text.endswith('?') else '.'}")

    @contextmanager
    def trying(self, path: str, code: int = 1) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            raise
        except OSError as error:
            self.fail(path, error, code)

    def sweep(
        self,
        operand: Operand,
        top: Item,
        visitor: Visitor[T],
        take: Callable[[list[T]], object] | None = None,
    ) -> None:
        """What the visitor gives is written, unless `take` wants it."""
        sweep = Sweep(top, visitor, self._threads or operand.threads)
        deliver: Callable[[list[Any]], object] = take or self.write
        before = self._tally.count
        with closing(sweep.batches()) as batches, self._stopping():
            for batch in batches:
                failures = [each for each in batch if type(each) is Failure]
                deliver(
                    [each for each in batch if type(each) is not Failure] if failures else batch
                )
                for failure in failures:
                    self.fail(failure.path, failure.error)
                    if is_about_store(failure.error):
                        return
                self._tally.show(before + sweep.visited)

    def change(self, operands: Sequence[Operand], plan: Callable[[Operand], Work | None]) -> None:
        """Single files first, side by side, since a shell may name thousands. Then folders."""

        def begin(operand: Operand, sweeps: bool) -> bool:
            """Whether it is a folder that is still to be done."""
            with self.trying(operand.text):
                if work := plan(operand):
                    top, visitor = work
                    if not top.is_folder:
                        visitor.visit(top, lambda line: self.write([line]))
                    elif sweeps:
                        self.sweep(operand, top, visitor)
                    else:
                        return True
            return False

        if len(operands) > 1:
            from concurrent.futures import ThreadPoolExecutor

            threads = self._threads or min(each.threads for each in operands)
            with ThreadPoolExecutor(threads) as pool, self._stopping():
                are_left = list(pool.map(lambda each: begin(each, sweeps=False), operands))
            operands = [each for each, is_left in zip(operands, are_left, strict=True) if is_left]
        for operand in operands:
            begin(operand, sweeps=True)

    @contextmanager
    def _stopping(self) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            self.stopped.set()
            raise
