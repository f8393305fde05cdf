"""All of an engine but making and removing containers: the rest goes through a node's helper."""

import asyncio
import logging
import shutil
import socket
from abc import ABC, abstractmethod
from collections import ChainMap, defaultdict
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Collection, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Generic

from aliquot.engines.containers import calls, layout, observing
from aliquot.engines.containers.cache import RemoteCache
from aliquot.engines.containers.channels import Channel, splice
from aliquot.engines.containers.contact import Contact
from aliquot.engines.containers.copies import RemoteCopies
from aliquot.engines.containers.execution import RemoteExec
from aliquot.engines.containers.helper.service import Service
from aliquot.engines.containers.link import C
from aliquot.engines.containers.nodes import Nodes
from aliquot.engines.containers.records import Records
from aliquot.engines.containers.remote import Helper, upload
from aliquot.engines.containers.reports import believable
from aliquot.engines.content import content_of
from aliquot.engines.process.member_folder import MemberFolder
from aliquot.engines.process.supervised import remove_folders
from aliquot.engines.protocol import (
    Capabilities,
    Cause,
    Disconnected,
    Ending,
    EngineError,
    Exec,
    MemberRef,
    MemberSpec,
    MemberStatus,
    NodeLost,
    NodeStats,
    Prepared,
    Program,
    Stamp,
)
from aliquot.engines.relay import Streams
from aliquot.model.conditions import Conditions
from aliquot.model.errors import InvalidInput, quoted
from aliquot.model.files import is_shared
from aliquot.model.frames import Output, Stream
from aliquot.model.requests import TerminalSize
from aliquot.model.topology import Topology
from aliquot.node import log_files

log = logging.getLogger("aliquot")

_SYSTEM_FOLDERS = "/aliquot", "/bin", "/dev", "/etc", "/lib", "/lib64", "/proc", "/sbin", "/sys"
_LONGEST_MEASURING = 20
_SUPERVISORS_TIME = 15
"""To end a member after its grace. A member can suspend its supervisor, and then it is killed."""


