"""A node's helper containers. Each account's has a volume of its own."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial

from aliquot.engines.containers.channels import Line
from aliquot.engines.containers.helper.host import Facts
from aliquot.engines.containers.helper.service import Service
from aliquot.engines.containers.layout import own_account
from aliquot.engines.containers.posts import Post, Posts, does_not_run
from aliquot.engines.containers.remote import Helper, to_controller
from aliquot.engines.docker import containers
from aliquot.engines.docker.daemon import INSTALLATION_LABEL, Daemon, Refused
from aliquot.engines.docker.guests import Guests
from aliquot.engines.protocol import Disconnected, EngineContext, EngineError, MemberRef
from aliquot.hardware import simulated
from aliquot.model.config import NodeConfig
from aliquot.model.states import Reason
from aliquot.model.topology import Topology

_ACCOUNT_LABEL = "aliquot.account"


@dataclass
class DockerPost(Post):
    container: str
    volumes: containers.Volumes
    guests: Guests
    topology: Topology
    facts: Facts


async def try_mount(daemon: Daemon, installation: str, path: str) -> None:
    """Raises `Refused` unless the node has it."""
    settings = containers.mount_trial(installation, daemon.node, path)
    await daemon.do(lambda api: api.remove_container(api.create_container_from_config(settings)))


class Helpers(Posts[DockerPost]):
    def __init__(
        self, node: str, config: NodeConfig, context: EngineContext, daemon: Daemon
    ) -> None:
        super().__init__()
        self._node, self._context, self._daemon = node, context, daemon
        # Where the node is the controller's own machine, the process engine has its cache.
        tiers = config.tiers(context.default_tiers) if config.engine != "process" else ()
        self._config = config.model_copy(update={"cache": tiers})
        self._cache_folders: list[str] = []
        self.without_gpus: str | None = None
        """Why its Docker gives containers no NVIDIA GPUs, if it does not."""

    async def begin(self, volumes: containers.Volumes) -> None:
        for folder in filter(None, (tier.folder for tier in self._config.cache or ())):
            with suppress(Refused):  # The cache then says that it is missing.
                await try_mount(self._daemon, self._context.installation, folder)
                self._cache_folders.append(folder)
        try:
            self.own = await self._start(volumes, None)
        except Refused as error:
            if error.code == Reason.DISK_FULL:
                raise
            self.without_gpus = error.text
            self.own = await self._start(volumes, None)
        # By one label only: given two, Podman lists the volumes that have either.
        ours = {"label": f"{INSTALLATION_LABEL}={self._context.installation}"}
        found = (await self._daemon.ask(lambda api: api.volumes(ours)))["Volumes"] or ()
        self.accounts = {each for v in found if (each := v["Labels"].get(_ACCOUNT_LABEL))}

    @asynccontextmanager
    async def visitor(self, ref: MemberRef, version: str) -> AsyncIterator[Helper]:
        volumes, name = (await self.of(ref)).volumes, f"aliquot-helper-{secrets.token_hex(6)}"
        setup = containers.visitor(self._context.installation, ref, volumes, version)
        async with self._attached(name, setup, errors := bytearray()) as line:
            running = asyncio.create_task(line.run())
            try:
                yield Helper(line)
            except Disconnected:
                if errors:
                    raise does_not_run(self._node, errors) from None
                raise
            finally:
                running.cancel()
                with suppress(EngineError):  # It must not write on after a stop.
                    await self._daemon.remove_container(name)

    async def _open(self, account: str) -> DockerPost:
        return await self._start(await self._volumes_of(account), account)

    async def _dismantle(self, account: str, post: DockerPost) -> None:
        await self._daemon.remove_container(post.container)
        await self._daemon.ask(lambda api: api.remove_volume(post.volumes.state))

    async def _volumes_of(self, account: str) -> containers.Volumes:
        name = f"{self.own.volumes.state}-{account.replace(':', '-')}"
        labels = {INSTALLATION_LABEL: self._context.installation, _ACCOUNT_LABEL: account}
        volume = await self._daemon.do(lambda api: api.create_volume(name, labels=labels))
        self.accounts.add(account)
        return replace(self.own.volumes, state=name, state_path=volume["Mountpoint"])

    async def _start(self, volumes: containers.Volumes, account: str | None) -> DockerPost:
        node, config, context, errors = self._node, self._config, self._context, bytearray()
        name, with_gpus = f"aliquot-helper-{secrets.token_hex(6)}", self.without_gpus is None
        folders = () if account else self._cache_folders
        setup = containers.helper(
            context, node, config, volumes, self._daemon, account, folders, with_gpus=with_gpus
        )
        shape = config.simulate and simulated.simulate(node, config.simulate, context.config_folder)
        async with AsyncExitStack() as parts:
            line = await parts.enter_async_context(self._attached(name, setup, errors))
            helper, ended = Helper(line), asyncio.create_task(line.run())
            parts.callback(ended.cancel)
            try:
                topology, facts = await helper.call(
                    Service.begin,
                    context.installation,
                    {node: config},
                    context.settings,
                    own_account(),
                    shape or None,
                )
            except Disconnected:
                raise does_not_run(node, errors) from None
            guests = Guests(self._daemon, helper, context, config, topology, facts.boot_id)
            parts.callback(guests.close)
            return DockerPost(
                helper, ended, parts.pop_all(), name, volumes, guests, topology, facts
            )

    @asynccontextmanager
    async def _attached(
        self, name: str, setup: containers.Settings, errors: bytearray
    ) -> AsyncIterator[Line]:
        """It exits when its input ends, and Docker then removes it."""
        daemon = self._daemon
        async with AsyncExitStack() as parts:
            try:
                await daemon.do(lambda api: api.create_container_from_config(setup, name))
                read, write = await parts.enter_async_context(daemon.attached(name, errors))
                await daemon.do(lambda api: api.start(name))
            except BaseException:
                await parts.aclose()
                with suppress(EngineError):
                    await daemon.remove_container(name)
                raise
            yield Line(read, write, partial(to_controller, self._context.controller_url), 1)
