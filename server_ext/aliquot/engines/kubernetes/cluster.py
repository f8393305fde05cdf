"""One attached cluster: its nodes and who is on them, kept up to date."""

import asyncio
import os
from collections import defaultdict
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial

from pydantic import TypeAdapter, ValidationError

from aliquot.engines.kubernetes import credentials
from aliquot.engines.kubernetes.api import Api, Json
from aliquot.engines.kubernetes.capacity import Machine, Tenant, machine_of, tenant_of
from aliquot.engines.kubernetes.informer import Informer
from aliquot.engines.kubernetes.pods import Pods
from aliquot.engines.kubernetes.template import read_template
from aliquot.engines.protocol import EngineContext, EngineError
from aliquot.engines.tasks import cancel_all

_MACHINES = TypeAdapter(dict[str, Machine])


class Cluster:
    def __init__(self, name: str, context: EngineContext) -> None:
        self.name, self.config, self.context = name, context.clusters[name], context
        self.template: Json = {}
        if file := self.config.pod_template:
            self.template = read_template(context.config_folder / os.path.expanduser(file))
        self.api = Api(name, self._log_in)
        self.pods = Pods(self.api)
        self.machines: dict[str, Machine] = {}
        """Until it has answered, those that an earlier controller knew."""
        self._file = context.state_folder / f"clusters/{name}.json"
        with suppress(OSError, ValidationError):
            self.machines = _MACHINES.validate_json(self._file.read_bytes())
        self.first_try = asyncio.Event()
        self._tenants: dict[str | None, dict[tuple[str, str], Tenant]] = defaultdict(dict)
        self._on_change: Callable[[str | None], None] = lambda _machine: None
        self._tasks: set[asyncio.Task[None]] = set()
        self._namespace = ""
        self.is_known = False
        """Its nodes and its pods have both been listed."""
        self.problem: str | None = "It is being connected to."
        tolerations = self.template.get("spec", {}).get("tolerations", ())
        digest = partial(machine_of, selector=self.config.selector, tolerations=tolerations)
        self._nodes = Informer(self.api, "nodes", digest, self._notice_node)
        self._pods = Informer(self.api, "pods", self._digest_pod, self._notice_pod)

    def follow(self, on_change: Callable[[str | None], None]) -> None:
        """It gets the name of a node whose state or pods have changed, or None for all."""
        self._on_change = on_change
        for informer in (self._nodes, self._pods):
            self.meanwhile(informer.run(self._review))

    def meanwhile(self, work: Coroutine[None, None, None]) -> None:
        """For what is tried again if it fails. It ends with the controller."""

        async def quietly() -> None:
            with suppress(EngineError):
                await work

        self._tasks.add(task := asyncio.create_task(quietly()))
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: work.close())

    async def close(self) -> None:
        self._on_change = lambda _machine: None
        await cancel_all(self._tasks)
        await self.api.close()

    def tenants_of(self, machine: str) -> list[Tenant]:
        """Those that have not ended."""
        return [each for each in self._tenants.get(machine, {}).values() if not each.has_ended]

    def _log_in(self) -> credentials.Credentials:
        found = credentials.load(self.config, self.context.config_folder)
        self._namespace = found.namespace
        return found

    def _digest_pod(self, pod: Json) -> Tenant:
        return tenant_of(pod, self.context.installation, self._namespace)

    def _review(self) -> None:
        problem = self._nodes.problem or self._pods.problem
        if not (problem or self.is_known):
            if not (self._nodes.has_listed and self._pods.has_listed):
                return
            self.machines = {each.name: each for each in self._nodes.items.values()}
            self.is_known = True
            self._remember()
        if problem != self.problem:
            self.problem = problem
            self._on_change(None)
        self.first_try.set()

    def _notice_node(self, before: Machine | None, now: Machine | None) -> None:
        if (either := now or before) and self.is_known:
            self.machines.pop(either.name, None)
            self.machines |= {now.name: now} if now else {}
            self._remember()
            self._on_change(either.name)

    def _notice_pod(self, before: Tenant | None, now: Tenant | None) -> None:
        if before:
            self._tenants[before.node].pop((before.namespace, before.name), None)
        if now:
            self._tenants[now.node][now.namespace, now.name] = now
        if (either := now or before) and either.own:
            self.pods.notice(either.own, is_gone=now is None)
        if either and either.node and self.is_known:
            self._on_change(either.node)

    def _remember(self) -> None:
        with suppress(OSError):
            (draft := self._file.with_suffix(".new")).parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(_MACHINES.dump_json(self.machines))
            draft.replace(self._file)
