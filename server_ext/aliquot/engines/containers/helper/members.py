"""A node's member containers, as its helper sees them: through their folders and sockets."""

import asyncio
import json
import os
import socket
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from aliquot.client.sockets import peer_of
from aliquot.engines.containers import runtime
from aliquot.engines.containers.helper.workdir import Workdir
from aliquot.engines.containers.layout import (
    CONTROLLER_SOCKET,
    HOME,
    HOSTS,
    MEMBER,
    VFOLDERS,
    account_files,
    folders_of,
    mounts_of,
    wholes_of,
    workdir_of,
)
from aliquot.engines.process import confinement
from aliquot.engines.process.confinement import Confinement
from aliquot.engines.process.devices import Devices
from aliquot.engines.process.job import build_job
from aliquot.engines.process.member_folder import MemberFolder
from aliquot.engines.process.ports import LOOPBACK
from aliquot.engines.process.supervised import Supervised, explained
from aliquot.engines.protocol import EngineContext, EngineError, MemberRef, MemberSpec, MemberStatus
from aliquot.engines.relay import Streams
from aliquot.engines.threads import to_the_end
from aliquot.hardware.machine import Machine
from aliquot.model.files import is_shared
from aliquot.model.ssh import CONFIG_FILE, KEY_FILE
from aliquot.model.team import UnixAccount
from aliquot.model.topology import Topology
from aliquot.node import container, linux, status_file
from aliquot.storage.ownership import open_up

_POLL = 0.002
_LONGEST_ANSWER = 1 << 14
_FILES = MemberFolder(Path(MEMBER)).files


def _is_guest(folder: Path) -> bool:
    return (folder / container.GUEST_FOLDER).exists()


def _lay_out_vfolders(folder: Path, spec: MemberSpec) -> None:
    for mount in spec.mounts:
        name = mount.place.partition("/")[0]
        if mount.at_home and not os.path.lexists(folder / "home" / name):
            (folder / "home" / name).symlink_to(f"{VFOLDERS}/{name}")


def _introduce_peers(folder: Path) -> None:
    """Unless `.ssh` is a vfolder, which is its owner's to set up."""
    with suppress(FileExistsError):
        (folder / "home/.ssh").mkdir(mode=0o700)
        (folder / "home/.ssh/config").touch(mode=0o600)
        (folder / "home/.ssh/config").write_text(f"Include {_FILES / CONFIG_FILE}\n")


