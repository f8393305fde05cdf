"""A node's helpers: one for each account that has members there.

A member can put anything in its folder, links included, and its helper works in that folder. So the
helper runs as the member's account, and has only that account's volume.
"""

import asyncio
import secrets
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial

from aliquot.engines.docker import containers
from aliquot.engines.docker.channels import Line
from aliquot.engines.docker.daemon import INSTALLATION_LABEL, Daemon, Refused
from aliquot.engines.docker.guests import Guests
from aliquot.engines.docker.helper.host import Facts
from aliquot.engines.docker.helper.service import Service
from aliquot.engines.docker.layout import own_account
from aliquot.engines.docker.remote import Helper, to_controller
from aliquot.engines.protocol import Disconnected, EngineContext, EngineError, MemberRef
from aliquot.hardware import simulated
from aliquot.model.config import NodeConfig
from aliquot.model.topology import Topology

_ACCOUNT_LABEL = "aliquot.account"
_KEPT_UNUSED = 300


@dataclass
class Post:
    """A helper, and what it looks after."""

    helper: Helper
    container: str
    volumes: containers.Volumes
    guests: Guests
    topology: Topology
    facts: Facts
    ended: "asyncio.Task[None]"
    parts: AsyncExitStack
    used_at: float = field(default_factory=time.monotonic)


async def try_mount(daemon: Daemon, installation: str, path: str) -> None:
    """Raises `Refused` unless the node has it."""
    settings = containers.mount_trial(installation, path)
    await daemon.do(lambda api: api.remove_container(api.create_container_from_config(settings)))


def _does_not_run(node: str, errors: bytearray) -> EngineError:
    said = errors.decode(errors="replace").strip()[-600:]
    return EngineError(f"Aliquot's helper does not run on {node}. {said}")


class Helpers:
    own: Post
    """That of the controller's account. It also speaks for the node."""

    def __init__(
        self, node: str, config: NodeConfig, context: EngineContext, daemon: Daemon
    ) -> None:
        self._node, self._context, self._daemon = node, context, daemon
        # Where the node is the controller's own machine, the process engine has its cache.
        tiers = config.tiers(context.default_tiers) if config.engine != "process" else ()
        self._config = config.model_copy(update={"cache": tiers})
        self._cache_folders: list[str] = []
        self._posts: dict[str, Post] = {}
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._is_closed = False
        self.accounts: set[str] = set()
        """Those that have a volume, and so may have members."""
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
            self.without_gpus = error.text
            self.own = await self._start(volumes, None)
        # By one label only: given two, Podman lists the volumes that have either.
        ours = {"label": f"{INSTALLATION_LABEL}={self._context.installation}"}
        found = (await self._daemon.ask(lambda api: api.volumes(ours)))["Volumes"] or ()
        self.accounts = {each for v in found if (each := v["Labels"].get(_ACCOUNT_LABEL))}

    async def close(self) -> None:
        self._is_closed = True
        for post in [*self._posts.values(), *filter(None, [getattr(self, "own", None)])]:
            await post.parts.aclose()

    async def of(self, ref: MemberRef) -> Post:
        post = await self.of_account(ref.account)
        post.used_at = time.monotonic()
        return post

    async def inner(self, ref: MemberRef) -> Helper:
        """The one that reaches the member's supervisor."""
        return await (await self.of(ref)).guests.helper_of(ref)

    async def of_account(self, account: str | None) -> Post:
        if account is None:
            return self.own
        async with self._locks[account]:
            if (post := self._posts.get(account)) and post.ended.done():
                await self._posts.pop(account).parts.aclose()
            if account not in self._posts:
                self._posts[account] = await self._start(await self._volumes_of(account), account)
            if self._is_closed:
                await self._posts.pop(account).parts.aclose()
                raise Disconnected("The connection to the node broke.")
            return self._posts[account]

    @asynccontextmanager
    async def visitor(self, ref: MemberRef, version: str) -> AsyncIterator[Helper]:
        """One of the member's account, for one task, that sees that folder of the cache too."""
        volumes, name = (await self.of(ref)).volumes, f"aliquot-helper-{secrets.token_hex(6)}"
        setup = containers.visitor(self._context.installation, ref, volumes, version)
        async with self._attached(name, setup, errors := bytearray()) as line:
            running = asyncio.create_task(line.run())
            try:
                yield Helper(line)
            except Disconnected:
                if errors:
                    raise _does_not_run(self._node, errors) from None
                raise
            finally:
                running.cancel()
                with suppress(EngineError):  # It must not write on after a stop.
                    await self._daemon.remove_container(name)

    async def retire_if_unused(self, account: str) -> None:
        async with self._locks[account]:
            post = self._posts.get(account)
            is_old = post and time.monotonic() - post.used_at > _KEPT_UNUSED
            if post and is_old and await post.helper.call(Service.is_vacant):
                await self._posts.pop(account).parts.aclose()
                await self._daemon.remove_container(post.container)
                await self._daemon.ask(lambda api: api.remove_volume(post.volumes.state))
                self.accounts.discard(account)

    async def _volumes_of(self, account: str) -> containers.Volumes:
        name = f"{self.own.volumes.state}-{account.replace(':', '-')}"
        labels = {INSTALLATION_LABEL: self._context.installation, _ACCOUNT_LABEL: account}
        volume = await self._daemon.do(lambda api: api.create_volume(name, labels=labels))
        self.accounts.add(account)
        return replace(self.own.volumes, state=name, state_path=volume["Mountpoint"])

    async def _start(self, volumes: containers.Volumes, account: str | None) -> Post:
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
                raise _does_not_run(node, errors) from None
            guests = Guests(self._daemon, helper, context, config, topology, facts.boot_id)
            parts.callback(guests.close)
            return Post(helper, name, volumes, guests, topology, facts, ended, parts.pop_all())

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
