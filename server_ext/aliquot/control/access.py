"""Who is calling, and what they may touch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from aliquot.db.records import SessionRecord
from aliquot.model.errors import Forbidden
from aliquot.model.team import ProjectRole


class Access(StrEnum):
    """Every route names one. An administrator has them all."""

    PUBLIC = "public"
    USER = "user"
    """Of a session, anyone but its owner gets only an outline."""
    PERSON = "person"
    """A user, and not a member that acts for one."""
    ADMIN = "admin"
    OVERSEER = "overseer"
    """The session's owner, or an administrator of its project."""
    OWNER = "owner"
    READER = "reader"
    """Of a vfolder, an app or a service, as are the next two. To others it does not exist."""
    WRITER = "writer"
    MANAGER = "manager"
    """Its owner. Of a project's: whoever made it, and the project's administrators."""


@dataclass(frozen=True)
class Principal:
    name: str
    credential: str
    """How they proved it, as the audit log says it."""
    is_admin: bool = False
    projects: Mapping[str, ProjectRole] = field(default_factory=dict)
    session: SessionRecord | None = None
    """The one whose member is calling."""

    def may_open(self, record: SessionRecord) -> bool:
        return self.is_admin or self.name == record.owner

    def oversees(self, project: str) -> bool:
        return self.is_admin or self.projects.get(project) is ProjectRole.ADMIN

    def require(self, access: Access, record: SessionRecord | None = None) -> None:
        if access in (Access.PERSON, Access.ADMIN) and self.session:
            raise Forbidden("A session's token can neither make keys nor administer.")
        if access is Access.ADMIN and not self.is_admin:
            raise Forbidden("Only an administrator may do that.")
        if access in (Access.OVERSEER, Access.OWNER):
            assert record is not None
            is_overseer = access is Access.OVERSEER and self.oversees(record.spec.project)
            if not (self.may_open(record) or is_overseer):
                raise Forbidden(f"`{record.spec.name}` ({record.id}) belongs to {record.owner}.")


NOBODY = Principal("", "none")
