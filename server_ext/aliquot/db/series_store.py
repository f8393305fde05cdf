"""Measured use over time, in the database."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import sqlalchemy as sa

from aliquot.db import tables
from aliquot.db.database import Database

_members, _cluster = tables.member_series.c, tables.cluster_series.c


class Figures(NamedTuple):
    """CPUs, bytes, GPUs and bytes. None is not known."""

    cpu: float | None = None
    memory: float | None = None
    gpu: float | None = None
    gpu_memory: float | None = None

    def plus(self, other: "Figures") -> "Figures":
        """What only one of them knows counts."""
        pairs = zip(self, other, strict=True)
        return Figures(*(b if a is None else a + (b or 0) for a, b in pairs))

    def times(self, factor: float) -> "Figures":
        return Figures(*(None if each is None else each * factor for each in self))


class MemberKey(NamedTuple):
    session_id: str
    attempt: int
    host: str


@dataclass(frozen=True)
class SeriesRecord:
    start: float
    step: int
    means: list[Figures]
    """One for each step, up to the last that was measured."""
    peaks: Figures
    measured_at: float


class Slot(NamedTuple):
    step: int
    start: int


class SeriesStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def member(self, key: MemberKey) -> SeriesRecord | None:
        for row in self._database.rows(sa.select(tables.member_series).where(_is(key))):
            means = [Figures(*each) for each in row["means"]]
            peaks = Figures(*row["peaks"])
            return SeriesRecord(row["start"], row["step"], means, peaks, row["measured_at"])
        return None

    def save(
        self, members: Iterable[tuple[MemberKey, SeriesRecord]], more: Mapping[Slot, Figures]
    ) -> None:
        """Replace those members' series, and add `more` to the cluster's."""
        with self._database.transaction(flushed_later=True) as connection:
            for key, series in members:
                connection.execute(sa.delete(tables.member_series).where(_is(key)))
                connection.execute(sa.insert(tables.member_series), key._asdict() | vars(series))
            for slot, figures in more.items():
                row = (_cluster.step == slot.step) & (_cluster.start == slot.start)
                delete = sa.delete(tables.cluster_series).where(row).returning(*_FIGURES)
                total = Figures(*connection.execute(delete).first() or ()).plus(figures)
                connection.execute(
                    sa.insert(tables.cluster_series), slot._asdict() | total._asdict()
                )

    def prune(self, before: float, most_members: int, slots_before: Mapping[int, float]) -> None:
        """`slots_before` is by step."""
        latest = sa.select(_members.measured_at).order_by(_members.measured_at.desc())
        with self._database.transaction() as connection:
            first_too_many = connection.scalar(latest.offset(most_members).limit(1)) or 0
            is_old = _members.measured_at <= max(before, first_too_many)
            connection.execute(sa.delete(tables.member_series).where(is_old))
            for step, time in slots_before.items():
                is_old = (_cluster.step == step) & (_cluster.start < time)
                connection.execute(sa.delete(tables.cluster_series).where(is_old))


_FIGURES = [_cluster[name] for name in Figures._fields]


def cluster_use(connection: sa.Connection, step: int, since: int) -> dict[int, Figures]:
    """By each slot's start: the amounts, each multiplied by the seconds for which it was used."""
    query = sa.select(_cluster.start, *_FIGURES)
    rows = connection.execute(query.where(_cluster.step == step, _cluster.start >= since))
    return {start: Figures(*figures) for start, *figures in rows}


def _is(key: MemberKey) -> sa.ColumnElement[bool]:
    return sa.and_(*(_members[name] == value for name, value in key._asdict().items()))
