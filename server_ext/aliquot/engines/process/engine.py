"""The process engine: members are process trees on the controller's machine."""

import asyncio
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, TypeVar

import aliquot
from aliquot.client import logging_out
from aliquot.engines.cache.local import LocalCache
from aliquot.engines.cache.tiers import memory_problem
from aliquot.engines.content import content_of
from aliquot.engines.process import confinement
from aliquot.engines.process.devices import Devices
from aliquot.engines.process.job import Surroundings, build_job, surroundings
from aliquot.engines.process.member_folder import MemberFolder
from aliquot.engines.process.mps import Daemons
from aliquot.engines.process.other_accounts import OPEN_FOLDERS, OpenFolders, with_rights_of
from aliquot.engines.process.ports import LOOPBACK
from aliquot.engines.process.spawning import Spawner
from aliquot.engines.process.supervised import Supervised, explained, remove_folders
from aliquot.engines.protocol import (
    Capabilities,
    EngineContext,
    EngineError,
    MemberRef,
    MemberSpec,
    Prepared,
    Program,
    Stamp,
)
from aliquot.engines.threads import to_the_end
from aliquot.hardware import simulated
from aliquot.hardware.machine import Machine
from aliquot.model.config import NodeConfig, PoolConfig
from aliquot.model.errors import InvalidInput
from aliquot.model.team import UnixAccount
from aliquot.model.topology import Topology

T = TypeVar("T")


