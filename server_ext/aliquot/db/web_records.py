"""What is stored about apps and services."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import sqlalchemy as sa
from pydantic import TypeAdapter

from aliquot.db.database import Database


@dataclass(frozen=True)
class AppRecord:
    id: str
    session_id: str
    member: str
    template: str | None
    parameters: dict[str, str]
    port: int | None
    """For a template, where it was last started."""
    created_at: float
    shared_with: tuple[str, ...] = ()


@dataclass(frozen=True)
class Revision:
    number: int
    request: dict[str, Any]
    """A `ServiceRequest`, less its secrets and its caller's variables."""
    has_served: bool = False


@dataclass(frozen=True)
class ServiceRecord:
    id: str
    owner: str
    name: str
    replicas: int
    current: Revision
    created_at: float
    updated_at: float
    fallback: Revision | None = None
    """The last that served, until `current` has too."""
    last_number: int = 1
    problem: str | None = None
    """Why revision `last_number` was given up."""
    idempotency_key: str | None = None
    shared_with: tuple[str, ...] = ()

    @property
    def full_name(self) -> str:
        return f"{self.owner}+{self.name}"

    @property
    def revisions(self) -> tuple[Revision, ...]:
        return (self.current, self.fallback) if self.fallback else (self.current,)


RecordT = TypeVar("RecordT", AppRecord, ServiceRecord)


class Records(Generic[RecordT]):
    """A small table that is kept whole in memory. A change is committed before it shows."""

    def __init__(self, database: Database, table: sa.Table, kind: type[RecordT]) -> None:
        self._database, self._table = database, table
        self._adapter: TypeAdapter[RecordT] = TypeAdapter(kind)
        rows = database.rows(sa.select(table).order_by(table.c.created_at))
        self.all: dict[str, RecordT] = {
            row["id"]: self._adapter.validate_python(row) for row in rows
        }

    def save(self, record: RecordT) -> RecordT:
        self._database.save(self._table.c.id, self._adapter.dump_python(record, mode="json"))
        self.all[record.id] = record
        return record

    def remove(self, record_id: str) -> None:
        with self._database.transaction() as connection:
            connection.execute(sa.delete(self._table).where(self._table.c.id == record_id))
        self.all.pop(record_id, None)
