"""The routes for users, projects and keys. Their docstrings are the API's documentation."""

from aliquot.control import team_views
from aliquot.control.access import Access
from aliquot.model.team import Project, User
from aliquot.model.team_requests import (
    KeyRequest,
    MemberRequest,
    ProjectChange,
    ProjectRequest,
    UserChange,
    UserRequest,
)
from aliquot.model.team_views import KeyView, NewKey, ProjectView, UserView
from aliquot.server.api.routing import Call, route


def _user(call: Call, user: User) -> UserView:
    account = call.controller.identities.account_of(user)
    return team_views.user_view(user, account, call.controller.team, call.controller.sessions)


def _project(call: Call, project: Project) -> ProjectView:
    return team_views.project_view(project, call.controller.team, call.controller.sessions)


@route("GET", "users", Access.USER)
async def users(call: Call) -> list[UserView]:
    """List the users with their quotas: all for an administrator, or else only the caller."""
    everyone, caller = sorted(call.controller.team.users.items()), call.principal
    return [_user(call, user) for name, user in everyone if caller.is_admin or name == caller.name]


@route("POST", "users", Access.ADMIN, status=201)
async def add_user(call: Call, body: UserRequest) -> UserView:
    """Add a user."""
    return _user(call, call.controller.administration.add_user(call.principal, body))


@route("POST", "users/{name}", Access.ADMIN)
async def change_user(call: Call, name: str, body: UserChange) -> UserView:
    """Change a user's role, Unix account or quota; or disable them."""
    return _user(call, call.controller.administration.change_user(call.principal, name, body))


@route("GET", "projects", Access.USER)
async def projects(call: Call) -> list[ProjectView]:
    """List the caller's projects; for an administrator, all."""
    every, caller = sorted(call.controller.team.projects.items()), call.principal
    return [
        _project(call, each) for name, each in every if caller.is_admin or name in caller.projects
    ]


@route("POST", "projects", Access.ADMIN, status=201)
async def add_project(call: Call, body: ProjectRequest) -> ProjectView:
    """Add a project."""
    return _project(call, call.controller.administration.add_project(call.principal, body))


@route("POST", "projects/{name}", Access.ADMIN)
async def change_project(call: Call, name: str, body: ProjectChange) -> ProjectView:
    """Change a project's quota, pools or images."""
    return _project(call, call.controller.administration.change_project(call.principal, name, body))


@route("POST", "projects/{name}/remove", Access.ADMIN, status=204)
async def remove_project(call: Call, name: str) -> None:
    """Remove a project that has no unfinished sessions, services or vfolders. Its usage is kept."""

    def release() -> None:
        call.controller.web.services.check_none_in(name)
        call.controller.vfolders.keeper.release(call.principal, name)
        call.controller.web.forget_party(name)

    call.controller.administration.remove_project(call.principal, name, release)


@route("POST", "projects/{name}/members", Access.PERSON)
async def set_member(call: Call, name: str, body: MemberRequest) -> ProjectView:
    """Put a user in a project, change their role, or take them out. For its administrators."""
    return _project(call, call.controller.administration.set_member(call.principal, name, body))


@route("GET", "keys", Access.PERSON)
async def keys(call: Call) -> list[KeyView]:
    """List the caller's keys; for an administrator, everyone's."""
    return list(map(team_views.key_view, call.controller.keys.of(call.principal)))


@route("POST", "keys", Access.PERSON, status=201)
async def create_key(call: Call, body: KeyRequest) -> NewKey:
    """Make a key. Only an administrator can make one for someone else."""
    key, text = call.controller.keys.issue(call.principal, body)
    return NewKey(**dict(team_views.key_view(key)), key=text)


@route("POST", "keys/{name}/revoke", Access.PERSON)
async def revoke_key(call: Call, name: str) -> KeyView:
    """Revoke the key that has this id. Connections that were made with it are closed."""
    return team_views.key_view(call.controller.keys.revoke(call.principal, name))
