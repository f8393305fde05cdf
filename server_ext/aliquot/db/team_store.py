"""Users, projects, keys and the audit log in the database."""

from collections import defaultdict
from dataclasses import asdict

import sqlalchemy as sa
from pydantic import TypeAdapter

from aliquot.db import tables
from aliquot.db.connecting import Row
from aliquot.db.database import Database
from aliquot.db.records import AuditRecord, KeyRecord
from aliquot.model.team import Project, User

_USER, _PROJECT = TypeAdapter(User), TypeAdapter(Project)


class TeamStore:
    def __init__(self, database: Database) -> None:
        self.transaction, self._rows = database.transaction, database.rows
        self._save = database.save

    def users(self) -> list[User]:
        projects: dict[str, dict[str, Row]] = defaultdict(dict)
        for row in self._rows(sa.select(tables.memberships)):
            projects[row["user"]][row["project"]] = row
        rows = self._rows(sa.select(tables.users).order_by(tables.users.c.number))
        return [_USER.validate_python(row | {"projects": projects[row["name"]]}) for row in rows]

    def save_user(self, user: User) -> None:
        row, memberships = _USER.dump_python(user, mode="json"), tables.memberships
        projects = row.pop("projects").items()
        with self.transaction() as connection:
            self._save(tables.users.c.name, row)
            connection.execute(sa.delete(memberships).where(memberships.c.user == user.name))
            for name, each in projects:
                connection.execute(
                    sa.insert(memberships), each | {"user": user.name, "project": name}
                )

    def projects(self) -> list[Project]:
        return list(map(_PROJECT.validate_python, self._rows(sa.select(tables.projects))))

    def save_project(self, project: Project) -> None:
        self._save(tables.projects.c.name, _PROJECT.dump_python(project, mode="json"))

    def remove_project(self, name: str) -> None:
        with self.transaction() as connection:
            connection.execute(sa.delete(tables.projects).where(tables.projects.c.name == name))

    def keys(self) -> list[KeyRecord]:
        rows = self._rows(sa.select(tables.keys).order_by(tables.keys.c.created_at))
        return [KeyRecord(**row) for row in rows]

    def save_key(self, key: KeyRecord) -> None:
        self._save(tables.keys.c.id, asdict(key))

    def audit(self, entry: AuditRecord) -> None:
        row = {name: value for name, value in asdict(entry).items() if name != "id"}
        with self.transaction(flushed_later=True) as connection:
            connection.execute(sa.insert(tables.audit), row)

    def audit_log(self, user: str | None, before: int | None, limit: int) -> list[AuditRecord]:
        """The latest that match, oldest first."""
        columns = tables.audit.c
        query = sa.select(tables.audit).order_by(columns.id.desc()).limit(limit)
        if user is not None:
            query = query.where(columns.user == user)
        if before is not None:
            query = query.where(columns.id < before)
        return [AuditRecord(**row) for row in reversed(self._rows(query))]
