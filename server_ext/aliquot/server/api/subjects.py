"""What a request's path names."""

from dataclasses import dataclass

from aliquot.control.access import Access, Principal
from aliquot.control.vfolders import catalogue
from aliquot.db.records import SessionRecord
from aliquot.model.errors import quoted
from aliquot.model.vfolders import Vfolder
from aliquot.server.api.routing import Call


@dataclass(frozen=True)
class Subject:
    arguments: dict[str, object]
    """For the route's function."""
    name: str | None
    """For the audit log."""
    intruded: str | None = None
    """Its owner, if the caller gets at it only as an administrator."""

    def require(self, caller: Principal, access: Access) -> None:
        session, vfolder = self.arguments.get("session"), self.arguments.get("vfolder")
        caller.require(access, session if isinstance(session, SessionRecord) else None)
        if isinstance(vfolder, Vfolder):
            catalogue.require(caller, access, vfolder)


def subject_of(call: Call, path: dict[str, str]) -> Subject:
    caller, rest = call.principal, dict[str, object](path)
    if rest.pop("id", None):
        session = call.controller.sessions.find(caller, path["id"])
        is_intrusion = session.owner != caller.name and caller.may_open(session)
        owner = session.owner if is_intrusion else None
        return Subject(rest | {"session": session}, session.id, owner)
    if reference := rest.pop("trashed", None) or rest.pop("vfolder", None):
        known = call.controller.vfolders.catalogue
        vfolder = known.find(caller, str(reference), trashed="trashed" in path)
        owner = vfolder.owner if catalogue.is_intruding(caller, vfolder) else None
        return Subject(rest | {"vfolder": vfolder}, vfolder.full_name, owner)
    return Subject(rest, quoted(path["name"])[1:-1] if "name" in path else None)
