"""An app's own host name, on the port of a Jupyter server or of `aliquot app open`.

Every request for such a name ends here, so that no page of an app is ever on one origin with
Jupyter's routes. It trades tickets for cookies, and leaves all checking to the controller.
"""

import json
import re
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from html import escape
from typing import Any

from tornado import routing

from aliquot.client.connection import Connection
from aliquot.client.passing import pass_through
from aliquot.model import http
from aliquot.model.apps import APP_ID, ENTRANCE, OWN_PATH
from aliquot.model.errors import AliquotError, NotFound, error_for
from aliquot.server.web.passage import Passage

_PROBE = f"{OWN_PATH}here"
_PAGE = """<!doctype html><html lang="en"><meta charset="utf-8"><title>Aliquot</title>
<meta name="color-scheme" content="light dark">
<body style="font: 16px/1.5 system-ui; max-width: 36em; margin: 15vh auto; padding: 0 1em">
<main><p style="white-space: pre-wrap">{text}</p></main>"""


class AppPassage(Passage):
    """What the two ways to an app share."""

    def check_xsrf_cookie(self) -> None:
        """That is the app's business, and the controller checks the origin."""

    @asynccontextmanager
    async def to_app(
        self, connection: Connection, app_id: str, asked: http.Asked, ours: http.Headers
    ) -> AsyncIterator[http.Answer]:
        origin = f"{self.scheme}://{self.request.host}"
        headers = [
            (http.APPS_AUTHORIZATION if name.lower() == "authorization" else name, value)
            for name, value in asked.headers
            if not name.lower().startswith("aliquot-")
        ]
        asked = asked.with_headers([*headers, (http.BROWSER_ORIGIN, origin), *ours])
        async with pass_through(connection, f"apps/{app_id}/proxy", asked) as answer:
            if http.value_of(answer.headers, http.FAILURE):
                said = json.loads(b"".join([piece async for piece in answer.pieces]))["error"]
                raise error_for(answer.status, said["message"], said["code"])
            yield answer

    @property
    def scheme(self) -> str:
        is_secure = self.request.headers.get("X-Forwarded-Proto") == "https"
        return "https" if is_secure else self.request.protocol

    def write_error(self, status_code: int, **kwargs: Any) -> None:
        error = kwargs.get("exc_info", (None, None))[1]
        if isinstance(error, AliquotError) and "text/html" in self.request.headers.get(
            "Accept", ""
        ):
            self.set_status(error.status)
            self.set_header("Connection", "close")
            return self._show(error.message)
        return super().write_error(status_code, **kwargs)

    def _show(self, text: str) -> None:
        self.set_header("Cache-Control", "no-store")
        self.set_header("Referrer-Policy", "no-referrer")
        self.finish(_PAGE.format(text=escape(text)))


class Gateway(AppPassage):
    def initialize(self, connection: Callable[[], Connection]) -> None:
        self._connection, self._app_id = connection, self.request.host_name.partition(".")[0]

    @property
    def _cookie(self) -> str:
        """With that prefix, no other host of the domain can plant one."""
        return "__Host-aliquot-app" if self.scheme == "https" else "aliquot-app"

    async def prepare(self) -> None:
        self.set_header("Connection", "close")  # Tornado hangs up after an answer from here.
        if self.request.path == ENTRANCE:
            await self._enter()
        elif self.request.path == _PROBE:
            self.set_header("Access-Control-Allow-Origin", "*")
            await self.finish({"app": self._app_id})
        elif self.request.path.startswith(OWN_PATH) or not self.request.path.startswith("/"):
            raise NotFound("There is no such page.")
        else:
            self.begin(self.request.uri or "/")

    def pass_on(self, asked: http.Asked) -> AbstractAsyncContextManager[http.Answer]:
        shown = self.get_cookie(self._cookie) or ""
        # With no header at all, the request would be taken for this account's own.
        key = f"token {shown if re.fullmatch(r'aqa_[!-~]+', shown) else 'aqa_'}"
        return self.to_app(self._connection(), self._app_id, asked, [("Authorization", key)])

    async def _enter(self) -> None:
        body = {"ticket": self.get_query_argument("ticket", "")}
        route = f"apps/{self._app_id}/passes"
        entered = (await self._connection().request("POST", route, body)).json()
        flags = "; Secure" * (self.scheme == "https")
        cookie = f"{self._cookie}={entered['token']}; Path=/; HttpOnly; SameSite=Lax{flags}"
        self.set_header("Set-Cookie", cookie)
        self.set_header("Referrer-Policy", "no-referrer")
        self.set_header("Cache-Control", "no-store")
        self.redirect(entered["path"], status=303)


def gateway_rule(connection: Callable[[], Connection]) -> routing.Rule:
    """It must come before every other rule."""
    return routing.Rule(routing.HostMatches(rf"{APP_ID}\..+"), Gateway, {"connection": connection})
