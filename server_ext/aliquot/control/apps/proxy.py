"""Passing a browser's request on to an app."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial

from aliquot.control.access import Principal
from aliquot.control.activity import Activity
from aliquot.control.apps.apps import Apps, is_hosted
from aliquot.control.apps.entry import OPEN_AGAIN
from aliquot.control.apps.headers import Translation
from aliquot.control.members import Members
from aliquot.control.mlflow.hosted import Hosted
from aliquot.control.web.upstream import BrokenOff, Unreached, Upstream
from aliquot.db.web_records import AppRecord
from aliquot.engines.relay import Streams
from aliquot.model import http
from aliquot.model.apps import filled
from aliquot.model.errors import Conflict, Forbidden

_USUAL_MLFLOW_PORT = 5000


@dataclass(frozen=True)
class _Watched:
    """What a person types over a WebSocket keeps the session from counting as idle."""

    far: http.Duplex
    note_use: partial[None]

    async def read(self, max_bytes: int) -> bytes:
        return await self.far.read(max_bytes)

    async def write(self, buffer: bytes) -> None:
        is_ping_or_pong = buffer[:1] in (b"\x89", b"\x8a")
        if not is_ping_or_pong:
            self.note_use()
        await self.far.write(buffer)


class AppProxy:
    def __init__(self, apps: Apps, members: Members, hosted: Hosted, activity: Activity) -> None:
        self._apps, self._members, self._hosted, self._activity = apps, members, hosted, activity
        self._upstreams: dict[str, tuple[int | None, Upstream]] = {}
        apps.on_closed = self._disconnect

    def close(self) -> None:
        for app_id in list(self._upstreams):
            self._disconnect(app_id)

    @asynccontextmanager
    async def ask(
        self, principal: Principal, app: AppRecord, asked: http.Asked
    ) -> AsyncIterator[http.Answer]:
        session = self._apps.session_of(app)
        shares_origin = http.value_of(asked.headers, http.ON_JUPYTERS_ORIGIN) is not None
        # Others write a project's MLflow artifacts, and a shared app's pages.
        if shares_origin and (principal.name != session.owner or is_hosted(app) or app.shared_with):
            raise Forbidden(
                "On Jupyter's own origin an app can act as you, so only your own unshared apps "
                "open there. Use `aliquot app open`."
            )
        template = self._apps.templates.get(app.template or "")
        keep_host = template.keep_host if template else not is_hosted(app)
        translation = Translation(
            asked.headers, app.port or _USUAL_MLFLOW_PORT, keep_host=keep_host
        )
        added = template.headers if template else {}
        values = self._apps.values_of(app)
        headers = translation.request({name: filled(text, values) for name, text in added.items()})
        note_use = partial(self._activity.note, session.id)
        if http.value_of(asked.headers, "Sec-Fetch-User"):  # A page that polls is not a person.
            note_use()
        try:
            async with self._send(app, asked.with_headers(headers), translation.host) as answer:
                upgraded = answer.upgraded and _Watched(answer.upgraded, note_use)
                yield replace(answer, headers=translation.answer(answer.headers), upgraded=upgraded)
        except Unreached as error:
            fix = OPEN_AGAIN if template else "Start its server again."
            raise Unreached(f"The app does not answer. {error.message} {fix}") from None

    @asynccontextmanager
    async def _send(
        self, app: AppRecord, asked: http.Asked, host: str
    ) -> AsyncIterator[http.Answer]:
        """A read that meets a closing connection is sent once more, as a browser would do."""
        async with AsyncExitStack() as held:
            try:
                answer = await held.enter_async_context(self._to(app).ask(asked, host))
            except BrokenOff:
                if asked.method not in ("GET", "HEAD") or asked.body:
                    raise
                answer = await held.enter_async_context(self._to(app).ask(asked, host))
            yield answer

    def _to(self, app: AppRecord) -> Upstream:
        if app.id not in self._upstreams or self._upstreams[app.id][0] != app.port:
            self._disconnect(app.id)
            self._upstreams[app.id] = app.port, Upstream(partial(self._connect, app))
        return self._upstreams[app.id][1]

    async def _connect(self, app: AppRecord) -> Streams:
        session = self._apps.session_of(app)
        if is_hosted(app):
            return await self._hosted.connect(session.spec.project)
        if app.port is None:
            raise Conflict("It is being started.")
        return await self._members.connect(session, app.port, app.member)

    def _disconnect(self, app_id: str) -> None:
        if found := self._upstreams.pop(app_id, None):
            found[1].close()
