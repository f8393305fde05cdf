"""One connection to a node: its Docker, and helper containers that last as long as it does."""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace

import docker

from aliquot.engines.containers import runtime
from aliquot.engines.containers.contact import Contact
from aliquot.engines.containers.helper.host import Facts
from aliquot.engines.containers.remote import Helper
from aliquot.engines.docker import containers
from aliquot.engines.docker.daemon import INSTALLATION_LABEL, Daemon, Refused
from aliquot.engines.docker.helpers import Helpers
from aliquot.engines.docker.spares import Spares
from aliquot.engines.docker.ssh import Route, route_to
from aliquot.engines.protocol import Cause, Ending, EngineContext, MemberRef, Usage
from aliquot.model.config import NodeConfig
from aliquot.model.team import UnixAccount
from aliquot.model.topology import Topology

_TIDYING = 3
_LOOKS = 30


@dataclass(eq=False)
class DockerContact(Contact):
    name: str
    config: NodeConfig
    route: Route
    daemon: Daemon
    helpers: Helpers
    spares: Spares

    @property
    def topology(self) -> Topology:
        return self.helpers.own.topology

    @property
    def facts(self) -> Facts:
        return self.helpers.own.facts

    @property
    def state_path(self) -> str:
        return self.helpers.own.volumes.state_path

    async def helper_of(self, ref: MemberRef) -> Helper:
        return await (await self.helpers.of(ref)).guests.helper_of(ref)

    async def usages_out_of_sight(self, account: str | None) -> Mapping[MemberRef, Usage]:
        return await (await self.helpers.of_account(account)).guests.usages()

    def visitor(self, ref: MemberRef, version: str) -> AbstractAsyncContextManager[Helper]:
        return self.helpers.visitor(ref, version)

    async def kill(self, ref: MemberRef) -> None:
        await self.daemon.do(lambda api: api.kill(containers.name_of(ref)))

    async def remove(self, ref: MemberRef) -> None:
        for name in (containers.name_of(ref), containers.network_holder_of(ref)):
            await self.daemon.remove_container(name)

    async def explain(self, ref: MemberRef, lost: Ending) -> Ending:
        name = containers.name_of(ref)
        try:
            for _ in range(_LOOKS):  # Docker learns how it ended a moment after we do.
                if not (await self.daemon.state_of(name))["Running"]:
                    break
                await asyncio.sleep(0.1)
            found = await self.daemon.ask(lambda api: api.inspect_container(name))
        except Refused:
            return replace(lost, detail=f"Its container on {self.name} was removed.")
        is_oom = found["State"]["OOMKilled"] and found["HostConfig"]["Memory"]
        detail = f"Its container on {self.name} was stopped, as when Docker restarts."
        return replace(lost, cause=Cause.OOM if is_oom else lost.cause, detail=detail)

    def refusal_of(self, account: UnixAccount) -> str | None:
        if account.uid == self.route.uid:
            return f"uid {account.uid} is the account by which Aliquot logs in to {self.name}."
        if self.route.gid in (account.gid, *account.groups):
            return (
                f"the group {self.route.gid} may use Docker on {self.name}, which is root's power."
            )
        return None


@asynccontextmanager
async def make_contact(
    name: str, config: NodeConfig, context: EngineContext
) -> AsyncIterator[DockerContact]:
    assert config.address is not None
    async with AsyncExitStack() as parts:
        route = await parts.enter_async_context(route_to(config.address))
        daemon = await parts.enter_async_context(Daemon.at(name, route.socket))
        helpers = Helpers(name, config, context, daemon)
        parts.push_async_callback(helpers.close)
        await helpers.begin(await _install(daemon, context.installation, name))
        spares = Spares(daemon, context.installation)
        await spares.clear()
        parts.push_async_callback(_briefly, spares.clear)
        await _remove_older_versions(daemon, context.installation)
        yield DockerContact(name, config, route, daemon, helpers, spares)


async def _briefly(work: Callable[[], Awaitable[None]]) -> None:
    """For tidying up at the end of a connection, which may be dead."""
    task = asyncio.ensure_future(work())
    task.add_done_callback(lambda _: task.cancelled() or task.exception())
    await asyncio.wait([task], timeout=_TIDYING)


async def _install(daemon: Daemon, installation: str, node: str) -> containers.Volumes:
    runtime.check_architecture(node, daemon.info["Architecture"])
    version, labels = await asyncio.to_thread(runtime.version), {INSTALLATION_LABEL: installation}

    def work(api: docker.APIClient) -> containers.Volumes:
        if not api.images(f"{runtime.REPOSITORY}:{version}", quiet=True):
            with tempfile.TemporaryFile() as image:
                runtime.write_image(image)
                image.seek(0)
                api.import_image_from_data(image, f"{runtime.REPOSITORY}:{version}")
        # A controller that lost its connection may have left its helper behind.
        mine = [f"{INSTALLATION_LABEL}={installation}", f"{containers.HELPER_LABEL}={node}"]
        for each in api.containers(all=True, filters={"label": mine}):
            with suppress(docker.errors.APIError):
                api.remove_container(each["Id"], force=True)
        prefix = f"aliquot-{installation[:12]}"
        state = api.create_volume(f"{prefix}-state", labels=labels)
        code = api.create_volume(f"{prefix}-runtime-{version}", labels=labels)
        return containers.Volumes(state["Name"], state["Mountpoint"], code["Name"])

    return await daemon.ask(work)


async def _remove_older_versions(daemon: Daemon, installation: str) -> None:
    """Docker refuses for as long as a container uses one."""
    filters = {"label": f"{INSTALLATION_LABEL}={installation}"}
    for volume in (await daemon.ask(lambda api: api.volumes(filters)))["Volumes"] or ():
        _, is_runtime, version = volume["Name"].partition("-runtime-")
        if is_runtime and version != runtime.version():
            await _remove_version(daemon, volume["Name"], version)


async def _remove_version(daemon: Daemon, volume: str, version: str) -> None:
    with suppress(Refused):
        await daemon.ask(lambda api: api.remove_volume(volume))
        await daemon.ask(lambda api: api.remove_image(f"{runtime.REPOSITORY}:{version}"))
