"""Where each queued session stands after a pass. Words and estimates are made when asked for."""

import logging
from dataclasses import dataclass
from functools import cached_property

from aliquot.model.states import Reason
from aliquot.scheduling.explaining import Explainer
from aliquot.scheduling.forecast import FORESEEN, estimate_starts, likely_nodes
from aliquot.scheduling.parties import Waiting
from aliquot.scheduling.plan import Plan
from aliquot.scheduling.policy import Policy
from aliquot.scheduling.wording import Why

log = logging.getLogger("aliquot")


@dataclass(frozen=True)
class Standing:
    why: Why
    position: int | None = None
    """None while something other than resources holds it back."""
    reserved_nodes: tuple[str, ...] = ()
    estimated_start: float | None = None


class Queue:
    """One pool's."""

    def __init__(self, plan: Plan, policy: Policy) -> None:
        self._plan, self._policy = plan, policy
        self._explainer = Explainer(plan)
        self._standings: dict[str, Standing] = {}
        self.places = {session.id: place for place, session in enumerate(plan.waits)}

    def reason(self, session_id: str) -> Reason:
        return self._explainer.reason(self._session(session_id))

    def why(self, session_id: str) -> Why:
        return self._explainer.why(self._session(session_id))

    def standing(self, session_id: str) -> Standing:
        if session_id not in self._standings:
            self._standings[session_id] = self._standing(session_id)
        return self._standings[session_id]

    def _standing(self, session_id: str) -> Standing:
        session, place = self._session(session_id), self.places[session_id]
        reservation = self._plan.reservation
        kept = tuple(reservation.kept) if reservation and reservation.session is session else ()
        start = self._estimates.get(session_id) if place < FORESEEN or kept else None
        return Standing(self.why(session_id), place + 1, kept, start)

    def likely_nodes(self, session_id: str) -> list[str]:
        return likely_nodes(self._plan, self._session(session_id))

    def _session(self, session_id: str) -> Waiting:
        return self._plan.waits[self.places[session_id]]

    @cached_property
    def _estimates(self) -> dict[str, float]:
        try:
            return estimate_starts(self._plan, self._policy)
        except Exception:
            log.exception("The pool's order or placement failed while estimating starts.")
            return {}
