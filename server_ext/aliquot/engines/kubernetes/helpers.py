"""A node's helper pods. A helper is a command in one, and its line goes through the API server."""

import asyncio
import gzip
import secrets
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, cast

from aliquot.engines.containers import runtime
from aliquot.engines.containers.channels import Line
from aliquot.engines.containers.helper.service import Service
from aliquot.engines.containers.layout import own_account
from aliquot.engines.containers.posts import Post, Posts, does_not_run
from aliquot.engines.containers.remote import Helper, to_controller
from aliquot.engines.content import content_of
from aliquot.engines.kubernetes import execs, names
from aliquot.engines.kubernetes.api import Json
from aliquot.engines.kubernetes.cluster import Cluster
from aliquot.engines.kubernetes.manifests import Manifests
from aliquot.engines.kubernetes.names import Role
from aliquot.engines.kubernetes.pods import create
from aliquot.engines.process.supervised import explained
from aliquot.engines.protocol import Disconnected, EngineError, MemberRef
from aliquot.model.config import ClusterNode

_LOCK = "/tmp/helper.lock"
_SAYS_WHY_AFTER = 10
"""The node's own helper is waited for again and again, so its trouble can be shown early."""
_INSTALLED = f"{runtime.ROOT}/installed"
_IS_INSTALLED = f"[ ! -e {_INSTALLED} ] || echo yes"
_INSTALL = f'head -c "$0" | tar -xzf - -C / {runtime.ROOT[1:]} && touch {_INSTALLED}'


class Archive:
    """The runtime, packed once for all nodes."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._lock = folder, asyncio.Lock()

    async def file(self) -> Path:
        async with self._lock:
            with explained(f"write in {self._folder}"):
                return await asyncio.to_thread(self._write)

    def _write(self) -> Path:
        if not (path := self._folder / f"runtime-{runtime.version()}.tar.gz").exists():
            self._folder.mkdir(parents=True, exist_ok=True)
            for older in self._folder.glob("runtime-*"):
                older.unlink()
            with gzip.open(draft := path.with_suffix(".new"), "wb", compresslevel=1) as packed:
                runtime.write_image(cast(IO[bytes], packed))
            draft.replace(path)
        return path


@dataclass
class PodPost(Post):
    pod: str
    boot_id: str


class Helpers(Posts[PodPost]):
    def __init__(
        self, node: str, config: ClusterNode, cluster: Cluster, manifests: Manifests
    ) -> None:
        super().__init__()
        self._node, self._cluster, self._manifests = node, cluster, manifests
        self._config = config.model_copy(
            update={"cache": config.tiers(cluster.context.default_tiers)}
        )

    async def begin(self, archive: Archive) -> None:
        cluster, manifests = self._cluster, self._manifests
        if cluster.config.storage_class:
            await create(cluster.api, "persistentvolumeclaims", manifests.claim())
        there = [each for each in cluster.tenants_of(manifests.machine.name) if each.own]
        for each in there:
            if each.role == Role.VISITOR:  # An earlier controller's.
                await cluster.pods.discard(each.name)
        self.accounts = {account for each in there if (account := each.note(names.ACCOUNT))}
        tiers = [each.folder for each in self._config.cache or () if each.folder]
        in_use = sorted({each.note(names.RUNTIME) for each in there})
        pod = await self._ensure(manifests.helper(None, tiers, in_use), patience=_SAYS_WHY_AFTER)
        run = partial(execs.output_of, cluster.api, pod, Role.HELPER)
        if not await run(["sh", "-c", _IS_INSTALLED]):
            file = await archive.file()
            await run(["sh", "-c", _INSTALL, str(file.stat().st_size)], content_of(file))
        self.own = await self._start(pod)

    async def leave_if_vacant(self) -> bool:
        """Remove the pods, unless a member or a copy of a vfolder is on the node."""
        posts = [self.own, *[await self.of_account(each) for each in sorted(self.accounts)]]
        if not all([await post.helper.call(Service.is_vacant) for post in posts]):
            return False
        for post in posts:
            await self._cluster.pods.discard(post.pod)
        return True

    @asynccontextmanager
    async def visitor(self, ref: MemberRef, version: str) -> AsyncIterator[Helper]:
        await self.of(ref)  # Its account's folder is made with that.
        wanted = self._manifests.visitor(ref, version, secrets.token_hex(4))
        name = wanted["metadata"]["name"]
        try:
            await self._cluster.pods.ensure(wanted)
            async with self._attached(name, Role.VISITOR) as (helper, _, _):
                yield helper
        finally:
            with suppress(EngineError):  # It must not write on after a stop.
                await self._cluster.pods.discard(name)

    async def _open(self, account: str) -> PodPost:
        self.accounts.add(account)
        return await self._start(await self._ensure(self._manifests.helper(account, (), ())))

    async def _dismantle(self, account: str, post: PodPost) -> None:
        await self._cluster.pods.discard(post.pod)

    async def _ensure(self, wanted: Json, **options: Any) -> str:
        def is_the_same(found: Json) -> bool:
            digests = {
                each["metadata"]["annotations"].get(names.DIGEST) for each in (wanted, found)
            }
            return len(digests) == 1

        try:
            await self._cluster.pods.ensure(wanted, will_do=is_the_same, **options)
        except Disconnected:
            raise
        except EngineError as error:
            message = f"Aliquot's helper does not start on {self._node}. {error.message}"
            raise EngineError(message) from None
        return str(wanted["metadata"]["name"])

    async def _start(self, pod: str) -> PodPost:
        context = self._cluster.context
        async with AsyncExitStack() as parts:
            helper, ended, command = await parts.enter_async_context(
                self._attached(pod, Role.HELPER)
            )
            try:
                boot_id = await helper.call(
                    Service.begin_for_pods,
                    context.installation,
                    {self._node: self._config},
                    context.settings,
                    own_account(),
                )
            except Disconnected:
                if command.has_succeeded is None:
                    raise
                raise does_not_run(self._node, command.errors) from None
            return PodPost(helper, ended, parts.pop_all(), pod, boot_id)

    @asynccontextmanager
    async def _attached(
        self, pod: str, role: Role
    ) -> AsyncIterator[tuple[Helper, "asyncio.Task[None]", execs.Command]]:
        words, cluster = [*runtime.python(runtime.HELPER_MODULE), _LOCK], self._cluster
        async with execs.running(cluster.api, pod, role, words) as command:
            answer = partial(to_controller, cluster.context.controller_url)
            line = Line(command.output.readexactly, command.write, answer, 1)
            ended = asyncio.create_task(line.run())
            try:
                yield Helper(line), ended, command
            finally:
                ended.cancel()
