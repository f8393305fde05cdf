"""The kernel provisioner: a client like any other, which runs a kernel as a session."""

import asyncio
import os
import signal
import time
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, TypeVar

from jupyter_client.connect import KernelConnectionInfo
from jupyter_client.provisioning.provisioner_base import KernelProvisionerBase

from aliquot.client import background_loop
from aliquot.client.api import Api
from aliquot.client.connection import Connection
from aliquot.model.errors import AliquotError, NotFound
from aliquot.model.states import Phase, State
from aliquot.model.text import as_name
from aliquot.model.views import SessionView
from aliquot.notebook.held import is_down, is_ready
from aliquot.notebook.link import KernelLink, KernelStartError
from aliquot.notebook.request import kernel_request

T = TypeVar("T")

# Nobody can come back for the kernel of a `jupyter execute` that was killed.
_GRACE_WITHOUT_KEEPER = 60
_BUSY_AFTER = 2
_RETRY_PAUSE = 1
# Long enough for a browser to fetch the error. Left for good, it is shown at every reload.
_TIME_TO_SHOW_FAILURE = 20


@dataclass(frozen=True, repr=False)
class Claim:
    """All that a later Jupyter server needs to take a kernel back."""

    session_id: str
    keys: dict[str, str]


class Keeper(Protocol):
    """A Jupyter server's side, found as its kernel manager's `aliquot_keeper`."""

    connect: Callable[[], Connection]

    def claim_for(self, kernel_id: str) -> Claim | None: ...

    def claimed(self, kernel_id: str, claim: Claim) -> None: ...

    def ended(self, kernel_id: str, after: float = 0) -> None:
        """The kernel is gone for good, so close it. May be called on any thread."""

    def found_busy(self, kernel_id: str, answer: Awaitable[None]) -> None:
        """A kernel that was taken back is in the middle of a cell, until `answer` comes."""

    def released(self, kernel_id: str, *, is_over: bool) -> None:
        """Unless `is_over`, the session may live on, and a later server should try again."""


async def _in_background(work: Coroutine[Any, Any, T]) -> T:
    """A blocking kernel manager runs no loop between calls, and the tunnel needs one."""
    return await asyncio.wrap_future(background_loop.schedule(work))


