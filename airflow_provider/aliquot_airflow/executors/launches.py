"""One queued task and its session. A thread attends to it, so the scheduler never waits."""

import threading
import time
from dataclasses import dataclass

import aliquot
from aliquot_airflow import _tasks
from aliquot_airflow.executors.checks import Checks, problem_of
from aliquot_airflow.executors.orders import Order
from aliquot_airflow.executors.task_log import TaskLog


@dataclass(frozen=True)
class Outcome:
    failure: str | None = None
    is_final: bool = False
    """No retry would fare better."""


class Launch:
    def __init__(self, client: aliquot.Client, checks: Checks, key: str, log: TaskLog) -> None:
        """`key` is the session's idempotency key."""
        self._client, self._checks, self._key, self._log = client, checks, key, log
        self._is_unwanted = threading.Event()
        self._stopper: threading.Thread | None = None
        self.began = time.monotonic()
        self.outcome: Outcome | None = None

    def start(self, order: Order | None) -> None:
        """It attaches to the session if there is one already. Without an order, there must be."""
        threading.Thread(target=self._attend, args=(order,), name=self._key, daemon=True).start()

    def refuse(self, error: Exception) -> None:
        self.outcome = self._failure(error)

    def abandon(self, only_if_waiting: bool = False) -> None:
        self._is_unwanted.set()
        if not (only_if_waiting and self._stopper and self._stopper.is_alive()):
            self._stopper = threading.Thread(
                target=self._stop, args=(only_if_waiting,), daemon=True
            )
            self._stopper.start()

    def _stop(self, only_if_waiting: bool) -> None:
        session = self._client.submitted(self._key)
        if session and (session.state == "queued" or not only_if_waiting):
            session.stop(wait=False)

    def _attend(self, order: Order | None) -> None:
        try:
            session = self._client.submitted(self._key) or self._submit(order)
            self._log.begin(session.id)
            for line in session.follow():
                self._log.write(line.text)
            if problem := problem_of(session):
                raise problem
            is_done = session.state == "succeeded"
            self.outcome = Outcome() if is_done else self._failure(_ended(session))
        except Exception as error:
            self.outcome = self._failure(error)

    def _submit(self, order: Order | None) -> aliquot.Session:
        if order is None:
            raise aliquot.SessionFailed("The controller does not have this task's session.")
        while not self._is_unwanted.is_set():
            try:
                self._checks.require(order)
                session = order.submit(self._client, idempotency_key=self._key)
            except aliquot.Conflict as error:
                if error.code != "quota":
                    raise
                self._log.write(f"Waiting to submit. {error.message}")
                self._is_unwanted.wait(_tasks.QUOTA_PAUSE)
            else:
                return session.stop(wait=False) if self._is_unwanted.is_set() else session
        raise aliquot.SessionFailed("Airflow has taken the task back.")

    def _failure(self, error: Exception) -> Outcome:
        message = error.message if isinstance(error, aliquot.AliquotError) else repr(error)
        self._log.write(message, "error")
        return Outcome(message, _tasks.is_refusal(error))


def _ended(session: aliquot.Session) -> aliquot.SessionFailed:
    return aliquot.SessionFailed(_tasks.how_it_ended(session), session.reason)
