"""What an app is shown of a request, and a browser of its answer."""

import re
from collections.abc import Mapping

from aliquot.model import http
from aliquot.model.errors import Forbidden

_NEVER = {"authorization", "cookie", "origin", "referer"}
# These are sent to an app's host only if they were set for a whole domain. A JupyterLab that runs
# as an app names its own after `localhost`, for which no such cookie can be set.
_LOGIN_COOKIES = re.compile(r"(__Host-)?(aliquot-app=|jupyterhub-|username-(?!localhost-))")
# `token` is the scheme of Jupyter and JupyterHub.
_OUR_KEYS = re.compile(r"token\s|bearer\s+aq[a-z]?_", re.IGNORECASE)
_COOKIE_DOMAIN = re.compile(r";\s*domain\s*=[^;]*", re.IGNORECASE)


class Translation:
    """Most apps take only requests for `localhost`. So the origin is checked here, and replaced."""

    def __init__(self, headers: http.Headers, port: int, *, keep_host: bool) -> None:
        self._headers = headers
        self._outer = http.value_of(headers, http.BROWSER_ORIGIN) or "http://localhost"
        self._local = f"http://localhost:{port}"
        self._inner = self._outer if keep_host else self._local
        self._prefix = http.value_of(headers, http.ON_JUPYTERS_ORIGIN) or ""
        self.host = _host_of(self._inner)

    def request(self, added: Mapping[str, str]) -> http.Headers:
        given = self._headers
        kept = http.without_proxies_own(http.without(given, _NEVER))
        if (origin := http.value_of(given, "Origin")) is not None:
            # By host alone, since a proxy that ends TLS may not have said so.
            if _host_of(origin) != _host_of(self._outer):
                raise Forbidden("An app takes no request from another site's page.")
            kept.append(("Origin", self._inner))
        if (referer := http.value_of(given, "Referer") or "").startswith(f"{self._outer}/"):
            kept += [("Referer", self._inner + referer[len(self._outer) :])] * self._is_alone
        if self._inner.startswith("https:"):
            kept.append(("X-Forwarded-Proto", "https"))
        own = {name.title(): value for name, value in added.items()}
        if cookies := list(filter(None, [own.pop("Cookie", None), *self._its_cookies()])):
            kept.append(("Cookie", "; ".join(cookies)))
        its = http.value_of(given, http.APPS_AUTHORIZATION)
        if its and self._is_alone and not _OUR_KEYS.match(its):
            kept.append(("Authorization", its))
        return [*http.without(kept, {name.lower() for name in own}), *own.items()]

    def answer(self, headers: http.Headers) -> http.Headers:
        kept = []
        for name, value in headers:
            if name.lower() == "set-cookie":
                if self._is_alone and not _LOGIN_COOKIES.match(value):
                    kept.append((name, _COOKIE_DOMAIN.sub("", value).strip(" \t")))
            elif name.lower() == "location" and re.match(f"{self._local}/|/(?!/)", value):
                path = value.removeprefix(self._local).lstrip("/")
                kept.append((name, f"{self._prefix}/{path}"))
            elif not name.lower().startswith("aliquot-"):
                kept.append((name, value))
        return kept

    @property
    def _is_alone(self) -> bool:
        """On Jupyter's origin, cookies, tokens and referrers may all be Jupyter's."""
        return not self._prefix

    def _its_cookies(self) -> list[str]:
        lines = (value for name, value in self._headers if name.lower() == "cookie")
        cookies = (each.strip() for line in lines for each in line.split(";"))
        return [each for each in cookies if self._is_alone and not _LOGIN_COOKIES.match(each)]


def _host_of(origin: str) -> str:
    return origin.partition("://")[2]
