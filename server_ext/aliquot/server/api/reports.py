"""The routes for reports and monitoring. Their docstrings are the API's documentation."""

import asyncio
from collections.abc import AsyncGenerator
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from aliquot.control import accounting, team_views
from aliquot.control.access import Access
from aliquot.control.metrics import exposition
from aliquot.control.series import views as series_views
from aliquot.db.ledger import Whose
from aliquot.db.records import SessionRecord
from aliquot.model.errors import InvalidInput, NotFound, Unavailable
from aliquot.model.fields import Name, Seconds
from aliquot.model.quantities import format_duration
from aliquot.model.series_views import ClusterSeries, SessionSeries, Timeline
from aliquot.model.team_requests import Grouping, Month
from aliquot.model.team_views import AuditEntry, Health, UsageRow
from aliquot.model.validation import Input
from aliquot.server.api.queries import AttemptQuery
from aliquot.server.api.routing import Call, PlainText, route

_Groupings = Annotated[
    tuple[Grouping, ...],
    BeforeValidator(lambda text: str(text).split(","), json_schema_input_type=str),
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


def _within_record(period: int) -> int:
    if period > series_views.LONGEST_PERIOD:
        raise ValueError(f"must be at most {format_duration(series_views.LONGEST_PERIOD)}.")
    return period


class PeriodQuery(Input):
    period: Annotated[Seconds, AfterValidator(_within_record)] = 3600
    """How far back, as in 15m or 7d."""


class TimelineQuery(PeriodQuery):
    search: Name | None = None
    """Only sessions with this in their name, owner or project."""
    offset: int = Field(default=0, ge=0, lt=2**31)
    """How many to leave out at the front."""
    limit: int = Field(default=100, ge=0, le=1000)
    """How many at most."""


@route("GET", "series", Access.USER)
async def cluster_series(call: Call, query: PeriodQuery) -> ClusterSeries:
    """Give what was granted and what was used over time, in the whole cluster."""
    call.controller.recorder.save()
    location = call.controller.database.location
    return await asyncio.to_thread(series_views.cluster_series, location, query.period)


@route("GET", "timeline", Access.USER)
async def timeline(call: Call, query: TimelineQuery) -> Timeline:
    """List everyone's sessions that held a grant in the period: unfinished, then last ended."""
    asked = query.period, query.search or "", query.offset, query.limit
    return await asyncio.to_thread(series_views.timeline, call.controller.database.location, *asked)


@route("GET", "sessions/{id}/series", Access.OWNER)
async def series(call: Call, session: SessionRecord, query: AttemptQuery) -> SessionSeries:
    """Give what each member of an attempt held, and used over time; and what to ask for next."""
    attempt = query.attempt or session.attempt
    if attempt > session.attempt:
        raise NotFound(
            f"{session.spec.name} has no attempt {attempt}. Use at most {session.attempt}."
        )
    if not (is_latest := attempt == session.attempt):
        session = call.controller.sessions.store.attempt_of(session, attempt)
    return series_views.session_series(call.controller.recorder, session, with_advice=is_latest)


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
async def metrics(call: Call) -> PlainText:
    """Give metrics in Prometheus's text format."""

    async def text() -> AsyncGenerator[bytes, None]:
        yield await exposition(call.controller)

    return PlainText(text())


@route("GET", "health", Access.PUBLIC)
async def health(call: Call) -> Health:
    """Answer 200 if the controller runs and its database answers, and 503 if not."""
    try:
        call.controller.database.check()
    except Unavailable:  # Anyone may ask, so it says nothing of where the database is.
        raise Unavailable("The database does not answer.") from None
    return Health(status="ok")
