"""Serving the API on the state folder's socket."""

import asyncio
import logging
import re
import socket
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, Protocol

from tornado import httpserver, netutil, web

from aliquot.client.sockets import short_path
from aliquot.control.controller import Controller
from aliquot.model.views import API_PATH
from aliquot.server.api.handlers import RequestHandler, SocketHandler
from aliquot.server.api.limits import Limits
from aliquot.server.api.proxies import proxy_rules
from aliquot.server.api.routing import ROUTES, Route
from aliquot.server.host import Host

log = logging.getLogger("aliquot")

_CHECK_INTERVAL = 1


class _Lasting(Protocol):
    """A WebSocket, or a request that is passed on."""

    def abort(self) -> None: ...

    async def hang_up_if_barred(self) -> None: ...


def _rules() -> list[Any]:
    by_pattern: dict[str, dict[str, Route]] = {}
    for route in ROUTES:
        by_pattern.setdefault(route.pattern, {})[route.method] = route
    by_pattern[".*"] = {}
    return proxy_rules() + [
        (
            re.escape(f"/{API_PATH}") + pattern,
            SocketHandler if "WEBSOCKET" in routes else RequestHandler,
            {"routes": routes},
        )
        for pattern, routes in by_pattern.items()
    ]


@asynccontextmanager
async def serving(controller: Controller, host: Host) -> AsyncIterator[None]:
    last_request = time.monotonic()

    def note_request(_handler: web.RequestHandler) -> None:
        nonlocal last_request
        last_request = time.monotonic()

    open_sockets: set[_Lasting] = set()
    limits = Limits(controller.inventory.config.api)
    servers, home = [], controller.home
    for file in (home.members_socket_file, home.socket_file):
        application = web.Application(
            _rules(),
            default_handler_class=RequestHandler,
            default_handler_args={"routes": {}},
            controller=controller,
            host=host,
            trusts_account=file == home.socket_file,
            sockets=open_sockets,
            limits=limits,
            log_function=note_request,
        )
        servers.append(httpserver.HTTPServer(application))
        with short_path(file) as address:
            servers[-1].add_socket(netutil.bind_unix_socket(address, backlog=socket.SOMAXCONN))
    tasks = [asyncio.create_task(_keep_checking(open_sockets))]
    if host.mode == "background":
        tasks.append(asyncio.create_task(_end_when_idle(controller, host, lambda: last_request)))
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        for server in servers:
            server.stop()
        for handler in list(open_sockets):
            handler.abort()
        for server in servers:
            await server.close_all_connections()


async def _keep_checking(open_sockets: set[_Lasting]) -> None:
    while True:
        await asyncio.sleep(_CHECK_INTERVAL)
        checks = (handler.hang_up_if_barred() for handler in list(open_sockets))
        await asyncio.gather(*checks, return_exceptions=True)


async def _end_when_idle(
    controller: Controller, host: Host, last_request: Callable[[], float]
) -> None:
    patience = controller.inventory.config.controller.idle_exit
    last_work = time.monotonic()
    while controller.home.socket_file.exists():  # Without it nobody can ever reach us again.
        now = time.monotonic()
        if controller.has_work:
            last_work = now
        if now - max(last_work, last_request()) > patience:
            log.info("Nothing has happened for %d s; ending.", patience)
            break
        await asyncio.sleep(min(patience / 4, 10))
    host.on_shutdown()
