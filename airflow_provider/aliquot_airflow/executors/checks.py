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
_SIZE = (
    *("gpu", "gpu_memory", "gpu_model", "cpu", "memory", "time_limit", "preemptible"),
    *("image", "pool", "project", "selector"),
)


class Checks:
    """Each is a session that reserves little or nothing. One that has passed is not repeated."""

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
            size = {name: order.options[name] for name in _SIZE if name in order.options}
            self._client.preview(**size)  # It refuses what can never fit.
            check = replace(
                order, options=options | {"name": "airflow-check"}, facts=facts, dags=None
            )
            try:
                session = check.submit(self._client, time_limit="10m")
            except aliquot.InvalidInput:  # A quota may want to be told how much.
                limit = size.get("time_limit")
                session = check.submit(self._client, cpu=0.1, memory="1GiB", time_limit=limit)
            session.wait()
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
