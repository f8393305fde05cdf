"""Removing old history and audit entries, a batch at a time."""

from collections.abc import Sequence

import sqlalchemy as sa

from aliquot.db import tables
from aliquot.db.connecting import Row
from aliquot.db.database import Database
from aliquot.model.states import State

_ENDED = [state for state in State if state.ended]

_sessions, _members, _audit = tables.sessions.c, tables.members.c, tables.audit.c


def ended_before(database: Database, time: float, limit: int) -> list[str]:
    """The ids of sessions that still have their logs and history."""
    is_due = _sessions.pruned_at.is_(None) & (_sessions.ended_at < time)
    query = sa.select(_sessions.id).where(is_due, _sessions.state.in_(_ENDED))
    return [row["id"] for row in database.rows(query.order_by(_sessions.ended_at).limit(limit))]


def members_of(database: Database, session_ids: Sequence[str]) -> list[Row]:
    """Of all their attempts."""
    columns = _members.session_id, _members.attempt, _members.host, _members.node, _members.engine
    return database.rows(sa.select(*columns).where(_members.session_id.in_(session_ids)))


def remove_history(database: Database, session_ids: Sequence[str], now: float) -> None:
    history = tables.history
    with database.transaction() as connection:
        connection.execute(sa.delete(history).where(history.c.session_id.in_(session_ids)))
        pruned = sa.update(tables.sessions).where(_sessions.id.in_(session_ids))
        connection.execute(pruned, {"pruned_at": now})


def remove_audit_entries(database: Database, before: float, limit: int) -> int:
    """Returns how many."""
    oldest = sa.select(_audit.id).where(_audit.time < before).limit(limit)
    with database.transaction() as connection:
        return connection.execute(sa.delete(tables.audit).where(_audit.id.in_(oldest))).rowcount
