"""Which session is a task instance's, across its tries.

An idempotency key goes into Airflow's task state store before anything is submitted. So there is
no moment at which a worker's death leaves a session that the next try does not find.
"""

import uuid
from collections.abc import Callable
from typing import Any

from airflow.sdk import NEVER_EXPIRE, Context  # type: ignore[attr-defined]

import aliquot

_STORED_AS = "aliquot_session"


class Ticket:
    def __init__(self, context: Context, client: aliquot.Client) -> None:
        self._store, self._client = context["task_state_store"], client
        # Clearing a task keeps its stored state, but raises this.
        self._max_tries = context["ti"].max_tries
        stored: Any = self._store.get(_STORED_AS)
        self._key: str | None = stored and stored["idempotency_key"]
        self._was_cleared = bool(stored) and stored["max_tries"] != self._max_tries

    def session(self) -> aliquot.Session | None:
        return self._client.submitted(self._key) if self._key else None

    def attach_or(self, submit: Callable[[str], aliquot.Session]) -> tuple[aliquot.Session, bool]:
        """An earlier try's session if that may still do, or a new one; and whether it is new."""
        if earlier := self.session():
            info = earlier.info
            is_lost = info.state in ("failed", "cancelled") or info.reason == "stopped"
            if not (is_lost or self._was_cleared):
                return earlier, False
            earlier.stop()  # Two must not write to the same place.
        if earlier or self._was_cleared or not self._key:
            self._key = f"airflow-{uuid.uuid4().hex}"
            ticket: Any = {"idempotency_key": self._key, "max_tries": self._max_tries}
            self._store.set(_STORED_AS, ticket, retention=NEVER_EXPIRE)
        return submit(self._key), True
