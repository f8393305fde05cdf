"""The two routes that take any method, path and content: `apps/ID/proxy` and a service's."""

import re
from abc import abstractmethod
from contextlib import AbstractAsyncContextManager
from typing import Any

from aliquot.control.access import Principal
from aliquot.control.apps.entry import PASS_PREFIX
from aliquot.control.controller import Controller
from aliquot.control.services import balancing
from aliquot.db.web_records import AppRecord, ServiceRecord
from aliquot.model import http
from aliquot.model.errors import Forbidden, NotFound, Unauthenticated, Unavailable
from aliquot.model.views import API_PATH
from aliquot.server.api.handlers import Authenticated
from aliquot.server.web.passage import Passage

_ROUTE = re.escape(f"/{API_PATH}") + "{}/(?P<name>[^/]+)/proxy(?:/.*)?"


class _Proxy(Passage, Authenticated):
    async def prepare(self) -> None:
        self.controller: Controller = self.settings["controller"]
        self.name = self.path_kwargs["name"]
        await super().prepare()
        self.admit(self.call.principal)
        below = "/".join(self.request.path.removeprefix(f"/{API_PATH}").split("/")[3:])
        self.begin(f"/{below}" + f"?{self.request.query}" * bool(self.request.query))
        assert self._passing
        self.settings["sockets"].add(self)
        self._passing.add_done_callback(lambda _: self.settings["sockets"].discard(self))

    @abstractmethod
    def admit(self, principal: Principal) -> None: ...

    async def hang_up_if_barred(self) -> None:
        """A stream must not outlast its key, or the sharing."""
        try:
            self.admit(await self.identify())
        except (Forbidden, NotFound):
            self.abort()
        except Unavailable:
            pass


class _AppProxy(_Proxy):
    _app: AppRecord

    async def identify(self) -> Principal:
        shown = self.request.headers.get("Authorization", "").removeprefix("token ")
        if not shown.startswith(PASS_PREFIX):
            principal, apps = await super().identify(), self.controller.web.apps
            if apps.intruded_by(principal, apps.find(principal, self.name)):
                raise Forbidden("An administrator enters with a ticket, which is on record.")
            return principal
        if http.ON_JUPYTERS_ORIGIN in self.request.headers:
            raise Unauthenticated("No pass counts on Jupyter's origin.")
        holder = self.controller.web.entry.holder(shown, self.name)
        return await self.controller.authentication.again(*holder)

    def admit(self, principal: Principal) -> None:
        self._app = self.controller.web.apps.find(principal, self.name)

    def pass_on(self, asked: http.Asked) -> AbstractAsyncContextManager[http.Answer]:
        return self.controller.web.app_proxy.ask(self.call.principal, self._app, asked)


class _ServiceProxy(_Proxy):
    _service: ServiceRecord | None = None

    def admit(self, principal: Principal) -> None:
        services = self.controller.web.services
        if self._service is None:
            self._service = services.find(principal, self.name)
        elif self._service.id in services.definitions.all:  # A removed one finishes its answers.
            services.find(principal, self._service.id)

    def pass_on(self, asked: http.Asked) -> AbstractAsyncContextManager[http.Answer]:
        assert self._service
        keeper = self.controller.web.services.keeper_of(self._service.id)
        return balancing.ask(keeper, self.call.principal.name, asked)


def proxy_rules() -> list[Any]:
    handlers = {"apps": _AppProxy, "services": _ServiceProxy}
    return [(_ROUTE.format(kind), handler, {"routes": {}}) for kind, handler in handlers.items()]
