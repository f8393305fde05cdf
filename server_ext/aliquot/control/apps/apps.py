"""The apps of running sessions: opening, sharing and closing them, and who may use them."""

import asyncio
import secrets
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from aliquot.control.access import Principal
from aliquot.control.apps import launching
from aliquot.control.apps.entry import Entry
from aliquot.control.audit import Audit
from aliquot.control.members import Members
from aliquot.control.mlflow.hosted import Hosted
from aliquot.control.sessions import Sessions
from aliquot.control.team import Team
from aliquot.control.views import as_time
from aliquot.control.web import audience
from aliquot.db import tables
from aliquot.db.records import SessionRecord
from aliquot.db.web_records import AppRecord, Records
from aliquot.model import mlflow
from aliquot.model.apps import (
    BUILT_IN_TEMPLATES,
    ENTRANCE,
    AppRequest,
    AppsConfig,
    AppTemplate,
    AppView,
    Sharing,
    TemplateView,
    Ticket,
)
from aliquot.model.errors import (
    Conflict,
    Forbidden,
    InvalidInput,
    NotFound,
    Unavailable,
    quoted,
    suggestion,
)

_MOST_FOR_A_SESSION = 64


class Apps:
    """One with neither a template nor a port is a project's MLflow server, and is its project's."""

    def __init__(
        self,
        config: AppsConfig,
        sessions: Sessions,
        members: Members,
        team: Team,
        audit: Audit,
        hosted: Hosted,
        entry: Entry,
        announce: Callable[[], None],
    ) -> None:
        self._sessions, self._members, self._team, self._audit = sessions, members, team, audit
        self._config, self._hosted, self._entry, self._announce = config, hosted, entry, announce
        self.templates = BUILT_IN_TEMPLATES | config.templates
        self._records = Records(sessions.store.database, tables.apps, AppRecord)
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self.on_closed: Callable[[str], None] = lambda _id: None
        for app in list(self._records.all.values()):
            if app.session_id not in sessions.live:
                self._records.remove(app.id)
        sessions.observe(self._forget_once_ended)

    def template_views(self) -> list[TemplateView]:
        return [
            TemplateView(name=name, title=each.title or name, parameters=each.parameters)
            for name, each in self.templates.items()
        ]

    def listed(self, principal: Principal) -> list[AppRecord]:
        apps = (each for each in self._records.all.values() if not is_hosted(each))
        return [each for each in apps if not self.intruded_by(principal, each)]

    def find(self, principal: Principal, app_id: str) -> AppRecord:
        """To anyone who may not use it, it does not exist."""
        app = self._records.all.get(app_id)
        if not app or (self.intruded_by(principal, app) and not principal.is_admin):
            raise NotFound(
                f"You have no app {quoted(app_id)}. It may have been closed, or its session have "
                "ended. `aliquot app ls` lists those that you may use."
            )
        if is_hosted(app):
            self._hosted.require(principal, self.session_of(app).spec.project)
        return app

    def session_of(self, app: AppRecord) -> SessionRecord:
        return self._sessions.get(app.session_id)

    def view(self, app: AppRecord) -> AppView:
        session = self.session_of(app)
        return AppView(
            id=app.id,
            title=self._title(app),
            owner=session.owner,
            session_id=session.id,
            session_name=session.spec.name,
            member=app.member,
            template=app.template,
            parameters=app.parameters,
            port=app.port,
            shared_with=list(app.shared_with),
            created_at=as_time(app.created_at),
        )

    async def open(self, session: SessionRecord, request: AppRequest) -> AppRecord:
        _, ref = self._members.running(session, request.member)
        parameters = self._parameters(request)
        if request.port:
            (await self._members.connect(session, request.port, ref.host))[1].close()
        app, is_new = self._like(session, ref.host, request.template, parameters, request.port)
        try:
            return await self.revive(app)
        except Conflict:
            if is_new:
                self._forget(app.id)
            raise

    def of_project(self, principal: Principal, project: str) -> AppRecord:
        self._hosted.require(principal, project)
        session = self._hosted.live(project)
        return self._like(session, session.spec.layout.hosts[0], None, {}, None)[0]

    async def revive(self, app: AppRecord) -> AppRecord:
        """Return once it listens. A restart or a new attempt has ended its processes."""
        if app.template is None:
            return app
        template = self._template(app.template)
        async with self._turns[app.id]:
            app = self._current(app)
            launcher = launching.Launcher(self._members, self.session_of(app), app)
            if not (app.port and await launcher.is_alive()):
                app = self._save(replace(self._current(app), port=launching.any_port()))
                await launcher.start(template, self.values_of(app))
            await launcher.until_it_listens(self._title(app), app.port or 0, template.start_timeout)
        return self._current(app)

    def values_of(self, app: AppRecord) -> dict[str, str]:
        return app.parameters | {"port": str(app.port), "token": self._entry.token_of(app.id)}

    async def ticket(self, principal: Principal, app: AppRecord) -> Ticket:
        await self.revive(app)
        path = f"{ENTRANCE}?ticket={self._entry.ticket(principal, app.id)}"
        origin = self._config.url and self._config.url.replace("*", app.id).rstrip("/")
        return Ticket(label=app.id, path=path, origin=origin)

    def first_page(self, app: AppRecord) -> str:
        return f"{mlflow.prefix_of(self.session_of(app).spec.project)}/" if is_hosted(app) else "/"

    def share(self, by: Principal, app: AppRecord, change: Sharing) -> AppRecord:
        parties = audience.changed(app.shared_with, change, self._team)
        self._audit.record(by, "share_app", app.id, session=app.session_id, **dict(change))
        return self._save(replace(app, shared_with=parties))

    async def close(self, app: AppRecord) -> None:
        async with self._turns[app.id]:
            session = self.session_of(app)
            if app.template and session.state.holds_grant:
                await launching.Launcher(self._members, session, app).stop()
            self._forget(app.id)

    def forget_party(self, name: str) -> None:
        for app in [each for each in self._records.all.values() if name in each.shared_with]:
            self._save(replace(app, shared_with=tuple(set(app.shared_with) - {name})))

    def require_owner(self, principal: Principal, app: AppRecord) -> None:
        if is_hosted(app) or not principal.may_open(session := self.session_of(app)):
            owner = "its project" if is_hosted(app) else session.owner
            raise Forbidden(f"That app belongs to {owner}.")

    def intruded_by(self, principal: Principal, app: AppRecord) -> str | None:
        """Its owner, if it was not meant for them."""
        session = self.session_of(app)
        parties = (session.spec.project,) if is_hosted(app) else app.shared_with
        return None if audience.is_among(principal, session.owner, parties) else session.owner

    def _like(
        self,
        session: SessionRecord,
        member: str,
        template: str | None,
        parameters: dict[str, str],
        port: int | None,
    ) -> tuple[AppRecord, bool]:
        """With whether it had to be made."""
        if session.id not in self._sessions.live:
            raise Conflict(f"{session.spec.name} has ended.")
        its = [each for each in self._records.all.values() if each.session_id == session.id]
        for app in its:
            is_same = (app.member, app.template, app.parameters) == (member, template, parameters)
            if is_same and (template or app.port == port):
                return app, False
        if len(its) >= _MOST_FOR_A_SESSION:
            raise Conflict(f"A session can have {_MOST_FOR_A_SESSION} apps. Close one.")
        name = f"aq-{secrets.token_hex(8)}"
        app = AppRecord(name, session.id, member, template, parameters, port, time.time())
        return self._save(app), True

    def _template(self, name: str) -> AppTemplate:
        if name not in self.templates:
            raise NotFound(
                f"There is no template {quoted(name)}. {suggestion(name, self.templates)}"
            )
        return self.templates[name]

    def _parameters(self, request: AppRequest) -> dict[str, str]:
        defaults = self._template(request.template).parameters if request.template else {}
        for name in sorted(request.parameters.keys() - defaults.keys()):
            hint = suggestion(name, defaults)
            raise InvalidInput(f"{request.template} has no parameter {quoted(name)}. {hint}")
        return defaults | request.parameters

    def _title(self, app: AppRecord) -> str:
        if app.template is None:
            return f"Port {app.port}" if app.port else "MLflow"
        template = self.templates.get(app.template)
        return (template and template.title) or app.template

    def _current(self, app: AppRecord) -> AppRecord:
        if app.id not in self._records.all:
            raise Conflict("The app was closed meanwhile, or its session has ended.")
        return self._records.all[app.id]

    def _save(self, app: AppRecord) -> AppRecord:
        self._records.save(app)
        self._announce()
        return app

    def _forget(self, app_id: str) -> None:
        self._records.remove(app_id)
        self._turns.pop(app_id, None)
        self.on_closed(app_id)
        self._announce()

    def _forget_once_ended(self, record: SessionRecord) -> None:
        for app in list(self._records.all.values()) if record.state.ended else ():
            if app.session_id == record.id:
                with suppress(Unavailable):  # The next controller will.
                    self._forget(app.id)


def is_hosted(app: AppRecord) -> bool:
    return app.template is None and app.port is None
