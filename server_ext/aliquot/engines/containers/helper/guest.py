"""One member, as a helper inside its own container sees it."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from aliquot.engines.containers.helper.members import ContainerMembers
from aliquot.engines.containers.layout import MEMBER
from aliquot.engines.process.outward import Address
from aliquot.engines.protocol import MemberRef, MemberSpec, MemberStatus
from aliquot.node.container import GUEST_FOLDER

_UP_TO_THE_RUNTIME = False, "Docker is given it, and the pool's runtime may or may not apply it"


def state_folder(ref: MemberRef) -> Path:
    """Laid out as the node's is, with this member alone."""
    (members := Path(MEMBER, GUEST_FOLDER, "members")).mkdir(exist_ok=True)
    with suppress(FileExistsError):
        (members / ref.id).symlink_to(MEMBER)
    return members.parent


class Guest(ContainerMembers):
    async def start_with(
        self, spec: MemberSpec, fetch_job: Callable[[], Awaitable[dict[str, Any]]]
    ) -> MemberStatus:
        """Only the node's helper knows the hardware, so the job comes from there."""
        self._fetch_job = fetch_job
        return await self.start(spec)

    async def job_of(self, spec: MemberSpec) -> dict[str, Any]:
        job = await self._fetch_job()
        job["status"]["limits"] |= dict.fromkeys(("cpu", "numa"), _UP_TO_THE_RUNTIME)
        if job["memory"]:
            job["status"]["limits"]["memory"] = True, "the size of the runtime's sandbox"
        # This kernel numbers CPUs its own way, and cannot see the node's cgroups.
        return job | {"cpus": (), "numa_nodes": (), "memory": 0}

    def _supervisor(self, ref: MemberRef) -> int:
        return int(self._running(ref)["pid"])

    def _is_members(self, ref: MemberRef, peer: Address | None, ours: Address) -> bool:
        return True  # This kernel's loopback is the member's alone.

    def _reaches(self, folder: Path) -> bool:
        return True
