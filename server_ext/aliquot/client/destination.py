"""Which controller a client talks to, and as whom."""

import os
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from urllib.parse import urlsplit

from aliquot.client.home import Home, demo_chosen
from aliquot.client.login import Login, saved_login
from aliquot.model.errors import InvalidInput, quoted
from aliquot.model.urls import split_url
from aliquot.model.views import API_PATH

HUB_TOKENS = "JUPYTERHUB_API_TOKEN", "JPY_API_TOKEN"


@dataclass(frozen=True)
class Destination:
    url: str
    token: str | None = field(default=None, repr=False)
    ca_file: str | None = None
    home: Home | None = None
    """If it is this account's own controller, which may be started."""
    is_saved: bool = False
    """Its key is the saved login's, and so may be replaced."""
    patience: float = 0
    """For how many seconds to try again when it is unavailable."""

    def __post_init__(self) -> None:
        if self.token and not (self.token.isascii() and self.token.isprintable()):
            raise InvalidInput("The token has characters that no key has. Copy it again.")

    @classmethod
    def at(cls, home: Home) -> "Destination":
        return cls(home.url, home=home)

    @classmethod
    def of(cls, login: Login) -> "Destination":
        url = normal_url(login.url)
        return cls(url, (login.key or _hub_token(url) or "").strip() or None, login.ca_file)


def find_destination(
    url: str | None = None,
    token: str | None = None,
    ca_file: str | PurePath | None = None,
    patience: float = 0,
) -> Destination:
    """The arguments, else the variables, else the saved login, else this account's controller."""
    found = _find(url, token)
    return replace(found, ca_file=str(ca_file) if ca_file else found.ca_file, patience=patience)


def _find(url: str | None, token: str | None) -> Destination:
    url = url or os.environ.get("ALIQUOT_URL")
    if url and url.startswith("unix://"):
        return Destination(url, token or os.environ.get("ALIQUOT_TOKEN"))
    login = None if demo_chosen() and not url else saved_login()
    if url and not (login and normal_url(login.url) == normal_url(url)):
        login = Login(url=url)
    if login is None:
        home = Home.find()
        return Destination(home.url, token and token.strip(), home=home)
    # The variable goes with its URL: a key for one controller must not be sent to another.
    if key := token or (url and os.environ.get("ALIQUOT_TOKEN")):
        return Destination.of(login.model_copy(update={"key": key}))
    return replace(Destination.of(login), is_saved=True)


def _hub_token(url: str) -> str | None:
    """It opens its owner's whole server, so it goes only to what may be a service of the Hub."""
    return os.environ.get(HUB_TOKENS[0]) if "/services/" in urlsplit(url).path else None


def normal_url(url: str) -> str:
    parts = split_url(url := url.strip()) or urlsplit("")
    if parts.query or "@" in parts.netloc:
        raise InvalidInput("The controller's URL must not hold a key. Put it in ALIQUOT_TOKEN.")
    if parts.scheme not in ("http", "https") or not parts.hostname or {"?", "#"} & {*url}:
        raise InvalidInput(f"{quoted(url)} is not an address. Use one like http://gpu1:8765/.")
    return url.rstrip("/").removesuffix(f"/{API_PATH[:-1]}") + "/"


def is_exposed(url: str) -> bool:
    """Whether a key would cross a network unencrypted."""
    parts = urlsplit(url)
    return parts.scheme == "http" and parts.hostname not in ("localhost", "127.0.0.1", "::1")
