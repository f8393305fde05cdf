"""The audit log: who changed what, who reached into whose session, and who was refused."""

import logging
import time
from typing import Any

from aliquot.control.access import Principal
from aliquot.db.records import AuditRecord
from aliquot.db.team_store import TeamStore
from aliquot.model.errors import Unavailable

log = logging.getLogger("aliquot")


class Audit:
    def __init__(self, store: TeamStore) -> None:
        self._store = store
        self.entries = store.audit_log

    def record(
        self, who: Principal, action: str, target: str | None, allowed: bool = True, **detail: Any
    ) -> None:
        """Inside a transaction, the entry and the change are kept together or not at all."""
        entry = AuditRecord(time.time(), who.name, who.credential, action, target, allowed, detail)
        self._store.audit(entry)

    def note(
        self, who: Principal, action: str, target: str | None, allowed: bool = True, **detail: Any
    ) -> None:
        """For what has happened already, and must not be reported as failed."""
        try:
            self.record(who, action, target, allowed, **detail)
        except Unavailable as error:
            log.error("Not in the audit log: %s by %s on %s. %s", action, who.name, target, error)
