"""Each route of the HTTP API as a typed call. The public clients are built on this."""

from __future__ import annotations

import asyncio
import json
import os
import tempfile
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping, Sequence
from contextlib import aclosing, suppress
from functools import cache
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote

from pydantic import TypeAdapter
from websockets.exceptions import ConnectionClosed, ConnectionClosedError

from aliquot.client.connection import Connection, target_of
from aliquot.client.home import host_id
from aliquot.model.errors import Conflict, NotFound, Unavailable
from aliquot.model.files import NEEDS_BUNDLE, is_shared, working_folder
from aliquot.model.frames import Output
from aliquot.model.node_views import NodeTelemetry, NodeView, UsageView
from aliquot.model.views import (
    Event,
    HistoryEntry,
    Info,
    Preview,
    SessionEvent,
    SessionView,
    SnapshotEvent,
)

if TYPE_CHECKING:  # A command that only lists something would wait for all these.
    from websockets.asyncio.client import ClientConnection

    from aliquot.model.requests import (
        ArrayRequest,
        Demand,
        ExecRequest,
        NodeRequest,
        SessionRequest,
    )
    from aliquot.model.series_views import SessionSeries
    from aliquot.model.vfolder_views import SyncView

_KNOWN_EVENTS = ("snapshot", "session", "node", "node-removed")
_CHUNK = 1 << 19
_RECONNECT_PAUSE = 0.1


@cache
def _events() -> TypeAdapter[Event]:
    return TypeAdapter(Event)


def _session_path(reference: str) -> str:
    if not reference:
        raise NotFound("A session's id or name cannot be empty. `aliquot ps --all` lists them.")
    return "sessions/" + segment(reference)


def segment(text: str) -> str:
    return quote(text, safe="", errors="replace").replace(".", "%2E")


class FileHeader(NamedTuple):
    path: str
    modified: int
    mode: int
    link: str | None


async def _next_message(socket: ClientConnection) -> Any:
    try:
        message = await socket.recv()
    except ConnectionClosed:
        raise Unavailable("The controller went away. Try again.") from None
    if isinstance(message, bytes):
        return message
    if error := (data := json.loads(message)).get("error"):
        raise Conflict(error["message"], error["code"])
    return data


