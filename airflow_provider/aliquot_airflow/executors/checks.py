"""Finding out that a task could not run, before it waits hours for a GPU."""

import json
import threading
from collections import defaultdict
from dataclasses import replace

import aliquot
from aliquot_airflow import _tasks
from aliquot_airflow.executors import worker
from aliquot_airflow.executors.orders import Order

_SURROUNDINGS = "image", "environment", "env", "secrets", "pool", "project", "selector", "workdir"
"""The options that decide what a worker finds around it."""


class Checks:
    """Each is a session that reserves nothing. One that has passed is not repeated."""

    def __init__(self, client: aliquot.Client) -> None:
        self._client = client
        self._passed: set[str] = set()
        self._turns: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def require(self, order: Order) -> None:
        """Raises `InvalidInput` if no retry would help, and otherwise `SessionFailed`."""
        options = {name: order.options[name] for name in _SURROUNDINGS if name in order.options}
        facts = {name: value for name, value in order.facts.items() if name != "workload"}
        case = json.dumps([options, facts["bundle"]], sort_keys=True, default=str)
        with self._turns[case]:
            if case in self._passed:
                return
            check = replace(order, options=options, facts=facts, dags=None)
            session = check.submit(self._client, name="airflow-check", time_limit="10m").wait()
            if session.state != "succeeded":
                raise problem_of(session) or _tasks.failure_of(session)
            self._passed.add(case)


def problem_of(session: aliquot.Session) -> aliquot.AliquotError | None:
    """What kept a session from being a worker, if it is known."""
    if session.reason in ("start-failed", "image-missing"):
        return aliquot.InvalidInput(f"A session cannot start: {session.message}")
    kinds = {worker.UNFIT: aliquot.InvalidInput, worker.UNREACHABLE: aliquot.SessionFailed}
    if session.exit_code in kinds and (said := session.result_file()):
        return kinds[session.exit_code](said.decode(errors="replace"))
    return None