class ContainerMembers(Supervised):
    def __init__(
        self,
        context: EngineContext,
        account: UnixAccount,
        to_controller: Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]],
    ) -> None:
        super().__init__(context)
        ((self._node, self._config),) = context.nodes.items()
        self._account, self._to_controller = account, to_controller
        self._routes_back: dict[str, asyncio.Server] = {}

    async def probe(self, topology: Topology | None) -> Topology:
        """Given one, it looks at no hardware."""
        if topology is None:
            machine = await asyncio.to_thread(Machine, declared=self._config.devices)
            self._devices, topology = Devices(machine, self._context), machine.topology
        self._topologies = {self._node: topology}
        self._adopt_claims()
        for file in list(self._members.glob(f"*/{container.SOCKET_NAME}")):
            with suppress(OSError):
                await self._open_route_back(file.parent)
        return topology

    async def prepare(self, ref: MemberRef, ports: Sequence[str]) -> Mapping[str, int]:
        return self._ports_for(ref, ports)

    async def lay_out(self, spec: MemberSpec) -> bool:
        """Make all that its container mounts. Returns whether its working folder is yet to fill."""
        folder, workdir = self._folder(spec.ref).path, workdir_of(spec)
        await self._claim(spec)
        for part in (*mounts_of(spec, self._config.shared).values(), HOSTS):
            if (folder / part).is_symlink():  # Its next container would get whatever that leads to.
                raise EngineError(f"The member has replaced {MEMBER}/{part} with a link.")
        with explained(f"make the member's folder on {self._node}"):
            for name in folders_of(spec, self._config.shared):
                (folder / name).mkdir(parents=True, exist_ok=True)
            for name, text in account_files(spec.program.account or self._account).items():
                (folder / name).write_text(text)
            if not (folder / "workdir").exists():  # From then on, the member may have been here.
                _lay_out_vfolders(folder, spec)
                if spec.ssh_port:
                    _introduce_peers(folder)
            status_file.lay_ballast(str(folder))
            if is_copy := not is_shared(workdir, self._config.shared):
                (folder / "work").mkdir(exist_ok=True)
            (folder / "workdir").write_text(workdir)
            if must_fill := is_copy and not (folder / "filled").exists():
                await to_the_end(partial(self._empty, spec.ref))
        return must_fill

    def _empty(self, ref: MemberRef) -> None:
        """An earlier controller may have got half-way."""
        for path in self.workdir(ref).root.rglob("*"):
            if path.is_symlink() or path.is_file():
                path.unlink()

    def note_filled(self, ref: MemberRef) -> None:
        with explained(f"write on {self._node}"):
            (self._folder(ref).path / "filled").touch()

    def workdir(self, ref: MemberRef) -> Workdir:
        folder = self._folder(ref).path
        return Workdir(folder / "work", folder / "sent.json")

    async def is_up(self, ref: MemberRef, peers: Sequence[str]) -> bool:
        """Whether, within a moment, its container runs and can find the other members."""
        was_guest = self.is_guest(ref)
        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                while self.is_guest(ref) == was_guest:  # Or else another helper is to be asked.
                    with suppress(OSError):
                        if (await self._ask(ref, {"op": "resolve", "names": peers}))[0] == b"true":
                            return True
                    await asyncio.sleep(_POLL * (10 if peers else 1))
        return False

    def is_vacant(self) -> bool:
        return not any(self._members.glob("*")) and self.copies.is_vacant()

    def is_guest(self, ref: MemberRef) -> bool:
        return _is_guest(self._folder(ref).path)

    def _may_run(self, folder: MemberFolder) -> bool:
        return _is_guest(folder.path) or folder.is_supervised()

    async def stop(self, ref: MemberRef, grace: float) -> MemberStatus | None:
        status = await super().stop(ref, grace)
        await asyncio.to_thread(open_up, self.workdir(ref).root)  # Its outputs are fetched next.
        return status

    async def teardown(self, members: Sequence[MemberRef]) -> None:
        for ref in members:
            if server := self._routes_back.pop(ref.id, None):
                server.close()
        await super().teardown(members)

    async def connect(self, ref: MemberRef, port: str | int) -> Streams:
        number = await self._port_number(ref, port)
        with explained(f"connect to the member's port {port!r}"):
            inside = await self._socket_of(ref)
            try:
                inside.setblocking(False)
                await asyncio.get_running_loop().sock_connect(inside, (LOOPBACK, number))
                inside.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                return await asyncio.open_connection(sock=inside)
            except BaseException:
                inside.close()
                raise

    async def _socket_of(self, ref: MemberRef) -> socket.socket:
        _, (file,) = await self._ask(ref, {"op": "socket"})
        return socket.socket(fileno=file)

    async def _terminal_of(self, ref: MemberRef) -> tuple[int, int]:
        self._running(ref)
        with explained("open a terminal in the member"):
            _, (master, slave) = await self._ask(ref, {"op": "terminal"})
        return master, slave

    def _network_of(self, ref: MemberRef) -> str:
        with self._init(ref) as init:
            return str(peer_of(init).pid)

    def log_files(self, ref: MemberRef) -> list[Path]:
        found = sorted(self._log_folder(ref).glob("[0-9]*"))
        return [path for path in found if path.is_file() and not path.is_symlink()]

    async def _spawn(self, spec: MemberSpec) -> None:
        folder, claim = self._folder(spec.ref), await self._claim(spec)
        if errors := folder.supervisor_errors():  # It has taken its container with it.
            raise EngineError(f"Its supervisor failed: {errors}")
        with explained("start the member"):
            await self._open_route_back(folder.path)
            job = await self.job_of(spec)
            with self._init(spec.ref) as init, folder.streams_for(job) as streams:
                if claim is not None:  # The supervisor knows only its id inside the container.
                    os.write(claim, f"{peer_of(init).pid}\n".encode())
                folder.write(job["status"])
                files = [*streams, *([] if claim is None else [claim])]
                socket.send_fds(init, [json.dumps({"op": "spawn"}).encode()], files)

    async def job_of(self, spec: MemberSpec) -> dict[str, Any]:
        """It also lays out the files that the job needs."""
        folder, job = self._folder(spec.ref), await to_the_end(partial(self._job, spec))
        folder.write_files(spec.files)
        status_file.lay_ballast(str(folder.path))
        return job

    def _confine(self, spec: MemberSpec) -> Confinement:
        if devices := self._devices_of(self._node):
            return self._confine_to_devices(spec, devices.machine.variables)
        return confinement.simulated(spec)

    def _confine_to_devices(
        self, spec: MemberSpec, variables_for: Callable[[list[str]], dict[str, str]]
    ) -> Confinement:
        def join_mps() -> dict[str, str]:
            raise EngineError("MPS is not offered in containers")

        grant, gpucap = spec.grant, self._folder(spec.ref).gpucap
        confined = confinement.set_up(spec, variables_for, gpucap, join_mps)
        confined.preload = confined.preload and Path(MEMBER, "gpucap", confined.preload.name)
        confined.limits["numa"] = False, "in a container, only reserved memory is bound"
        if grant.memory:
            confined.limits["numa"] = True, "the container's cpuset"
        if grant.shares and grant.shares[0].gpu.accelerator != "amd":
            confined.limits["gpu"] = True, "the container, which has only these devices"
        return confined

    def _job(self, spec: MemberSpec) -> dict[str, Any]:
        confined = self._confine(spec)
        user = (spec.program.account or self._account).name
        variables = {"HOME": HOME, "USER": user, "LOGNAME": user}
        variables |= {"PWD": workdir_of(spec), **spec.program.variables}
        around = Path(workdir_of(spec)), variables, list[str]()
        topology, logs = self._topologies[self._node], Path(MEMBER, "log")
        job = build_job(spec, self._context, topology, confined, around, Path(MEMBER), logs)
        if spec.ssh_port:
            command = [*self._ssh_server(), str(_FILES / KEY_FILE)]
            job["ssh"] = {"port": spec.ssh_port, "command": command}
        wholes = wholes_of(spec)
        mounts = [
            asdict(mount) | {"root": wholes.get(mount, f"{VFOLDERS}/{mount.place}")}
            for mount in spec.mounts
        ]
        # Docker lets no container set a memory policy.
        return job | {"claim": None, "numa_nodes": (), "vfolders": VFOLDERS, "mounts": mounts}

    async def _open_route_back(self, folder: Path) -> None:
        if folder.name not in self._routes_back and self._reaches(folder):
            path = folder / CONTROLLER_SOCKET
            self._routes_back[folder.name] = await asyncio.start_unix_server(
                self._to_controller, path
            )

    def _reaches(self, folder: Path) -> bool:
        return not _is_guest(folder)

    def _init(self, ref: MemberRef) -> socket.socket:
        connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        try:
            connection.setblocking(False)
            connection.connect(str(self._folder(ref).path / container.SOCKET_NAME))
        except OSError:
            connection.close()
            raise
        return connection

    async def _ask(self, ref: MemberRef, request: dict[str, object]) -> tuple[bytes, list[int]]:
        loop, answered = asyncio.get_running_loop(), asyncio.Event()
        with self._init(ref) as init:
            init.send(json.dumps(request).encode())
            loop.add_reader(init, answered.set)
            try:
                await answered.wait()
            finally:
                loop.remove_reader(init)
            data, files, _, _ = socket.recv_fds(init, _LONGEST_ANSWER, 2)
        if not data:
            raise ConnectionResetError(0, "its container has ended")
        return data, files

    def _supervisor(self, ref: MemberRef) -> int:
        self._running(ref)
        with explained("reach the member"), self._init(ref) as init:
            pid = peer_of(init).pid
        return next(iter(linux.descendants(pid)), pid)

    def _ssh_server(self) -> list[str]:
        return runtime.python("aliquot.node.ssh")

    def _log_folder(self, ref: MemberRef) -> Path:
        return self._folder(ref).path / "log"

    def _in_workdir(self, ref: MemberRef, path: str) -> Path:
        workdir, note = self.workdir(ref), self._folder(ref).path / "workdir"
        if not note.exists():
            raise EngineError("The member has not started, or has been removed.")
        if not workdir.root.is_dir():
            raise EngineError(f"Its working folder is shared, so use {note.read_text()} itself.")
        return workdir.path(path)
