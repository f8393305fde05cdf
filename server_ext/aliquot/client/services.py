"""`client.services`, for asyncio and for ordinary code."""

import asyncio
import json as json_module
from collections.abc import AsyncGenerator, Callable, Generator, Mapping, Sequence
from contextlib import aclosing
from datetime import timedelta
from pathlib import PurePath
from typing import Unpack

import httpx

from aliquot.client import options as written
from aliquot.client.api import Api, segment
from aliquot.client.background_loop import iterate, run
from aliquot.client.options import Arguments, CallerOptions, SizeOptions
from aliquot.model import http
from aliquot.model.errors import Conflict, NotFound, SessionFailed, Unavailable, WaitTimeout
from aliquot.model.services import ServiceChange, ServiceRequest, ServiceState, ServiceView
from aliquot.model.validation import validated

_POLL = 0.25
_SETTLED = ServiceState.READY, ServiceState.STOPPED


class ServiceOptions(SizeOptions, total=False):
    replicas: int | None
    port: int | None
    health: str | None
    start_timeout: int | str | timedelta | None
    drain_timeout: int | str | timedelta | None
    resend: bool | None
    environment: str | PurePath | None
    workdir: str | PurePath | None
    mounts: Sequence[str] | None
    env: Mapping[str, str] | None
    secrets: Mapping[str, str] | None
    labels: Mapping[str, str] | None
    caller: CallerOptions | None


def _route(name: str) -> str:
    if not name:
        raise NotFound("A service's name cannot be empty. `aliquot service ls` lists them.")
    return f"services/{segment(name)}"


