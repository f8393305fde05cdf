"""A kernel's standard output and error."""

from __future__ import annotations

from ipykernel.iostream import OutStream


class Stream(OutStream):
    """ipykernel flushes four times for each cell, and each time waits for another thread.

    At its exit that thread may have gone, and then the wait takes ten seconds.
    """

    _has_text = True

    def write(self, string: str) -> int | None:  # type: ignore[override]
        try:
            return super().write(string)
        finally:
            self._has_text = True

    def flush(self) -> None:
        if self._has_text:
            self._has_text = False
            super().flush()  # type: ignore[no-untyped-call]
