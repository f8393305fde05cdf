"""Apps' host names on a port of this machine, for `aliquot app open`."""

import asyncio

from tornado import httpserver, netutil, web

from aliquot.cli.terminal import say
from aliquot.client.connection import Connection
from aliquot.client.tunnel import LOOPBACK
from aliquot.model.apps import Ticket
from aliquot.model.errors import Conflict
from aliquot.server.web.gateway import gateway_rule

_ONCE = "That link works once, within a minute."


async def serve(connection: Connection, ticket: Ticket, port: int) -> None:
    if ticket.origin and not port:
        print(ticket.origin + ticket.path)
        return say(_ONCE)
    try:
        (listener,) = netutil.bind_sockets(port, LOOPBACK)
    except OSError as error:
        raise Conflict(f"Cannot listen on the port {port}: {error.strerror}.") from None
    application = web.Application([gateway_rule(lambda: connection)], log_function=lambda _: None)
    server = httpserver.HTTPServer(application)
    server.add_socket(listener)
    try:
        print(f"http://{ticket.label}.localhost:{listener.getsockname()[1]}{ticket.path}")
        say(f"{_ONCE} The app is then there until you press Ctrl-C, which does not end it.")
        await asyncio.Event().wait()
    finally:
        server.stop()
