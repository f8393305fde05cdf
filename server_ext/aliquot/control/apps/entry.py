"""Tickets, and the passes that browsers get for them.

A pass is a signed statement of who entered which app, so none is stored and it outlasts a
controller. It opens that one app, and only while the credential that asked for it is still good.
"""

import base64
import hmac
import json
import secrets
import time

from aliquot.control.access import Principal
from aliquot.model.errors import Unauthenticated

PASS_PREFIX = "aqa_"
PASS_LASTS = 24 * 3600
OPEN_AGAIN = "Open the app again from JupyterLab, or with `aliquot app open`."

_TICKET_LASTS = 60


class Entry:
    def __init__(self, secret: bytes) -> None:
        self._secret = secret
        self._tickets: dict[str, tuple[float, str, Principal]] = {}

    def ticket(self, principal: Principal, app_id: str) -> str:
        now, ticket = time.monotonic(), secrets.token_urlsafe(24)
        self._tickets = {key: each for key, each in self._tickets.items() if each[0] > now}
        self._tickets[ticket] = now + _TICKET_LASTS, app_id, principal
        return ticket

    def redeem(self, ticket: str, app_id: str) -> str:
        until, meant, principal = self._tickets.pop(ticket, (0, "", None))
        if principal is None or meant != app_id or until < time.monotonic():
            raise Unauthenticated(f"That link was used already, or is too old. {OPEN_AGAIN}")
        facts = json.dumps([principal.name, principal.credential, int(time.time()) + PASS_LASTS])
        return self._signed(base64.urlsafe_b64encode(facts.encode()).decode().rstrip("="), app_id)

    def holder(self, shown: str, app_id: str) -> tuple[str, str]:
        """Their name and credential."""
        facts = shown.removeprefix(PASS_PREFIX).partition(".")[0]
        if hmac.compare_digest(shown.encode(), self._signed(facts, app_id).encode()):
            user, credential, until = json.loads(base64.urlsafe_b64decode(facts + "=="))
            if until > time.time():
                return user, credential
        raise Unauthenticated(f"You have not entered this app, or did so long ago. {OPEN_AGAIN}")

    def token_of(self, app_id: str) -> str:
        """What the app itself may ask of each request. It is good for nothing else."""
        return hmac.new(self._secret, f"token {app_id}".encode(), "sha256").hexdigest()

    def _signed(self, facts: str, app_id: str) -> str:
        signature = hmac.new(self._secret, f"pass {app_id} {facts}".encode(), "sha256")
        return f"{PASS_PREFIX}{facts}.{signature.hexdigest()}"
