"""Usage and cost, by month, project, user and pool."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal

from aliquot.db import ledger
from aliquot.db.connecting import Location, snapshot
from aliquot.db.ledger import Measured, Tenure, Whose, month_of
from aliquot.model.quantities import WHOLE, GiB
from aliquot.model.team_requests import Grouping
from aliquot.model.team_views import UsageRow

_HOUR = 3600
_GROUPINGS: tuple[Grouping, ...] = "month", "project", "user", "pool"


@dataclass
class _Sums:
    sessions: set[str] = field(default_factory=set)
    gpu: float = 0
    cpu: float = 0
    memory: float = 0
    cost: Decimal | None = None
    measured: Measured = field(default_factory=Measured)

    def add(self, tenure: Tenure, hours: float) -> None:
        amounts = tenure.gpu / WHOLE, tenure.cpu / WHOLE, tenure.memory / GiB
        gpu, cpu, memory = (amount * hours for amount in amounts)
        self.sessions.add(tenure.whose.session)
        self.gpu, self.cpu, self.memory = self.gpu + gpu, self.cpu + cpu, self.memory + memory
        if prices := tenure.prices:
            parts = prices.gpu * Decimal(gpu), prices.cpu * Decimal(cpu)
            self.cost = sum(parts, prices.memory_gib * Decimal(memory)) + (self.cost or 0)


def report(
    location: Location,
    since: str | None,
    until: str | None,
    by: Collection[Grouping],
    is_wanted: Callable[[Whose], bool],
    session: str | None = None,
) -> list[UsageRow]:
    """Blocks, and may run on any thread. Both months are included."""
    now = time.time()
    start, end = _bounds(since)[0] if since else 0, _bounds(until)[1] if until else math.inf
    groups: dict[tuple[object, ...], _Sums] = defaultdict(_Sums)
    with snapshot(location) as connection:
        measured = ledger.measurements(connection, since or "", session)
        for tenure in ledger.tenures(connection, start, min(end, now), session):
            whose, currency = tenure.whose, tenure.prices and tenure.prices.currency
            period = max(tenure.start, start), min(tenure.end or now, end)
            for month, seconds in _by_month(*period) if is_wanted(whose) else ():
                values = zip(
                    _GROUPINGS, (month, whose.project, whose.user, whose.pool), strict=True
                )
                names = (value if name in by else None for name, value in values)
                sums = groups[*names, currency, tenure.simulated]
                sums.add(tenure, seconds / _HOUR)
                if not tenure.simulated:
                    sums.measured = sums.measured.plus(
                        measured.pop((whose.session, month), Measured())
                    )
    return [_row(key, groups[key]) for key in sorted(groups, key=lambda key: [*map(str, key)])]


def of_session(location: Location, session: str) -> list[UsageRow]:
    """Over all its attempts. Blocks."""
    return report(location, None, None, (), lambda _whose: True, session)


def _row(key: tuple[object, ...], sums: _Sums) -> UsageRow:
    gpu_seconds, busy_seconds, joules = sums.measured
    figures = {
        "gpu_hours": sums.gpu,
        "gpu_hours_measured": min(sums.gpu, gpu_seconds / _HOUR),
        "gpu_hours_used": busy_seconds / _HOUR if gpu_seconds else None,
        "cpu_hours": sums.cpu,
        "memory_gib_hours": sums.memory,
        "energy_kwh": joules / _HOUR / 1000 if joules else None,
        "cost": None if sums.cost is None else float(sums.cost),
    }
    return UsageRow.model_validate(
        dict(zip((*_GROUPINGS, "currency", "simulated"), key, strict=True))
        | {name: None if figure is None else round(figure, 6) for name, figure in figures.items()}
        | {"sessions": len(sums.sessions)}
    )


def _bounds(month: str) -> tuple[float, float]:
    year, number = map(int, month.split("-"))
    following = datetime(year + number // 12, number % 12 + 1, 1, tzinfo=UTC)
    return datetime(year, number, 1, tzinfo=UTC).timestamp(), following.timestamp()


def _by_month(start: float, end: float) -> Iterator[tuple[str, float]]:
    while True:
        # By whole seconds, since a date would round a moment before midnight up.
        month = month_of(math.floor(start))
        cut = min(end, _bounds(month)[1])
        yield month, max(0, cut - start)
        if (start := cut) >= end:
            return