class AsyncServices:
    def __init__(self, api: Api) -> None:
        self._api, self._request = api, api.connection.request

    async def create(
        self, name: str, command: Arguments, **options: Unpack[ServiceOptions]
    ) -> ServiceView:
        """It returns at once. Each replica should listen on `{port}`, which is `ALIQUOT_PORT`."""
        request = validated(ServiceRequest, written.fields_of(command, {**options, "name": name}))
        return ServiceView.model_validate(await self._api.submit_to("services", request))

    async def update(
        self, name: str, command: Arguments | None = None, **options: Unpack[ServiceOptions]
    ) -> ServiceView:
        """What is not given stays. A command comes with this process's folder and variables."""
        change = validated(ServiceChange, written.fields_of(command, options))
        if command or change.caller:
            return ServiceView.model_validate(await self._api.submit_to(_route(name), change))
        return await self._post(_route(name), change.model_dump(mode="json", exclude_unset=True))

    async def scale(self, name: str, replicas: int) -> ServiceView:
        return await self._post(f"{_route(name)}/scale", {"replicas": replicas})

    async def share(self, name: str, party: str, shared: bool = True) -> ServiceView:
        """A user or a project may then call it."""
        return await self._post(f"{_route(name)}/shares", {"party": party, "shared": shared})

    async def remove(self, name: str) -> None:
        await self._request("POST", f"{_route(name)}/remove")

    async def get(self, name: str) -> ServiceView:
        return ServiceView.model_validate((await self._request("GET", _route(name))).json())

    async def wait(
        self, name: str, timeout: float | None = None, *, revision: int | None = None
    ) -> ServiceView:
        """Until it has its replicas. Raises `SessionFailed` if they fail or an update is undone.

        With the `revision` that `update` returned, it also raises if that was undone already.
        """
        service = await self.get(name)
        revision = revision or service.revision
        try:
            async with asyncio.timeout(timeout):
                while service.state not in _SETTLED and service.state != ServiceState.FAILING:
                    await asyncio.sleep(_POLL)
                    service = await self.get(service.id)
        except TimeoutError:
            why = service.message or ""
            raise WaitTimeout(f"{service.name} is still {service.state}. {why}".strip()) from None
        if service.state == ServiceState.FAILING or service.rolled_back_from == revision:
            raise SessionFailed(f"{service.name}: {service.message or 'Its replicas fail.'}")
        return service

    async def request(
        self,
        name: str,
        path: str = "",
        *,
        method: str | None = None,
        json: object = None,
        content: bytes | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> httpx.Response:
        """A replica's answer, whatever its status. With something to send, it is a POST."""
        async with aclosing(await self._send(name, path, method, json, content, headers)) as reply:
            await _read(reply)
        return reply

    async def stream(
        self,
        name: str,
        path: str = "",
        *,
        method: str | None = None,
        json: object = None,
        content: bytes | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> AsyncGenerator[bytes, None]:
        """The same answer as it comes. Any status but success is raised."""
        async with aclosing(await self._send(name, path, method, json, content, headers)) as reply:
            if not reply.is_success:
                said = (await _read(reply))[:500].decode(errors="replace")
                raise Conflict(f"{name} answered {reply.status_code}: {said}", "service-error")
            try:
                async for piece in reply.aiter_bytes():
                    yield piece
            except httpx.TransportError:
                raise Unavailable(f"{name} broke off its answer.", "broken-off") from None

    async def _send(
        self,
        name: str,
        path: str,
        method: str | None,
        json: object,
        content: bytes | None,
        headers: Mapping[str, str] | None,
    ) -> httpx.Response:
        if json is not None:
            content = json_module.dumps(json).encode()
            headers = {"Content-Type": "application/json", **(headers or {})}
        given = list((headers or {}).items())
        http.check_target(path)
        http.check_headers(given)
        connection, target = self._api.connection, f"{_route(name)}/proxy/{path.lstrip('/')}"
        method = method or ("GET" if content is None else "POST")
        reply = await connection.send_once(method, target, given, content)
        if http.FAILURE in reply.headers:
            connection.checked(reply, await _read(reply))
        return reply

    async def _post(self, route: str, body: object) -> ServiceView:
        return ServiceView.model_validate((await self._request("POST", route, body)).json())

    async def list(self) -> list[ServiceView]:
        """Yours, and those that are shared with you."""
        reply = await self._request("GET", "services")
        return [ServiceView.model_validate(each) for each in reply.json()]


async def _read(reply: httpx.Response) -> bytes:
    try:
        return await reply.aread()
    except httpx.TransportError:
        raise Unavailable("The service broke off its answer.", "broken-off") from None


class Services:
    def __init__(self, current: Callable[[], AsyncServices]) -> None:
        self._current = current

    def create(
        self, name: str, command: Arguments, **options: Unpack[ServiceOptions]
    ) -> ServiceView:
        """It returns at once. Each replica should listen on `{port}`, which is `ALIQUOT_PORT`."""
        return run(self._current().create(name, command, **options))

    def update(
        self, name: str, command: Arguments | None = None, **options: Unpack[ServiceOptions]
    ) -> ServiceView:
        """What is not given stays. A command comes with this process's folder and variables."""
        return run(self._current().update(name, command, **options))

    def scale(self, name: str, replicas: int) -> ServiceView:
        return run(self._current().scale(name, replicas))

    def share(self, name: str, party: str, shared: bool = True) -> ServiceView:
        """A user or a project may then call it."""
        return run(self._current().share(name, party, shared))

    def remove(self, name: str) -> None:
        run(self._current().remove(name))

    def get(self, name: str) -> ServiceView:
        return run(self._current().get(name))

    def wait(
        self, name: str, timeout: float | None = None, *, revision: int | None = None
    ) -> ServiceView:
        """Until it has its replicas. Raises `SessionFailed` if they fail or an update is undone.

        With the `revision` that `update` returned, it also raises if that was undone already.
        """
        return run(self._current().wait(name, timeout, revision=revision))

    def request(
        self,
        name: str,
        path: str = "",
        *,
        method: str | None = None,
        json: object = None,
        content: bytes | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> httpx.Response:
        """A replica's answer, whatever its status. With something to send, it is a POST."""
        services = self._current()
        return run(
            services.request(name, path, method=method, json=json, content=content, headers=headers)
        )

    def stream(
        self,
        name: str,
        path: str = "",
        *,
        method: str | None = None,
        json: object = None,
        content: bytes | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Generator[bytes, None, None]:
        """The same answer as it comes. Any status but success is raised."""
        services = self._current()
        yield from iterate(
            services.stream(name, path, method=method, json=json, content=content, headers=headers)
        )

    def list(self) -> list[ServiceView]:
        """Yours, and those that are shared with you."""
        return run(self._current().list())
