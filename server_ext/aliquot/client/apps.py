"""`client.apps`, for asyncio and for ordinary code."""

import json
from collections.abc import Callable, Mapping

from aliquot.client.api import segment
from aliquot.client.background_loop import run
from aliquot.client.connection import Connection
from aliquot.model.apps import AppRequest, AppView, TemplateView, Ticket
from aliquot.model.validation import validated


class AsyncApps:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def templates(self) -> list[TemplateView]:
        reply = await self._connection.request("GET", "app-templates")
        return [TemplateView.model_validate(each) for each in reply.json()]

    async def open(
        self,
        session: str,
        app: str | int,
        parameters: Mapping[str, str] | None = None,
        *,
        member: str | None = None,
    ) -> AppView:
        """Start a template in a running session, or name a port of it. Waits until it listens."""
        which = {"port" if isinstance(app, int) else "template": app}
        request = validated(AppRequest, {**which, "parameters": parameters or {}, "member": member})
        route = f"sessions/{segment(session)}/apps"
        return AppView.model_validate(await self._post(route, request.model_dump()))

    async def ticket(self, app_id: str) -> Ticket:
        """For one browser, within a minute."""
        return Ticket.model_validate(await self._post(f"apps/{segment(app_id)}/tickets", {}))

    async def share(self, app_id: str, party: str, shared: bool = True) -> AppView:
        """With a user or a project, who can then do all that the app lets anyone do."""
        body = {"party": party, "shared": shared}
        return AppView.model_validate(await self._post(f"apps/{segment(app_id)}/shares", body))

    async def close(self, app_id: str) -> None:
        await self._connection.request("POST", f"apps/{segment(app_id)}/close")

    async def _post(self, route: str, body: object) -> object:
        content = json.dumps(body).encode()
        return (await self._connection.call("POST", route, content, is_slow=True)).json()

    async def list(self) -> list[AppView]:
        """Yours, and those that are shared with you."""
        reply = await self._connection.request("GET", "apps")
        return [AppView.model_validate(each) for each in reply.json()]


class Apps:
    def __init__(self, current: Callable[[], AsyncApps]) -> None:
        self._current = current

    def templates(self) -> list[TemplateView]:
        return run(self._current().templates())

    def open(
        self,
        session: str,
        app: str | int,
        parameters: Mapping[str, str] | None = None,
        *,
        member: str | None = None,
    ) -> AppView:
        """Start a template in a running session, or name a port of it. Waits until it listens."""
        return run(self._current().open(session, app, parameters, member=member))

    def ticket(self, app_id: str) -> Ticket:
        """For one browser, within a minute."""
        return run(self._current().ticket(app_id))

    def share(self, app_id: str, party: str, shared: bool = True) -> AppView:
        """With a user or a project, who can then do all that the app lets anyone do."""
        return run(self._current().share(app_id, party, shared))

    def close(self, app_id: str) -> None:
        run(self._current().close(app_id))

    def list(self) -> list[AppView]:
        """Yours, and those that are shared with you."""
        return run(self._current().list())
