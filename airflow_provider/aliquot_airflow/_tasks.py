"""A session and its task: how one names the other, and what is said between them."""

import logging
from typing import Any, Protocol

from airflow.sdk import conf

import aliquot

QUOTA_PAUSE = 15
"""Seconds before submitting again, while a quota allows no more in the queue."""

_LONGEST_LABEL = 255
_LAST_BYTES = 4096
_LAST_LINES = 20


class TaskInstance(Protocol):
    @property
    def dag_id(self) -> str: ...
    @property
    def task_id(self) -> str: ...
    @property
    def run_id(self) -> str: ...
    @property
    def map_index(self) -> int | None: ...


def index_of(ti: TaskInstance) -> int | None:
    return None if ti.map_index in (None, -1) else ti.map_index


def describing(ti: TaskInstance, options: dict[str, Any]) -> dict[str, Any]:
    """The options, with a name and with the labels that the sidebar shows."""
    index, base_url = index_of(ti), conf.get("api", "base_url", fallback="") or ""
    facts = {
        "dag": ti.dag_id,
        "task": ti.task_id,
        "run": ti.run_id,
        "map_index": index,
        "url": base_url if base_url.startswith(("http://", "https://")) else None,
    }
    labels = {
        f"airflow.{key}": str(value)[:_LONGEST_LABEL]
        for key, value in facts.items()
        if value is not None
    }
    own = options.get("labels") or {}
    return options | {
        "name": options.get("name") or ti.task_id[:240] + ("" if index is None else f"[{index}]"),
        "labels": own | labels if isinstance(own, dict) else own,  # The client refuses the latter.
    }


def state_of(ti: TaskInstance) -> str | None:
    """As Airflow's API server has it now. Works in a worker and in the triggerer."""
    from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

    index = index_of(ti)
    runs = RuntimeTaskInstance.get_task_states(
        ti.dag_id, map_index=index, task_ids=[ti.task_id], run_ids=[ti.run_id]
    )
    state = runs.get(ti.run_id, {}).get(ti.task_id if index is None else f"{ti.task_id}_{index}")
    return None if state is None else str(state)


def is_refusal(error: BaseException) -> bool:
    """Whether the same request would be refused again. A key may yet be renewed."""
    is_wrong = isinstance(error, aliquot.InvalidInput | aliquot.NotFound | aliquot.Forbidden)
    return is_wrong and getattr(error, "code", None) != "unauthenticated"


def log_line(log: Any, source: str, text: str, with_output: bool) -> None:
    if source == "aliquot":
        log.log(logging.INFO, "Aliquot: %s", text)
    elif with_output:
        log.log(logging.INFO, "%s", text)


def how_it_ended(session: aliquot.Session) -> str:
    verb = "was cancelled" if session.state == "cancelled" else session.state
    return f"{session.name} ({session.id}) {verb} ({session.reason}). {session.message}"


def failure_of(session: aliquot.Session) -> aliquot.SessionFailed:
    """With its reason, and the end of each member's output."""
    parts, hosts = [how_it_ended(session)], session.info.requested.hosts
    for host in hosts[:8]:
        try:
            text = session.logs(member=host, tail=_LAST_BYTES)
        except aliquot.AliquotError as error:  # As when its node is lost.
            text = error.message
        lines = [line.rstrip("\r").rpartition("\r")[2] for line in text.strip("\n").split("\n")]
        if any(lines):
            parts += [f"Last output{f' of {host}' * (len(hosts) > 1)}:", *lines[-_LAST_LINES:]]
    return aliquot.SessionFailed("\n".join(parts), session.reason)
