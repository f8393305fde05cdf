"""What to ask for next time, when a session has used far less than it held."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from aliquot.db.records import SessionRecord
from aliquot.db.series_store import SeriesRecord
from aliquot.model.quantities import WHOLE, GiB, MiB, format_size, format_thousandths
from aliquot.model.resources import Grant
from aliquot.model.series_views import Advice
from aliquot.model.states import State

_TELLING_ONCE_ENDED, _TELLING_WHILE_RUNNING = 30, 600
"""Seconds of measurements. One that still runs may only be loading its data."""
_HEADROOM = 1.5
"""A spike between two samples is not seen, and too little memory ends a session."""
_SHARES = 100, 250, 500


class _Cut(NamedTuple):
    finding: str
    option: str
    value: str


def advise(record: SessionRecord, measured: Sequence[SeriesRecord | None]) -> Advice | None:
    """`measured` has each member's series. They are of one size, so the hungriest decides."""
    series = [each for each in measured if each]
    # One that failed may not have got as far as its real work.
    if not series or None in measured or record.state is State.FAILED or record.spec.layout.roles:
        return None
    telling = _TELLING_ONCE_ENDED if record.state.ended else _TELLING_WHILE_RUNNING
    if not all(_is_telling(each, record, telling) for each in series):
        return None
    grant = record.members[0].grant
    cuts = [*_gpu(record, grant, series), *_cpu(grant, series), *_memory(grant, series)]
    if not cuts:
        return None
    subject = "Each member" if series[1:] else "It"
    subject += "" if record.state.ended else " has so far"
    *others, last = (cut.finding for cut in cuts)
    findings = f"{', '.join(others)} and {last}" if others else last
    flags = " ".join(f"--{cut.option.replace('_', '-')} {cut.value}" for cut in cuts)
    return Advice(
        message=f"{subject} used {findings}. Next time, ask for `{flags}`.",
        options={cut.option: cut.value for cut in cuts},
    )


def _is_telling(series: SeriesRecord, record: SessionRecord, least: int) -> bool:
    """Its peak may have come while the controller was down."""
    seconds = series.step * sum(point.memory is not None for point in series.means)
    return seconds >= max(least, 0.5 * ((record.ended_at or series.measured_at) - series.start))


def _gpu(record: SessionRecord, grant: Grant, series: Sequence[SeriesRecord]) -> Iterator[_Cut]:
    peak, asked = _peak(series, "gpu_memory"), record.spec.resources
    held = sum(share.memory or 0 for share in grant.shares)
    if peak is None or not held:
        return
    if not peak and not asked.gpu_model:
        yield _Cut("no GPU", "gpu_memory" if asked.gpu_memory else "gpu", "0")
        return
    # A share's compute is not capped, but a busy neighbour would slow it.
    busy = _usual(series, "gpu")
    if busy is None:
        return
    needed = max(peak * _HEADROOM / held * grant.gpu, busy * WHOLE)
    shares = _SHARES if all(share.gpu.divisible for share in grant.shares) else ()
    enough = next((each for each in shares if each >= needed), math.ceil(needed / WHOLE) * WHOLE)
    if 0 < enough <= grant.gpu / 2:
        finding = f"at most {format_size(int(peak))} of its {format_size(held)} of GPU memory"
        if asked.gpu_memory:
            yield _Cut(finding, "gpu_memory", f"{math.ceil(held * enough / grant.gpu / GiB)}GiB")
        else:
            yield _Cut(finding, "gpu", format_thousandths(enough))


def _cpu(grant: Grant, series: Sequence[SeriesRecord]) -> Iterator[_Cut]:
    if (usual := _usual(series, "cpu")) is not None:
        enough = max(1, math.ceil(usual * _HEADROOM))
        if enough * WHOLE <= grant.cpu / 2:
            finding = f"about {round(usual, 1):g} of its {format_thousandths(grant.cpu)} CPUs"
            yield _Cut(finding, "cpu", str(enough))


def _memory(grant: Grant, series: Sequence[SeriesRecord]) -> Iterator[_Cut]:
    if (peak := _peak(series, "memory")) is not None:
        needed = peak * _HEADROOM
        enough = 512 * MiB if needed <= 512 * MiB else math.ceil(needed / GiB) * GiB
        if enough <= grant.memory / 2:
            finding = (
                f"at most {format_size(int(peak))} of its {format_size(grant.memory)} of memory"
            )
            yield _Cut(finding, "memory", format_size(enough).replace(" ", ""))


def _peak(series: Sequence[SeriesRecord], figure: str) -> float | None:
    """Not known if any member has a point that was measured and lacks this figure."""
    points = (point for each in series for point in each.means if point.memory is not None)
    if any(getattr(point, figure) is None for point in points):
        return None
    return float(max(getattr(each.peaks, figure) for each in series))


def _usual(series: Sequence[SeriesRecord], figure: str) -> float | None:
    """What no member was above for more than a tenth of its time."""
    tops = []
    for each in series:
        known = sorted(value for p in each.means if (value := getattr(p, figure)) is not None)
        if not known:
            return None
        tops.append(known[len(known) * 9 // 10])
    return float(max(tops))
