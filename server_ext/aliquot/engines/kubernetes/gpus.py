"""A node's GPUs: holding one for the members that share it, and learning which a pod has got."""

import asyncio
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from aliquot.engines.containers import runtime
from aliquot.engines.kubernetes import execs, names, verdicts
from aliquot.engines.kubernetes.api import Json
from aliquot.engines.kubernetes.cluster import Cluster
from aliquot.engines.kubernetes.manifests import Held, Manifests
from aliquot.engines.kubernetes.names import Role
from aliquot.engines.protocol import EngineError, MemberRef, MemberSpec
from aliquot.model.quantities import WHOLE
from aliquot.model.resources import Share
from aliquot.model.states import Reason

_PROBE = runtime.python("aliquot.node.gpus", *runtime.DRIVER_FOLDERS, "/usr/local/nvidia/lib64")


async def seen_in(cluster: Cluster, pod: str, role: Role) -> dict[str, int | None]:
    """Each GPU's memory, by UUID."""
    found = json.loads(await execs.output_of(cluster.api, pod, role, _PROBE))
    return {str(uuid)[:100]: size and int(size) for uuid, size in found.items()}


def needs_holders(spec: MemberSpec) -> bool:
    return any(share.amount < WHOLE for share in spec.grant.shares)


def no_shares(cluster: str, cause: str) -> EngineError:
    message = f"The cluster {cluster} cannot share a GPU: {cause}. Ask for whole ones."
    return EngineError(message, Reason.ADMISSION_REFUSED)


def settled(shares: Sequence[Share], devices: Mapping[str, int | None]) -> tuple[Share, ...]:
    """As they are, unless the driver names one device for each."""
    if len(devices) != len(shares):
        return tuple(shares)
    return tuple(
        replace(share, device=uuid, memory=size * share.amount // WHOLE if size else share.memory)
        for share, (uuid, size) in zip(shares, devices.items(), strict=True)
    )


class Slots:
    """Those of one node. It outlasts the connections to it."""

    def __init__(self, cluster: Cluster, machine: str) -> None:
        self._cluster, self._machine = cluster, machine
        self._promised: dict[MemberRef, set[int]] = {}
        self._sharers: set[MemberRef] = set()
        self._held: dict[str, Held] = {}
        """By the holder's uid."""
        self._removing = asyncio.Lock()
        self.bereft: set[str] = set()
        """The pods that were ended because their holder was."""

    @property
    def promised(self) -> set[int]:
        return set().union(*self._promised.values())

    async def take(
        self, spec: MemberSpec, manifests: Manifests, progress: Callable[[str], None]
    ) -> list[Held]:
        """Returns the holders of its shares; none if its own pod is to ask for whole GPUs."""
        slots = [share.gpu.index for share in spec.grant.shares]
        async with self._removing:
            self._promised[spec.ref] = set(slots)
            if not needs_holders(spec):
                return []
            self._sharers.add(spec.ref)
        if not self._cluster.config.shares:
            raise no_shares(self._cluster.name, "it does not have `shares = true`")
        return [await self._hold(manifests.holder(slot), progress) for slot in slots]

    async def _hold(self, wanted: Json, progress: Callable[[str], None]) -> Held:
        meta = (await self._cluster.pods.ensure(wanted, progress))["metadata"]
        if meta["uid"] not in self._held:
            found = await seen_in(self._cluster, meta["name"], Role.HOLDER)
            if len(found) != 1:
                cause = (
                    f"NVIDIA's driver shows {len(found)} devices to a pod that has asked for one"
                )
                raise no_shares(self._cluster.name, cause)
            self._held[meta["uid"]] = Held(meta["name"], meta["uid"], *found.popitem())
        return self._held[meta["uid"]]

    def forget(self, ref: MemberRef) -> None:
        self._promised.pop(ref, None)
        self._sharers.discard(ref)
        self.bereft.discard(names.of_member(ref))

    async def release_unused(self) -> None:
        """Returns when their GPUs are free for any pod."""
        cluster, labels = self._cluster, {names.INSTALLATION: self._cluster.context.installation}
        async with self._removing:
            pods = await cluster.api.find("pods", labels, f"spec.nodeName={self._machine}")
            used = {uid for pod in pods for uid in verdicts.holders_of(pod)}
            wanted = {slot for ref in self._sharers for slot in self._promised[ref]}
            for meta in (pod["metadata"] for pod in pods):
                is_holder = (
                    meta["labels"].get(names.ROLE) == Role.HOLDER and meta["uid"] not in used
                )
                if is_holder and int(meta["annotations"][names.SLOTS]) not in wanted:
                    await cluster.pods.remove(meta["name"])
                    self._held.pop(meta["uid"], None)

    async def end_the_bereft(self) -> None:
        """A GPU whose holder goes can be given to anyone's pod, so its sharers must go first."""
        pods = [each.own for each in self._cluster.tenants_of(self._machine) if each.own]
        staying = [pod for pod in pods if not (verdicts.is_leaving(pod) or verdicts.has_ended(pod))]
        uids = {pod["metadata"]["uid"] for pod in staying}
        for pod in staying:
            if not uids.issuperset(verdicts.holders_of(pod)):
                self.bereft.add(name := pod["metadata"]["name"])
                self._cluster.meanwhile(self._cluster.api.delete("pods", name))
