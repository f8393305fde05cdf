"""The routes for projects' MLflow servers. Their docstrings are the API's documentation."""

from contextlib import suppress

from aliquot.control.access import Access
from aliquot.model.errors import Conflict
from aliquot.model.mlflow_requests import MlflowSetting, MlflowStart
from aliquot.model.views import MlflowServerView
from aliquot.server.api.routing import Call, Talk, route
from aliquot.server.api.sockets import carry
from aliquot.server.conversation import Conversation


@route("GET", "projects/{name}/mlflow", Access.USER)
async def mlflow_server(call: Call, name: str) -> MlflowServerView:
    """Describe the tracking server of one of the caller's projects."""
    caller, parts = call.principal, call.controller.mlflow
    call.controller.team.project(name, None if caller.is_admin else caller.projects)
    is_ready = False
    with suppress(Conflict):
        (await parts.hosted.reach(name, patience=0))[1].close()
        is_ready = True
    server, session = parts.servers.of(name), parts.hosted.session_of(name)
    return MlflowServerView(
        project=name,
        uri=server.uri if server and not session else None,
        secrets=sorted(parts.servers.secrets_of(name, server.uri)) if server else [],
        session=session and call.view(session),
        ready=is_ready,
    )


@route("POST", "projects/{name}/mlflow", Access.PERSON)
async def set_mlflow(call: Call, name: str, body: MlflowSetting) -> MlflowServerView:
    """Try a tracking server, and give it to a project's sessions. For its administrators."""
    await call.controller.mlflow.servers.change(call.principal, name, body)
    return await mlflow_server(call, name)


@route("POST", "projects/{name}/mlflow/start", Access.USER)
async def start_mlflow(call: Call, name: str, body: MlflowStart) -> MlflowServerView:
    """Run a tracking server for a project, as a session of the caller's, unless it has one."""
    await call.controller.mlflow_starter.start(call.principal, name, body)
    return await mlflow_server(call, name)


@route("WEBSOCKET", "projects/{name}/mlflow/tunnel", Access.USER)
async def mlflow_tunnel(call: Call, name: str) -> Talk:
    """Open a TCP stream to that server, as a session's `tunnel` does. For the project's members.

    It speaks HTTP below `/aliquot-mlflow/PROJECT`, to the host `127.0.0.1` or `localhost`.
    """
    hosted = call.controller.mlflow.hosted
    hosted.require(call.principal, name)

    async def talk(socket: Conversation) -> None:
        await carry(await hosted.connect(name), lambda **_direction: None, socket)

    return talk
