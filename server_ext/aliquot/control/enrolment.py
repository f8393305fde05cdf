"""Adding and removing nodes while the controller runs."""

import asyncio
from dataclasses import replace
from urllib.parse import urlsplit

from aliquot.control.inventory import Inventory, NodeEntry
from aliquot.control.sessions import Sessions
from aliquot.model.config import NodeConfig
from aliquot.model.errors import Conflict, InvalidInput, NotFound, quoted, suggestion
from aliquot.model.requests import NodeRequest
from aliquot.model.validation import validated


class Enrolment:
    def __init__(self, sessions: Sessions, inventory: Inventory) -> None:
        self._sessions, self._inventory = sessions, inventory
        self._turn = asyncio.Lock()

    async def add(self, request: NodeRequest) -> str:
        """Returns its name. Adding the same one again changes nothing."""
        self._inventory.idle(request.pool)
        async with self._turn:
            for entry in self._inventory.nodes.values():
                if entry.config.address == request.address:
                    _refuse_changes(entry, request)
                    return entry.name
            return await self._let_this_machine_run_containers(request) or await self._add(request)

    async def _let_this_machine_run_containers(self, request: NodeRequest) -> str | None:
        here = next((e for e in self._inventory.nodes.values() if e.config.is_this_machine), None)
        if here is None or here.config.address or not request.address.startswith("unix://"):
            return None
        containers = request.model_dump(include={"address", "advertise", "shared"})
        try:
            await self._enrol(here.name, here.config.model_copy(update=containers))
        except InvalidInput as error:
            if error.code != "other-machine":
                raise
            return None
        return here.name

    async def _add(self, request: NodeRequest) -> str:
        name = request.name or _name_for(request.address)
        if name in self._inventory.nodes:
            raise InvalidInput(f"There is a node {quoted(name)} already. Give another name.")
        fields = request.model_dump(exclude={"name"}) | {"engine": "docker"}
        await self._enrol(name, validated(NodeConfig, fields))
        return name

    async def _enrol(self, name: str, config: NodeConfig) -> None:
        engine, pool = self._inventory.engine("docker"), self._inventory.config.pools[config.pool]
        topology = await engine.add_node(name, config, pool)
        try:
            self._sessions.store.add_node(name, config.model_copy(update={"devices": ()}))
        except BaseException:
            engine.remove_node(name)
            raise
        known = self._inventory.nodes.get(name)
        self._inventory.put(name, NodeEntry(name, config, known.topology if known else topology))

    def remove(self, name: str) -> None:
        """Of this machine's own node, it takes away only the containers."""
        if (entry := self._inventory.nodes.get(name)) is None:
            hint = suggestion(name, self._inventory.nodes)
            raise NotFound(f"There is no node {quoted(name)}. {hint}")
        if entry.cluster:
            raise InvalidInput(
                f"{name} comes and goes with the cluster {entry.cluster}. Drain it, or change that "
                "cluster's `selector` in aliquot.toml."
            )
        in_file = self._inventory.config.nodes.get(name)
        if in_file and (in_file.address or not entry.config.address):
            raise InvalidInput(f"{name} was not added by a command. Change aliquot.toml instead.")
        for record in self._sessions.live.values():
            if any((each.node, each.engine) == (name, "docker") for each in record.members):
                raise Conflict(
                    f"`{record.spec.name}` still runs on {name}. Stop it, or let the node finish "
                    f"with `aliquot node drain --wait {name}`."
                )
        self._sessions.store.remove_node(name)
        self._inventory.engines["docker"].remove_node(name)
        self._inventory.put(name, replace(entry, config=in_file) if in_file else None)


def _name_for(address: str) -> str:
    host = urlsplit(address).hostname or "docker"
    is_number = ":" in host or host.replace(".", "").isdigit()
    return (host.replace(":", "-").strip("-") if is_number else host.split(".")[0])[:63]


def _refuse_changes(entry: NodeEntry, request: NodeRequest) -> None:
    has = entry.config.model_dump() | {"name": entry.name}
    for key, value in request.model_dump(exclude_defaults=True).items():
        if value != has[key]:
            raise InvalidInput(
                f"That is the node {entry.name} already, with another `{key}`. To change it, run "
                f"`aliquot node remove {entry.name}` first."
            )
