"""`aliquot user`, `project` and `key`."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from aliquot.cli.calling import call
from aliquot.cli.terminal import AsJson, print_json, print_table, say
from aliquot.model.errors import InvalidInput, quoted

if TYPE_CHECKING:
    from aliquot.client.team_api import TeamApi
    from aliquot.model.team_views import ProjectView, UserView

T = TypeVar("T")

users = typer.Typer(no_args_is_help=True, help="Add and change users.", rich_markup_mode=None)
projects = typer.Typer(no_args_is_help=True, help="Add and change projects.", rich_markup_mode=None)
keys = typer.Typer(no_args_is_help=True, help="Make and revoke API keys.", rich_markup_mode=None)

_NONE = "none"

Name = Annotated[str, typer.Argument(metavar="NAME")]
User = Annotated[str, typer.Argument(metavar="USER")]
Admin = Annotated[bool | None, typer.Option("--admin/--no-admin", help="An administrator.")]
Unix = Annotated[
    str | None, typer.Option(metavar="ACCOUNT|UID:GID|none", help="What their sessions run as.")
]
Groups = Annotated[str | None, typer.Option(metavar="GID,...", help="Further groups, with --unix.")]
Quota = Annotated[
    list[str] | None,
    typer.Option(
        metavar="LIMIT=VALUE,...",
        help="Of gpu, cpu, memory, running, waiting, time-limit and priority. `none` unsets one.",
    ),
]
Pools = Annotated[str | None, typer.Option(metavar="NAME,...|all", help="The pools it may use.")]
Images = Annotated[
    str | None, typer.Option(metavar="PATTERN,...|all", help="Its images, as in 'nvcr.io/*'.")
]


def ask(work: Callable[["TeamApi"], Awaitable[T]]) -> T:
    from aliquot.client.team_api import TeamApi

    return call(lambda api: work(TeamApi(api.connection)))


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _quota(written: Sequence[str] | None) -> dict[str, Any]:
    limits = {}
    for item in _items(",".join(written or ())):
        name, has_value, value = (part.strip() for part in item.partition("="))
        if not has_value:
            raise InvalidInput(f"--quota {quoted(item)} has no value. Write it like gpu=2.")
        limits[name.replace("-", "_")] = None if value.lower() == _NONE else value
    return {"quota": limits} if limits else {}


def _user_fields(
    admin: bool | None, unix: str | None, groups: str | None, quota: list[str] | None
) -> dict[str, Any]:
    fields = _quota(quota) | ({} if admin is None else {"admin": admin})
    if groups is not None and unix in (None, _NONE):
        raise InvalidInput("--groups needs --unix, which says whose groups they are.")
    if unix is not None:
        uid, _, gid = unix.partition(":")
        account: dict[str, Any] = {"uid" if uid.isdecimal() else "name": uid, "gid": gid or None}
        if groups is not None:
            account["groups"] = _items(groups)
        fields["unix"] = None if unix == _NONE else account
    return fields


def _project_fields(
    pools: str | None, images: str | None, quota: list[str] | None
) -> dict[str, Any]:
    lists = {"pools": pools, "images": images}.items()
    given = {
        key: None if text == "all" else _items(text) for key, text in lists if text is not None
    }
    return given | _quota(quota)


def _show_users(found: "UserView | list[UserView]", as_json: bool) -> None:
    from aliquot.cli.team_tables import USER_HEADER, user_row

    rows = map(user_row, found if isinstance(found, list) else [found])
    print_json(found) if as_json else print_table([USER_HEADER, *rows])


def _show_projects(found: "ProjectView | list[ProjectView]", as_json: bool) -> None:
    from aliquot.cli.team_tables import PROJECT_HEADER, project_row

    rows = map(project_row, found if isinstance(found, list) else [found])
    print_json(found) if as_json else print_table([PROJECT_HEADER, *rows])


def _change_user(name: str, fields: dict[str, Any]) -> "UserView":
    from aliquot.model.team_requests import UserChange
    from aliquot.model.validation import validated

    change = validated(UserChange, fields)
    return ask(lambda api: api.change_user(name, change))


def _set_member(name: str, user: str, role: str | None) -> "ProjectView":
    from aliquot.model.team_requests import MemberRequest
    from aliquot.model.validation import validated

    request = validated(MemberRequest, {"user": user, "role": role})
    return ask(lambda api: api.set_member(name, request))


@users.command("ls")
def list_users(as_json: AsJson = False) -> None:
    """List the users, with what they hold of their quotas."""
    _show_users(ask(lambda api: api.users()), as_json)


@users.command("add")
def add_user(
    name: Name,
    project: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Instead of `default`.")
    ] = None,
    admin: Admin = None,
    unix: Unix = None,
    groups: Groups = None,
    quota: Quota = None,
    as_json: AsJson = False,
) -> None:
    """Add a user."""
    from aliquot.model.team_requests import UserRequest
    from aliquot.model.validation import validated

    fields = {"name": name, "projects": project or ()} | _user_fields(admin, unix, groups, quota)
    request = validated(UserRequest, fields)
    _show_users(ask(lambda api: api.add_user(request)), as_json)
    say(f"`aliquot key create --user {name}` makes a key for them.")


@users.command("set")
def set_user(
    name: Name,
    admin: Admin = None,
    unix: Unix = None,
    groups: Groups = None,
    quota: Quota = None,
    as_json: AsJson = False,
) -> None:
    """Change a user. What is left out stays as it is."""
    _show_users(_change_user(name, _user_fields(admin, unix, groups, quota)), as_json)


@users.command()
def disable(name: Name) -> None:
    """Lock a user out, and stop their sessions. Their history and usage stay."""
    _change_user(name, {"disabled": True})
    say(f"{name} is disabled, and their sessions are stopped.")


@users.command()
def enable(name: Name) -> None:
    """Let a disabled user in again, with the keys that they had."""
    _change_user(name, {"disabled": False})
    say(f"{name} can log in again.")


@projects.command("ls")
def list_projects(as_json: AsJson = False) -> None:
    """List your projects, with what they hold of their quotas."""
    _show_projects(ask(lambda api: api.projects()), as_json)


@projects.command("add")
def add_project(
    name: Name,
    pools: Pools = None,
    images: Images = None,
    quota: Quota = None,
    as_json: AsJson = False,
) -> None:
    """Add a project."""
    from aliquot.model.team_requests import ProjectRequest
    from aliquot.model.validation import validated

    request = validated(ProjectRequest, {"name": name} | _project_fields(pools, images, quota))
    _show_projects(ask(lambda api: api.add_project(request)), as_json)


@projects.command("set")
def set_project(
    name: Name,
    pools: Pools = None,
    images: Images = None,
    quota: Quota = None,
    as_json: AsJson = False,
) -> None:
    """Change a project. What is left out stays as it is."""
    from aliquot.model.team_requests import ProjectChange
    from aliquot.model.validation import validated

    change = validated(ProjectChange, _project_fields(pools, images, quota))
    _show_projects(ask(lambda api: api.change_project(name, change)), as_json)


@projects.command("rm")
def remove_project(name: Name) -> None:
    """Remove a project that has no unfinished sessions. Its usage stays on record."""
    ask(lambda api: api.remove_project(name))
    say(f"The project {name} is removed.")


@projects.command()
def add_member(
    name: Name,
    user: User,
    admin: Annotated[bool, typer.Option("--admin", help="As its administrator.")] = False,
    as_json: AsJson = False,
) -> None:
    """Put a user in a project, or change their role in it."""
    _show_projects(_set_member(name, user, "admin" if admin else "member"), as_json)


@projects.command()
def remove_member(name: Name, user: User, as_json: AsJson = False) -> None:
    """Take a user out of a project. Their sessions in it go on."""
    _show_projects(_set_member(name, user, None), as_json)


@keys.command("ls")
def list_keys(as_json: AsJson = False) -> None:
    """List your keys; for an administrator, everyone's."""
    from aliquot.cli.team_tables import KEY_HEADER, key_row

    found = ask(lambda api: api.keys())
    print_json(found) if as_json else print_table([KEY_HEADER, *map(key_row, found)])


