"""One member's use over time, in a fixed amount of room."""

import math
from collections.abc import Iterable
from typing import Self

import numpy as np

from aliquot.db.series_store import Figures, SeriesRecord

FIRST_STEP = 2
MOST_POINTS = 160


class Track:
    """When it is full, neighbouring points are joined, and the step doubles."""

    def __init__(self, start: float) -> None:
        self.start = self.measured_at = start
        self._step = FIRST_STEP
        shape = MOST_POINTS, len(Figures._fields)
        self._sums, self._seconds = np.zeros(shape), np.zeros(shape, np.float32)
        self._peaks = np.full(shape[1], np.nan)

    @classmethod
    def resumed(cls, stored: SeriesRecord) -> Self:
        self, means = cls(stored.start), np.array(stored.means, float)
        self._step, self.measured_at = stored.step, stored.measured_at
        self._sums[: len(means)] = np.nan_to_num(means) * stored.step
        self._seconds[: len(means)] = ~np.isnan(means) * stored.step
        self._peaks = np.array(stored.peaks, float)
        return self

    def add(self, figures: Figures, since: float, until: float) -> None:
        """They were measured at `until`, and speak for the time since."""
        since, until = max(since - self.start, 0), until - self.start
        if until <= since:
            return  # The clock was set back.
        while until > self._step * MOST_POINTS:
            self._coarsen()
        values = np.array(figures, float)
        is_known = ~np.isnan(values)
        known = np.where(is_known, values, 0)
        for slot in range(int(since // self._step), math.ceil(until / self._step)):
            seconds = min(until, (slot + 1) * self._step) - max(since, slot * self._step)
            self._sums[slot] += known * seconds
            self._seconds[slot] += is_known * seconds
        self._peaks = np.fmax(self._peaks, values)
        self.measured_at = max(self.measured_at, self.start + until)

    def record(self) -> SeriesRecord:
        count = max(1, math.ceil((self.measured_at - self.start) / self._step))
        with np.errstate(invalid="ignore"):  # No seconds give NaN, which is not known.
            means = self._sums[:count] / self._seconds[:count]
        points, peaks = list(map(_figures, means.tolist())), _figures(self._peaks.tolist())
        return SeriesRecord(self.start, self._step, points, peaks, self.measured_at)

    def _coarsen(self) -> None:
        self._step *= 2
        for table in (self._sums, self._seconds):
            table[: MOST_POINTS // 2] = table[0::2] + table[1::2]
            table[MOST_POINTS // 2 :] = 0


def _figures(values: Iterable[float]) -> Figures:
    digits = 3, None, 3, None
    pairs = zip(values, digits, strict=True)
    return Figures(*(None if math.isnan(value) else round(value, n) for value, n in pairs))
