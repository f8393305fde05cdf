"""Sessions in the database. Each write is one transaction, with its line of history."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import sqlalchemy as sa
from pydantic import TypeAdapter, ValidationError

from aliquot.db import tables
from aliquot.db.connecting import damaged
from aliquot.db.database import Database
from aliquot.db.records import GrantRecord, HistoryRecord, SessionRecord
from aliquot.model.config import NodeConfig
from aliquot.model.states import State

_RECORD = TypeAdapter(SessionRecord)
_HISTORY = TypeAdapter(list[HistoryRecord])
_GRANTS = TypeAdapter(list[GrantRecord])
_UNFINISHED = [state for state in State if not state.ended]

_sessions, _members, _history = tables.sessions.c, tables.members.c, tables.history.c

# Every session runs these, and building one costs more than running it.
_OF_ATTEMPT = (_members.session_id == sa.bindparam("of")) & (
    _members.attempt == sa.bindparam("nth")
)
_BY_KEY = sa.select(tables.sessions).where(
    _sessions.owner == sa.bindparam("of"), _sessions.idempotency_key == sa.bindparam("key")
)
_ADD_SESSION = sa.insert(tables.sessions).returning(_sessions.arrival)
_CHANGE_SESSION = sa.update(tables.sessions).where(_sessions.id == sa.bindparam("of"))
_ADD_MEMBERS = sa.insert(tables.members)
_CHANGE_MEMBERS = sa.update(tables.members).where(_OF_ATTEMPT)
_REMOVE_MEMBERS = sa.delete(tables.members).where(_OF_ATTEMPT)
_ADD_HISTORY = sa.insert(tables.history).returning(_history.id)


class Store:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.transaction, self._rows = database.transaction, database.rows

    def installation(self) -> str:
        return str(self._rows(sa.select(tables.installation))[0]["id"])

    def add(self, record: SessionRecord) -> tuple[SessionRecord, HistoryRecord]:
        row = _RECORD.dump_python(record, mode="json", exclude={"members", "arrival"})
        row |= {"name": record.spec.name, "project": record.spec.project}
        row["array_id"] = record.spec.array and record.spec.array.id
        with self.transaction() as connection:
            record = replace(record, arrival=connection.execute(_ADD_SESSION, row).scalar_one())
            return record, _log(connection, record, "submitted", record.created_at)

    def save(
        self, before: SessionRecord, after: SessionRecord, event: str, now: float
    ) -> HistoryRecord:
        same = {"spec"} if after.spec is before.spec else set()
        row = _RECORD.dump_python(after, mode="json", exclude={"arrival", "id", *same})
        row |= {} if same else {"name": after.spec.name}
        members = row.pop("members")
        of_attempt = {"of": after.id, "nth": before.attempt}
        with self.transaction() as connection:
            connection.execute(_CHANGE_SESSION, row | {"of": after.id})
            if members and after.members != before.members:
                shared = {"session_id": after.id, "attempt": after.attempt}
                shared["granted_at"] = row["started_at"]
                rows = [member | shared | {"rank": rank} for rank, member in enumerate(members)]
                connection.execute(_REMOVE_MEMBERS, of_attempt)
                connection.execute(_ADD_MEMBERS, rows)
            if before.state.holds_grant and not after.state.holds_grant:
                released = {"released_at": before.ended_at or now}
                connection.execute(_CHANGE_MEMBERS, of_attempt | released)
            return _log(connection, after, event, now)

    def get(self, session_id: str) -> SessionRecord | None:
        return next(iter(self._select(_sessions.id == session_id)), None)

    def by_idempotency_key(self, owner: str, key: str) -> list[SessionRecord]:
        """A session, or an array's, of which only the first has the key."""
        found = self._records(self._rows(_BY_KEY, {"of": owner, "key": key}))
        return self.in_array(found[0].spec.array.id) if found and found[0].spec.array else found

    def latest_named(self, name: str, owner: str | None) -> SessionRecord | None:
        return next(iter(self._select((_sessions.name == name) & _of(owner), limit=1)), None)

    def with_id_prefix(self, prefix: str, owner: str | None, limit: int) -> list[SessionRecord]:
        return self._select(_sessions.id.startswith(prefix, autoescape=True) & _of(owner), limit)

    def unfinished(self) -> list[SessionRecord]:
        return self._select(_sessions.state.in_(_UNFINISHED))

    def with_open_runs(self) -> list[SessionRecord]:
        return self._select(_sessions.mlflow["is_open"].as_boolean())

    def in_array(self, array_id: str) -> list[SessionRecord]:
        return self._select(_sessions.array_id == array_id) if array_id.isalnum() else []

    def latest(self, limit: int) -> list[SessionRecord]:
        return self._select(sa.true(), limit)

    def grants_since(self, time: float) -> list[GrantRecord]:
        """Those that were held at any moment since."""
        columns = _members.node, _members.grant, _members.granted_at, _members.released_at
        query = sa.select(_sessions.project, _sessions.owner, *columns).join_from(
            tables.members, tables.sessions
        )
        was_held = _members.released_at.is_(None) | (_members.released_at > time)
        return _GRANTS.validate_python(self._rows(query.where(was_held)))

    def drains(self) -> dict[str, str | None]:
        """Each drained node, with the reason that was given."""
        return {row["node"]: row["reason"] for row in self._rows(sa.select(tables.drains))}

    def drain(self, node: str, reason: str | None, now: float) -> None:
        with self.transaction() as connection:
            self.resume(node)
            connection.execute(
                sa.insert(tables.drains), {"node": node, "reason": reason, "since": now}
            )

    def resume(self, node: str) -> None:
        with self.transaction() as connection:
            connection.execute(sa.delete(tables.drains).where(tables.drains.c.node == node))

    def added_nodes(self) -> dict[str, NodeConfig]:
        rows = self._rows(sa.select(tables.added_nodes).order_by(tables.added_nodes.c.name))
        return {row["name"]: NodeConfig.model_validate(row["config"]) for row in rows}

    def add_node(self, name: str, config: NodeConfig) -> None:
        row = {"name": name, "config": config.model_dump(mode="json", exclude_defaults=True)}
        with self.transaction() as connection:
            self.remove_node(name)
            connection.execute(sa.insert(tables.added_nodes), row)

    def remove_node(self, name: str) -> None:
        with self.transaction() as connection:
            added = tables.added_nodes
            connection.execute(sa.delete(added).where(added.c.name == name))

    def last_ended(self, owner: str | None, limit: int) -> list[SessionRecord]:
        is_ended = _sessions.ended_at.is_not(None) & _sessions.state.not_in(_UNFINISHED)
        return self._select(is_ended & _of(owner), limit, newest_by=_sessions.ended_at)

    def attempt_of(self, record: SessionRecord, attempt: int) -> SessionRecord:
        """The record with the members of an earlier attempt."""
        row = self._rows(sa.select(tables.sessions).where(_sessions.id == record.id))[0]
        return self._records([row | {"attempt": attempt}])[0]

    def history(
        self, *, after: int = 0, session_id: str | None = None, limit: int | None = None
    ) -> list[HistoryRecord]:
        query = sa.select(tables.history).where(_history.id > after).order_by(_history.id)
        if session_id:
            query = query.where(_history.session_id == session_id)
        return _HISTORY.validate_python(self._rows(query.limit(limit)))

    def last_history_id(self) -> int:
        return int(self._rows(sa.select(sa.func.max(_history.id).label("id")))[0]["id"] or 0)

    def _select(
        self,
        condition: sa.ColumnElement[bool],
        limit: int | None = None,
        newest_by: sa.ColumnElement[Any] = _sessions.arrival,
    ) -> list[SessionRecord]:
        """The newest `limit` that match, in order of arrival."""
        query = sa.select(tables.sessions).where(condition).order_by(newest_by.desc()).limit(limit)
        return sorted(self._records(self._rows(query)), key=lambda record: record.arrival)

    def _records(self, rows: Sequence[dict[str, Any]]) -> list[SessionRecord]:
        members: dict[tuple[str, int], list[dict[str, Any]]] = {}
        for start in range(0, len(rows), 500):  # A statement takes only so many parameters.
            ids = [row["id"] for row in rows[start : start + 500]]
            query = sa.select(tables.members).where(_members.session_id.in_(ids))
            for member in self._rows(query.order_by(_members.rank)):
                members.setdefault((member["session_id"], member["attempt"]), []).append(member)
        return [self._record(row, members.get((row["id"], row["attempt"]), [])) for row in rows]

    def _record(self, row: dict[str, Any], members: list[dict[str, Any]]) -> SessionRecord:
        try:
            return _RECORD.validate_python(row | {"members": members})
        except ValidationError as error:
            cause = f"the session {row['id']} cannot be read"
            raise damaged(self.database.location, cause) from error


def _of(owner: str | None) -> sa.ColumnElement[bool]:
    return sa.true() if owner is None else _sessions.owner == owner


def _log(connection: sa.Connection, record: SessionRecord, event: str, now: float) -> HistoryRecord:
    row: dict[str, Any] = {
        "session_id": record.id,
        "time": now,
        "event": event,
        "attempt": record.attempt,
        "state": record.state,
        "reason": record.reason,
        "message": record.message,
    }
    return HistoryRecord(id=connection.execute(_ADD_HISTORY, row).scalar_one(), **row)
