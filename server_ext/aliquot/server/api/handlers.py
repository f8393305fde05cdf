"""Two handlers serve every route: authenticate, authorise, check the input, call, answer."""

import asyncio
import json
import os
import socket
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic_core import PydanticSerializationError, to_json
from tornado import web

from aliquot.client.sockets import peer_of
from aliquot.control.access import NOBODY, Access, Principal
from aliquot.control.controller import Controller
from aliquot.model.errors import Forbidden, InvalidInput, NotFound, Unavailable, quoted
from aliquot.model.validation import validated, validated_json
from aliquot.model.vfolder_requests import MAX_PIECE
from aliquot.server.api.limits import Limits
from aliquot.server.api.routing import Call, Download, Route, Talk
from aliquot.server.api.subjects import subject_of
from aliquot.server.bodies import BoundedBody
from aliquot.server.conversation import Conversation
from aliquot.server.replies import JsonErrors


def _as_json(result: object) -> bytes:
    try:
        return to_json(result)
    except PydanticSerializationError:  # A file's name need not be UTF-8.
        return json.dumps(result, default=dict).encode()


class Authenticated(JsonErrors):
    def initialize(self, routes: Mapping[str, Route]) -> None:
        self.routes = routes
        self.limits: Limits = self.settings["limits"]

    async def prepare(self) -> None:
        is_public = self.routes and all(r.access is Access.PUBLIC for r in self.routes.values())
        peer: socket.socket | None = self.request.connection.stream.socket  # type: ignore[union-attr]
        if peer is None:  # The caller has hung up already, and took who they were with them.
            raise web.Finish
        self._is_own_account = self.settings["trusts_account"] and peer_of(peer).uid == os.getuid()
        principal = NOBODY
        if not is_public:
            shown = self._is_own_account, self.request.headers.get("Authorization")
            with self.limits.logging_in(repr(shown)):
                principal = await self.identify()
        self.call = Call(self.settings["controller"], self.settings["host"], principal)

    async def identify(self) -> Principal:
        controller: Controller = self.settings["controller"]
        return await controller.authentication.principal(
            self.request.headers.get("Authorization"), is_own_account=self._is_own_account
        )

    async def dispatch(self, route: Route, path: dict[str, str], body: bytes = b"") -> Any:
        audit, caller = self.call.controller.audit, self.call.principal
        if caller is not NOBODY:  # Or anyone could use up the allowance of every health check.
            self.limits.count_request(caller)
        subject, action = subject_of(self.call, path), route.function.__name__
        try:
            subject.require(caller, route.access)
            arguments = subject.arguments | self._input(route, body)
            if subject.intruded:  # An administrator's look is on record before it happens.
                audit.record(caller, action, subject.name, owner=subject.intruded)
                await self.call.controller.database.flush()
            result = await route.function(self.call, **arguments)
        except Forbidden as error:
            if action != "preview":  # A form asks at every key press.
                audit.note(caller, action, subject.name, allowed=False, why=error.message)
            raise
        if route.is_audited and not subject.intruded:
            audit.note(caller, action, subject.name or getattr(result, "name", None))
        return result

    def _input(self, route: Route, body: bytes) -> dict[str, object]:
        arguments: dict[str, object] = {"content": body} if route.takes_content else {}
        if query := route.takes("query"):
            # Tornado's own reading would change the spaces and control characters in a path.
            given = {
                name: values[-1].decode(errors="surrogateescape")
                for name, values in self.request.query_arguments.items()
                if not name.isdigit()  # JupyterLab adds a number to each URL, to get past caches.
            }
            arguments["query"] = validated(query, given)
        if model := route.takes("body"):
            arguments["body"] = validated_json(model, body)
        return arguments


class RequestHandler(BoundedBody, Authenticated):
    async def prepare(self) -> None:
        await super().prepare()
        if (route := self.routes.get(self.request.method or "")) and route.takes_content:
            self.body_limit = MAX_PIECE
        self.refuse_huge_body()

    async def answer(self, **path: str) -> None:
        if not self.routes:
            raise NotFound(f"There is no route {quoted(self.request.path)}. See openapi.json.")
        route = self.routes.get(self.request.method or "")
        if route is None:
            raise web.HTTPError(405, f"This route takes {' or '.join(self.routes)}.")
        result = await self.dispatch(route, path, self.body)
        if route.method != "GET":  # An answer acknowledges.
            await self.call.controller.database.flush()
        self.set_status(route.status)
        if isinstance(result, Download):
            await self.send_all(result.pieces, result.headers)
        elif result is not None:
            self.set_header("Content-Type", "application/json")
            self.write(await self._json(result))
        for action in self.call.once_answered:
            asyncio.get_running_loop().call_soon(action)

    async def _json(self, result: object) -> bytes:
        if not isinstance(result, list | Iterator):
            return _as_json(result)
        items = self.call.controller.turns.through(result)
        return b"[%b]" % b",".join([_as_json(each) async for each in items])

    get = post = put = patch = delete = answer


class SocketHandler(Conversation, Authenticated):
    _talk: Talk
    _has_left = False

    async def get(self, **path: str) -> None:
        if self.request.headers.get("Upgrade", "").lower() != "websocket":
            raise InvalidInput("This route is a WebSocket. Connect with a WebSocket client.")
        self.limits.require_room_for_socket(self.call.principal)
        self._talk = await self.dispatch(self.routes["WEBSOCKET"], path)
        await super().get()

    def open(self, *_arguments: str, **_path: str) -> None:
        self.settings["sockets"].add(self)
        self.limits.opened(self.call.principal, self)
        self.converse(self._talk(self))
        if self._has_left:  # Tornado said so before the handshake, and will not again.
            asyncio.get_running_loop().call_soon(self.on_close)  # Once the talk can tidy up.

    def on_close(self) -> None:
        self._has_left = True
        self.settings["sockets"].discard(self)
        self.limits.closed(self.call.principal, self)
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
