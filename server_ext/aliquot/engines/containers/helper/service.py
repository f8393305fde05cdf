"""The methods that the controller calls on a node."""

import asyncio
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, aclosing
from functools import partial
from pathlib import Path
from typing import Any

from aliquot.engines.cache.local import LocalCache
from aliquot.engines.containers import calls, runtime
from aliquot.engines.containers.channels import Channel, splice
from aliquot.engines.containers.helper import guest, host
from aliquot.engines.containers.helper.caching import CacheService
from aliquot.engines.containers.helper.members import ContainerMembers
from aliquot.engines.containers.helper.pods import PodMembers
from aliquot.engines.process.supervised import explained
from aliquot.engines.protocol import (
    CopyRef,
    EngineContext,
    MemberRef,
    MemberSpec,
    MemberStatus,
    NodeStats,
    Stamp,
)
from aliquot.engines.tasks import cancel_all
from aliquot.engines.threads import to_the_end
from aliquot.model.config import ControllerConfig, NodeConfig
from aliquot.model.requests import TerminalSize
from aliquot.model.team import UnixAccount
from aliquot.model.topology import Topology
from aliquot.node.status_file import boot_id
from aliquot.storage.tree import Entry

_CHUNK = 1 << 20


class Service(CacheService):
    """One `begin` comes first. What has a namesake in the engine protocol does the same."""

    def __init__(self, open_channel: Callable[[], Channel]) -> None:
        self._open_channel = open_channel
        self._editing = asyncio.Lock()

    async def begin(
        self,
        installation: str,
        nodes: Mapping[str, NodeConfig],
        settings: ControllerConfig,
        account: UnixAccount,
        simulated: Topology | None,
    ) -> tuple[Topology, host.Facts]:
        context = self._settle(installation, nodes, settings)
        self._members = ContainerMembers(context, account, self._to_controller)
        return await self._members.probe(simulated), host.facts(context.state_folder)

    def _settle(
        self, installation: str, nodes: Mapping[str, NodeConfig], settings: ControllerConfig
    ) -> EngineContext:
        context = EngineContext(installation, nodes, settings, Path("/"), Path(runtime.STATE), "")
        ((node, config),) = nodes.items()
        self._cache = LocalCache(context, node, config.cache or ())
        return context

    async def _to_controller(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        await splice(self._open_channel(), reader, writer)

    # Guests

    async def is_guest(self, ref: MemberRef) -> bool:
        return self._members.is_guest(ref)

    async def job_of_guest(self, spec: MemberSpec) -> dict[str, Any]:
        with explained("start the member"):
            return await self._members.job_of(spec)

    async def begin_as_guest(
        self,
        installation: str,
        ref: MemberRef,
        config: NodeConfig,
        settings: ControllerConfig,
        account: UnixAccount,
        topology: Topology,
    ) -> None:
        nodes, state = {ref.node: config}, guest.state_folder(ref)
        context = EngineContext(installation, nodes, settings, Path("/"), state, "")
        self._members = self._guest = guest.Guest(context, account, self._to_controller)
        await self._guest.probe(topology)

    async def start_guest(self, channel: Channel, spec: MemberSpec) -> MemberStatus:
        """It sends None to ask for the job."""

        async def fetch_job() -> dict[str, Any]:
            await calls.send(channel, None)
            return dict(await calls.receive(channel))

        return await self._guest.start_with(spec, fetch_job)

    # Pods

    async def begin_for_pods(
        self,
        installation: str,
        nodes: Mapping[str, NodeConfig],
        settings: ControllerConfig,
        account: UnixAccount,
    ) -> str:
        """Returns the node's boot id."""
        context = self._settle(installation, nodes, settings)
        self._members = self._pods = PodMembers(context, account, self._to_controller)
        await self._pods.probe(Topology(()))
        return boot_id()

    async def write_hosts(self, ref: MemberRef, text: str) -> None:
        self._pods.write_hosts(ref, text)

    async def place_of(self, ref: MemberRef) -> tuple[tuple[int, ...], ...]:
        return await self._pods.place_of(ref)

    # The network

    async def address_towards(self, peer: str | None) -> str | None:
        return host.address_towards(peer)

    async def listen(self, channel: Channel, ports: Sequence[host.Port]) -> None:
        """Says which ports can be tried, and keeps them open until the caller leaves."""
        with ExitStack() as opened:
            await calls.send(channel, await host.listen(ports, opened))
            await calls.receive(channel)

    async def reaches(self, address: str, port: host.Port) -> bool:
        return await asyncio.to_thread(host.reaches, address, port)

    # A member's life

    async def prepare(self, ref: MemberRef, ports: Sequence[str]) -> Mapping[str, int]:
        return await self._members.prepare(ref, ports)

    async def lay_out(self, spec: MemberSpec) -> bool:
        return await self._members.lay_out(spec)

    async def note_filled(self, ref: MemberRef) -> None:
        self._members.note_filled(ref)

    async def is_up(self, ref: MemberRef, peers: Sequence[str]) -> bool:
        return await self._members.is_up(ref, peers)

    async def start(self, spec: MemberSpec) -> MemberStatus:
        return await self._members.start(spec)

    async def signal(self, ref: MemberRef, name: str) -> None:
        await self._members.signal(ref, name)

    async def stop(self, ref: MemberRef, grace: float) -> MemberStatus | None:
        return await self._members.stop(ref, grace)

    async def watch(self, ref: MemberRef) -> MemberStatus:
        return await self._members.watch(ref)

    async def members(self) -> Sequence[MemberStatus]:
        return await self._members.members()

    async def is_vacant(self) -> bool:
        return self._members.is_vacant()

    async def stats(self, node: str, members: Sequence[MemberRef]) -> NodeStats:
        return await self._members.stats(node, members)

    async def teardown(self, ref: MemberRef) -> None:
        await self._members.teardown([ref])

    # Streams

    async def logs(
        self, channel: Channel, ref: MemberRef, after: int, tail: int | None, follow: bool
    ) -> None:
        async with aclosing(self._members.logs(ref, after=after, tail=tail, follow=follow)) as log:
            async for piece in log:
                await calls.send(channel, piece.pack())

    async def log_files(self, channel: Channel, ref: MemberRef) -> None:
        """For each, the offset that names it and then its content."""
        for path in self._members.log_files(ref):
            await calls.send(channel, path.name)
            with path.open("rb") as file:
                while chunk := await asyncio.to_thread(file.read, _CHUNK):
                    await calls.send(channel, chunk)

    async def exec(
        self, channel: Channel, ref: MemberRef, words: Sequence[str], size: TerminalSize | None
    ) -> int:
        command = await self._members.exec(ref, words, size)

        async def feed() -> None:
            while True:
                data = await calls.receive(channel)
                await (command.write(data) if isinstance(data, bytes) else command.resize(data))

        feeding = asyncio.create_task(feed())
        try:
            await calls.send(channel, None)
            async with aclosing(command.output()) as pieces:
                async for piece in pieces:
                    await calls.send(channel, piece.pack())
            return await command.wait()
        finally:
            await cancel_all([feeding])
            await command.close()

    async def connect(self, channel: Channel, ref: MemberRef, port: str | int) -> None:
        streams = await self._members.connect(ref, port)
        await calls.send(channel, None)
        await splice(channel, *streams)

    async def accept(self, channel: Channel, ref: MemberRef, port: str) -> None:
        streams = await self._members.accept(ref, port)
        await calls.send(channel, None)
        await splice(channel, *streams)

    # Files

    async def put_file(self, channel: Channel, ref: MemberRef, path: str) -> None:
        await self._members.put_file(ref, path, calls.chunks(channel))

    async def get_file(self, channel: Channel, ref: MemberRef, path: str) -> None:
        async with aclosing(self._members.get_file(ref, path)) as chunks:
            async for chunk in chunks:
                await calls.send(channel, chunk)

    async def put_input(self, channel: Channel, ref: MemberRef) -> None:
        await self._members.put_input(ref, calls.chunks(channel))

    async def get_result(self, channel: Channel, ref: MemberRef) -> None:
        async with aclosing(self._members.get_result(ref)) as chunks:
            async for chunk in chunks:
                await calls.send(channel, chunk)

    async def restore(self, channel: Channel, ref: MemberRef, path: str, stamp: Stamp) -> None:
        workdir = self._members.workdir(ref)
        with explained(f"copy an earlier attempt's outputs to {ref.node}"):
            workdir.draft.unlink(missing_ok=True)
            with workdir.draft.open("xb") as file:
                async for chunk in calls.chunks(channel):
                    await asyncio.to_thread(file.write, chunk)
            workdir.restore(path, stamp)

    async def take_all_as_sent(self, ref: MemberRef) -> None:
        with explained(f"write on {ref.node}"):
            await to_the_end(self._members.workdir(ref).take_all_as_sent)

    async def changed_files(self, ref: MemberRef) -> Mapping[str, Stamp]:
        async with self._editing:  # Or a file that is being sent would look like the member's.
            return await asyncio.to_thread(self._members.workdir(ref).changes)

    async def edit_files(self, channel: Channel, ref: MemberRef) -> None:
        workdir = self._members.workdir(ref)
        with (
            explained(f"copy the working folder to {ref.node}"),
            tempfile.TemporaryFile(dir=runtime.STATE) as bundle,
        ):
            async for chunk in calls.chunks(channel):
                await asyncio.to_thread(bundle.write, chunk)
            bundle.seek(0)
            async with self._editing:
                if workdir.root.is_dir():
                    await to_the_end(partial(workdir.apply, bundle))

    # Copies of vfolders

    async def make_copy(self, copy: CopyRef) -> None:
        await self._members.copies.make(copy)

    async def scan_copy(self, channel: Channel, copy: CopyRef, is_last: bool) -> None:
        await calls.send_all(channel, await self._members.copies.scan(copy, is_last))

    async def read_copy(self, channel: Channel, copy: CopyRef, path: str) -> None:
        async with self._members.copies.open(copy, path) as opened:
            await calls.send(channel, [opened.entry, opened.is_being_written])
            async for piece in opened.content:
                await calls.send(channel, piece)

    async def write_copy(
        self, channel: Channel, copy: CopyRef, like: Entry, replaced: str | None
    ) -> Entry:
        return await self._members.copies.write(copy, like, replaced, calls.chunks(channel))

    async def remove_from_copy(self, copy: CopyRef, path: str, version: str) -> None:
        await self._members.copies.remove(copy, path, version)

    async def discard_copies(self, ref: MemberRef) -> None:
        await self._members.copies.discard(ref)
