"""JupyterHub as the source of logins, users and groups."""

import hashlib
import logging
import os
import re
import ssl
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Self
from urllib.parse import quote

import httpx

from aliquot.control.access import Principal
from aliquot.control.team import Team
from aliquot.model.config import HubConfig
from aliquot.model.errors import (
    AliquotError,
    Conflict,
    Forbidden,
    InvalidInput,
    Unauthenticated,
    Unavailable,
)
from aliquot.model.team import DEFAULT_PROJECT, Membership, Project, Source, User
from aliquot.model.team_requests import UserRequest
from aliquot.model.text import read_text
from aliquot.model.validation import View, validated

log = logging.getLogger("aliquot")

_FRESH_FOR = 30
_USABLE_FOR = 600
"""While the Hub does not answer, as when it restarts."""


class _Person(View):
    kind: str
    name: str
    admin: bool = False
    groups: list[str] = []
    scopes: list[str] = []


class Hub:
    def __init__(self, config: HubConfig, team: Team) -> None:
        self._config, self._team = config, team
        self._token = os.environ.get("JUPYTERHUB_API_TOKEN")
        if config.token_file:
            self._token = read_text(Path(config.token_file)).strip()
        try:
            trust = ssl.create_default_context(cafile=config.ca_file)
        except OSError as error:
            raise InvalidInput(f"hub.ca_file: {error.strerror}.") from None
        self._http = httpx.AsyncClient(base_url=config.api_url, verify=trust, trust_env=False)
        self._known: dict[str, tuple[float, str]] = {}
        """By a hash of the question: when it was answered, and with whose name."""

    @classmethod
    def configured(cls, config: HubConfig | None, team: Team) -> Self | None:
        """The Hub tells a service that it starts where it is."""
        url, name = map(os.environ.get, ("JUPYTERHUB_API_URL", "JUPYTERHUB_SERVICE_NAME"))
        if config is None and url and name:
            config = validated(HubConfig, {"api_url": url, "service": name}, "JupyterHub")
        return cls(config, team) if config else None

    async def close(self) -> None:
        await self._http.aclose()

    async def user_of(self, token: str) -> User:
        refusal = Unauthenticated("That is neither a key, nor a token that JupyterHub knows.")
        return await self._user("user", token, self._admit, refusal)

    async def confirm(self, name: str) -> User:
        """For a Hub user's key, which must not outlast the user."""
        if not self._token:
            raise Unavailable("To accept keys of JupyterHub's users, set hub.token_file.")
        refusal = Unauthenticated(
            f"JupyterHub no longer has {name}, or does not let this service read its users."
        )
        return await self._user(f"users/{quote(name, safe='')}", self._token, self._adopt, refusal)

    async def _user(
        self, path: str, token: str, accept: Callable[[_Person], User], refusal: AliquotError
    ) -> User:
        key, now = hashlib.sha256(f"{path} {token}".encode()).hexdigest(), time.monotonic()
        asked_at, name = self._known.get(key, (-float("inf"), ""))
        if now - asked_at < _FRESH_FOR:
            return self._team.user(name)
        try:
            reply = await self._http.get(path, headers={"Authorization": f"token {token}"})
            is_refused = reply.status_code in (401, 403, 404)
            person = None if is_refused else _Person(**reply.raise_for_status().json())
        except (httpx.HTTPError, ValueError) as error:
            if now - asked_at < _USABLE_FOR:
                return self._team.user(name)
            log.warning("JupyterHub at %s does not answer: %r", self._config.api_url, error)
            raise Unavailable(
                "The controller cannot reach JupyterHub to check your login."
            ) from None
        self._known = {
            k: v for k, v in self._known.items() if k != key and now - v[0] < _USABLE_FOR
        }
        if person is None:
            raise refusal
        user = accept(person)
        self._known[key] = now, user.name
        return user

    def _admit(self, person: _Person) -> User:
        scope = f"access:services!service={self._config.service}"
        if person.kind != "user":
            raise Forbidden("That token is a service's. Give the service a key of Aliquot's.")
        if not {scope, "access:services"} & {*person.scopes}:
            raise Forbidden(
                f"Your JupyterHub token lacks the scope `{scope}`. The Hub's administrator must "
                "give it to users, and to the role `server`."
            )
        return self._adopt(person)

    def _adopt(self, person: _Person) -> User:
        """Bring the user, and a project for each of their groups, into line with the Hub."""
        team, before = self._team, self._team.users.get(person.name)
        if person.name == team.owner:
            if not person.admin:
                raise Forbidden(f"{person.name} is the controller's account. Use another name.")
            return team.user(person.name)
        if before is None:
            try:
                team.check_unused(validated(UserRequest, {"name": person.name}, "JupyterHub").name)
            except Conflict:
                raise Forbidden(
                    f"Aliquot has a project or a user named like {person.name} already. An "
                    "administrator must remove that project, or rename you in JupyterHub."
                ) from None
        user = before or team.newcomer(person.name)
        groups = self._projects_for(person)
        projects = {
            name: membership
            for name, membership in user.projects.items()
            if membership.source is not Source.HUB
            and (name != DEFAULT_PROJECT or user.source is Source.HUB)
        }
        for name in groups or ([] if projects else [DEFAULT_PROJECT]):
            projects[name] = replace(user.projects.get(name, Membership()), source=Source.HUB)
        user = replace(user, source=Source.HUB, is_admin=person.admin, projects=projects)
        if user != before:
            new = [Project(name) for name in groups if name not in team.projects]
            detail = {"admin": user.is_admin, "projects": sorted(projects)}
            team.save(Principal(user.name, "hub"), "follow_hub", user.name, *new, user, **detail)
        return user

    def _projects_for(self, person: _Person) -> list[str]:
        """A group's name may have what a project's may not, and may be a user's too."""
        people = {name.casefold() for name in (*self._team.users, person.name)}
        spellings = {name.casefold(): name for name in self._team.projects}
        found = set()
        for group in person.groups:
            name = re.sub(r"[^A-Za-z0-9._-]+", "-", group).strip("-._")[:56]
            name += "-group" * (name.casefold() in people)
            if name and name.casefold() not in people:
                found.add(spellings.setdefault(name.casefold(), name))
            else:
                log.warning("No project's name can be made of JupyterHub's group %r.", group)
        return sorted(found)
