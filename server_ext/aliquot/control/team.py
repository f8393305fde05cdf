"""Users and projects: all in memory, and changed together with a line of the audit log."""

import getpass
import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

from aliquot.control.access import Principal
from aliquot.control.audit import Audit
from aliquot.db.team_store import TeamStore
from aliquot.model.config import TeamConfig
from aliquot.model.errors import Conflict, NotFound, quoted, suggestion
from aliquot.model.team import DEFAULT_PROJECT, Membership, Project, Quota, User
from aliquot.scheduling.quotas import Party


def account_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no passwd entry.
        return f"uid-{os.getuid()}"


class Team:
    """The account that runs the controller is always a user, and an administrator."""

    def __init__(self, store: TeamStore, audit: Audit, config: TeamConfig) -> None:
        self._store, self._audit = store, audit
        self._default_quota = config.user_quota.applied_to(Quota())
        self._users = {user.name: user for user in store.users()}
        self._projects = {project.name: project for project in store.projects()}
        self._observers: list[Callable[[], object]] = []
        self.owner = account_name()
        known = self._users.get(self.owner)
        owner = replace(known or self.newcomer(self.owner), is_admin=True, is_disabled=False)
        if owner != known:
            store.save_user(owner)
            self._users[owner.name] = owner
        self.quotas = self._limits()
        """Of those who have one."""

    @property
    def users(self) -> Mapping[str, User]:
        return self._users

    @property
    def projects(self) -> Mapping[str, Project]:
        return self._projects

    def observe(self, observer: Callable[[], object]) -> None:
        self._observers.append(observer)

    def user(self, name: str) -> User:
        if name not in self._users:
            raise NotFound(f"There is no user {quoted(name)}. `aliquot user add` makes one.")
        return self._users[name]

    def project(self, name: str, among: Collection[str] | None = None) -> Project:
        """One that is not `among` those is said not to exist."""
        known = self._projects if among is None else among
        if name not in known:
            raise NotFound(f"You have no project {quoted(name)}. {suggestion(name, known)}")
        return self._projects[name]

    def newcomer(self, name: str) -> User:
        number = max((user.number for user in self._users.values()), default=0) + 1
        return User(name, number, projects={DEFAULT_PROJECT: Membership()})

    def check_unused(self, name: str) -> None:
        """Either kind can own things, so no user may be mistaken for a project, or for another."""
        for kind, names in (("user", self._users), ("project", self._projects)):
            if taken := next((each for each in names if each.casefold() == name.casefold()), None):
                raise Conflict(f"There is a {kind} {quoted(taken)} already. Use another name.")

    def quota_of(self, user: User) -> Quota:
        return user.quota if user.is_admin else user.quota.over(self._default_quota)

    def save(
        self, by: Principal, action: str, target: str, *changed: User | Project, **detail: Any
    ) -> None:
        with self._store.transaction():
            for each in changed:
                if isinstance(each, User):
                    self._store.save_user(each)
                else:
                    self._store.save_project(each)
            self._audit.record(by, action, target, **detail)
        self._users |= {each.name: each for each in changed if isinstance(each, User)}
        self._projects |= {each.name: each for each in changed if isinstance(each, Project)}
        self._announce()

    def remove_project(self, by: Principal, name: str) -> None:
        with self._store.transaction():
            self._store.remove_project(name)
            self._audit.record(by, "remove_project", name)
        del self._projects[name]
        self._users = {user.name: user for user in self._store.users()}
        self._announce()

    def _announce(self) -> None:
        self.quotas = self._limits()
        for observer in self._observers:
            observer()

    def _limits(self) -> dict[Party, Quota]:
        quotas = {Party("user", name): self.quota_of(user) for name, user in self._users.items()}
        quotas |= {Party("project", name): each.quota for name, each in self._projects.items()}
        return {party: quota for party, quota in quotas.items() if quota != Quota()}
