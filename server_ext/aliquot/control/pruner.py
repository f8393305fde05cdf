"""Removing old logs, history and audit entries. Sessions, their bills and their outputs stay."""

import asyncio
import logging
import time
from collections import defaultdict

from aliquot.control.inventory import Inventory
from aliquot.control.sessions import Sessions
from aliquot.db import pruning
from aliquot.engines.protocol import MemberRef
from aliquot.model.errors import AliquotError

log = logging.getLogger("aliquot")

_FIRST_PAUSE = 60
"""A machine's clock may be wrong for its first moments."""
_INTERVAL = 3600
_BATCH = 200


async def keep_pruning(sessions: Sessions, inventory: Inventory) -> None:
    await asyncio.sleep(_FIRST_PAUSE)
    while True:
        try:
            await prune(sessions, inventory, time.time())
        except AliquotError as error:
            log.warning("Old logs are kept for now. %s", error)
        await asyncio.sleep(_INTERVAL)


async def prune(sessions: Sessions, inventory: Inventory, now: float) -> None:
    """Logs go before the mark that says so: after a crash they are looked for again."""
    database, settings = sessions.store.database, inventory.config.controller
    while ids := pruning.ended_before(database, now - settings.log_period, _BATCH):
        by_engine = defaultdict(list)
        for row in pruning.members_of(database, ids):
            ref = MemberRef(row["session_id"], row["attempt"], row["host"], row["node"])
            by_engine[row["engine"]].append(ref)
        for name in by_engine.keys() & inventory.engines.keys():
            await inventory.engines[name].remove_logs(by_engine[name])
        pruning.remove_history(database, ids, now)
        sessions.forget_ended()
        await asyncio.sleep(0)  # Requests go in between.
    while pruning.remove_audit_entries(database, now - settings.audit_period, 10 * _BATCH):  # noqa: ASYNC110
        await asyncio.sleep(0)
