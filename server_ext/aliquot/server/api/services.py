"""The routes for services. Their docstrings are the API's documentation."""

from aliquot.control.access import Access
from aliquot.db.web_records import ServiceRecord
from aliquot.model.apps import Sharing
from aliquot.model.services import Scaling, ServiceChange, ServiceRequest, ServiceView
from aliquot.server.api.routing import Call, route


def _view(call: Call, service: ServiceRecord) -> ServiceView:
    return call.controller.web.services.view(call.principal, service)


@route("GET", "services", Access.USER)
async def services(call: Call) -> list[ServiceView]:
    """List the caller's services, and those that are shared with them."""
    return [_view(call, each) for each in call.controller.web.services.listed(call.principal)]


@route("POST", "services", Access.USER, status=201, audited=True)
async def create_service(call: Call, body: ServiceRequest) -> ServiceView:
    """Keep replicas of a server running behind one address, or refuse what could never run."""
    return _view(call, await call.controller.web.services.definitions.create(call.principal, body))


@route("GET", "services/{service}", Access.READER)
async def show_service(call: Call, service: ServiceRecord) -> ServiceView:
    """Show a service, found by its id, by `OWNER+NAME`, or by its name."""
    return _view(call, service)


@route("POST", "services/{service}", Access.MANAGER, audited=True)
async def update_service(call: Call, service: ServiceRecord, body: ServiceChange) -> ServiceView:
    """Make a new revision, and begin to replace the replicas one by one."""
    return _view(call, await call.controller.web.services.definitions.update(service, body))


@route("POST", "services/{service}/scale", Access.MANAGER, audited=True)
async def scale_service(call: Call, service: ServiceRecord, body: Scaling) -> ServiceView:
    """Change the number of replicas. Those that go finish their answers first."""
    return _view(call, call.controller.web.services.scale(service, body.replicas))


@route("POST", "services/{service}/shares", Access.MANAGER, audited=True)
async def share_service(call: Call, service: ServiceRecord, body: Sharing) -> ServiceView:
    """Let a user or a project call a service; or no longer."""
    return _view(call, call.controller.web.services.share(service, body))


@route("POST", "services/{service}/remove", Access.MANAGER, status=204, audited=True)
async def remove_service(call: Call, service: ServiceRecord) -> None:
    """Forget a service and erase its secrets. Its replicas finish their answers, and stop."""
    call.controller.web.services.definitions.remove(service)
