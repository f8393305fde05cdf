"""The routes for nodes. Their docstrings are the API's documentation."""

from collections.abc import Iterable

from aliquot.control.access import Access
from aliquot.model.node_views import NodeTelemetry, NodeView
from aliquot.model.requests import (
    DrainRequest,
    NodeRequest,
)
from aliquot.server.api.routing import Call, route


@route("GET", "nodes", Access.USER)
async def nodes(call: Call) -> Iterable[NodeView]:
    """List the nodes, with what is free and who holds the rest."""
    return await call.controller.nodes()


@route("POST", "nodes", Access.ADMIN, status=201, audited=True)
async def add_node(call: Call, body: NodeRequest) -> NodeView:
    """Check a machine's Docker, probe its hardware, and give it sessions from now on."""
    return await call.controller.add_node(body)


@route("POST", "nodes/{name}/remove", Access.ADMIN, status=204, audited=True)
async def remove_node(call: Call, name: str) -> None:
    """Forget a node that was added. It must have no sessions."""
    call.controller.remove_node(name)


@route("POST", "nodes/{name}/drain", Access.ADMIN, audited=True)
async def drain(call: Call, name: str, body: DrainRequest) -> NodeView:
    """Give a node no new sessions. Those that it has go on."""
    return call.controller.set_drained(name, True, body.reason)


@route("POST", "nodes/{name}/resume", Access.ADMIN, audited=True)
async def resume(call: Call, name: str) -> NodeView:
    """Let a drained node take sessions again."""
    return call.controller.set_drained(name, False)


@route("GET", "telemetry", Access.USER)
async def telemetry(call: Call) -> list[NodeTelemetry]:
    """Measure the devices and the running members. A node with neither may be left out."""
    return await call.controller.telemetry()
