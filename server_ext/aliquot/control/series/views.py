"""Use over time, and the timeline, as the API shows them."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from aliquot.control.series.advice import advise
from aliquot.control.series.figures import held
from aliquot.control.series.recorder import KEPT_BY_STEP, Recorder
from aliquot.control.series.track import FIRST_STEP
from aliquot.control.views import as_time
from aliquot.db import ledger
from aliquot.db.connecting import Location, Row, snapshot
from aliquot.db.records import MemberRecord, SessionRecord
from aliquot.db.series_store import Figures, MemberKey, SeriesRecord, cluster_use
from aliquot.db.timeline import holders
from aliquot.model import series_views as views
from aliquot.model.quantities import WHOLE

LONGEST_PERIOD = max(KEPT_BY_STEP.values())
_MOST_POINTS = 360
_SETTLING = 12
"""By this many seconds ago, every member that can be measured has been."""


def session_series(
    recorder: Recorder, record: SessionRecord, *, with_advice: bool
) -> views.SessionSeries:
    found = [recorder.series(MemberKey(record.id, record.attempt, m.host)) for m in record.members]
    return views.SessionSeries(
        attempt=record.attempt,
        members=list(map(_member_series, record.members, found)),
        advice=advise(record, found) if with_advice else None,
    )


def _member_series(member: MemberRecord, series: SeriesRecord | None) -> views.MemberSeries:
    series = series or SeriesRecord(0, FIRST_STEP, [], Figures(), 0)
    return views.MemberSeries(
        host=member.host,
        node=member.node,
        simulated=member.simulated,
        held=views.AmountsView(**_rounded(held(member.grant))),
        peak=views.AmountsView(**_rounded(series.peaks)),
        step=series.step,
        points=[
            views.UsePoint(time=as_time(series.start + index * series.step), **_rounded(means))
            for index, means in enumerate(series.means)
        ],
    )


def cluster_series(location: Location, period: int) -> views.ClusterSeries:
    """Blocks, and may run on any thread. What was granted comes from the grants themselves."""
    stored_step = min(step for step, kept in KEPT_BY_STEP.items() if kept >= period)
    step = stored_step * math.ceil(period / stored_step / _MOST_POINTS)
    now = time.time()
    starts = range(int(now - period) // step * step, math.ceil(now), step)
    used: dict[int, Figures] = defaultdict(Figures)
    with snapshot(location) as connection:
        granted = _granted(ledger.tenures(connection, starts.start, now, None), starts, now)
        for start, figures in cluster_use(connection, stored_step, starts.start).items():
            used[start // step * step] = used[start // step * step].plus(figures)

    points = []
    for start, amounts in zip(starts, granted, strict=True):
        seconds = min(step, now - start)
        # A step of which much is yet to be measured would look like a fall in use.
        is_settled = start + step < now - _SETTLING or seconds > 10 * _SETTLING
        points.append(
            views.ClusterPoint(
                time=as_time(start),
                granted=views.AmountsView(**_rounded(amounts.times(1 / seconds))),
                used=views.AmountsView(
                    **_rounded(used[start].times(1 / seconds) if is_settled else Figures())
                ),
            )
        )
    return views.ClusterSeries(step=step, points=points)


def _granted(tenures: Iterator[ledger.Tenure], starts: range, now: float) -> list[Figures]:
    """For each step: the amounts, each multiplied by the seconds for which it was held."""
    edges = np.array([*starts, now])
    sums = np.zeros((len(starts), len(Figures._fields)))
    for tenure in tenures:
        seconds = np.diff(edges.clip(tenure.start, tenure.end or now))
        amounts = tenure.cpu / WHOLE, tenure.memory, tenure.gpu / WHOLE, tenure.gpu_memory
        sums += np.outer(seconds, amounts)
    return [Figures(*row) for row in sums.tolist()]


def timeline(
    location: Location, period: int, search: str, offset: int, limit: int
) -> views.Timeline:
    """Blocks, and may run on any thread."""
    now = time.time()
    with snapshot(location) as connection:
        total, rows = holders(connection, now - period, search, offset, limit)
    return views.Timeline(
        since=as_time(now - period),
        until=as_time(now),
        total=total,
        sessions=[
            views.TimelineRow(
                **row | {"created_at": as_time(row["created_at"])}, spans=_spans(row["members"])
            )
            for row in rows
        ],
    )


def _spans(members: Sequence[Row]) -> list[views.SpanView]:
    attempts = (list(group) for _, group in groupby(members, lambda member: member["attempt"]))
    return [
        views.SpanView(
            attempt=each[0]["attempt"],
            start=as_time(each[0]["granted_at"]),
            end=each[0]["released_at"] and as_time(each[0]["released_at"]),
            nodes=list(dict.fromkeys(member["node"] for member in each)),
            gpu=sum(share["amount"] for m in each for share in m["grant"]["shares"]) / WHOLE,
        )
        for each in attempts
    ]


def _rounded(figures: Figures) -> dict[str, Any]:
    return {
        name: None if value is None else round(value, None if "memory" in name else 3)
        for name, value in figures._asdict().items()
    }
