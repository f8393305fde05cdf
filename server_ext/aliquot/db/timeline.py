"""Which sessions held grants when."""

from collections import defaultdict
from typing import Any

import sqlalchemy as sa

from aliquot.db import tables
from aliquot.db.connecting import Row

_sessions, _members = tables.sessions.c, tables.members.c


def holders(
    connection: sa.Connection, since: float, search: str, offset: int, limit: int
) -> tuple[int, list[Row]]:
    """How many have held a grant since then, and some of them with the `members` of all their
    attempts. Those that hold one still come first, and then the latest."""
    was_held = _members.released_at.is_(None) | (_members.released_at > since)
    searched = _sessions.name, _sessions.owner, _sessions.project
    is_wanted = _sessions.id.in_(sa.select(_members.session_id).where(was_held)) & sa.or_(
        *(column.icontains(search, autoescape=True) for column in searched)
    )
    total = connection.execute(sa.select(sa.func.count(_sessions.id)).where(is_wanted)).scalar_one()
    query = (
        sa.select(_sessions.id, *searched, _sessions.state, _sessions.reason, _sessions.created_at)
        .add_columns(_sessions.spec["kind"].as_string().label("kind"))
        .where(is_wanted)
        .order_by(_sessions.ended_at.desc().nulls_first(), _sessions.arrival.desc())
    )
    found = connection.execute(query.offset(offset).limit(limit)).mappings().all()

    members: dict[str, list[Any]] = defaultdict(list)
    query = sa.select(tables.members).where(_members.session_id.in_([row["id"] for row in found]))
    for member in connection.execute(query.order_by(_members.attempt, _members.rank)).mappings():
        members[member["session_id"]].append(member)
    return total, [{**row, "members": members[row["id"]]} for row in found]
