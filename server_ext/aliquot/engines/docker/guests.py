"""Members whose runtime gives them a kernel of their own, as Kata and gVisor do.

Their files are shared with the node, but their sockets and processes are out of its helper's reach.
So a second helper runs inside each, for as long as the connection to the node lasts.
"""

import asyncio
import logging
from contextlib import suppress
from functools import partial

from aliquot.engines.containers import calls, runtime
from aliquot.engines.containers.channels import Line
from aliquot.engines.containers.helper.service import Service
from aliquot.engines.containers.layout import own_account
from aliquot.engines.containers.remote import Helper, to_controller
from aliquot.engines.docker import containers
from aliquot.engines.docker.daemon import Daemon
from aliquot.engines.protocol import (
    EngineContext,
    EngineError,
    MemberRef,
    MemberSpec,
    MemberStatus,
    Usage,
)
from aliquot.model.config import NodeConfig
from aliquot.model.topology import Topology
from aliquot.node.status_file import HOST_BOOT_VARIABLE

log = logging.getLogger("aliquot")

_SILENCE = 2


class Guests:
    def __init__(
        self,
        daemon: Daemon,
        outer: Helper,
        context: EngineContext,
        config: NodeConfig,
        topology: Topology,
        boot_id: str,
    ) -> None:
        self._daemon, self._outer, self._context = daemon, outer, context
        self._config, self._topology, self._boot_id = config, topology, boot_id
        self._inner: dict[MemberRef, asyncio.Future[Helper]] = {}
        self._visits: set[asyncio.Task[None]] = set()

    async def helper_of(self, ref: MemberRef) -> Helper:
        """The one that reaches its supervisor. Once a guest is gone, that is the node's."""
        if ref not in self._inner and not await self._outer.call(Service.is_guest, ref):
            return self._outer
        if ref not in self._inner:
            self._inner[ref] = asyncio.get_running_loop().create_future()
            visit = asyncio.create_task(self._visit(ref, self._inner[ref]))
            self._visits.add(visit)
            visit.add_done_callback(self._visits.discard)
        return await asyncio.shield(self._inner[ref])

    async def start(self, spec: MemberSpec) -> MemberStatus:
        if (helper := await self.helper_of(spec.ref)) is self._outer:
            return await helper.call(Service.start, spec)
        with await helper.open(Service.start_guest, spec) as channel:
            while (status := await calls.receive(channel)) is None:
                await calls.send(channel, await self._outer.call(Service.job_of_guest, spec))
        assert isinstance(status, MemberStatus)
        return status

    async def usages(self) -> dict[MemberRef, Usage]:
        found: dict[MemberRef, Usage] = {}
        for ref in [ref for ref, helper in self._inner.items() if helper.done()]:
            with suppress(EngineError):
                helper = await self.helper_of(ref)
                found |= (await helper.call(Service.stats, ref.node, [ref])).members
        return found

    def close(self) -> None:
        for visit in self._visits:
            visit.cancel()

    async def _visit(self, ref: MemberRef, result: "asyncio.Future[Helper]") -> None:
        errors = bytearray()
        try:
            with suppress(EngineError):
                await self._serve(ref, result, errors)
            if errors:
                log.warning(
                    "The helper inside %s said: %s", ref.id, errors.decode(errors="replace")
                )
        finally:
            del self._inner[ref]
            if not result.done():
                result.set_result(self._outer)

    async def _serve(
        self, ref: MemberRef, result: "asyncio.Future[Helper]", errors: bytearray
    ) -> None:
        command, context = runtime.python(runtime.HELPER_MODULE), self._context
        variables = {HOST_BOOT_VARIABLE: self._boot_id}
        async with self._daemon.executed(
            containers.name_of(ref), command, variables, errors
        ) as streams:
            helper = Helper(Line(*streams, partial(to_controller, context.controller_url), 1))
            running = asyncio.create_task(helper.line.run())
            guard = asyncio.create_task(self._until_dead(ref, helper.line))
            guard.add_done_callback(lambda _: running.cancel())
            try:
                await helper.call(
                    Service.begin_as_guest,
                    context.installation,
                    ref,
                    self._config,
                    context.settings,
                    own_account(),
                    self._topology,
                )
                result.set_result(helper)
                await asyncio.wait([running])
            finally:
                guard.cancel()

    async def _until_dead(self, ref: MemberRef, line: Line) -> None:
        """Docker does not always close the streams of a sandbox that was killed."""
        heard, name = None, containers.name_of(ref)
        with suppress(EngineError):
            while line.last_heard != heard or (await self._daemon.state_of(name))["Running"]:
                heard = line.last_heard
                await asyncio.sleep(_SILENCE)
