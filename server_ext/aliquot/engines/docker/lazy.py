"""Lazy mounts in a member's container, which itself may mount nothing.

Each is made and served by a container beside it. That shares the member's process ids, so it ends
with the member, and Docker then removes it.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from aliquot.engines.docker import containers
from aliquot.engines.docker.contact import DockerContact
from aliquot.engines.docker.daemon import Refused
from aliquot.engines.protocol import EngineError, MemberSpec, MountSpec
from aliquot.model.states import Reason
from aliquot.node.lazy.mounting import MOUNTED, refusal


async def mount_lazily(installation: str, spec: MemberSpec, node: DockerContact) -> None:
    """Before each run of its command. A server of an earlier run is left to go on."""
    for number, mount in enumerate(spec.mounts):
        if not mount.is_lazy:
            continue
        if spec.runtime:
            raise _refused(mount, f"the pool's runtime {spec.runtime} has its own file systems")
        name = containers.lazy_server_of(spec.ref, number)
        with suppress(Refused):
            if spec.run > 1 and (await node.daemon.state_of(name))["Running"]:
                continue
        await node.daemon.remove_container(name)
        settings = containers.lazy_server(installation, spec.ref, mount, node.helpers.own.volumes)
        try:
            cause = await _start(node, name, settings)
        except Refused as error:
            cause = error.text
        if cause is not None:
            await node.daemon.remove_container(name)
            raise _refused(mount, f"FUSE cannot be used on {node.name} ({cause})")


async def _start(node: DockerContact, name: str, settings: containers.Settings) -> str | None:
    """Returns why it has not mounted."""
    errors = bytearray()
    await node.daemon.do(lambda api: api.create_container_from_config(settings, name))
    async with node.daemon.attached(name, errors) as (read, _):
        await node.daemon.do(lambda api: api.start(name))
        return None if await _says_mounted(read) else errors.decode(errors="replace").strip()[-300:]


async def _says_mounted(read: Callable[[int], Awaitable[bytes]]) -> bool:
    with suppress(asyncio.IncompleteReadError, OSError):
        return await read(len(MOUNTED)) == MOUNTED.encode()
    return False


def _refused(mount: MountSpec, cause: str) -> EngineError:
    return EngineError(refusal(mount.place, cause), Reason.MOUNT_FAILED)