class ContainerEngine(ABC, Generic[C]):
    capabilities = Capabilities(shares_controller_machine=False)

    def __init__(self, nodes: Nodes[C], records: Records) -> None:
        self._nodes, self._records = nodes, records
        self.copies = RemoteCopies(self._nodes)
        self._ready: set[MemberRef] = set()
        self._stopped_since: set[MemberRef] = set()
        """Of the abandoned. Until then, whatever they wrote is yet to be fetched."""
        self._locks: dict[MemberRef, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._splices: set[asyncio.Task[None]] = set()

    @abstractmethod
    async def _make_ready(self, spec: MemberSpec, node: C, progress: Callable[[str], None]) -> None:
        """Until its container waits for a command. It can be repeated."""

    @abstractmethod
    async def _begin(self, spec: MemberSpec, node: C) -> MemberStatus: ...

    @abstractmethod
    async def _remove_shared(self, members: Sequence[MemberRef]) -> None:
        """What an attempt has that is on no one node."""

    @abstractmethod
    async def _sweep(self, members: Collection[MemberRef]) -> None:
        """Remove what a failed `_remove_shared` has left."""

    # Nodes

    async def probe(self) -> Mapping[str, Topology]:
        return await self._nodes.probe()

    def cache_of(self, node: str) -> RemoteCache:
        return RemoteCache(self._nodes[node])

    async def close(self) -> None:
        await self._nodes.close()

    async def stats(self, node: str, members: Sequence[MemberRef]) -> NodeStats:
        if not self._nodes.problem(node):
            with suppress(Disconnected, TimeoutError):
                async with asyncio.timeout(_LONGEST_MEASURING):
                    contact = self._nodes[node].now()
                    accounts = {ref.account for ref in members if ref.account}
                    others = asyncio.gather(
                        *(observing.usages_of_another(contact, each, members) for each in accounts)
                    )
                    found = await observing.stats(contact, None, members)
                    return replace(
                        found, members=dict(ChainMap(*await others, dict(found.members)))
                    )
        return NodeStats(Conditions(unreachable=self._nodes.problem(node) or "It does not answer."))

    # A member's life

    async def check(self, program: Program) -> None:
        workdir = program.workdir
        if workdir and (workdir in ("/", "/usr") or is_shared(workdir, _SYSTEM_FOLDERS)):
            raise InvalidInput(
                f"workdir: a copy of {quoted(workdir)} would hide the image's own. Use another."
            )

    async def prepare(
        self, members: Sequence[MemberRef], ports: Sequence[str]
    ) -> Mapping[MemberRef, Prepared]:
        async def one(ref: MemberRef) -> Prepared:
            async def work(node: Contact) -> Mapping[str, int]:
                return await (await node.keeper_of(ref)).call(Service.prepare, ref, ports)

            # A displaced member comes again under its id, and its empty log would hide the new one.
            shutil.rmtree(self._records.log_folder(ref), ignore_errors=True)
            chosen = await self._nodes[ref.node].patiently(work)
            url = f"unix://{layout.MEMBER}/{layout.CONTROLLER_SOCKET}"
            return MemberFolder(Path(layout.MEMBER)).as_prepared(chosen, url, ref.host)

        return {ref: await one(ref) for ref in members}

    async def ready(self, spec: MemberSpec, progress: Callable[[str], None]) -> None:
        work = partial(self._make_ready, spec, progress=progress)
        async with self._locks[spec.ref]:
            if spec.ref not in self._ready or spec.run > 1:
                await self._nodes[spec.ref.node].patiently(work)
                self._ready.add(spec.ref)

    async def start(self, spec: MemberSpec) -> MemberStatus:
        await self.ready(spec, lambda _message: None)
        return await self._nodes[spec.ref.node].patiently(partial(self._begin, spec))

    async def _helper_of(self, ref: MemberRef) -> Helper:
        return await (await self._nodes[ref.node].soon()).helper_of(ref)

    async def _keeper_of(self, ref: MemberRef) -> Helper:
        """The one that has its files."""
        return await (await self._nodes[ref.node].soon()).keeper_of(ref)

    async def signal(self, ref: MemberRef, name: str) -> None:
        await (await self._helper_of(ref)).call(Service.signal, ref, name)

    async def watch(self, ref: MemberRef) -> MemberStatus:
        try:
            return await self._nodes[ref.node].patiently(partial(observing.watch, ref))
        except NodeLost as error:
            return MemberStatus(ref, 0, {}, Ending(Cause.NODE_LOST, detail=error.message))

    async def stop(self, ref: MemberRef, grace: float) -> MemberStatus | None:
        async def work(node: Contact) -> MemberStatus | None:
            backstop = asyncio.create_task(
                observing.kill_later(ref, node, grace + _SUPERVISORS_TIME)
            )
            try:
                status = await (await node.helper_of(ref)).call(Service.stop, ref, grace)
            finally:
                backstop.cancel()
            return believable(status, ref) if status else None

        try:
            status = await self._nodes[ref.node].patiently(work)
        except NodeLost as error:
            self._abandon(ref)
            return MemberStatus(ref, 0, {}, Ending(Cause.NODE_LOST, detail=error.message))
        self._stopped_since |= {ref} & self._records.abandoned
        return status

    def _abandon(self, ref: MemberRef) -> None:
        self._records.abandon(ref)
        self._stopped_since.discard(ref)

    async def teardown(self, members: Sequence[MemberRef]) -> None:
        await asyncio.gather(*map(self._remove, members))
        with suppress(EngineError):
            await self._remove_shared(members)

    async def _remove(self, ref: MemberRef) -> None:
        async def work(node: Contact) -> None:
            helper = await node.keeper_of(ref)
            if not self._records.log_folder(ref).exists():
                await self._records.keep_log(ref, await helper.open(Service.log_files, ref))
            await node.remove(ref)
            await helper.call(Service.teardown, ref)

        self._ready.discard(ref)
        self._locks.pop(ref, None)
        if ref in self._records.abandoned - self._stopped_since:
            return
        try:
            await self._nodes[ref.node].patiently(work)
        except NodeLost:
            self._abandon(ref)
        if ref in self._stopped_since:
            self._stopped_since.remove(ref)
            self._records.forget(ref)
            self._nodes.notify(ref.node)

    async def members(self) -> Sequence[MemberStatus]:
        """Of the nodes that answer."""
        found: dict[MemberRef, MemberStatus] = {}
        for node in self._nodes.answering():
            try:
                statuses = await observing.members(node, None)
                for more in await asyncio.gather(
                    *(observing.members_of_another(node, a) for a in node.helpers.accounts)
                ):
                    statuses += more
                given_up = (ref for ref in self._records.abandoned if ref.node == node.name)
                found |= {ref: MemberStatus(ref, 0, {}) for ref in given_up}
                found |= {each.ref: each for each in statuses if each.ref.node == node.name}
            except EngineError as error:
                log.warning("The members on %s cannot be listed. %s", node.name, error)
        await self._sweep(found)
        return list(found.values())

    # Reaching in

    async def logs(
        self, ref: MemberRef, *, after: int = 0, tail: int | None = None, follow: bool = False
    ) -> AsyncGenerator[Output, None]:
        """From the node; and then from our copy, in case the teardown has overtaken us."""
        kept = self._records.log_folder(ref)
        while not kept.exists():
            try:
                link = self._nodes[ref.node]
                node = await (
                    link.reach() if follow or ref in self._records.abandoned else link.soon()
                )
                helper = await (node.helper_of if follow else node.keeper_of)(ref)
                with await helper.open(Service.logs, ref, after, tail, follow) as channel:
                    async for frame in calls.chunks(channel):
                        piece = Output.unpack(frame)
                        after, tail = piece.cursor, None
                        yield piece
                break
            except NodeLost:
                return
            except Disconnected:
                if not follow:
                    raise
        if tail is not None:
            after = max(after, log_files.end_of(str(kept)) - tail)
        reader = log_files.LogReader(str(kept), after)
        while pieces := await asyncio.to_thread(reader.read):
            for stream, data, cursor in pieces:
                yield Output(Stream(stream), data, cursor)

    async def remove_logs(self, members: Sequence[MemberRef]) -> None:
        await remove_folders(map(self._records.log_folder, members))

    async def exec(
        self, ref: MemberRef, command: Sequence[str], terminal: TerminalSize | None = None
    ) -> Exec:
        channel = await (await self._helper_of(ref)).open(Service.exec, ref, command, terminal)
        await calls.accepted(channel)
        return RemoteExec(channel)

    async def connect(
        self, ref: MemberRef, port: str | int
    ) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        return await self._stream(
            await (await self._helper_of(ref)).open(Service.connect, ref, port)
        )

    async def accept(self, ref: MemberRef, port: str) -> Streams:
        return await self._stream(
            await (await self._helper_of(ref)).open(Service.accept, ref, port)
        )

    async def _stream(self, channel: Channel) -> Streams:
        await calls.accepted(channel)
        ours, theirs = socket.socketpair()
        task = asyncio.create_task(splice(channel, *await asyncio.open_connection(sock=ours)))
        self._splices.add(task)
        task.add_done_callback(self._splices.discard)
        return await asyncio.open_connection(sock=theirs)

    async def put_file(self, ref: MemberRef, path: str, data: AsyncIterable[bytes]) -> None:
        await upload(await (await self._keeper_of(ref)).open(Service.put_file, ref, path), data)

    async def get_file(self, ref: MemberRef, path: str) -> AsyncGenerator[bytes, None]:
        with await (await self._keeper_of(ref)).open(Service.get_file, ref, path) as channel:
            async with aclosing(calls.chunks(channel)) as chunks:
                async for chunk in chunks:
                    yield chunk

    async def get_result(self, ref: MemberRef) -> AsyncGenerator[bytes, None]:
        with await (await self._keeper_of(ref)).open(Service.get_result, ref) as channel:
            async with aclosing(calls.chunks(channel)) as chunks:
                async for chunk in chunks:
                    yield chunk

    async def changed_files(self, ref: MemberRef) -> Mapping[str, Stamp]:
        async def work(node: Contact) -> Mapping[str, Stamp]:
            return await (await node.keeper_of(ref)).call(Service.changed_files, ref)

        try:
            return await self._nodes[ref.node].patiently(work)
        except NodeLost:
            self._abandon(ref)
            raise

    async def edit_files(self, ref: MemberRef, bundle: Path) -> None:
        channel = await (await self._keeper_of(ref)).open(Service.edit_files, ref)
        await upload(channel, content_of(bundle))
