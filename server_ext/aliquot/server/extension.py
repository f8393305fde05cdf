"""The Jupyter server extension. It only wires things up; nothing in it may stop Jupyter."""

import asyncio
import logging
import os
import signal
from typing import Any

from jupyter_server.extension.application import ExtensionApp
from jupyter_server.serverapp import ServerApp
from jupyter_server.services.kernels.kernelmanager import AsyncMappingKernelManager
from traitlets import Bool

from aliquot.client import logging_out, starting
from aliquot.client.home import DEMO_VARIABLE, Home, demo_chosen
from aliquot.model.errors import AliquotError
from aliquot.notebook.views.saving import leave_out_widgets
from aliquot.server.attachment import Attachment
from aliquot.server.forwarding import forwarding_rules
from aliquot.server.host import Host
from aliquot.server.kernels.keeper import KernelKeeper
from aliquot.server.kernels.routes import kernelspec_rules
from aliquot.server.login_routes import login_rules
from aliquot.server.passages import passage_rules
from aliquot.server.sidebar import job_rules
from aliquot.server.terminals import terminal_rules
from aliquot.server.web.gateway import gateway_rule

_LOCK_CHECK_INTERVAL = 2


class AliquotExtension(ExtensionApp):
    name = "aliquot"
    serverapp: ServerApp

    headless = Bool(False, help="Set by `aliquot serve`: no kernels, and no handing over at exit.")
    headless.tag(config=True)

    apps_on_jupyters_origin = Bool(
        False,
        help="Where apps cannot have host names of their own, serve your own below Jupyter's URL. "
        "Their pages can then do all that you can do in Jupyter.",
    )
    apps_on_jupyters_origin.tag(config=True)

    _host: Host | None = None
    _keeper: KernelKeeper | None = None
    _standby: "asyncio.Task[None] | None" = None

    def initialize_handlers(self) -> None:
        logging.getLogger("aliquot").parent = self.log
        app = self.serverapp
        home = Home.find(demo=bool(demo_chosen()))
        os.environ[DEMO_VARIABLE] = str(int(home.demo))  # For our terminals and provisioners.
        self._attachment = attachment = Attachment(home, stays_local=self.headless or home.demo)
        connect = attachment.connect
        self._host = Host(home, "foreground" if self.headless else "embedded", self._shut_down)
        starting.embedders[home] = self._host.ensure

        shares_origin = self.apps_on_jupyters_origin and not self.headless
        app.web_app.settings.setdefault("page_config_data", {})["aliquotSharesOrigin"] = (
            shares_origin
        )
        rules: list[Any] = passage_rules(app.base_url, attachment, shares_origin=shares_origin)
        rules += forwarding_rules(app.base_url, attachment)
        # Behind a kernel gateway, provisioners run there and not here.
        runs_kernels = not (self.headless or app.gateway_config.gateway_enabled)
        if runs_kernels and isinstance(app.kernel_manager, AsyncMappingKernelManager):
            self._keeper = KernelKeeper(app, home, connect)
            rules += kernelspec_rules(app.base_url, self._keeper)
        if not self.headless:
            rules += job_rules(app.base_url, connect) + login_rules(app.base_url, attachment)
            rules += terminal_rules(app.base_url, connect)
            app.contents_manager.register_pre_save_hook(leave_out_widgets)
        app.web_app.add_handlers(".*$", rules)
        # `add_handlers` would put it after the rules of extensions that were loaded earlier.
        app.web_app.default_router.rules.insert(0, gateway_rule(lambda: attachment.shared))

    async def _start_jupyter_server_extension(self, _serverapp: ServerApp) -> None:
        if self._host:
            self._standby = asyncio.create_task(self._stand_by(self._host))
            if not self.headless and signal.getsignal(signal.SIGHUP) is signal.SIG_DFL:
                signal.signal(signal.SIGHUP, self._on_hang_up)
        if self._keeper:
            await self._keeper.recover()

    async def stop_extension(self) -> None:
        if self._standby:
            self._standby.cancel()
        if self._keeper:
            await self._keeper.shut_down_kernels()  # While there is a controller to tell.
        if self._host:
            await asyncio.to_thread(self._host.close, hand_over=not self.headless)
            await self._attachment.close()

    async def _stand_by(self, host: Host) -> None:
        """Take the controller over whenever its process has gone, so that the queue moves on."""
        if self._attachment.is_local and (warning := await asyncio.to_thread(logging_out.warning)):
            self.log.warning(warning)
        told = None
        while True:
            try:
                await self._attachment.refresh()
                level, news = logging.INFO, f"is {self._attachment.destination.url}."
                if self._attachment.is_local:
                    is_here = await asyncio.to_thread(host.ensure)
                    where = "this server" if is_here else "another process"
                    news = f"runs in {where}; state is in {host.home.state}."
            except (AliquotError, OSError) as error:
                level, news = logging.ERROR, f"cannot start: {error}"
            if news != told:
                self.log.log(level, "The controller %s", news)
                told = news
            await asyncio.sleep(_LOCK_CHECK_INTERVAL)

    def _on_hang_up(self, number: int, _frame: object) -> None:
        """Jupyter dies at once when its terminal closes. Pass the controller on first."""
        signal.signal(number, signal.SIG_IGN)
        try:
            if self._host:
                self._host.close(hand_over=True)
        finally:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    def _shut_down(self) -> None:
        self.serverapp.io_loop.add_callback(self.serverapp.stop)
