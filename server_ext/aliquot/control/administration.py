"""What administrators ask of the team, checked before it is saved."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from aliquot.control.access import Principal
from aliquot.control.identities import Identities
from aliquot.control.inventory import Inventory
from aliquot.control.lifecycle import StopRequested
from aliquot.control.sessions import Sessions
from aliquot.control.team import Team
from aliquot.model.errors import Conflict, Forbidden, InvalidInput
from aliquot.model.states import Reason
from aliquot.model.team import DEFAULT_PROJECT, Membership, Project, Source, User
from aliquot.model.team_requests import (
    MemberRequest,
    ProjectChange,
    ProjectRequest,
    UserChange,
    UserRequest,
)
from aliquot.model.validation import Input


def _given(request: Input) -> dict[str, Any]:
    return request.model_dump(mode="json", exclude_unset=True, exclude={"name"})


class Administration:
    def __init__(
        self, team: Team, identities: Identities, sessions: Sessions, inventory: Inventory
    ) -> None:
        self._team, self._identities = team, identities
        self._sessions, self._inventory = sessions, inventory

    def add_user(self, by: Principal, request: UserRequest) -> User:
        self._team.check_unused(request.name)
        user = self._team.newcomer(request.name)
        if projects := {self._team.project(name).name: Membership() for name in request.projects}:
            user = replace(user, projects=projects)
        user = self._changed_user(user, request)
        self._team.save(by, "add_user", user.name, user, **_given(request))
        return user

    def change_user(self, by: Principal, name: str, change: UserChange) -> User:
        user = self._changed_user(self._team.user(name), change)
        if user.is_disabled:  # First, so that no crash leaves a disabled user's sessions running.
            stop = StopRequested(Reason.STOPPED, f"{by.name} disabled its owner.")
            live = self._sessions.live.values()
            self._sessions.apply_all({each.id: stop for each in live if each.owner == name})
        self._team.save(by, "change_user", name, user, **_given(change))
        return user

    def _changed_user(self, user: User, change: UserChange) -> User:
        if user.name == self._team.owner and (change.admin is False or change.disabled):
            raise InvalidInput(f"{user.name} runs the controller, and so stays an administrator.")
        if change.admin is not None:
            if user.source is Source.HUB and change.admin != user.is_admin:
                raise InvalidInput(f"JupyterHub says whether {user.name} is an administrator.")
            user = replace(user, is_admin=change.admin)
        if change.disabled is not None:
            user = replace(user, is_disabled=change.disabled)
        if "unix" in change.model_fields_set:
            unix = self._identities.resolve(user, change.unix) if change.unix else None
            if unix != user.unix:
                self._check_that_no_account_is_in_use(user)
            user = replace(user, unix=unix)
        return replace(user, quota=change.quota.applied_to(user.quota))

    def _check_that_no_account_is_in_use(self, user: User) -> None:
        """Or it could pass to someone else, who could then read those sessions."""
        for record in self._sessions.live.values():
            if record.owner == user.name and record.spec.account:
                raise Conflict(
                    f"{user.name}'s `{record.spec.name}` is still {record.state} under their "
                    "present account. Wait for it, or stop it."
                )

    def add_project(self, by: Principal, request: ProjectRequest) -> Project:
        self._team.check_unused(request.name)
        project = self._changed_project(Project(request.name), request)
        self._team.save(by, "add_project", project.name, project, **_given(request))
        return project

    def change_project(self, by: Principal, name: str, change: ProjectChange) -> Project:
        project = self._changed_project(self._team.project(name), change)
        self._team.save(by, "change_project", name, project, **_given(change))
        return project

    def _changed_project(self, project: Project, change: ProjectChange) -> Project:
        for pool in change.pools or ():
            self._inventory.idle(pool)
        lists = change.model_dump(include={"pools", "images"}, exclude_unset=True)
        return replace(project, quota=change.quota.applied_to(project.quota), **lists)

    def remove_project(self, by: Principal, name: str, release: Callable[[], object]) -> None:
        """`release` lets go of what else it has, or refuses."""
        if self._team.project(name).name == DEFAULT_PROJECT:
            raise InvalidInput("The project `default` stays. Take its members out instead.")
        for record in self._sessions.live.values():
            if record.spec.project == name:
                raise Conflict(
                    f"{record.owner}'s `{record.spec.name}` is still {record.state} in it."
                )
        release()
        self._team.remove_project(by, name)

    def set_member(self, by: Principal, name: str, request: MemberRequest) -> Project:
        project = self._team.project(name, None if by.is_admin else by.projects)
        if not by.oversees(name):
            raise Forbidden(f"Only an administrator of {name} may change its members.")
        user = self._team.user(request.user)
        projects, before = dict(user.projects), user.projects.get(name, Membership())
        if request.role:
            projects[name] = replace(before, role=request.role)
        elif before.source is Source.HUB:
            raise InvalidInput(f"JupyterHub puts {user.name} in {name}. Change their groups there.")
        else:
            projects.pop(name, None)
        detail = request.model_dump(mode="json")
        self._team.save(by, "set_member", name, replace(user, projects=projects), **detail)
        return project