@keys.command()
def create(
    user: Annotated[str | None, typer.Option(metavar="NAME", help="By default yourself.")] = None,
    label: Annotated[str | None, typer.Option(metavar="TEXT", help="What it is for.")] = None,
    expires_in: Annotated[
        str, typer.Option(metavar="TIME|never", help="How long it lasts.")
    ] = "90d",
    as_json: AsJson = False,
) -> None:
    """Make a key, and print it. It cannot be shown again."""
    from aliquot.client.wording import clock
    from aliquot.model.team_requests import KeyRequest
    from aliquot.model.validation import validated

    lifetime = None if expires_in == "never" else expires_in
    request = validated(KeyRequest, {"user": user, "label": label, "expires_in": lifetime})
    key = ask(lambda api: api.create_key(request))
    print_json(key) if as_json else print(key.key)
    ends = f"expires on {clock(key.expires_at)}" if key.expires_at else "never expires"
    say(f"That is {key.user}'s key {key.id}, for `aliquot login URL`. It {ends}.")


@keys.command()
def revoke(key_id: Annotated[str, typer.Argument(metavar="ID")]) -> None:
    """Revoke a key, and close the connections that were made with it."""
    key = ask(lambda api: api.revoke_key(key_id))
    say(f"{key.user}'s key {key.id} is revoked.")
