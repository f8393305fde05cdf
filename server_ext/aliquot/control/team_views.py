"""Users, projects, keys and the audit log as the API shows them."""

from collections.abc import Iterable
from dataclasses import asdict

from aliquot.control.keys import state_of
from aliquot.control.sessions import Sessions
from aliquot.control.team import Team
from aliquot.control.views import as_time
from aliquot.db.records import AuditRecord, KeyRecord, SessionRecord
from aliquot.model import team_views as views
from aliquot.model.quantities import WHOLE
from aliquot.model.states import State
from aliquot.model.team import Project, Quota, UnixAccount, User


def user_view(
    user: User, account: UnixAccount | None, team: Team, sessions: Sessions
) -> views.UserView:
    return views.UserView(
        name=user.name,
        source=user.source,
        admin=user.is_admin,
        disabled=user.is_disabled,
        unix=account and views.UnixView.model_validate(asdict(account)),
        projects={name: membership.role for name, membership in sorted(user.projects.items())},
        quota=_quota_view(team.quota_of(user)),
        held=held_by(each for each in sessions.live.values() if each.owner == user.name),
    )


def project_view(project: Project, team: Team, sessions: Sessions) -> views.ProjectView:
    name = project.name
    members = (user for user in team.users.values() if name in user.projects)
    return views.ProjectView(
        name=name,
        members={user.name: user.projects[name].role for user in members},
        pools=None if project.pools is None else list(project.pools),
        images=None if project.images is None else list(project.images),
        quota=_quota_view(project.quota),
        held=held_by(each for each in sessions.live.values() if each.spec.project == name),
    )


def _quota_view(quota: Quota) -> views.QuotaView:
    parts = {name: limit / WHOLE for name in ("gpu", "cpu") if (limit := getattr(quota, name))}
    return views.QuotaView(**asdict(quota) | parts)


def held_by(live: Iterable[SessionRecord]) -> views.HeldView:
    records = list(live)
    running = [record for record in records if record.state is not State.QUEUED]
    grants = [member.grant for record in running for member in record.members]
    return views.HeldView(
        gpu=sum(grant.gpu for grant in grants) / WHOLE,
        cpu=sum(grant.cpu for grant in grants) / WHOLE,
        memory=sum(grant.memory for grant in grants),
        running=len(running),
        waiting=len(records) - len(running),
    )


def key_view(key: KeyRecord) -> views.KeyView:
    return views.KeyView(
        id=key.id,
        user=key.user,
        label=key.label,
        state=state_of(key),
        created_at=as_time(key.created_at),
        expires_at=as_time(key.expires_at) if key.expires_at else None,
        used_at=as_time(key.used_at) if key.used_at else None,
    )


def audit_view(entry: AuditRecord) -> views.AuditEntry:
    return views.AuditEntry(**asdict(entry) | {"time": as_time(entry.time)})
