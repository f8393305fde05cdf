"""What lets MLflow's own client, in any image, find the server and the run, and tag a new run."""

import asyncio
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from urllib.parse import urlsplit

from aliquot.control.access import Principal
from aliquot.control.inventory import Inventory
from aliquot.control.mlflow import facts
from aliquot.control.mlflow.hosted import Hosted
from aliquot.control.mlflow.runs import Runs
from aliquot.control.mlflow.servers import Servers, with_own
from aliquot.control.secret_files import SecretFiles
from aliquot.control.sessions import Sessions
from aliquot.db.records import MemberRecord, SessionRecord
from aliquot.engines.protocol import Engine, EngineError, MemberRef, MemberSpec, Prepared
from aliquot.engines.relay import Streams, relay
from aliquot.engines.tasks import cancel_all
from aliquot.model import mlflow
from aliquot.model.errors import AliquotError
from aliquot.model.states import Kind, State

_CONTEXT = "MLFLOW_RUN_CONTEXT"
_RETRY_PAUSE = 1


class Surroundings:
    def __init__(
        self,
        sessions: Sessions,
        inventory: Inventory,
        secrets: SecretFiles,
        servers: Servers,
        hosted: Hosted,
        runs: Runs,
        principal_of: Callable[[str], Principal],
    ) -> None:
        self._inventory, self._secrets, self._principal_of = inventory, secrets, principal_of
        self._servers, self._hosted, self._runs = servers, hosted, runs
        self._relays: dict[str, tuple[object, asyncio.Task[None]]] = {}
        sessions.observe(self._notice)

    async def close(self) -> None:
        await cancel_all(task for _, task in self._relays.values())

    def added_to(
        self, spec: MemberSpec, record: SessionRecord, member: MemberRecord, prepared: Prepared
    ) -> MemberSpec:
        program, run = spec.program, record.mlflow
        own = {**(program.inherited or {}), **program.variables}
        added = {_CONTEXT: json.dumps(facts.tags_of(record, [member]) | _context_in(own))}
        if uri := self._uri_of(record, own):
            login = {name: own[name] for name in mlflow.CREDENTIALS if own.get(name)}
            login |= self._runs.credentials_of(record.id) if run else {}
            secrets = with_own(self._servers.secrets_of(record.spec.project, uri), login)
            added |= {name: value for name, value in secrets.items() if not own.get(name)}
            if self._is_relayed(uri, record):
                uri = mlflow.through_port(uri, prepared.ports[mlflow.MLFLOW_PORT])
                added["MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT"] = "true"  # Nobody could open it.
                spec = replace(spec, outward_ports=(mlflow.MLFLOW_PORT,))
            if uri != own.get(mlflow.URI_VARIABLE):
                added[mlflow.URI_VARIABLE] = uri
        if run and run.id:
            added |= {
                "MLFLOW_RUN_ID": run.id,
                "MLFLOW_EXPERIMENT_ID": run.experiment_id,
                # MLflow's own figures are of whole devices, and must not mix with the share's.
                "MLFLOW_SYSTEM_METRICS_NODE_ID": f"whole-node-of-{member.host}",
            }
            if own.get(name := "MLFLOW_EXPERIMENT_NAME"):
                added[name] = run.experiment
        added[mlflow.SET_BY_ALIQUOT] = ",".join(added)
        if given := added.get(mlflow.URI_VARIABLE):
            added[mlflow.GIVEN_URI] = given
        return replace(spec, program=replace(program, variables={**program.variables, **added}))

    def _uri_of(self, record: SessionRecord, own: Mapping[str, str]) -> str | None:
        """None if it has no server, or one of its own that Aliquot has nothing to do with."""
        if record.mlflow:
            return record.mlflow.uri
        server = None if record.spec.kind is Kind.SERVICE else self._servers.of(record.spec.project)
        if not (text := own.get(mlflow.URI_VARIABLE)):
            return server.uri if server else None
        if project := mlflow.host_project(text):
            return mlflow.hosted_uri(project)
        return server.uri if server and server.uri == text.rstrip("/") else None

    def _is_relayed(self, uri: str, record: SessionRecord) -> bool:
        engine, _ = self._inventory.locate(record, record.members[0])
        is_beside_us = engine.capabilities.shares_controller_machine
        return bool(mlflow.host_project(uri)) or (mlflow.is_loopback(uri) and not is_beside_us)

    def _notice(self, record: SessionRecord) -> None:
        is_up = record.state in (State.RUNNING, State.STOPPING)
        key = (record.attempt, record.run) if is_up else None
        current, task = self._relays.get(record.id, (None, None))
        if task and key != current:
            task.cancel()
            del self._relays[record.id]
        if key and key != current:
            self._relays[record.id] = key, asyncio.create_task(self._relay_all(record))

    async def _relay_all(self, record: SessionRecord) -> None:
        secrets = self._secrets.load(record.id)
        own = (
            {**(secrets.inherited or {}), **record.spec.env, **secrets.variables} if secrets else {}
        )
        with suppress(AliquotError):  # Its node may have left the configuration.
            if (uri := self._uri_of(record, own)) and self._is_relayed(uri, record):
                located = [self._inventory.locate(record, each) for each in record.members]
                await asyncio.gather(*(self._relay(record, uri, *each) for each in located))

    async def _relay(self, record: SessionRecord, uri: str, engine: Engine, ref: MemberRef) -> None:
        async with asyncio.TaskGroup() as connections:
            while True:
                try:
                    streams = await engine.accept(ref, mlflow.MLFLOW_PORT)
                except EngineError:
                    await asyncio.sleep(_RETRY_PAUSE)
                else:
                    connections.create_task(relay(partial(self._connect, record, uri), *streams))

    async def _connect(self, record: SessionRecord, uri: str) -> Streams:
        if project := mlflow.host_project(uri):
            try:
                self._hosted.require(self._principal_of(record.owner), project)
            except AliquotError as error:
                return await self._hosted.refusal(error)
            return await self._hosted.connect(project)
        parts = urlsplit(uri)
        port = parts.port or (443 if parts.scheme == "https" else 80)
        return await asyncio.open_connection(parts.hostname, port)


def _context_in(variables: Mapping[str, str]) -> dict[str, str]:
    """The tags that the session's owner has asked for."""
    with suppress(ValueError, TypeError):
        return dict(json.loads(variables.get(_CONTEXT, "{}")))
    return {}
