"""Members under supervisors. All that is known of them is in a folder, so anyone can carry on."""

import asyncio
import errno
import json
import os
import signal
import socket
import stat
import uuid
from abc import ABC, abstractmethod
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    Callable,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from aliquot.client.loopback import is_own_connection
from aliquot.engines.copies import LocalCopies
from aliquot.engines.process import processes
from aliquot.engines.process.devices import NOTHING, Devices, Running
from aliquot.engines.process.execution import ProcessExec
from aliquot.engines.process.member_folder import MemberFolder, member_status
from aliquot.engines.process.outward import Address, OutwardPort
from aliquot.engines.process.ports import Ports
from aliquot.engines.protocol import (
    Cause,
    EngineContext,
    EngineError,
    Exec,
    MemberRef,
    MemberSpec,
    MemberStatus,
    NodeStats,
)
from aliquot.engines.relay import Streams
from aliquot.engines.threads import to_the_end
from aliquot.model.errors import InvalidInput
from aliquot.model.frames import Output, Stream
from aliquot.model.requests import TerminalSize
from aliquot.model.ssh import SSH_SERVER
from aliquot.model.states import Reason
from aliquot.model.topology import Topology
from aliquot.node import log_files, status_file
from aliquot.storage.ownership import remove_tree

T = TypeVar("T")

_CHUNK = 1 << 20
_PORTS_FILE = "ports.json"


@contextmanager
def explained(action: str) -> Iterator[None]:
    try:
        yield
    except InvalidInput as error:
        raise EngineError(error.message) from error
    except OSError as error:
        code = Reason.DISK_FULL if error.errno in (errno.ENOSPC, errno.EDQUOT) else None
        raise EngineError(f"Cannot {action}: {error.strerror or error}.", code=code) from error


async def remove_folders(folders: Iterable[Path]) -> None:
    for folder in folders:
        await to_the_end(partial(remove_tree, folder))


async def _kill_orphans(ref: MemberRef, cgroup: str | None) -> None:
    while not await asyncio.to_thread(processes.kill_orphans, ref.id, cgroup):
        pass


def _open_plain_file(path: Path) -> BinaryIO:
    """A pipe would keep a thread waiting for ever."""
    file = open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK))  # noqa: SIM115
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        file.close()
        raise OSError("it is not a plain file")
    return file


def _read_ports(file: Path) -> dict[str, int]:
    try:
        return dict(json.loads(file.read_text()))
    except ValueError:
        return {}  # Torn by a power cut, which its member did not survive either.