class Api:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._request = connection.request
        self._info: Info | None = None

    async def aclose(self) -> None:
        await self.connection.close()

    async def info(self) -> Info:
        self._info = Info.model_validate((await self._request("GET", "info")).json())
        return self._info

    async def shutdown(self) -> None:
        await self._request("POST", "shutdown")

    async def nodes(self) -> list[NodeView]:
        nodes = (await self._request("GET", "nodes")).json()
        return [NodeView.model_validate(node) for node in nodes]

    async def add_node(self, request: NodeRequest) -> NodeView:
        body = request.model_dump(mode="json", exclude_unset=True)
        return NodeView.model_validate((await self._request("POST", "nodes", body)).json())

    async def remove_node(self, node: str) -> None:
        await self._request("POST", f"nodes/{segment(node)}/remove")

    async def drain(self, node: str, reason: str | None = None) -> NodeView:
        reply = await self._request("POST", f"nodes/{segment(node)}/drain", {"reason": reason})
        return NodeView.model_validate(reply.json())

    async def resume(self, node: str) -> NodeView:
        reply = await self._request("POST", f"nodes/{segment(node)}/resume")
        return NodeView.model_validate(reply.json())

    async def telemetry(self) -> list[NodeTelemetry]:
        nodes = (await self._request("GET", "telemetry")).json()
        return [NodeTelemetry.model_validate(node) for node in nodes]

    async def preview(self, size: Demand) -> Preview:
        body = size.model_dump(mode="json", exclude_unset=True)
        return Preview.model_validate((await self._request("POST", "previews", body)).json())

    async def submit(
        self,
        request: SessionRequest,
        variables: Mapping[str, str] = os.environ,
        workdir: str | None = None,
    ) -> SessionView:
        """The request's own `caller`, if it has one, stands for those two."""
        reply = await self.submit_to("sessions", request, variables, workdir)
        return SessionView.model_validate(reply)

    async def submit_array(
        self, request: ArrayRequest, workdir: str | None = None
    ) -> list[SessionView]:
        reply = await self.submit_to("arrays", request, os.environ, workdir)
        return [SessionView.model_validate(session) for session in reply]

    async def submit_to(
        self,
        route: str,
        request: SessionRequest,
        variables: Mapping[str, str] = os.environ,
        workdir: str | None = None,
    ) -> Any:
        """`variables` are sent only to a controller of this account and machine."""
        from aliquot.client import options
        from aliquot.model.requests import Demand

        body = request.model_dump(mode="json", exclude_unset=True)
        info = self._info or await self.info()
        if request.caller:
            variables, workdir = request.caller.variables, request.caller.workdir
        else:
            workdir = options.absolute(workdir or ".")
        body["caller"] = options.caller(variables if info.host_id == host_id() else {}, workdir)
        try:
            return (await self._request("POST", route, body)).json()
        except Conflict as error:
            if error.code != NEEDS_BUNDLE:
                raise
        from aliquot.client import bundles

        root = Path(working_folder(body["caller"]["workdir"], request.workdir))
        pool = request.pool
        if pool is None and info.is_shared:  # The project decides.
            size = {name: value for name, value in body.items() if name in Demand.model_fields}
            pool = (await self.preview(Demand.model_validate(size))).pool
        shared = await self.shared_folders(pool or "default")
        names = await asyncio.to_thread(bundles.listing, root, info.workdir_limit, shared)
        body["bundle"] = await self.send_bundle(root, list(names)) if names else ""
        return (await self._request("POST", route, body)).json()

    async def shared_folders(self, pool: str) -> set[str]:
        """Those that a container has on whichever node it runs."""
        lists = [n.shared for n in await self.nodes() if n.pool == pool and n.runs_images]
        return {path for one in lists for path in one if all(is_shared(path, o) for o in lists)}

    async def send_bundle(
        self,
        root: Path,
        names: Sequence[str],
        deleted: Sequence[str] = (),
        replaces: Mapping[str, int] | None = None,
    ) -> str:
        from aliquot.client import bundles

        with tempfile.TemporaryFile() as file:
            await asyncio.to_thread(bundles.pack, file, root, names, deleted, replaces)
            return await self.upload(file)

    async def upload(self, file: IO[bytes]) -> str:
        return await self.connection.outlasting(lambda: self._upload(file))

    async def _upload(self, file: IO[bytes]) -> str:
        file.seek(0)
        async with await self.connection.open("bundles") as socket:
            with suppress(ConnectionClosed):  # Its answer says why.
                while chunk := await asyncio.to_thread(file.read, _CHUNK):
                    await socket.send(chunk)
                await socket.send(b"")
            return str((await _next_message(socket))["id"])

    async def result(self, session_id: str, member: str | None = None) -> bytes:
        path = f"{_session_path(session_id)}/result"
        return (await self._request("GET", path, member=member)).content

    async def usage(self, session_id: str) -> list[UsageView]:
        reply = await self._request("GET", f"{_session_path(session_id)}/usage")
        return [UsageView.model_validate(member) for member in reply.json()]

    async def series(self, session_id: str) -> SessionSeries:
        from aliquot.model.series_views import SessionSeries

        reply = await self._request("GET", f"{_session_path(session_id)}/series")
        return SessionSeries.model_validate(reply.json())

    async def edit(self, session_id: str, bundle: str) -> None:
        await self._request("POST", f"{_session_path(session_id)}/edits", {"bundle": bundle})

    async def sync(self, session_id: str, discard: bool) -> SyncView:
        from aliquot.model.vfolder_views import SyncView

        route, body = f"{_session_path(session_id)}/sync", json.dumps({"discard": discard}).encode()
        reply = await self.connection.call("POST", route, body, is_slow=True)
        return SyncView.model_validate(reply.json())

    async def outputs(
        self, session_id: str, member: str, attempt: int | None, path: str, known: Mapping[str, int]
    ) -> AsyncGenerator[tuple[FileHeader, AsyncIterator[bytes]], None]:
        """Each file's content must be read to its end before the next is asked for."""

        message: Any

        async def content() -> AsyncIterator[bytes]:
            nonlocal message
            while isinstance(message := await _next_message(socket), bytes):
                yield message

        query = {"member": member, "attempt": attempt, "path": path}
        target = target_of(f"{_session_path(session_id)}/outputs", query)
        async with await self.connection.open(target) as socket:
            with suppress(ConnectionClosed):
                await socket.send(json.dumps(known))
            message = await _next_message(socket)
            while "end" not in message:
                yield FileHeader(*(message[key] for key in FileHeader._fields)), content()

    async def sessions(
        self,
        *,
        all: bool = False,
        everyone: bool = False,
        limit: int | None = None,
        array: str | None = None,
        idempotency_key: str | None = None,
    ) -> list[SessionView]:
        flags = {"all": all or None, "everyone": everyone or None}
        which = {"limit": limit, "array": array, "idempotency_key": idempotency_key}
        reply = await self._request("GET", "sessions", **which, **flags)
        return [SessionView.model_validate(session) for session in reply.json()]

    async def session_or_array(self, reference: str) -> list[SessionView]:
        try:
            return [await self.session(reference)]
        except NotFound:
            if reference.isalnum() and (array := await self.sessions(array=reference)):
                return array
            raise

    async def session(self, reference: str) -> SessionView:
        return await self._session("GET", _session_path(reference))

    async def stop(self, reference: str) -> SessionView:
        return await self._session("POST", f"{_session_path(reference)}/stop")

    async def keep(self, reference: str) -> SessionView:
        return await self._session("POST", f"{_session_path(reference)}/keep")

    async def stop_array(self, array_id: str) -> list[SessionView]:
        reply = await self._request("POST", f"arrays/{segment(array_id)}/stop")
        return [SessionView.model_validate(session) for session in reply.json()]

    async def restart(self, reference: str, run: int) -> SessionView:
        return await self._session("POST", f"{_session_path(reference)}/restart", {"run": run})

    async def rename(self, reference: str, name: str) -> SessionView:
        return await self._session("POST", f"{_session_path(reference)}/rename", {"name": name})

    async def signal(self, reference: str, name: str) -> None:
        await self._request("POST", f"{_session_path(reference)}/signal", {"signal": name})

    async def history(self, reference: str) -> list[HistoryEntry]:
        reply = await self._request("GET", f"{_session_path(reference)}/history")
        return [HistoryEntry.model_validate(entry) for entry in reply.json()]

    async def events(
        self, *, after: int | None = None, session: str | None = None, hold: bool = False
    ) -> AsyncGenerator[Event, None]:
        """Never ends: after a lost connection it resumes from the last event."""
        while True:
            target = target_of("events", {"after": after, "session": session, "hold": hold or None})
            with suppress(ConnectionClosed):
                async with await self.connection.open(target) as socket:
                    while True:  # A snapshot may have more fragments than `recv` accepts.
                        parts = [part async for part in socket.recv_streaming(decode=True)]
                        data = json.loads("".join(parts))
                        after = data["id"]
                        if data["type"] in _KNOWN_EVENTS:
                            yield _events().validate_python(data)
            await asyncio.sleep(_RECONNECT_PAUSE)

    async def watch(self, session_id: str, hold: bool = False) -> AsyncGenerator[SessionView, None]:
        """The session now, and after each change until it has ended."""
        async with aclosing(self.events(session=session_id, hold=hold)) as events:
            async for event in events:
                if isinstance(event, SnapshotEvent | SessionEvent):
                    view = event.sessions[0] if isinstance(event, SnapshotEvent) else event.session
                    yield view
                    if view.state.ended:
                        return

    async def wait(self, session_id: str, until: Callable[[SessionView], bool]) -> SessionView:
        """The session once `until` holds or it has ended."""
        async with aclosing(self.watch(session_id)) as views:
            async for view in views:
                if until(view):
                    break
        return view

    async def output(
        self,
        session_id: str,
        *,
        attempt: int | None = None,
        member: str | None = None,
        tail: int | None = None,
        follow: bool = False,
    ) -> AsyncGenerator[Output, None]:
        """One member's output, with nothing lost or repeated if the connection is."""
        after = None
        while True:
            query = {"attempt": attempt, "after": after, "tail": tail, "follow": follow or None}
            target = target_of(f"{_session_path(session_id)}/output", query | {"member": member})
            with suppress(ConnectionClosedError):
                async with await self.connection.open(target) as socket:
                    async for message in socket:
                        if isinstance(message, str):
                            return
                        piece = Output.unpack(message)
                        after, tail = piece.cursor, None
                        yield piece
            await asyncio.sleep(_RECONNECT_PAUSE)

    async def tunnel(
        self, session_id: str, port: str | int, member: str | None = None
    ) -> ClientConnection:
        path = f"{_session_path(session_id)}/tunnel/{port}"
        return await self.connection.open(target_of(path, {"member": member}))

    async def exec(self, reference: str, request: ExecRequest) -> ClientConnection:
        socket = await self.connection.open(f"{_session_path(reference)}/exec")
        try:
            await socket.send(request.model_dump_json())
        except ConnectionClosedError:
            raise Unavailable("The controller went away. Try again.") from None
        return socket

    async def _session(self, method: str, path: str, body: object = None) -> SessionView:
        return SessionView.model_validate((await self._request(method, path, body)).json())
