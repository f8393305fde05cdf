"""Aliquot's routes in a Jupyter server: authenticate the caller, then pass on to the controller."""

import asyncio
import re
import string
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from jupyter_core.utils import ensure_async
from jupyter_server.auth.decorator import allow_unauthenticated
from jupyter_server.base.handlers import JupyterHandler
from jupyter_server.base.websocket import WebSocketMixin
from tornado import httputil, routing
from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed, ConnectionClosedError, ConnectionClosedOK

from aliquot.model.errors import Forbidden, NotFound, TooLarge
from aliquot.model.quantities import format_size
from aliquot.model.vfolder_requests import MAX_PIECE
from aliquot.model.views import API_PATH
from aliquot.server.attachment import Attachment
from aliquot.server.bodies import BoundedBody
from aliquot.server.conversation import Conversation
from aliquot.server.replies import JsonErrors

AUTH_RESOURCE = "aliquot"
"""The resource that Jupyter's authorizer is asked about."""

_PASSED = (
    "Content-Type",
    "Content-Length",
    "Content-Disposition",
    "Allow",
    "WWW-Authenticate",
    "Retry-After",
)
_JUPYTERS_OWN = "token=", "_xsrf="
_AS_IT_IS = string.punctuation.replace("#", "")
# The controller hangs up on a head of 64 KiB, and escaping can make a URL three times as long.
_LONGEST_HEAD = 20 << 10
_READING_SOCKETS = ("events", "output")


async def authorize(handler: JupyterHandler, action: str, resource: str = AUTH_RESOURCE) -> None:
    if not handler.check_origin():
        raise Forbidden("Jupyter does not accept requests from that origin.")
    verdict = handler.authorizer.is_authorized(handler, handler.current_user, action, resource)
    if not await ensure_async(verdict):
        raise Forbidden(f"Your Jupyter login may not {action} `{resource}`.")


class Forwarder(JsonErrors, JupyterHandler):
    """A Jupyter login acts as this account. Others need a key, which the controller checks."""

    credentials: dict[str, str]

    def initialize(self, attachment: Attachment) -> None:
        self.attachment = attachment

    @property
    def target(self) -> str:
        path = self.request.path.removeprefix(self.base_url).removeprefix(API_PATH)
        if ".." in path.split("/"):  # It would lead out of the API, on the controller's server.
            raise NotFound("There is no such route. See openapi.json.")
        # Jupyter's browser client puts its tokens here; they are no business of the controller's.
        query = [
            part for part in self.request.query.split("&") if not part.startswith(_JUPYTERS_OWN)
        ]
        target = f"{path}?{'&'.join(query)}".removesuffix("?")
        return quote(target, safe=_AS_IT_IS, encoding="latin-1")

    def check_xsrf_cookie(self) -> None:
        if getattr(self, "_jupyter_current_user", None):  # Without a login, no cookie counts.
            super().check_xsrf_cookie()

    async def authenticate(self, action: str) -> None:
        self.credentials = {}
        key = self.request.headers.get("Authorization", "").strip()
        if len(self.request.uri or "") + len(key) > _LONGEST_HEAD:
            raise TooLarge(f"The URL and the key are over {format_size(_LONGEST_HEAD)} together.")
        if self.current_user:
            return await authorize(self, action)
        # Without the header, the request would be taken for this account's own.
        self.credentials = {"Authorization": key if key and key.isascii() else "none"}
        return None


class RequestForwarder(BoundedBody, Forwarder):
    body_limit = MAX_PIECE
    _forwarding: "asyncio.Task[None] | None" = None

    async def prepare(self) -> None:  # type: ignore[override]
        await super().prepare()
        await self.authenticate("read" if self.request.method == "GET" else "execute")
        self.refuse_huge_body()

    @allow_unauthenticated
    async def forward(self) -> None:
        method = self.request.method or "GET"
        sending = self.attachment.shared.stream(method, self.target, self.body, self.credentials)
        self._forwarding = asyncio.current_task()
        with suppress(asyncio.CancelledError):
            async with sending as (reply, pieces):
                self.set_status(reply.status_code)
                passed = {name: reply.headers[name] for name in _PASSED if name in reply.headers}
                await self.send_all(pieces, passed)

    def on_connection_close(self) -> None:
        """A copy may take any time, so it is the client that decides how long to wait."""
        super().on_connection_close()
        if self._forwarding:
            self._forwarding.cancel()

    get = post = put = patch = delete = forward


class SocketForwarder(WebSocketMixin, Conversation, Forwarder):
    _upstream: ClientConnection

    @allow_unauthenticated
    async def get(self) -> None:
        only_reads = self.request.path.rpartition("/")[2] in _READING_SOCKETS
        await self.authenticate("read" if only_reads else "execute")
        self._upstream = await self.attachment.shared.open(self.target, self.credentials)
        # Of a log's messages, 1 MiB each, sixteen would wait here for a client that has stalled.
        self._upstream.recv_messages.high, self._upstream.recv_messages.low = 1, 0
        self.attachment.hang_ups.add(self.abort)
        try:
            await super().get()
        finally:
            self.attachment.hang_ups.discard(self.abort)
            await self._upstream.close()

    def open(self) -> None:
        super().open()
        self.converse(self._relay())

    async def _relay(self) -> None:
        sending = asyncio.create_task(self._to_controller())
        try:
            while True:
                await self._pass_on_message()
        except ConnectionClosedError as error:
            raise ConnectionResetError from error
        except ConnectionClosedOK:
            pass
        finally:
            sending.cancel()

    async def _pass_on_message(self) -> None:
        """Fragment by fragment, so that a client's pace holds back the making of a large one."""
        fragments = self._upstream.recv_streaming()
        fragment = await anext(fragments)
        async for following in fragments:
            await self.send(fragment, goes_on=True)
            fragment = following
        await self.send(fragment)

    async def _to_controller(self) -> None:
        while self._upstream.close_code is None:
            message = await self.receive()
            try:
                await self._upstream.send(message)
            except ConnectionClosed:
                return


class _Upgrades(routing.PathMatches):
    def match(self, request: httputil.HTTPServerRequest) -> dict[str, Any] | None:
        is_upgrade = request.headers.get("Upgrade", "").lower() == "websocket"
        return super().match(request) if is_upgrade else None


def forwarding_rules(base_url: str, attachment: Attachment) -> list[routing.Rule]:
    pattern, arguments = re.escape(base_url + API_PATH) + ".*", {"attachment": attachment}
    return [
        routing.Rule(_Upgrades(pattern), SocketForwarder, arguments),
        routing.Rule(routing.PathMatches(pattern), RequestForwarder, arguments),
    ]
