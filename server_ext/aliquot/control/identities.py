"""Which Unix account a user's members run as. That is what keeps users apart."""

import grp
import os
import pwd
from contextlib import suppress
from dataclasses import dataclass, replace

from aliquot.control.access import Principal
from aliquot.control.inventory import Inventory
from aliquot.control.team import Team
from aliquot.model.errors import InvalidInput, quoted
from aliquot.model.team import UnixAccount, User
from aliquot.model.team_requests import UnixRequest

UNMAPPED_IDS = 2_100_000_000
"""An unmapped user's containers get this plus the user's number, above what directories use."""

_FIRST_PERSON = 1000
_NOBODY = 65534
_POWERFUL_GROUPS = "docker", "lxd", "disk", "shadow"


@dataclass(frozen=True)
class Identity:
    """An account of None is the controller's own."""

    in_containers: UnixAccount | None
    as_process: UnixAccount | None = None
    no_processes: str | None = None
    """Why their members may not be processes."""


class Identities:
    def __init__(self, team: Team, inventory: Inventory) -> None:
        self._team, self._inventory, self._config = team, inventory, inventory.config.team

    def of(self, principal: Principal) -> Identity:
        user = self._team.user(principal.name)
        account = self.account_of(user)
        if account and os.geteuid() == 0:
            return Identity(account, account)
        if self._config.trust_everyone:
            return Identity(account)
        if user.name == self._team.owner:
            if principal.session and principal.session.spec.image:
                return Identity(account, None, "A container may start only containers.")
            return Identity(account)
        cause = "cannot switch to your Unix account" if account else "has no Unix account for you"
        number = UNMAPPED_IDS + user.number
        why = f"The controller {cause}, so your sessions must run in containers."
        return Identity(account or UnixAccount(user.name, number, number), None, why)

    def is_user(self, name: str) -> bool:
        return name in self._team.users

    def ids_of(self, name: str) -> tuple[int, int]:
        """The uid and gid of what a user's members write."""
        account = self.of(Principal(name, "")).in_containers
        return (account.uid, account.gid) if account else (os.geteuid(), os.getegid())

    def account_of(self, user: User) -> UnixAccount | None:
        """The one that they are mapped to, by an administrator or by their name."""
        if user.unix:
            return user.unix
        account = self._namesake(user)
        return account if account and not self._refusal(user, account) else None

    def resolve(self, user: User, request: UnixRequest) -> UnixAccount:
        if request.name:
            if (account := _looked_up(request.name)) is None:
                raise InvalidInput(
                    f"unix: the controller's machine has no account {quoted(request.name)}. "
                    "Give a uid and a gid instead."
                )
        else:
            assert request.uid is not None
            account = UnixAccount(user.name, request.uid, request.uid)
            with suppress(KeyError):
                entry = pwd.getpwuid(request.uid)
                account = replace(account, name=entry.pw_name, home=entry.pw_dir)
        given = request.model_dump(include={"gid", "groups"}, exclude_none=True)
        account = replace(account, **given)
        if why := self._refusal(user, account):
            raise InvalidInput(f"unix: {why}")
        other = self._team.users.get(account.name)
        theirs = self.account_of(other) if other and other.name != user.name else None
        if theirs and theirs.uid == account.uid:
            raise InvalidInput(f"unix: {account.name} has that account, by map_unix_by_name.")
        return account

    def _namesake(self, user: User) -> UnixAccount | None:
        account = _looked_up(user.name) if self._config.map_unix_by_name else None
        is_person = account and account.uid >= _FIRST_PERSON and account.uid != _NOBODY
        return account if is_person else None

    def _refusal(self, user: User, account: UnixAccount) -> str | None:
        if 0 in (account.uid, account.gid, *account.groups):
            return "no session may run as root, or in its group."
        if account.uid == os.getuid():
            return "that is the controller's own account, which can read everything."
        if account.uid >= UNMAPPED_IDS:
            return f"ids from {UNMAPPED_IDS} are kept for users who have no account."
        if powerful := _powerful_groups().keys() & {account.gid, *account.groups}:
            name = _powerful_groups()[min(powerful)]
            return f"the group {name} is as good as root. Leave it out."
        for other in self._team.users.values():
            if other.unix and other.unix.uid == account.uid and other.name != user.name:
                return f"{other.name} has that account. Each would be able to read the other's."
        refusals = (engine.refusal_of(account) for engine in self._inventory.engines.values())
        return next(filter(None, refusals), None)


def _looked_up(name: str) -> UnixAccount | None:
    try:
        entry = pwd.getpwnam(name)
    except KeyError:
        return None
    groups = set(os.getgrouplist(name, entry.pw_gid)) - {0, entry.pw_gid, *_powerful_groups()}
    return UnixAccount(name, entry.pw_uid, entry.pw_gid, tuple(sorted(groups)), entry.pw_dir)


def _powerful_groups() -> dict[int, str]:
    found = {}
    for name in _POWERFUL_GROUPS:
        with suppress(KeyError):
            found[grp.getgrnam(name).gr_gid] = name
    return found