class ProcessEngine(Supervised):
    capabilities = Capabilities(shares_controller_machine=True)

    def __init__(self, context: EngineContext) -> None:
        super().__init__(context)
        self._spawner = Spawner()
        self._mps = Daemons(context.installation)
        self._open_folders = OpenFolders(context.controller_url)
        self._caches = {
            name: LocalCache(context, name, node.tiers(context.default_tiers))
            for name, node in context.nodes.items()
        }

    def cache_of(self, node: str) -> LocalCache:
        return self._caches[node]

    async def probe(self) -> Mapping[str, Topology]:
        nodes = self._context.nodes
        real = [name for name, node in nodes.items() if node.simulate is None]
        if len(real) > 1:
            raise InvalidInput(
                f"The nodes {real[0]!r} and {real[1]!r} are both this machine, which would grant "
                "it twice. Keep one, or give the other a `simulate` key."
            )
        topologies = {}
        for name, node in nodes.items():
            if node.simulate is None:
                machine = await asyncio.to_thread(Machine, declared=node.devices)
                self._devices = Devices(machine, self._context)
                topologies[name] = machine.topology
            else:
                topologies[name] = simulated.simulate(
                    name, node.simulate, self._context.config_folder
                )
            tiers = node.tiers(self._context.default_tiers)
            if why := memory_problem(name, tiers, topologies[name].memory):
                raise InvalidInput(why)
        self._adopt_claims()
        for folder in map(MemberFolder, list(self._members.glob("*"))):
            if (status := folder.read()) and status.get("account") and folder.is_supervised():
                await self._route_back(MemberRef(**status["ref"]))
        self._topologies = topologies
        return topologies

    async def add_node(self, name: str, config: NodeConfig, pool: PoolConfig) -> Topology:
        raise InvalidInput("This machine and simulated nodes are set in aliquot.toml.")

    def remove_node(self, name: str) -> None:
        raise InvalidInput("This machine and simulated nodes are set in aliquot.toml.")

    async def close(self) -> None:
        self._spawner.close()
        self._open_folders.close()
        await super().close()

    def refusal_of(self, account: UnixAccount) -> str | None:
        return None

    async def check(self, program: Program) -> None:
        await asyncio.to_thread(_surroundings, program)

    async def prepare(
        self, members: Sequence[MemberRef], ports: Sequence[str]
    ) -> Mapping[MemberRef, Prepared]:
        prepared = {}
        for ref in members:
            url, folder = await self._route_back(ref), self._folder(ref)
            prepared[ref] = folder.as_prepared(self._ports_for(ref, ports), url, LOOPBACK)
        return prepared

    async def _route_back(self, ref: MemberRef) -> str:
        if ref.account is None:
            return self._context.controller_url
        with explained("run the member as its own account"):
            return await self._open_folders.open(self._folder(ref), int(ref.account.split(":")[0]))

    async def teardown(self, members: Sequence[MemberRef]) -> None:
        for ref in members:
            if (link := self._folder(ref).mps).is_symlink():
                await to_the_end(partial(self._leave_mps, link))
            if ref.account:
                self._open_folders.remove(self._folder(ref))
        await super().teardown(members)

    def _leave_mps(self, link: Path) -> None:
        daemon = link.readlink()
        link.unlink()
        self._mps.leave(daemon, lambda: {each.resolve() for each in self._members.glob("*/mps")})

    async def ready(self, spec: MemberSpec, progress: Callable[[str], None]) -> None:
        if spec.ref.node in self._topologies:
            await self._claim(spec)

    async def _spawn(self, spec: MemberSpec) -> None:
        folder = self._folder(spec.ref)
        if spec.ref.node not in self._topologies:
            raise EngineError(f"The node {spec.ref.node} is no longer in the configuration.")
        claim = await self._claim(spec)
        with explained("start the member"):
            job, launcher = await to_the_end(partial(self._job, spec))
            folder.write_files(spec.files)
            if spec.input:
                await self.put_input(spec.ref, content_of(spec.input))
            if account := spec.program.account:
                self._open_folders.hand_over(folder, account.uid)
            # No await from here to the spawn, so no cancellation gets in between.
            folder.write(job["status"])
            with folder.streams_for(job) as streams:
                self._spawner.spawn(streams if claim is None else (*streams, claim), launcher)

    def _job(self, spec: MemberSpec) -> tuple[dict[str, Any], Sequence[str]]:
        """And what to put before its supervisor's command."""
        launcher = logging_out.launcher()
        folder, topology = self._folder(spec.ref), self._topologies[spec.ref.node]
        confined = confinement.simulated(spec)
        if devices := self._devices_of(spec.ref.node):
            join_mps = partial(self._join_mps, spec, launcher)
            confined = confinement.set_up(spec, devices.machine.variables, folder.gpucap, join_mps)
        places = _surroundings(spec.program), folder.path, self._log_folder(spec.ref)
        mounts = [
            asdict(mount) | {"root": mount.root or str(self.copies.path(spec.ref, number))}
            for number, mount in enumerate(spec.mounts)
        ]
        job = build_job(spec, self._context, topology, confined, *places)
        return job | {"vfolders": str(folder.vfolders), "mounts": mounts}, launcher

    def _join_mps(self, spec: MemberSpec, launcher: Sequence[str]) -> dict[str, str]:
        if spec.program.account:
            raise EngineError("MPS serves one account at a time, and this runs as its own")
        if not (link := self._folder(spec.ref).mps).is_symlink():
            link.symlink_to(self._mps.folder_for(spec.grant.shares))
        return self._mps.join(spec.grant.shares, launcher)

    async def changed_files(self, ref: MemberRef) -> Mapping[str, Stamp]:
        return {}  # It works in the folder itself.

    async def edit_files(self, ref: MemberRef, bundle: Path) -> None:
        pass

    async def connect(
        self, ref: MemberRef, port: str | int
    ) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        number = await self._port_number(ref, port)
        with explained(f"connect to the member's port {port!r}"):
            return await asyncio.open_connection(LOOPBACK, number)

    def _supervisor(self, ref: MemberRef) -> int:
        return int(self._running(ref)["pid"])

    def _ssh_server(self) -> list[str]:
        """The member's variables and folder may be for another Python, so it uses neither."""
        path = [*filter(os.path.isabs, sys.path), str(Path(aliquot.__file__).parents[1])]
        program = f"import sys; sys.path = {path!r}; import aliquot.node.ssh.__main__"
        return [sys.executable, "-I", "-S", "-X", "utf8", "-c", program]

    def _log_folder(self, ref: MemberRef) -> Path:
        return self._context.state_folder / "logs" / ref.id

    async def remove_logs(self, members: Sequence[MemberRef]) -> None:
        await remove_folders(map(self._log_folder, members))

    def _in_workdir(self, ref: MemberRef, path: str) -> Path:
        status = self._folder(ref).read()
        if status is None:
            raise EngineError("The member has not started, or has been removed.")
        return Path(status["workdir"], path)

    def _folder(self, ref: MemberRef) -> MemberFolder:
        return _folder_in(self._members, ref.id, OPEN_FOLDERS if ref.account else None)

    async def _for_member(self, ref: MemberRef, work: Callable[[], T]) -> T:
        if (status := self._folder(ref).read()) is None:
            raise EngineError("The member has been removed.")
        account = UnixAccount(**status["account"]) if status.get("account") else None
        return await to_the_end(partial(with_rights_of, account, work))


@lru_cache(maxsize=256)
def _folder_in(members: Path, member_id: str, open_folders: Path | None) -> MemberFolder:
    """Joining its paths a dozen times over would be a tenth of what a session costs."""
    return MemberFolder(members / member_id, open_folders and open_folders / member_id)


def _surroundings(program: Program) -> Surroundings:
    return with_rights_of(program.account, partial(surroundings, program))
