"""A client's line to one kernel session. It lives on the client's background event loop."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import cast

from jupyter_client.asynchronous.client import AsyncKernelClient
from jupyter_client.connect import KernelConnectionInfo

from aliquot.client.api import Api
from aliquot.client.tunnel import LOOPBACK, LocalPort
from aliquot.model.errors import AliquotError, Conflict
from aliquot.model.quantities import format_duration
from aliquot.model.requests import KERNEL_PORTS
from aliquot.model.views import SessionView
from aliquot.notebook.held import HeldSession, is_down, is_ready
from aliquot.notebook.syncing import Syncing

_STOP_WAIT = 20


class KernelStartError(AliquotError):
    code = "start-failed"


class KernelLink(HeldSession):
    """Holds the session, follows its state, and offers its ports locally."""

    def __init__(
        self, api: Api, view: SessionView, on_change: Callable[[SessionView], None], since: float
    ) -> None:
        """`since` is when its working folder was sent, if it was."""
        super().__init__(api, view, on_change)
        self._since = since
        self._syncing: Syncing | None = None
        self._ports = {
            name: LocalPort(
                partial(api.tunnel, view.id, name), self._before_a_cell if name == "shell" else None
            )
            for name in KERNEL_PORTS
        }

    async def _before_a_cell(self) -> None:
        if self._syncing:
            await self._syncing.before_a_cell()

    async def open(self, keys: dict[str, str]) -> KernelConnectionInfo:
        self.hold()
        if self.view.has_copy:
            self._syncing = Syncing(self._api, lambda: self.view, self._since)
        ports = {f"{name}_port": await port.open() for name, port in self._ports.items()}
        address = {"ip": LOOPBACK, "transport": "tcp"}
        return cast(KernelConnectionInfo, keys | ports | address | {"key": keys["key"].encode()})

    async def close(self) -> None:
        """Stop the session, and give its grant a moment to come free."""
        with suppress(AliquotError, TimeoutError):  # Failing that, its grace period ends it.
            async with asyncio.timeout(_STOP_WAIT):
                await self.stop()
        if self._syncing:
            await self._syncing.finish()
        self.let_go("Jupyter closed the kernel.")
        for port in self._ports.values():
            await port.close()
        await self._api.connection.close()

    async def until_started(self, info: KernelConnectionInfo) -> None:
        """A kernel opens its ports before it has finished starting, and may yet die or hang."""
        await self.until(lambda view: is_ready(view) or is_down(view))
        if is_down(self.view):
            return
        seconds = (await self._api.info()).start_timeout
        try:
            await asyncio.wait_for(self.until_answering(info), seconds)
        except TimeoutError:
            raise KernelStartError(
                f"The kernel did not answer within {format_duration(seconds)} of starting. "
                f"See `aliquot logs {self.view.id}`, or raise start_timeout in aliquot.toml."
            ) from None

    async def until_answering(self, info: KernelConnectionInfo) -> None:
        """Return when the kernel is free to answer a request, or is down."""
        client = AsyncKernelClient()
        client.load_connection_info(info)
        client.kernel_info()
        waits = [
            asyncio.ensure_future(client.get_shell_msg()),
            asyncio.ensure_future(self.until(is_down)),
        ]
        try:
            # The request is lost if the controller moves, so repeat it, ever more rarely.
            pause, first = 2, asyncio.FIRST_COMPLETED
            while not (await asyncio.wait(waits, timeout=pause, return_when=first))[0]:
                client.kernel_info()
                pause *= 2
        finally:
            for wait in waits:
                wait.cancel()
            client.context.destroy(linger=0)

    async def rename(self, name: str) -> None:
        if name != self.view.name:
            with suppress(AliquotError):  # The next change to a notebook tries again.
                await self._api.rename(self.view.id, name)

    async def signal(self, name: str) -> None:
        if not is_down(self.view):
            with suppress(Conflict):  # It has just gone, or has not yet come.
                await self._api.signal(self.view.id, name)
