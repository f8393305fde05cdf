"""A node's member pods. Their helper sees neither their processes nor the node's devices."""

import asyncio
import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from aliquot.engines.containers.helper.members import ContainerMembers
from aliquot.engines.containers.layout import HOSTS
from aliquot.engines.process.confinement import Confinement
from aliquot.engines.process.outward import Address
from aliquot.engines.process.supervised import explained
from aliquot.engines.protocol import EngineError, MemberRef, MemberSpec, NodeStats, Usage
from aliquot.model.quantities import format_thousandths
from aliquot.model.topology import parse_cpu_list

_PATIENCE = 5


class PodMembers(ContainerMembers):
    async def lay_out(self, spec: MemberSpec) -> bool:
        must_fill = await super().lay_out(spec)
        with explained(f"write on {self._node}"):
            (self._folder(spec.ref).path / HOSTS).touch()
        return must_fill

    def write_hosts(self, ref: MemberRef, text: str) -> None:
        """In place, since the pod has that very file mounted."""
        with explained(f"write on {self._node}"):
            (self._folder(ref).path / HOSTS).write_text(text)

    async def place_of(self, ref: MemberRef) -> tuple[tuple[int, ...], ...]:
        """The CPUs and the NUMA nodes that the kubelet has left it."""
        with explained("reach the member"):
            lists = json.loads((await self._ask(ref, {"op": "place"}))[0])
        return tuple(tuple(sorted(parse_cpu_list(each))) for each in lists)

    async def stats(self, node: str, members: Sequence[MemberRef]) -> NodeStats:
        usages = await asyncio.gather(*map(self._usage, members))
        return NodeStats(members={r: u for r, u in zip(members, usages, strict=True) if u})

    async def _usage(self, ref: MemberRef) -> Usage | None:
        with suppress(EngineError, OSError, ValueError, TypeError):
            self._running(ref)
            answer, _ = await asyncio.wait_for(self._ask(ref, {"op": "usage"}), _PATIENCE)
            seconds, *counts = json.loads(answer)
            return Usage(float(seconds), *map(int, counts))  # type: ignore[arg-type]
        return None

    # A pod's network is its own, so whatever listens or connects there is the member.

    async def _port_number(self, ref: MemberRef, port: str | int) -> int:
        return port if isinstance(port, int) else await super()._port_number(ref, port)

    def _is_members(self, ref: MemberRef, peer: Address | None, ours: Address) -> bool:
        return True

    def _confine(self, spec: MemberSpec) -> Confinement:
        confined, cpu = self._confine_to_devices(spec, lambda _uuids: {}), spec.grant.cpu
        quota = f"a quota of {format_thousandths(cpu)} CPU; the kubelet chooses the cores"
        confined.limits["cpu"] = (True, quota) if cpu else (False, "no CPU was asked for")
        confined.limits["numa"] = False, "the kubelet's topology manager decides"
        return confined

    def _job(self, spec: MemberSpec) -> dict[str, Any]:
        return super()._job(spec) | {"cpus": ()}
