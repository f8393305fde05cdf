"""What was granted and what was measured, as accounting reads it."""

import operator
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

import sqlalchemy as sa

from aliquot.db import tables
from aliquot.db.database import Database
from aliquot.model.config import Prices

_sessions, _members, _measurements = tables.sessions.c, tables.members.c, tables.measurements.c
_WHOSE = _sessions.id, _sessions.project, _sessions.owner, _sessions.spec["pool"].as_string()


class Measured(NamedTuple):
    gpu_seconds: float = 0
    """Of what was granted, the part in which use could be measured."""
    busy_seconds: float = 0
    joules: float = 0

    def plus(self, other: "Measured") -> "Measured":
        return Measured(*map(operator.add, self, other))


class Whose(NamedTuple):
    session: str
    project: str
    user: str
    pool: str


@dataclass(frozen=True)
class Tenure:
    """One member's grant."""

    whose: Whose
    simulated: bool
    gpu: int
    gpu_memory: int
    cpu: int
    memory: int
    prices: Prices | None
    start: float
    end: float | None


def month_of(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).strftime("%Y-%m")


def add_measurements(database: Database, more: Mapping[tuple[str, str], Measured]) -> None:
    """By session and month."""

    with database.transaction() as connection:
        for (session_id, month), measured in more.items():
            row = (_measurements.session_id == session_id) & (_measurements.month == month)
            sums = {name: _measurements[name] + each for name, each in measured._asdict().items()}
            update = sa.update(tables.measurements).where(row).values(sums)
            if not connection.execute(update).rowcount:
                key = {"session_id": session_id, "month": month}
                connection.execute(sa.insert(tables.measurements), key | measured._asdict())


def tenures(
    connection: sa.Connection, start: float, end: float, session: str | None
) -> Iterator[Tenure]:
    """Those that overlap a period; of one session, or of all."""
    columns = _members.simulated, _members.grant, _members.prices
    query = (
        sa.select(*_WHOSE, *columns, _members.granted_at, _members.released_at)
        .join_from(tables.members, tables.sessions)
        .where(_members.granted_at < end)
        .where(_members.released_at.is_(None) | (_members.released_at > start))
        .where(_members.session_id == session if session else sa.true())
    )
    rows = connection.execute(query.execution_options(yield_per=1000))
    for *whose, simulated, grant, prices, granted_at, released_at in rows:
        yield Tenure(
            Whose(*whose),
            simulated,
            sum(share["amount"] for share in grant["shares"]),
            sum(share["memory"] or 0 for share in grant["shares"]),
            sum(amount for _, amount in grant["reserved_cpus"]),
            sum(amount for _, amount in grant["reserved_memory"]),
            prices and Prices.model_validate(prices),
            granted_at,
            released_at,
        )


def measurements(
    connection: sa.Connection, since: str, session: str | None = None
) -> dict[tuple[str, str], Measured]:
    """By session and month, from that month on."""
    query = sa.select(tables.measurements).where(_measurements.month >= since)
    query = query.where(_measurements.session_id == session if session else sa.true())
    return {(row[0], row[1]): Measured(*row[2:]) for row in connection.execute(query)}
