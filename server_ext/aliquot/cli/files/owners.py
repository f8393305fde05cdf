"""Users and groups, between names and numbers."""

import grp
import pwd
import re
from collections.abc import Callable
from functools import lru_cache

from aliquot.model.errors import InvalidInput, quoted

UNCHANGED = -1

_MOST = 2**32 - 2


def _number(text: str, kind: str, look_up: Callable[[str], int]) -> int:
    try:
        return look_up(text)
    except (KeyError, ValueError):
        if re.fullmatch(r"\+?\d{1,30}", text) and int(text) <= _MOST:
            return int(text)
        raise InvalidInput(
            f"This machine has no {kind} {quoted(text)}. A number works too."
        ) from None


def uid_of(text: str) -> int:
    return _number(text, "user", lambda name: pwd.getpwnam(name).pw_uid)


def gid_of(text: str) -> int:
    return _number(text, "group", lambda name: grp.getgrnam(name).gr_gid)


def ids_of(text: str) -> tuple[int, int]:
    """Of `OWNER`, `OWNER:GROUP` or `:GROUP`. `OWNER:` means the owner's login group."""
    user, colon, group = text.partition(":")
    uid = uid_of(user) if user else UNCHANGED
    if not (user and colon) or group:
        return uid, gid_of(group) if group else UNCHANGED
    try:
        return uid, pwd.getpwnam(user).pw_gid
    except KeyError:
        raise InvalidInput(
            f"{quoted(user)} has no login group. Name one after the colon."
        ) from None


@lru_cache(4096)
def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


@lru_cache(4096)
def group_name(gid: int) -> str:
    try:
        return grp.getgrgid(gid).gr_name
    except KeyError:
        return str(gid)
