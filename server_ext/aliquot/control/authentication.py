"""From what a request shows to who it is from."""

from aliquot.control import keys, member_tokens
from aliquot.control.access import Principal
from aliquot.control.hub import Hub
from aliquot.control.team import Team
from aliquot.model.errors import Forbidden, Unauthenticated
from aliquot.model.team import ProjectRole, Source, User


class Authentication:
    def __init__(
        self, team: Team, api_keys: keys.Keys, tokens: member_tokens.MemberTokens, hub: Hub | None
    ) -> None:
        self._team, self._keys, self._tokens, self._hub = team, api_keys, tokens, hub
        self.refusals = 0

    async def principal(self, authorization: str | None, *, is_own_account: bool) -> Principal:
        """A credential decides if there is one, even for the controller's own account."""
        try:
            return await self._identify(authorization, is_own_account)
        except Forbidden:
            self.refusals += 1
            raise

    def principal_of(self, user: str) -> Principal:
        """For what is done later on their behalf."""
        return _principal(self._team.user(user), "")

    async def again(self, user: str, credential: str) -> Principal:
        """Someone who showed that credential earlier, if it is still good."""
        kind, _, name = credential.partition(":")
        if kind == "member":
            return await self._identify(f"token {self._tokens.issue(name)}", is_own_account=False)
        if kind == "key":
            self._keys.still_valid(name)
        return await self._confirmed(user, credential)

    async def _identify(self, authorization: str | None, is_own_account: bool) -> Principal:
        if authorization is None and is_own_account:
            return _principal(self._team.user(self._team.owner), "account")
        scheme, _, token = (part.strip() for part in (authorization or "").partition(" "))
        if scheme.lower() not in ("token", "bearer") or not token.isascii() or not token:
            raise Unauthenticated("Run `aliquot login`, or send `Authorization: token KEY`.")
        if token.startswith(member_tokens.PREFIX):
            record, member_id = self._tokens.verify(token)
            owner = _principal(self._team.user(record.owner), "")
            projects = dict.fromkeys(owner.projects, ProjectRole.MEMBER)
            return Principal(owner.name, f"member:{member_id}", False, projects, record)
        if self._hub and not token.startswith(keys.PREFIX):
            return _principal(await self._hub.user_of(token), "hub")
        key = self._keys.verify(token)
        return await self._confirmed(key.user, f"key:{key.id}")

    async def _confirmed(self, name: str, credential: str) -> Principal:
        user = self._team.user(name)
        if self._hub and user.source is Source.HUB:
            user = await self._hub.confirm(user.name)
        return _principal(user, credential)


def _principal(user: User, credential: str) -> Principal:
    if user.is_disabled:
        raise Unauthenticated(f"The user {user.name} is disabled. Ask an administrator.")
    roles = {name: membership.role for name, membership in user.projects.items()}
    return Principal(user.name, credential, user.is_admin, roles)
