"""`client.mlflow`, for asyncio and for ordinary code: a project's tracking server."""

import asyncio
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import PurePath
from typing import TypedDict, Unpack

from aliquot.client.api import Api, segment
from aliquot.client.background_loop import run
from aliquot.client.options import given
from aliquot.client.tunnel import LocalPort
from aliquot.model import mlflow
from aliquot.model.errors import Conflict, Forbidden, NotFound, SessionFailed
from aliquot.model.mlflow_requests import MlflowSetting, MlflowStart
from aliquot.model.validation import Input, validated
from aliquot.model.views import MlflowServerView

_POLL = 0.3


class StartOptions(TypedDict, total=False):
    vfolder: str | None
    image: str | None
    environment: str | PurePath | None
    env: Mapping[str, str] | None
    cpu: float | str | None
    memory: int | str | None
    pool: str | None
    selector: Mapping[str, str] | None


class AsyncMlflow:
    """Without a project, each method takes the caller's usual one."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._ports: dict[str, tuple[LocalPort, int]] = {}
        self._opening = asyncio.Lock()

    async def server(self, project: str | None = None) -> MlflowServerView:
        reply = await self._api.connection.request("GET", await self._route(project))
        return MlflowServerView.model_validate(reply.json())

    async def set(
        self, uri: str | None, project: str | None = None, secrets: Mapping[str, str] | None = None
    ) -> MlflowServerView:
        """Name a server that exists, with variables such as its token; or with None, no server."""
        setting = validated(MlflowSetting, {"uri": uri, "secrets": secrets or {}})
        return await self._post(await self._route(project), setting)

    async def start(
        self, project: str | None = None, *, wait: bool = True, **options: Unpack[StartOptions]
    ) -> MlflowServerView:
        """Run a server as a session, unless one runs; and by default wait until it answers."""
        request = validated(MlflowStart, given(options))
        server = await self._post(f"{await self._route(project)}/start", request)
        return await self.until_ready(server.project) if wait else server

    async def until_ready(self, project: str | None = None) -> MlflowServerView:
        server = await self.server(project)
        while server.session and not server.ready:
            if server.session.state.ended:
                why = server.session.message or f"It is {server.session.state}."
                raise SessionFailed(
                    f"The MLflow server did not start. {why}", server.session.reason
                )
            await asyncio.sleep(_POLL)
            server = await self.server(server.project)
        return server

    async def stop(self, project: str | None = None) -> MlflowServerView:
        """Its data stays in its vfolder."""
        server = await self.server(project)
        if server.session is None:
            raise NotFound(f"Aliquot hosts no MLflow server for {server.project}.")
        await self._api.stop(server.session.id)
        await self._api.wait(server.session.id, lambda view: view.state.ended)
        return await self.server(server.project)

    async def tracking_uri(self, project: str | None = None, *, port: int = 0) -> str:
        """For a hosted server, a port of this machine that leads there while the client is open."""
        server = await self.server(project)
        if server.uri:
            return server.uri
        if server.session is None:
            raise NotFound(f"{server.project} has no MLflow server. {mlflow.USE_A_SERVER}")
        if server.session.state.ended:
            raise Conflict(
                f"The MLflow server of {server.project} is not running. Start it with "
                f"`aliquot mlflow start --project {server.project}`."
            )
        async with self._opening:
            if server.project not in self._ports:
                route = f"{await self._route(server.project)}/tunnel"
                connect = partial(self._api.connection.open, route)
                await (await connect()).close()  # A refusal would otherwise be only a hang-up.
                local = LocalPort(connect)
                self._ports[server.project] = local, await local.open(port)
        return mlflow.through_port(
            mlflow.hosted_uri(server.project), self._ports[server.project][1]
        )

    async def close(self) -> None:
        while self._ports:
            await self._ports.popitem()[1][0].close()

    async def _route(self, project: str | None) -> str:
        if not (project := project or (await self._api.info()).project):
            raise Forbidden("You are in no project. Ask an administrator to add you to one.")
        return f"projects/{segment(project)}/mlflow"

    async def _post(self, route: str, request: Input) -> MlflowServerView:
        body = request.model_dump(mode="json", exclude_unset=True)
        reply = await self._api.connection.request("POST", route, body)
        return MlflowServerView.model_validate(reply.json())


class Mlflow:
    """Without a project, each method takes the caller's usual one."""

    def __init__(self, current: Callable[[], AsyncMlflow]) -> None:
        self._current = current

    def server(self, project: str | None = None) -> MlflowServerView:
        return run(self._current().server(project))

    def set(
        self, uri: str | None, project: str | None = None, secrets: Mapping[str, str] | None = None
    ) -> MlflowServerView:
        """Name a server that exists, with variables such as its token; or with None, no server."""
        return run(self._current().set(uri, project, secrets))

    def start(
        self, project: str | None = None, *, wait: bool = True, **options: Unpack[StartOptions]
    ) -> MlflowServerView:
        """Run a server as a session, unless one runs; and by default wait until it answers."""
        return run(self._current().start(project, wait=wait, **options))

    def until_ready(self, project: str | None = None) -> MlflowServerView:
        return run(self._current().until_ready(project))

    def stop(self, project: str | None = None) -> MlflowServerView:
        """Its data stays in its vfolder."""
        return run(self._current().stop(project))

    def tracking_uri(self, project: str | None = None, *, port: int = 0) -> str:
        """For a hosted server, a port of this machine that leads there while the client is open."""
        return run(self._current().tracking_uri(project, port=port))
