"""Members' tokens. Each is a signed name, so none is stored, and it ends with its attempt."""

import hmac
import os
import secrets
from pathlib import Path

from aliquot.control.sessions import Sessions
from aliquot.db.records import SessionRecord
from aliquot.model.errors import Unauthenticated

PREFIX = "aqm_"

_SECRET_BYTES = 32


class MemberTokens:
    def __init__(self, state_folder: Path, sessions: Sessions) -> None:
        self._sessions, file = sessions, state_folder / "signing-secret"
        file.touch(mode=0o600)
        if file.stat().st_size != _SECRET_BYTES:
            with file.open("wb") as opened:
                opened.write(secrets.token_bytes(_SECRET_BYTES))
                opened.flush()
                os.fsync(opened.fileno())
        self._secret = file.read_bytes()

    def secret_for(self, purpose: str) -> bytes:
        """For signing other things, none of which can then pass for a token."""
        return hmac.digest(self._secret, b"\0" + purpose.encode(), "sha256")

    def issue(self, member_id: str) -> str:
        signature = hmac.new(self._secret, member_id.encode(), "sha256").hexdigest()
        return f"{PREFIX}{member_id}_{signature}"

    def verify(self, token: str) -> tuple[SessionRecord, str]:
        """Its session, and its member's id."""
        member_id = token.removeprefix(PREFIX).rpartition("_")[0]
        if not hmac.compare_digest(token.encode(), self.issue(member_id).encode()):
            raise Unauthenticated("That token is not valid.")
        session_id, attempt, _ = member_id.split("-", 2)
        record = self._sessions.live.get(session_id)
        if not (record and record.attempt == int(attempt) and record.state.holds_grant):
            raise Unauthenticated("That token was a session's, and ended with its attempt.")
        return record, member_id
