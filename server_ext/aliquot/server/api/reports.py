"""The routes for accounting and monitoring. Their docstrings are the API's documentation."""

import asyncio
from typing import Annotated

from pydantic import BeforeValidator, Field

from aliquot.control import accounting, team_views
from aliquot.control.access import Access
from aliquot.control.metrics import exposition
from aliquot.db.ledger import Whose
from aliquot.model.errors import InvalidInput, Unavailable
from aliquot.model.fields import Name
from aliquot.model.team_requests import Grouping, Month
from aliquot.model.team_views import AuditEntry, Health, UsageRow
from aliquot.model.validation import Input
from aliquot.server.api.routing import Call, route

_Groupings = Annotated[
    tuple[Grouping, ...], BeforeValidator(lambda text: text.split(","), json_schema_input_type=str)
]


class UsageQuery(Input):
    since: Month | None = None
    """The first month, as in 2027-03."""
    until: Month | None = None
    """The last month."""
    by: _Groupings = Field(default_factory=lambda: ("month", "project", "user"))
    """Any of `month`, `project`, `user` and `pool`, with commas. By default the first three."""
    user: Name | None = None
    """Only this user's."""
    project: Name | None = None
    """Only this project's."""


class AuditQuery(Input):
    user: Name | None = None
    """Only what this user did."""
    before: int | None = Field(default=None, ge=0, lt=2**31)
    """Only entries with lower ids."""
    limit: int = Field(default=1000, ge=0, le=100_000)
    """How many of the latest."""


@route("GET", "usage", Access.USER)
async def usage_report(call: Call, query: UsageQuery) -> list[UsageRow]:
    """Add up what was granted, used and spent: the caller's own, and their projects'."""
    caller, controller = call.principal, call.controller
    if query.since and query.until and query.since > query.until:
        raise InvalidInput(f"since: {query.since} is after until, {query.until}.")

    def is_wanted(whose: Whose) -> bool:
        may_see = caller.is_admin or whose.user == caller.name or whose.project in caller.projects
        return (
            may_see and query.user in (None, whose.user) and query.project in (None, whose.project)
        )

    controller.meter.save()
    period = query.since, query.until
    return await asyncio.to_thread(
        accounting.report, controller.database.location, *period, query.by, is_wanted
    )


@route("GET", "audit", Access.ADMIN)
async def audit(call: Call, query: AuditQuery) -> list[AuditEntry]:
    """List the latest entries of the audit log, oldest first."""
    entries = call.controller.audit.entries(query.user, query.before, query.limit)
    return list(map(team_views.audit_view, entries))


@route("GET", "metrics", Access.USER)
async def metrics(call: Call) -> bytes:
    """Give metrics in Prometheus's text format."""
    return await exposition(call.controller)


@route("GET", "health", Access.PUBLIC)
async def health(call: Call) -> Health:
    """Answer 200 if the controller runs and its database answers, and 503 if not."""
    try:
        call.controller.database.check()
    except Unavailable:  # Anyone may ask, so it says nothing of where the database is.
        raise Unavailable("The database does not answer.") from None
    return Health(status="ok")