class AliquotProvisioner(KernelProvisionerBase):
    parent: Any

    def __init__(self, *, kernel_id: str, kernel_spec: Any, parent: Any, **config: object) -> None:
        super().__init__(kernel_id=kernel_id, kernel_spec=kernel_spec, parent=parent)
        self._config = config
        self._keeper: Keeper | None = getattr(parent.parent, "aliquot_keeper", None)
        self._link: KernelLink | None = None
        self._has_process = False
        self._has_launched = False
        self._is_abandoned = False
        self._workdir = Path()

    @property
    def has_process(self) -> bool:
        return self._has_process

    async def pre_launch(self, **kwargs: Any) -> dict[str, Any]:
        kwargs = await super().pre_launch(cmd=[], **kwargs)
        kwargs["env"].pop("JPY_PARENT_PID", None)  # A kernel would exit with that process.
        return kwargs

    async def launch_kernel(self, cmd: list[str], **kwargs: Any) -> KernelConnectionInfo:
        """Waits for as long as the queue takes. Only the start itself has a deadline."""
        kernel_id = str(self.kernel_id)
        try:
            if self._has_launched:
                await self._restart()
            elif self._keeper and (claim := self._keeper.claim_for(kernel_id)):
                await self._take_back(self._keeper, claim)
            else:
                await self._submit(**kwargs)
        except BaseException:
            await self._release()  # Jupyter does not clean up after a launch that failed.
            if self._keeper:
                self._keeper.ended(kernel_id, after=_TIME_TO_SHOW_FAILURE)
            raise
        if self._is_abandoned:
            await self.cleanup()
        if not self.connection_info:  # Jupyter wants some, even of a dead kernel.
            self.parent.write_connection_file()
            self.connection_info = self.parent.get_connection_info()
        self._has_process = self._has_launched = True
        return self.connection_info

    async def abandon(self) -> None:
        """End a launch that still waits. It returns as a dead kernel, which Jupyter can close."""
        if not self._has_process:
            self._is_abandoned = True
            await self.cleanup()

    async def poll(self) -> int | None:
        if self._link is None:
            return 0
        view = self._link.view
        return (view.exit_code or 0) if is_down(view) else None

    async def wait(self) -> int | None:
        if self._link:
            await _in_background(self._link.until(is_down))
        self._has_process = False
        return await self.poll()

    async def send_signal(self, signum: int) -> None:
        if self._link:
            try:
                await _in_background(self._link.signal(signal.Signals(signum).name))
            except AliquotError:
                if not self.parent.shutting_down:  # A shutdown must go on to its cleanup.
                    raise

    async def kill(self, restart: bool = False) -> None:
        await self.send_signal(signal.SIGKILL)

    async def terminate(self, restart: bool = False) -> None:
        await self.send_signal(signal.SIGTERM)

    async def cleanup(self, restart: bool = False) -> None:
        """The one place that gives the grant back: `kill` cannot tell a restart from an end."""
        if not restart:
            # Before the first launch has returned, there may be no session to stop just yet.
            self._is_abandoned |= not self._has_launched
            await self._release()

    async def _release(self) -> None:
        link, self._link = self._link, None
        if self._keeper:
            self._keeper.released(str(self.kernel_id), is_over=link is not None)
        if link:
            await _in_background(link.close())

    async def rename(self, name: str) -> None:
        if self._link and as_name(name):
            await _in_background(self._link.rename(as_name(name)))

    def resolve_path(self, path: str) -> str | None:
        found = self._workdir / Path(path).expanduser()
        return found.resolve().as_posix() if found.exists() else None

    async def _submit(self, **kwargs: Any) -> None:
        env, self._workdir = kwargs["env"], Path(kwargs.get("cwd") or os.getcwd())
        extra = kwargs.get("extra_arguments", [])
        grace = None if self._keeper else _GRACE_WITHOUT_KEEPER
        api, since = Api(self._keeper.connect() if self._keeper else Connection()), time.time()
        try:
            is_shared = (await _in_background(api.info())).is_shared
            request = await asyncio.to_thread(
                kernel_request,
                self.parent,
                self._config,
                env,
                self._workdir,
                extra,
                grace,
                is_shared,
            )
            assert request.kernel is not None
            view = await _in_background(api.submit(request, env, str(self._workdir)))
        except BaseException:
            await _in_background(api.connection.close())
            raise
        await self._open(api, view, request.kernel.connection, since)
        if self._keeper:
            self._keeper.claimed(str(self.kernel_id), Claim(view.id, request.kernel.connection))
        await self._until_started()

    async def _take_back(self, keeper: Keeper, claim: Claim) -> None:
        kernel_id, api = str(self.kernel_id), Api(keeper.connect())
        view = None
        while view is None and not self._is_abandoned:
            try:
                view = await _in_background(api.session(claim.session_id))
            except NotFound:
                break
            except AliquotError:  # The kernel's variables are worth waiting for a controller.
                await asyncio.sleep(_RETRY_PAUSE)

        if view is None or view.state.ended or self._is_abandoned:
            await _in_background(api.connection.close())
            if not self._is_abandoned:
                why = view.message if view else None
                self.log.warning(
                    "The kernel %s ended while Jupyter was away. %s", kernel_id, why or ""
                )
                keeper.released(kernel_id, is_over=True)
                keeper.ended(kernel_id)
            return

        link = await self._open(api, view, claim.keys, view.created_at.timestamp())
        if view.phase == Phase.EXITED:
            await self._restart()
        elif not is_ready(view):
            await self._until_started()
        else:
            answer = asyncio.ensure_future(
                _in_background(link.until_answering(self.connection_info))
            )
            if not (await asyncio.wait([answer], timeout=_BUSY_AFTER))[0]:
                keeper.found_busy(kernel_id, answer)

    async def _restart(self) -> None:
        if self._link:
            await _in_background(self._link.restart())
        await self._until_started()

    async def _open(
        self, api: Api, view: SessionView, keys: dict[str, str], since: float
    ) -> KernelLink:
        link = KernelLink(api, view, self._on_change, since)
        self.connection_info = await _in_background(link.open(keys))
        self._link = link
        self._on_change(link.view)
        return link

    async def _until_started(self) -> None:
        link = self._link
        if link and not self._is_abandoned:
            await _in_background(link.until_started(self.connection_info))
        if self._is_abandoned or link is None or not is_down(link.view):
            return
        if self._keeper and link.view.state is State.CANCELLED:  # Asked for, so not an error.
            self._is_abandoned = True
            self._keeper.ended(str(self.kernel_id))
        else:
            why = link.view.message or "The kernel exited as it started."
            raise KernelStartError(f"{link.view.name}: {why}")

    def _on_change(self, view: SessionView) -> None:
        if view.state is State.QUEUED and self._link and not self._keeper:
            self.log.warning("Waiting for resources (place %s). %s", view.position, view.message)
        elif view.state.ended and self._keeper and self._link and self._has_process:
            self._keeper.ended(str(self.kernel_id))
