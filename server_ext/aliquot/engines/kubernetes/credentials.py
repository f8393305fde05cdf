"""Where a cluster is and how to log in, as the official client reads that. All of it may block."""

import os
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aliquot.engines.protocol import EngineError
from aliquot.model.config import ClusterConfig

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


@dataclass(frozen=True)
class Credentials:
    server: str
    namespace: str
    tls: ssl.SSLContext
    server_name: str | None
    proxy: str | None
    _settings: Any

    def headers(self) -> dict[str, str]:
        """A token that has expired is renewed, perhaps by running the kubeconfig's program."""
        found = self._settings.auth_settings().values()
        return {each["key"]: each["value"] for each in found if each["value"]}


def load(config: ClusterConfig, config_folder: Path) -> Credentials:
    try:
        import kubernetes  # It takes over a second.
    except ImportError:
        raise EngineError("Kubernetes needs `pip install 'aliquot[kubernetes]'`.") from None

    settings: Any = kubernetes.client.Configuration()
    readers: Any = kubernetes.config
    file = config.kubeconfig and str(config_folder / os.path.expanduser(config.kubeconfig))
    file = file or os.environ.get("KUBECONFIG")
    try:
        if not (file or config.context) and "KUBERNETES_SERVICE_HOST" in os.environ:
            readers.load_incluster_config(client_configuration=settings)
            namespace = _OWN_NAMESPACE.read_text().strip()
        else:
            file = file or os.path.expanduser("~/.kube/config")
            readers.load_kube_config(file, config.context, settings, persist_config=False)
            contexts, current = readers.list_kube_config_contexts(file)
            chosen = next((each for each in contexts if each["name"] == config.context), current)
            namespace = chosen["context"].get("namespace", "default")
        tls = _tls(settings)
    except Exception as error:
        # A parser's own message quotes the line, which may hold a key.
        cause = getattr(error, "problem", None) or str(error).rstrip(".")
        raise EngineError(f"Cannot read {file or 'the service account'}: {cause}.") from None
    is_direct = kubernetes.client.rest.should_bypass_proxies(settings.host, settings.no_proxy or "")
    proxy = None if is_direct else settings.proxy
    server, namespace = settings.host.rstrip("/"), config.namespace or namespace
    return Credentials(server, namespace, tls, settings.tls_server_name, proxy, settings)


def _tls(settings: Any) -> ssl.SSLContext:
    tls = ssl.create_default_context(cafile=settings.ssl_ca_cert)
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Older clusters' authorities would not pass.
    if not settings.verify_ssl:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    if settings.cert_file:
        tls.load_cert_chain(settings.cert_file, settings.key_file)
    return tls
