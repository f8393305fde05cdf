"""The routes for apps. Their docstrings are the API's documentation."""

from aliquot.control.access import Access
from aliquot.db.records import SessionRecord
from aliquot.db.web_records import AppRecord
from aliquot.model.apps import AppRequest, AppView, Sharing, TemplateView, Ticket
from aliquot.model.fields import Text
from aliquot.model.validation import Input, View
from aliquot.server.api.routing import Call, route


class Redemption(Input):
    ticket: Text


class AppPass(View):
    token: str
    """Good for this app's `proxy` route, and for nothing else."""
    path: str
    """Of its first page."""


@route("GET", "app-templates", Access.USER)
async def app_templates(call: Call) -> list[TemplateView]:
    """List what can be started as an app."""
    return call.controller.web.apps.template_views()


@route("GET", "apps", Access.USER)
async def apps(call: Call) -> list[AppView]:
    """List the caller's apps, and those that are shared with them."""
    known = call.controller.web.apps
    return list(map(known.view, known.listed(call.principal)))


@route("POST", "sessions/{id}/apps", Access.OWNER, audited=True)
async def open_app(call: Call, session: SessionRecord, body: AppRequest) -> AppView:
    """Start a template in a running member, or name one of its ports. Answers once it listens."""
    known = call.controller.web.apps
    return known.view(await known.open(session, body))


@route("POST", "projects/{name}/mlflow/app", Access.USER)
async def mlflow_app(call: Call, name: str) -> AppView:
    """Offer a project's hosted MLflow server as an app, to the project's members."""
    known = call.controller.web.apps
    return known.view(known.of_project(call.principal, name))


@route("POST", "apps/{app}/tickets", Access.READER, audited=True)
async def enter_app(call: Call, app: AppRecord) -> Ticket:
    """Make a link by which one browser enters an app. A template that has ended is started."""
    return await call.controller.web.apps.ticket(call.principal, app)


@route("POST", "apps/{name}/passes", Access.PUBLIC)
async def redeem_ticket(call: Call, name: str, body: Redemption) -> AppPass:
    """Use a ticket up. An app's host does this for a browser."""
    web = call.controller.web
    token = web.entry.redeem(body.ticket, name)
    holder = await call.controller.authentication.again(*web.entry.holder(token, name))
    return AppPass(token=token, path=web.apps.first_page(web.apps.find(holder, name)))


@route("POST", "apps/{app}/shares", Access.MANAGER)
async def share_app(call: Call, app: AppRecord, body: Sharing) -> AppView:
    """Let a user or a project use an app, with all the rights that the app gives; or no longer."""
    known = call.controller.web.apps
    return known.view(known.share(call.principal, app, body))


@route("POST", "apps/{app}/close", Access.MANAGER, status=204, audited=True)
async def close_app(call: Call, app: AppRecord) -> None:
    """End a template's processes, and forget the app. A port's own server goes on."""
    await call.controller.web.apps.close(app)
