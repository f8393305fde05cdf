"""`aliquot serve`: a Jupyter server with Aliquot's routes and no others."""

import os
import ssl
from typing import Any
from urllib.parse import urlsplit

from jupyter_server.auth.identity import IdentityProvider
from jupyter_server.serverapp import ServerApp
from tornado import netutil, routing, web
from traitlets.config import Config

from aliquot.client.destination import is_exposed
from aliquot.model.errors import InvalidInput, NotFound, quoted
from aliquot.model.views import API_PATH
from aliquot.server.replies import JsonErrors


class NoLogins(IdentityProvider):
    """Nobody is a Jupyter user here, so only Aliquot's keys count."""

    need_token = False

    def get_user(self, handler: web.RequestHandler) -> None:
        return None

    def get_handlers(self) -> list[tuple[str, object]]:
        return []

    def validate_security(self, app: ServerApp, ssl_options: dict[str, Any] | None = None) -> None:
        if ssl_options is None and is_exposed(f"http://{app.ip}"):
            app.log.warning("Keys cross the network unencrypted. Pass --certfile and --keyfile.")


class NothingElse(JsonErrors):
    def check_xsrf_cookie(self) -> None:
        pass

    def prepare(self) -> None:
        raise NotFound(f"This server offers only Aliquot's API, under {API_PATH}.")


class HeadlessServer(ServerApp):
    name = "aliquot-serve"
    no_browser_open_file = True
    default_services = ()  # type: ignore[assignment]

    def load_config_file(self, *_arguments: Any, **_options: Any) -> None:
        """The account's Jupyter settings describe its JupyterLab, not this server."""

    def init_webapp(self) -> None:
        if self.keyfile and not self.certfile:
            raise InvalidInput("--keyfile needs --certfile.")
        if self.certfile:  # Tornado would find out only at the first connection.
            try:
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                context.load_cert_chain(self.certfile, self.keyfile or None)
            except OSError as error:
                raise InvalidInput(
                    f"--certfile and --keyfile must be a certificate and its key, as PEM: {error}"
                ) from None
        super().init_webapp()
        # Even without services Jupyter has pages, static files and metrics.
        self.web_app.wildcard_router.rules[:] = [routing.Rule(routing.AnyMatches(), NothingElse)]

    def write_server_info_file(self) -> None:
        """`jupyter server list` and editors should not offer this as a place to run kernels."""

    def remove_server_info_file(self) -> None:
        pass

    def running_server_info(self, kernel_count: bool = True) -> str:
        return f"Aliquot serves at {self.connection_url}; `aliquot key create` makes a key for it."


def serve(ip: str | None, port: int | None, jupyter_arguments: list[str]) -> None:
    """JupyterHub tells a service where to listen, and under which path."""
    service = os.environ.get("JUPYTERHUB_SERVICE_NAME") and os.environ.get("JUPYTERHUB_SERVICE_URL")
    told = urlsplit(service or "")
    ip = (told.hostname or "127.0.0.1") if ip is None else ip
    port = (told.port or 8765) if port is None else port
    try:
        for socket in netutil.bind_sockets(port, ip):
            socket.close()
    except OSError as error:
        problem = f"Cannot listen on {quoted(ip)}, port {port}: {error.strerror}."
        raise InvalidInput(f"{problem} Choose another --ip or --port.") from None

    config = Config()
    config.ServerApp.update(
        ip=ip,
        port=port,
        port_retries=0,
        open_browser=False,
        allow_root=True,
        identity_provider_class=NoLogins,
        jpserver_extensions={"aliquot.server": True},
        reraise_server_extension_failures=True,
    )
    if service:
        # The Hub's proxy passes on the name by which people reach it.
        prefix = os.environ.get("JUPYTERHUB_SERVICE_PREFIX", "/")
        config.ServerApp.update(base_url=prefix, allow_remote_access=True)
    config.AliquotExtension.headless = True
    server = HeadlessServer.instance(config=config)
    server.initialize(jupyter_arguments, find_extensions=False)
    server.start()
