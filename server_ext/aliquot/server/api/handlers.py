"""Two handlers serve every route: authenticate, authorise, check the input, call, answer."""

import os
import socket
from collections.abc import Mapping
from typing import Any

from pydantic_core import to_json
from tornado import web

from aliquot.client.sockets import peer_of
from aliquot.control.access import NOBODY, Access, Principal
from aliquot.control.controller import Controller
from aliquot.model.errors import Forbidden, InvalidInput, NotFound, Unavailable, quoted
from aliquot.model.validation import validated, validated_json
from aliquot.server.api.routing import Call, Route, Talk
from aliquot.server.replies import BoundedBody, Conversation, JsonErrors


class Authenticated(JsonErrors):
    def initialize(self, routes: Mapping[str, Route]) -> None:
        self.routes = routes

    async def prepare(self) -> None:
        is_public = self.routes and all(r.access is Access.PUBLIC for r in self.routes.values())
        peer: socket.socket = self.request.connection.stream.socket  # type: ignore[union-attr]
        self._is_own_account = self.settings["trusts_account"] and peer_of(peer).uid == os.getuid()
        principal = NOBODY if is_public else await self.identify()
        self.call = Call(self.settings["controller"], self.settings["host"], principal)

    async def identify(self) -> Principal:
        controller: Controller = self.settings["controller"]
        return await controller.authentication.principal(
            self.request.headers.get("Authorization"), is_own_account=self._is_own_account
        )

    async def dispatch(self, route: Route, path: dict[str, str], body: bytes = b"") -> Any:
        controller, caller, action = (
            self.call.controller,
            self.call.principal,
            route.function.__name__,
        )
        session = controller.sessions.find(caller, path["id"]) if "id" in path else None
        target = session.id if session else quoted(path["name"])[1:-1] if "name" in path else None
        # An administrator's look into someone's session is on record before it happens.
        is_intrusion = session and session.owner != caller.name and caller.may_open(session)
        try:
            caller.require(route.access, session)
            arguments = self._arguments(route, path, body) | (
                {"session": session} if session else {}
            )
            if session and is_intrusion:
                controller.audit.record(caller, action, target, owner=session.owner)
            result = await route.function(self.call, **arguments)
        except Forbidden as error:
            if action != "preview":  # A form asks at every key press.
                controller.audit.note(caller, action, target, allowed=False, why=error.message)
            raise
        if route.is_audited and not is_intrusion:
            controller.audit.note(caller, action, target or getattr(result, "name", None))
        return result

    def _arguments(self, route: Route, path: dict[str, str], body: bytes) -> dict[str, object]:
        arguments: dict[str, object] = {name: path[name] for name in path if name != "id"}
        if query := route.takes("query"):
            # JupyterLab adds a bare number to each URL, to get past caches.
            names = [name for name in self.request.query_arguments if not name.isdigit()]
            arguments["query"] = validated(
                query, {name: self.get_query_argument(name) for name in names}
            )
        if model := route.takes("body"):
            arguments["body"] = validated_json(model, body)
        return arguments


class RequestHandler(BoundedBody, Authenticated):
    async def prepare(self) -> None:
        await super().prepare()
        self.refuse_huge_body()

    async def answer(self, **path: str) -> None:
        if not self.routes:
            raise NotFound(f"There is no route {quoted(self.request.path)}. See openapi.json.")
        route = self.routes.get(self.request.method or "")
        if route is None:
            raise web.HTTPError(405, f"This route takes {' or '.join(self.routes)}.")
        result = await self.dispatch(route, path, self.body)
        self.set_status(route.status)
        if isinstance(result, bytes):
            self.set_header("Content-Type", "text/plain; charset=utf-8")
            self.write(result)
        elif result is not None:
            self.set_header("Content-Type", "application/json")
            self.write(to_json(result))

    get = post = put = patch = delete = answer


class SocketHandler(Conversation, Authenticated):
    _talk: Talk

    async def get(self, **path: str) -> None:
        if self.request.headers.get("Upgrade", "").lower() != "websocket":
            raise InvalidInput("This route is a WebSocket. Connect with a WebSocket client.")
        self._talk = await self.dispatch(self.routes["WEBSOCKET"], path)
        await super().get()

    def open(self, *_arguments: str, **_path: str) -> None:
        self.settings["sockets"].add(self)
        self.converse(self._talk(self))

    def on_close(self) -> None:
        self.settings["sockets"].discard(self)
        super().on_close()

    async def hang_up_if_barred(self) -> None:
        """A connection must not outlast its key, its attempt, or its user's role."""
        try:
            if (await self.identify()).is_admin != self.call.principal.is_admin:
                self.abort()
        except Forbidden:
            self.abort()
        except Unavailable:
            pass  # That JupyterHub is away says nothing against anyone.
