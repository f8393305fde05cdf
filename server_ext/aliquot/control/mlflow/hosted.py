"""Reaching the servers that run as service sessions."""

import asyncio
import json
import socket
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from functools import partial
from pathlib import Path

from aliquot.client.sockets import short_path
from aliquot.control.access import Principal
from aliquot.control.member_tokens import MemberTokens
from aliquot.control.members import Members
from aliquot.control.mlflow.rest import Unreachable
from aliquot.control.sessions import Sessions
from aliquot.control.team import Team
from aliquot.db.records import SessionRecord
from aliquot.engines.relay import Streams, relay
from aliquot.model.errors import AliquotError, Conflict, Forbidden
from aliquot.model.mlflow import USE_A_SERVER, greeting
from aliquot.model.requests import MAIN_PORT

_COMING_UP = 100
"""MLflow's client waits 120 s for an answer."""
_MAY_BE_BACK_FOR = 300
"""So long, a stopped server's clients are told to try again, which carries them over a restart."""
_POLL = 0.2


class Hosted:
    def __init__(
        self,
        folder: Path,
        sessions: Sessions,
        team: Team,
        members: Members,
        tokens: MemberTokens,
        trusts_everyone: bool,
    ) -> None:
        self._folder, self._sessions, self._team = folder, sessions, team
        self._members, self._tokens, self._trusts_everyone = members, tokens, trusts_everyone
        self._sockets: dict[str, asyncio.Server] = {}
        self._opening = asyncio.Lock()
        self._refusals: set[asyncio.Task[None]] = set()

    def close(self) -> None:
        for server in self._sockets.values():
            server.close()

    def session_of(self, project: str) -> SessionRecord | None:
        """Its latest, which may have ended."""
        server = self._team.projects[project].mlflow if project in self._team.projects else None
        return self._sessions.get(server.session) if server and server.session else None

    def require(self, principal: Principal, project: str) -> None:
        """MLflow reads any file for whoever asks, so its users get the rights of its account."""
        self._team.project(project, None if principal.is_admin else principal.projects)
        server = self.session_of(project)
        is_trusted = self._trusts_everyone or self._team.user(principal.name).is_admin
        if server and not (server.spec.image or server.spec.account or is_trusted):
            raise Forbidden(
                f"The MLflow server of {project} runs as the controller's own account, so only "
                "administrators may use it. Have it stopped, and started with an image."
            )

    def live(self, project: str) -> SessionRecord:
        if (server := self.session_of(project)) is None:
            raise Conflict(f"Aliquot hosts no MLflow server for {project}. {USE_A_SERVER}")
        if server.state.ended:
            kind = (
                Unreachable if time.time() - (server.ended_at or 0) < _MAY_BE_BACK_FOR else Conflict
            )
            raise kind(
                f"The MLflow server of {project} is not running. Start it with "
                f"`aliquot mlflow start --project {project}`.",
                code="mlflow-stopped",
            )
        return server

    async def connect(self, project: str) -> Streams:
        """Where there is no server, the stream answers a request with an error that says why."""
        try:
            return await self.reach(project, _COMING_UP)
        except AliquotError as error:
            return await self.refusal(error)

    async def reach(self, project: str, patience: float) -> Streams:
        deadline = time.monotonic() + patience
        while True:
            server = self.live(project)
            with suppress(Conflict):
                engine, ref = self._members.running(server)
                reader, writer = await engine.connect(ref, MAIN_PORT)
                writer.write(greeting(self._tokens.issue(ref.id)))
                return reader, writer
            if time.monotonic() >= deadline:
                why = server.message or "It has not begun to answer."
                raise Unreachable(f"The MLflow server of {project} is {server.state}. {why}")
            await asyncio.sleep(_POLL)

    async def refusal(self, error: AliquotError) -> Streams:
        ours, theirs = socket.socketpair()
        task = asyncio.create_task(_refuse(error, *await asyncio.open_connection(sock=ours)))
        self._refusals.add(task)
        task.add_done_callback(self._refusals.discard)
        return await asyncio.open_connection(sock=theirs)

    @asynccontextmanager
    async def socket_to(self, project: str) -> AsyncIterator[str]:
        """The address of a private socket that leads there, for an HTTP client."""
        self.live(project)
        with short_path(self._folder / f"{project}.sock") as address:
            async with self._opening:
                if project not in self._sockets:
                    carry = partial(relay, partial(self.connect, project))
                    self._sockets[project] = await asyncio.start_unix_server(carry, address)
            yield address


async def _refuse(
    error: AliquotError, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    status = 503 if isinstance(error, Unreachable) else error.status
    body = json.dumps({"error_code": "INVALID_STATE", "message": error.message}).encode()
    head = "Content-Type: application/json", f"Content-Length: {len(body)}", "Connection: close"
    with closing(writer), suppress(OSError):
        async with asyncio.timeout(_COMING_UP):
            await reader.read(1)
            writer.write("\r\n".join([f"HTTP/1.1 {status} Error", *head, "", ""]).encode() + body)
            writer.write_eof()
            while await reader.read(1 << 16):  # A client that is cut off reads no answer.
                pass
