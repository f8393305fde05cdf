"""What a request's path names."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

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
    require_owner: Callable[[], None] | None = None
    """Of an app or a service."""

    def require(self, caller: Principal, access: Access) -> None:
        session, vfolder = self.arguments.get("session"), self.arguments.get("vfolder")
        caller.require(access, session if isinstance(session, SessionRecord) else None)
        if isinstance(vfolder, Vfolder):
            catalogue.require(caller, access, vfolder)
        if self.require_owner and access is Access.MANAGER:
            self.require_owner()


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
    if "app" in path:
        apps = call.controller.web.apps
        app = apps.find(caller, path["app"])
        owner = apps.intruded_by(caller, app)
        return Subject({"app": app}, app.id, owner, partial(apps.require_owner, caller, app))
    if "service" in path:
        services = call.controller.web.services
        service = services.find(caller, path["service"])
        check = partial(services.require_owner, caller, service)
        return Subject({"service": service}, service.full_name, None, check)
    return Subject(rest, quoted(path["name"])[1:-1] if "name" in path else None)
