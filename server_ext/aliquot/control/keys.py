"""API keys. One is 256 random bits, so a plain hash is enough to store it by."""

import hashlib
import hmac
import secrets
import time
from contextlib import suppress
from dataclasses import replace

from aliquot.control.access import Access, Principal
from aliquot.control.audit import Audit
from aliquot.control.team import Team
from aliquot.db.records import KeyRecord
from aliquot.db.team_store import TeamStore
from aliquot.model.errors import NotFound, Unauthenticated, Unavailable, quoted
from aliquot.model.team_requests import KeyRequest

PREFIX = "aq_"

_USE_NOTED_EVERY = 3600


def state_of(key: KeyRecord) -> str:
    if key.revoked_at:
        return "revoked"
    return "expired" if key.expires_at and key.expires_at <= time.time() else "valid"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


class Keys:
    def __init__(self, store: TeamStore, team: Team, audit: Audit) -> None:
        self._store, self._team, self._audit = store, team, audit
        self._keys = {key.id: key for key in store.keys()}  # noqa: SIM118 (not a mapping)

    def of(self, principal: Principal) -> list[KeyRecord]:
        """An administrator's are everyone's."""
        return [
            key for key in self._keys.values() if principal.is_admin or key.user == principal.name
        ]

    def issue(self, by: Principal, request: KeyRequest) -> tuple[KeyRecord, str]:
        if request.user not in (None, by.name):
            by.require(Access.ADMIN)
        user, key_id, now = (
            self._team.user(request.user or by.name),
            secrets.token_hex(6),
            time.time(),
        )
        text = f"{PREFIX}{key_id}_{secrets.token_hex(32)}"
        expires_at = request.expires_in and now + request.expires_in
        key = KeyRecord(key_id, user.name, _digest(text), request.label, now, expires_at)
        return self._save(by, "create_key", key), text

    def revoke(self, by: Principal, key_id: str) -> KeyRecord:
        if (key := next((each for each in self.of(by) if each.id == key_id), None)) is None:
            shown = "that id" if key_id.startswith(PREFIX) else f"the id {quoted(key_id)}"
            raise NotFound(f"None of your keys has {shown}. `aliquot key ls` shows the ids.")
        return self._save(by, "revoke_key", replace(key, revoked_at=key.revoked_at or time.time()))

    def verify(self, text: str) -> KeyRecord:
        key = self._keys.get(text.removeprefix(PREFIX).partition("_")[0])
        if key is None or not hmac.compare_digest(key.digest, _digest(text)):
            raise Unauthenticated("That key is not valid. Copy it again, or ask for a new one.")
        return self.still_valid(key.id)

    def still_valid(self, key_id: str) -> KeyRecord:
        if (key := self._keys.get(key_id)) is None:
            raise Unauthenticated("That key is no longer known. Ask for a new one, and log in.")
        if (state := state_of(key)) != "valid":
            how = "has expired" if state == "expired" else "was revoked"
            raise Unauthenticated(
                f"That key {how}. Ask an administrator for a new one, and log in."
            )
        if time.time() - (key.used_at or 0) > _USE_NOTED_EVERY:
            self._keys[key.id] = key = replace(key, used_at=time.time())
            with suppress(Unavailable):
                self._store.save_key(key)
        return key

    def notice_for(self, principal: Principal, ahead: float = 7 * 86400) -> str | None:
        """If the caller's key is about to expire, and was not meant to be brief."""
        key = self._keys.get(principal.credential.removeprefix("key:"))
        if key and key.expires_at and key.created_at < key.expires_at - ahead < time.time():
            when = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(key.expires_at))
            return f"Your key expires on {when}. Run `aliquot key create`, and log in with that."
        return None

    def _save(self, by: Principal, action: str, key: KeyRecord) -> KeyRecord:
        with self._store.transaction():
            self._store.save_key(key)
            self._audit.record(by, action, key.id, user=key.user)
        self._keys[key.id] = key
        return key