class Supervised(ABC):
    """What is the same whether a supervisor runs on this machine itself or in a container."""

    def __init__(self, context: EngineContext) -> None:
        self._context = context
        self._members = context.state_folder / "members"
        self.copies = LocalCopies(
            context.state_folder, lambda ref: not self._folder(ref).path.exists()
        )
        self._topologies: Mapping[str, Topology] = {}
        self._devices: Devices | None = None
        self._outward: dict[str, dict[str, OutwardPort]] = {}
        self._spawning: dict[str, asyncio.Lock] = {}
        self._unused = Ports()
        self._ports: dict[str, dict[str, int]] = {
            file.parent.name: _read_ports(file) for file in self._members.glob(f"*/{_PORTS_FILE}")
        }

    @abstractmethod
    async def _spawn(self, spec: MemberSpec) -> None: ...

    @abstractmethod
    def _log_folder(self, ref: MemberRef) -> Path: ...

    @abstractmethod
    def _in_workdir(self, ref: MemberRef, path: str) -> Path: ...

    @abstractmethod
    def _supervisor(self, ref: MemberRef) -> int:
        """Its process id, as we see it. Raises `EngineError` unless it runs."""

    @abstractmethod
    def _ssh_server(self) -> list[str]:
        """The command, as a member can run it."""

    async def _for_member(self, ref: MemberRef, work: Callable[[], T]) -> T:
        """Do something to its files, with no more rights than it has."""
        return await to_the_end(work)

    def _may_run(self, folder: MemberFolder) -> bool:
        return folder.is_supervised()

    def _adopt_claims(self) -> None:
        for folder in map(MemberFolder, list(self._members.glob("*"))):
            if self._devices and (status := folder.read()) and folder.is_supervised():
                self._devices.adopt(member_status(status).ref)

    def _ports_for(self, ref: MemberRef, names: Sequence[str]) -> dict[str, int]:
        """The first time, this makes the member's folder."""
        if not self._ports.get(ref.id):
            promised = {port for each in self._ports.values() for port in each.values()}
            chosen, folder = self._unused.choose(names, promised), self._folder(ref)
            with explained("make the member's folder"):
                for each in (folder.path, folder.files, folder.result.parent):
                    each.mkdir(mode=0o700, parents=True, exist_ok=True)
                (folder.path / _PORTS_FILE).write_text(json.dumps(chosen))
            self._ports[ref.id] = chosen
        return self._ports[ref.id]

    async def _port_number(self, ref: MemberRef, port: str | int) -> int:
        if isinstance(port, str):
            number = self._ports.get(ref.id, {}).get(port)
        else:
            # Members may share the machine's network, and a tunnel must not lead to anyone else.
            listens = await asyncio.to_thread(processes.listens_on, self._supervisor(ref), port)
            number = port if listens else None
        if number is None:
            raise EngineError(f"The member does not listen on the port {port!r}.")
        return number

    async def accept(self, ref: MemberRef, port: str) -> Streams:
        return await (await self._listen(ref, port)).accept()

    async def _listen(self, ref: MemberRef, port: str) -> OutwardPort:
        if (number := self._ports.get(ref.id, {}).get(port)) is None:
            raise EngineError(f"The member has no port {port!r}.")
        ports = self._outward.setdefault(ref.id, {})
        outward = ports.setdefault(port, OutwardPort(partial(self._is_members, ref)))
        with explained(f"listen on the member's port {port!r}"):
            await outward.open(number, partial(self._socket_of, ref))
        return outward

    async def _socket_of(self, ref: MemberRef) -> socket.socket:
        """A new one, in the member's network."""
        return socket.socket()

    def _is_members(self, ref: MemberRef, peer: Address | None, ours: Address) -> bool:
        uid = int(ref.account.split(":")[0]) if ref.account else os.getuid()
        return is_own_connection(peer, ours, uid, self._network_of(ref))

    def _network_of(self, ref: MemberRef) -> str:
        """The name, below /proc, of a process that is in it."""
        return "self"

    def _stop_listening(self, member_id: str) -> None:
        for outward in self._outward.pop(member_id, {}).values():
            outward.close()

    async def _claim(self, spec: MemberSpec) -> int | None:
        devices = self._devices_of(spec.ref.node)
        return await devices.claim(spec) if devices else None

    def _devices_of(self, node: str) -> Devices | None:
        return None if self._topologies[node].simulated else self._devices

    async def close(self) -> None:
        self._unused.close()
        for member_id in list(self._outward):
            self._stop_listening(member_id)
        if self._devices:
            self._devices.close()

    async def teardown(self, members: Sequence[MemberRef]) -> None:
        for ref in members:
            if self._devices:
                self._devices.release(ref)
            self._stop_listening(ref.id)
            self._ports.pop(ref.id, None)
            self._spawning.pop(ref.id, None)
            await to_the_end(partial(remove_tree, self._folder(ref).path))

    async def start(self, spec: MemberSpec) -> MemberStatus:
        folder = self._folder(spec.ref)
        status = folder.read()
        if status and status["run"] < spec.run:
            await self.stop(spec.ref, grace=0)
        async with self._spawning.setdefault(spec.ref.id, asyncio.Lock()):
            if self._needs_spawning(spec):
                for port in spec.outward_ports:
                    await self._listen(spec.ref, port)
                await self._spawn(spec)

        with folder.changes() as changes:
            while (status := folder.read()) and status["state"] != status_file.RUNNING:
                if not await changes.next():
                    return await self.watch(spec.ref)
        assert status is not None
        return member_status(status)

    def _needs_spawning(self, spec: MemberSpec) -> bool:
        folder = self._folder(spec.ref)
        if folder.is_supervised():
            return False
        status = folder.read()
        return not status or status["run"] < spec.run or status["state"] == status_file.PENDING

    async def signal(self, ref: MemberRef, name: str) -> None:
        if not self._folder(ref).tell(op="signal", signal=signal.Signals[name]):
            raise EngineError("The member is not running.")

    async def stop(self, ref: MemberRef, grace: float) -> MemberStatus | None:
        folder = self._folder(ref)
        folder.tell(op="stop", grace=grace)
        if folder.read():
            return await self.watch(ref)
        await _kill_orphans(ref, None)  # It never started, or someone deleted its folder.
        return None

    async def members(self) -> Sequence[MemberStatus]:
        found = []
        for folder in map(MemberFolder, list(self._members.glob("*"))):
            await asyncio.sleep(0)  # There may be a thousand.
            is_supervised, status = self._may_run(folder), folder.read()
            if not status or status["installation"] != self._context.installation:
                continue
            if is_supervised:
                found.append(member_status(status))
            elif status["state"] != status_file.PENDING:
                found.append(await self.watch(member_status(status).ref))
        return found

    async def watch(self, ref: MemberRef) -> MemberStatus:
        folder = self._folder(ref)
        while folder.is_supervised():
            with folder.changes() as changes:
                while await changes.next():
                    pass
        status = folder.read()
        if status is None:
            # Someone deleted the folder from under it.
            status = {"run": 0, "boot_id": status_file.boot_id(), "limits": {}, "state": None}
            status |= {"ref": vars(ref), "exit_code": None}
        if status["state"] != status_file.ENDED:
            status = await self._bury(ref, status)
        return member_status(status)

    async def _bury(self, ref: MemberRef, status: dict[str, Any]) -> dict[str, Any]:
        """Do the last duties of a supervisor that did not live to."""
        folder = self._folder(ref)
        if status["boot_id"] == status_file.boot_id():
            await _kill_orphans(ref, status.get("cgroup"))
        cause, detail = Cause.LOST, "Its supervisor was killed."
        if status["state"] == status_file.PENDING and (errors := folder.supervisor_errors()):
            cause, detail = Cause.START_FAILED, f"Its supervisor did not start: {errors}"
        status |= {"state": status_file.ENDED, "cause": cause, "detail": detail}
        if (stored := folder.read()) and stored["run"] == status["run"]:
            status_file.release_ballast(str(folder.path))  # It may have filled the disk.
            with explained("record the member's end"):
                folder.write(status)
        return status

    async def logs(
        self, ref: MemberRef, *, after: int = 0, tail: int | None = None, follow: bool = False
    ) -> AsyncGenerator[Output, None]:
        log_folder = str(self._log_folder(ref))
        with self._folder(ref).changes(logs=follow) as changes:
            end = log_files.end_of(log_folder)
            reader = log_files.LogReader(log_folder, max(after, 0 if tail is None else end - tail))
            is_last_look = not follow
            while True:
                while pieces := await asyncio.to_thread(reader.read):
                    for stream, data, cursor in pieces:
                        yield Output(Stream(stream), data, cursor)
                    if not follow and cursor >= end:
                        return  # A member may write faster than we read.
                if is_last_look:
                    return
                is_last_look = not await changes.next()

    async def stats(self, node: str, members: Sequence[MemberRef]) -> NodeStats:
        running = {}
        for ref in members:
            with suppress(EngineError):
                status, folder = self._running(ref), self._folder(ref).gpucap
                running[ref] = Running(
                    self._supervisor(ref), folder, status["capped"], status["under_mps"]
                )
        devices = self._devices_of(node)
        survey = await devices.survey(running) if devices else NOTHING
        usages = await asyncio.to_thread(
            lambda: {
                ref: replace(processes.usage(member.supervisor), gpus=survey.members.get(ref, {}))
                for ref, member in running.items()
            }
        )
        return NodeStats(survey.conditions, survey.readings, usages)

    async def exec(
        self, ref: MemberRef, command: Sequence[str], terminal: TerminalSize | None = None
    ) -> Exec:
        if tuple(command) == SSH_SERVER:
            command = self._ssh_server()
        opened = (*await self._terminal_of(ref), terminal) if terminal else None
        return ProcessExec(self._folder(ref), command, opened)

    async def _terminal_of(self, ref: MemberRef) -> tuple[int, int]:
        """The two ends of a new one that the member can find in its `/dev/pts`."""
        return os.openpty()

    async def put_file(self, ref: MemberRef, path: str, data: AsyncIterable[bytes]) -> None:
        target = self._in_workdir(ref, path)
        draft = target.with_name(f".aliquot-{uuid.uuid4().hex}")
        with explained(f"write {path!r}"):
            await self._for_member(ref, lambda: target.parent.mkdir(parents=True, exist_ok=True))
            try:
                with await self._for_member(ref, lambda: draft.open("xb")) as file:
                    async for chunk in data:
                        await asyncio.to_thread(file.write, chunk)
                await self._for_member(ref, lambda: draft.replace(target))
            finally:
                await self._for_member(ref, lambda: draft.unlink(missing_ok=True))

    async def get_file(self, ref: MemberRef, path: str) -> AsyncGenerator[bytes, None]:
        opening = partial(_open_plain_file, self._in_workdir(ref, path))
        with explained(f"read {path!r}"), await self._for_member(ref, opening) as file:
            while chunk := await asyncio.to_thread(file.read, _CHUNK):
                yield chunk

    async def put_input(self, ref: MemberRef, data: AsyncIterable[bytes]) -> None:
        """Into a new file, since an earlier run may be reading the old one, or have replaced it."""
        path = self._folder(ref).input
        with explained("give the member its input"):
            path.unlink(missing_ok=True)
            with open(path, "xb", opener=partial(os.open, mode=0o600)) as file:  # noqa: ASYNC230
                async for chunk in data:
                    await asyncio.to_thread(file.write, chunk)

    async def get_result(self, ref: MemberRef) -> AsyncGenerator[bytes, None]:
        if not os.path.lexists(result := self._folder(ref).result):  # noqa: ASYNC240
            return
        try:
            file = await self._for_member(ref, partial(_open_plain_file, result))
        except (OSError, EngineError):
            return
        with explained("read the member's result"), file:
            while chunk := await asyncio.to_thread(file.read, _CHUNK):
                yield chunk

    def _folder(self, ref: MemberRef) -> MemberFolder:
        return MemberFolder(self._members / ref.id)

    def _running(self, ref: MemberRef) -> dict[str, Any]:
        folder = self._folder(ref)
        status = folder.read()
        if not (status and "pid" in status and folder.is_supervised()):
            raise EngineError("The member is not running.")
        return status
