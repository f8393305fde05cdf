"""Tracking servers' addresses, and what is stored about servers and runs."""

import hashlib
import ipaddress
import re
from dataclasses import dataclass
from urllib.parse import quote, unquote, urlsplit

from aliquot.model.errors import InvalidInput, quoted
from aliquot.model.urls import split_url

URI_VARIABLE = "MLFLOW_TRACKING_URI"
USERNAME, PASSWORD, TOKEN = (
    f"MLFLOW_TRACKING_{each}" for each in ("USERNAME", "PASSWORD", "TOKEN")
)
INSECURE_TLS, WORKSPACE = "MLFLOW_TRACKING_INSECURE_TLS", "MLFLOW_WORKSPACE"
CREDENTIALS = USERNAME, PASSWORD, TOKEN, INSECURE_TLS, WORKSPACE
"""The variables that decide how a server is asked."""
SET_BY_ALIQUOT = "ALIQUOT_MLFLOW_VARIABLES"
"""Names those that a member has from Aliquot, and so does not pass on to a session of its own."""
GIVEN_URI = "ALIQUOT_MLFLOW_URI"
"""The tracking URI among those, as it was before the member could change it."""
MLFLOW_PORT = "mlflow"
"""On a member's loopback. It leads to a server that the member could not reach by itself."""
USE_A_SERVER = (
    "Start a server with `aliquot mlflow start`, or name your team's with `aliquot mlflow set URI`."
)

_HOSTED = "aliquot://"
_PREFIX = "/aliquot-mlflow/"
_EXAMPLE = "Use one like https://mlflow.lab:5000."


@dataclass(frozen=True)
class MlflowServer:
    """A project's."""

    uri: str
    session: str | None = None
    """The latest service session, if Aliquot hosts the server."""


@dataclass(frozen=True)
class MlflowRun:
    """The one that a session reports to."""

    uri: str
    experiment: str
    experiment_id: str
    id: str | None = None
    """None until the server has made it."""
    is_open: bool = True
    """The server has yet to be told how the session ended."""
    problem: str | None = None


def hosted_uri(project: str) -> str:
    """How a server that Aliquot hosts is stored. Each of its users reaches it at another port."""
    return _HOSTED + project


def prefix_of(project: str) -> str:
    """A hosted server's path, by which it is recognised behind any port that leads to it."""
    return _PREFIX + project


def host_project(uri: str) -> str | None:
    """Whose hosted server a URI means, if any."""
    found = re.fullmatch(
        rf"(?:{_HOSTED}|http://(?:127\.0\.0\.1|localhost):\d+{_PREFIX})([^/]+)/?", uri
    )
    return found[1] if found else None


def through_port(uri: str, port: int) -> str:
    if project := host_project(uri):
        return f"http://127.0.0.1:{port}{prefix_of(project)}"
    parts = urlsplit(uri)
    host = "localhost" if parts.hostname == "localhost" else "127.0.0.1"
    return parts._replace(netloc=f"{host}:{port}").geturl()


def is_loopback(uri: str) -> bool:
    host = (urlsplit(uri).hostname or "").rstrip(".")
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified


def parse_uri(text: str) -> tuple[str, dict[str, str]]:
    """A server's URI as it is stored, and as variables the login that was written into it."""
    if project := host_project(text := text.strip()):
        return hosted_uri(project), {}
    if (parts := split_url(text)) is None:
        raise InvalidInput(f"The tracking URI is not an address. {_EXAMPLE}")
    if parts.scheme in ("file", "sqlite") or not (parts.scheme or text == "databricks"):
        raise InvalidInput(
            f"The tracking URI {quoted(text)} is a local file, which the controller and other "
            f"nodes cannot reach. {USE_A_SERVER} Then leave {URI_VARIABLE} unset."
        )
    if parts.scheme not in ("http", "https"):
        kind = quoted(parts.scheme or text)
        raise InvalidInput(f"A tracking URI must be http or https, and not {kind}. {_EXAMPLE}")
    if not parts.hostname or parts.query:
        raise InvalidInput(f"The tracking URI needs a host, and takes no `?`. {_EXAMPLE}")
    login = {USERNAME: parts.username, PASSWORD: parts.password}
    bare = parts._replace(netloc=parts.netloc.rpartition("@")[2], fragment="")
    return bare.geturl().rstrip("/"), {name: unquote(v) for name, v in login.items() if v}


def page_of(run: MlflowRun) -> str | None:
    """In the server's web interface, below its URI."""
    return run.id and f"/#/experiments/{quote(run.experiment_id)}/runs/{quote(run.id)}"


def greeting(member_token: str) -> bytes:
    """What a hosted server must be sent first. Others on its machine cannot know it."""
    return hashlib.sha256(member_token.encode()).digest()
