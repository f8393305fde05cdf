"""A Jupyter server's own ways to apps and services, beside the apps' host names."""

import re
from contextlib import AbstractAsyncContextManager
from typing import Any

from jupyter_server.auth.decorator import allow_unauthenticated
from tornado import routing

from aliquot.client.passing import pass_through
from aliquot.model import http
from aliquot.model.apps import APP_ID
from aliquot.model.errors import Unauthenticated
from aliquot.model.views import API_PATH
from aliquot.server.attachment import Attachment
from aliquot.server.forwarding import Forwarder
from aliquot.server.web.gateway import AppPassage
from aliquot.server.web.passage import Passage

SHARED_ORIGIN_PATH = "aliquot/apps/"


class _InJupyter(Passage, Forwarder):
    def check_xsrf_cookie(self) -> None:
        Forwarder.check_xsrf_cookie(self)

    @property
    def query(self) -> str:
        """Less Jupyter's token, if that is how the caller logged in."""
        query = self.target.partition("?")[2] if self.current_user else self.request.query
        return f"?{query}" if query else ""

    @allow_unauthenticated
    async def answer(self, *_arguments: str, **_path: str) -> None:
        await Passage.answer(self)

    get = head = post = put = patch = delete = options = answer


class ProxyForwarder(_InJupyter):
    """The API's `proxy` routes."""

    async def prepare(self) -> None:  # type: ignore[override]
        await super().prepare(_redirect_to_login=False)
        path = self.request.path.removeprefix(self.base_url + API_PATH)
        await self.authenticate("execute")
        # A link can carry Jupyter's login, and an app's page would then be on Jupyter's origin.
        if path.startswith("apps/") and not self.credentials:
            raise Unauthenticated("This route takes an Aliquot key, and no Jupyter login.")
        self.begin(path + self.query)

    def pass_on(self, asked: http.Asked) -> AbstractAsyncContextManager[http.Answer]:
        own = {"authorization", "x-xsrftoken"} | ({"cookie"} if self.current_user else set())
        headers = [*http.without(asked.headers, own), *self.credentials.items()]
        return pass_through(self.attachment.shared, "", asked.with_headers(headers))


class OnJupytersOrigin(_InJupyter, AppPassage):
    """For a server that has opted in. No ticket counts here, so no link leads to another's app."""

    def check_xsrf_cookie(self) -> None:
        """Apps know nothing of it. `authenticate` and the controller both check the origin."""

    async def prepare(self) -> None:  # type: ignore[override]
        await super().prepare(_redirect_to_login=False)
        if not self.current_user:
            raise Unauthenticated("Log in to Jupyter.")
        await self.authenticate("execute")
        below = self.request.path.removeprefix(self.base_url + SHARED_ORIGIN_PATH)
        self._app_id, _, path = below.partition("/")
        self.begin(f"/{path}{self.query}")

    def pass_on(self, asked: http.Asked) -> AbstractAsyncContextManager[http.Answer]:
        headers = http.without(asked.headers, {"authorization", "cookie", "x-xsrftoken"})
        ours = [(http.ON_JUPYTERS_ORIGIN, f"{self.base_url}{SHARED_ORIGIN_PATH}{self._app_id}")]
        return self.to_app(self.attachment.shared, self._app_id, asked.with_headers(headers), ours)


def passage_rules(base_url: str, attachment: Attachment, *, shares_origin: bool) -> list[Any]:
    """They must come before the API's other rules."""
    handlers: dict[str, type] = {
        re.escape(base_url + API_PATH) + "(?:apps|services)/[^/]+/proxy(?:/.*)?": ProxyForwarder
    }
    if shares_origin:
        handlers[f"{re.escape(base_url + SHARED_ORIGIN_PATH)}{APP_ID}/.*"] = OnJupytersOrigin
    return [
        routing.Rule(routing.PathMatches(pattern), handler, {"attachment": attachment})
        for pattern, handler in handlers.items()
    ]
