"""Users, projects and keys as rows for people."""

from aliquot.cli.describing import Row
from aliquot.client.wording import clock
from aliquot.model.quantities import format_duration, format_size
from aliquot.model.team_views import KeyView, ProjectView, UserView

USER_HEADER = "USER", "ROLE", "PROJECTS", "UNIX", "QUOTA"
PROJECT_HEADER = "PROJECT", "MEMBERS", "POOLS", "IMAGES", "QUOTA"
KEY_HEADER = "ID", "USER", "STATE", "CREATED", "EXPIRES", "LAST USED", "LABEL"


def quota_text(party: UserView | ProjectView) -> str:
    quota, held = party.quota, party.held
    parts = [
        f"{getattr(held, name):g} of {limit:g} {unit}"
        for name, unit in {
            "gpu": "GPU",
            "cpu": "CPU",
            "running": "running",
            "waiting": "waiting",
        }.items()
        if (limit := getattr(quota, name)) is not None
    ]
    if quota.memory is not None:
        parts.append(f"{format_size(held.memory)} of {format_size(quota.memory)}")
    if quota.time_limit is not None:
        parts.append(f"runs of {format_duration(quota.time_limit)}")
    if quota.priority is not None:
        parts.append(f"priority {quota.priority}")
    return ", ".join(parts) or "no quota"


def _roles(roles: dict[str, str]) -> str:
    return (
        ", ".join(name + " (admin)" * (role == "admin") for name, role in roles.items()) or "none"
    )


def user_row(user: UserView) -> Row:
    role = "disabled" if user.disabled else "administrator" if user.admin else "member"
    unix = user.unix and f"{user.unix.name} ({user.unix.uid}:{user.unix.gid})"
    return user.name, role, _roles(user.projects), unix, quota_text(user)


def user_details(user: UserView) -> list[Row]:
    return [row for row in zip(map(str.lower, USER_HEADER), user_row(user), strict=True) if row[1]]


def project_row(project: ProjectView) -> Row:
    lists = (
        "all" if each is None else ", ".join(each) or "none"
        for each in (project.pools, project.images)
    )
    return project.name, _roles(project.members), *lists, quota_text(project)


def key_row(key: KeyView) -> Row:
    times = clock(key.created_at), clock(key.expires_at) or "never", clock(key.used_at) or "never"
    return key.id, key.user, key.state, *times, key.label
