"""The pools, nodes and engines: those of the configuration, and the nodes added since."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Self

from aliquot.client.home import Home
from aliquot.db.records import MemberRecord, SessionRecord
from aliquot.engines.protocol import Engine, EngineContext, EngineError, MemberRef
from aliquot.hardware.simulated import simulate
from aliquot.model.config import ClusterNode, Config, NodeConfig, PoolConfig
from aliquot.model.errors import InvalidInput, quoted, suggestion
from aliquot.model.plugins import load_plugin
from aliquot.model.topology import Topology
from aliquot.scheduling.cluster import Cluster
from aliquot.scheduling.parties import Node
from aliquot.scheduling.policy import Policy

log = logging.getLogger("aliquot")


@dataclass(frozen=True)
class NodeEntry:
    name: str
    config: NodeConfig
    topology: Topology

    @property
    def pool(self) -> str:
        return self.config.pool

    @property
    def engine(self) -> str:
        """The one that speaks for its hardware."""
        return self.config.engine

    @property
    def cluster(self) -> str | None:
        return self.config.cluster if isinstance(self.config, ClusterNode) else None

    def engine_for(self, *, in_image: bool) -> str | None:
        return next((name for name in self.config.engines if (name != "process") == in_image), None)


def _with_added(config: Config, added: Mapping[str, NodeConfig]) -> dict[str, NodeConfig]:
    """Where both name a node, the file has the last word."""
    nodes = dict(config.nodes)
    for name, node in added.items():
        if node.engine != "process":
            pool = node.pool if node.pool in config.pools else "default"
            nodes.setdefault(name, node.model_copy(update={"pool": pool}))
        elif name in nodes and not nodes[name].address:
            containers = node.model_dump(include={"address", "advertise", "shared"})
            nodes[name] = nodes[name].model_copy(update=containers)
    return nodes


class Inventory:
    def __init__(self, config: Config, home: Home, installation: str) -> None:
        self.config, self._home, self._installation = config, home, installation
        self.policies = {
            name: Policy(
                load_plugin("order", pool.order),
                load_plugin("placement", pool.placement),
                pool.patience,
                pool.reserve_ahead,
                pool.preempt_grace,
            )
            for name, pool in config.pools.items()
        }
        self.engines: dict[str, Engine] = {}
        self.nodes: dict[str, NodeEntry] = {}
        self._idle: dict[str, Cluster] = {}
        self._clashes: set[str] = set()
        self._observers: list[Callable[[str], None]] = []

    async def load(self, added: Mapping[str, NodeConfig]) -> Self:
        configs = _with_added(self.config, added)
        # Members of this machine stay looked after even if their node has left the configuration.
        for engine in sorted({"process"}.union(*(node.engines for node in configs.values()))):
            own = {name: node for name, node in configs.items() if engine in node.engines}
            for name, topology in (await self.engine(engine, own).probe()).items():
                if configs[name].engine == engine:
                    self.nodes[name] = NodeEntry(name, configs[name], topology)
        self.nodes = {name: self.nodes[name] for name in configs if name in self.nodes}
        for engine in sorted({each.engine for each in self.config.clusters.values()}):
            await self.engine(engine).probe()  # It announces its nodes.
        return self

    async def check(self) -> None:
        """Raise what `load` would for a bad configuration, and contact no other machine."""
        nodes = self.config.nodes
        for name, node in nodes.items():
            load_plugin("engine", node.engine)
            if node.simulate is not None:
                simulate(name, node.simulate, self._home.config_file.parent)
        for engine in {each.engine for each in self.config.clusters.values()}:
            self.engine(engine)
        here = {name: node for name, node in nodes.items() if node.engine == "process"}
        await self.engine("process", here).probe()
        await self.close()

    def engine(self, name: str, nodes: Mapping[str, NodeConfig] | None = None) -> Engine:
        """One is loaded only when a node needs it."""
        if name not in self.engines:
            context = EngineContext(
                installation=self._installation,
                nodes=nodes or {},
                settings=self.config.controller,
                config_folder=self._home.config_file.parent,
                state_folder=self._home.state / name,
                controller_url=self._home.members_url,
                notify=lambda node, topology: self._notice(name, node, topology),
                has_this_machine=any(each.is_this_machine for each in self.config.nodes.values()),
                default_tiers=self.config.storage.cache,
                clusters=self.config.clusters,
                announce=self._welcome,
            )
            self.engines[name] = load_plugin("engine", name)(context)
        return self.engines[name]

    async def close(self) -> None:
        self._observers.clear()
        for engine in self.engines.values():
            await engine.close()

    def observe(self, observer: Callable[[str], None]) -> None:
        """It gets the name of each node that is added, changed, lost, found or removed."""
        self._observers.append(observer)

    def put(self, name: str, entry: NodeEntry | None) -> None:
        if entry != self.nodes.get(name):
            self._idle.clear()
        if entry:
            self.nodes[name] = entry
        else:
            del self.nodes[name]
        for observer in self._observers:
            observer(name)

    def _notice(self, engine: str, name: str, topology: Topology | None) -> None:
        if entry := self.nodes.get(name):
            self.put(
                name,
                replace(entry, topology=topology) if topology and entry.engine == engine else entry,
            )

    def _welcome(self, name: str, found: tuple[NodeConfig, Topology] | None) -> None:
        known = self.nodes.get(name)
        if known and not known.cluster:
            if name not in self._clashes:
                log.warning("A cluster's node %s has another's name. Give it a `prefix`.", name)
            self._clashes.add(name)
        elif known or found:
            self.put(name, found and NodeEntry(name, *found))

    def _node(self, entry: NodeEntry) -> Node:
        tiers = entry.config.tiers(self.config.storage.cache)
        cached = sum(each.capacity or 0 for each in tiers if each.tier == "memory")
        return Node(
            entry.name,
            entry.topology.with_less_memory(cached),
            labels=entry.config.labels,
            kept_cpu=self.config.pools[entry.pool].cpu_kept_per_gpu * len(entry.topology.gpus),
            runs_programs=entry.engine_for(in_image=False) is not None,
            runs_images=entry.engine_for(in_image=True) is not None,
            network=entry.cluster or "",
        )

    def idle(self, pool: str) -> Cluster:
        """A pool's nodes, with nothing held, broken or drained."""
        if pool not in self.policies:
            hint = suggestion(pool, self.policies)
            raise InvalidInput(f"pool: there is no pool named {quoted(pool)}. {hint}")
        if pool not in self._idle:
            nodes = (self._node(entry) for entry in self.nodes.values() if entry.pool == pool)
            self._idle[pool] = Cluster(nodes, self.config.pools[pool].numa)
        return self._idle[pool]

    def settings_of(self, record: SessionRecord) -> PoolConfig:
        """Its pool may have left the configuration."""
        return self.config.pools.get(record.spec.pool) or PoolConfig()

    def locate(self, record: SessionRecord, member: MemberRecord) -> tuple[Engine, MemberRef]:
        if member.engine not in self.engines:
            raise EngineError(f"The engine {member.engine!r} is no longer in the configuration.")
        return self.engines[member.engine], ref_of(record, member)


def ref_of(record: SessionRecord, member: MemberRecord) -> MemberRef:
    account = record.spec.account.ids if record.spec.account else None
    return MemberRef(record.id, record.attempt, member.host, member.node, account)
