"""The scheduler's side: its calls, and the rows of its task instances."""

import math
import threading
import time
import uuid
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import jwt
from airflow.configuration import conf
from airflow.executors.base_executor import BaseExecutor
from airflow.executors.workloads import ExecuteTask
from airflow.models.taskinstance import TaskInstance
from airflow.sdk import timezone
from airflow.sdk.log import init_log_file
from airflow.utils.helpers import log_filename_template_renderer
from airflow.utils.session import create_session
from airflow.utils.state import TaskInstanceState
from sqlalchemy import select, update
from sqlalchemy.orm import Session

import aliquot
from aliquot_airflow import _tasks
from aliquot_airflow.executors import connecting, options, orders
from aliquot_airflow.executors.checks import Checks
from aliquot_airflow.executors.launches import Launch, Outcome
from aliquot_airflow.executors.task_log import TaskLog

_REVIEW_INTERVAL = 5
_STANDARD_CLAIMS = "iss", "aud", "nbf", "exp", "iat", "jti"
_AT_WORK = TaskInstanceState.QUEUED, TaskInstanceState.RUNNING


class _Task(NamedTuple):
    id: uuid.UUID
    launch: Launch


class AliquotExecutor(BaseExecutor):
    """Runs each task as a session, whose options are the task's `executor_config`."""

    serve_logs = True

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._tasks: dict[Any, _Task] = {}
        self._has_begun = False
        self._next_review = 0.0
        self._queue_timeout = conf.getint("aliquot", "queue_timeout")
        self._airflows_timeout = conf.getfloat("scheduler", "task_queued_timeout")

    @cached_property
    def _client(self) -> aliquot.Client:
        """Running tasks need no controller, so none fails however long that is away."""
        return connecting.client(patience=math.inf)

    @cached_property
    def _checks(self) -> Checks:
        return Checks(self._client)

    def start(self) -> None:
        """A mistake in the settings stops the scheduler here, with its cause."""
        options.defaults()
        self.log.info(
            "Tasks run as sessions of %s. They may wait there for [aliquot] queue_timeout = %d s.",
            self._client.url,
            self._queue_timeout,
        )

    def queue_workload(self, workload: Any, session: Session) -> None:
        """The session's key is committed with the task's state, so a later scheduler finds it.

        Airflow could assign one, but does not for a task that names us by our class.
        """
        if isinstance(workload, ExecuteTask):
            key = workload.ti.external_executor_id = f"airflow-{uuid.uuid4().hex}"
            _update(session, [workload.ti.id], external_executor_id=key)
        super().queue_workload(workload, session)

    def _process_workloads(self, workload_items: Sequence[Any]) -> None:
        for workload in workload_items:
            del self.queued_tasks[workload.key]
            self._launch(workload, is_wanted=True)

    def try_adopt_task_instances(self, tis: Sequence[TaskInstance]) -> Sequence[TaskInstance]:
        """It asks no controller. A task that was never submitted is submitted now."""
        ours = [ti for ti in tis if (ti.external_executor_id or "").startswith("airflow-")]
        for ti in ours:
            workload = ExecuteTask.make(ti, generator=self.jwt_generator)
            self._launch(workload, is_wanted=ti.state == TaskInstanceState.QUEUED)
            self.log.info("Adopted %s.", ti.key)
        self._next_review = 0
        return [ti for ti in tis if ti not in ours]

    def _launch(self, workload: ExecuteTask, is_wanted: bool) -> None:
        log = TaskLog(init_log_file(workload.log_path or str(workload.ti.id)))
        launch = Launch(self._client, self._checks, str(workload.ti.external_executor_id), log)
        self._tasks[workload.key] = _Task(workload.ti.id, launch)
        self.running.add(workload.key)
        try:
            launch.start(self._order_for(workload) if is_wanted else None)
        except Exception as error:  # One task's fault must not end the scheduler.
            launch.refuse(error)

    def _order_for(self, workload: ExecuteTask) -> orders.Order:
        """Airflow's own token would expire in the queue."""
        claims = jwt.decode(workload.token, options={"verify_signature": False})
        token = self.jwt_generator.generate(
            {name: value for name, value in claims.items() if name not in _STANDARD_CLAIMS},
            valid_for=self._queue_timeout + self._airflows_timeout,
        )
        return orders.order_for(
            workload.bundle_info.name,
            _tasks.describing(workload.ti, options.options_of(workload.ti.executor_config)),
            workload=workload.model_copy(update={"token": token}).model_dump_json(),
        )

    def sync(self) -> None:
        if not self._has_begun:  # Not in `start`, while another executor may be forking.
            self._has_begun = True
            self._check_defaults()
        for key, task in list(self._tasks.items()):
            if key not in self.running:  # The scheduler has given up on its heartbeats.
                self._tasks.pop(key).launch.abandon()
            elif outcome := task.launch.outcome:
                del self._tasks[key]
                self._report(key, task.id, outcome)
        if self._tasks and time.monotonic() >= self._next_review:
            self._next_review = time.monotonic() + min(_REVIEW_INTERVAL, self._airflows_timeout / 4)
            self._review()

    def _report(self, key: Any, task_id: uuid.UUID, outcome: Outcome) -> None:
        with create_session() as session:
            state = session.scalar(select(TaskInstance.state).where(TaskInstance.id == task_id))
            if outcome.is_final:
                _update(session, [task_id], max_tries=key.try_number - 1)
        if outcome.failure:
            self.fail(key, outcome.failure)
        elif state == TaskInstanceState.SCHEDULED:  # As a sensor is, for its next poke.
            self.running.discard(key)  # Airflow would take an event for the end of that one.
        else:
            self.success(key)

    def _review(self) -> None:
        """Airflow tells no executor that a queued task was cleared, and would take a long wait for
        a lost task. So we look, and move on the time at which a waiting task was queued."""
        tasks = {task.id: task.launch for task in self._tasks.values()}
        with create_session() as session:
            columns = TaskInstance.id, TaskInstance.state, TaskInstance.queued_dttm
            query = select(*columns).where(
                TaskInstance.id.in_(tasks), TaskInstance.state.in_(_AT_WORK)
            )
            rows, now = session.execute(query).all(), timezone.utcnow()
            overdue = [
                row.id
                for row in rows
                if row.state == TaskInstanceState.QUEUED
                and (now - (row.queued_dttm or now)).total_seconds() > self._airflows_timeout / 2
                and time.monotonic() - tasks[row.id].began < self._queue_timeout
            ]
            if overdue:
                _update(session, overdue, queued_dttm=now)
        for gone in tasks.keys() - {row.id for row in rows}:
            tasks[gone].abandon(only_if_waiting=True)  # A worker that runs finds out by itself.

    def _check_defaults(self) -> None:
        def check() -> None:
            for order in cases:
                try:
                    checks.require(order)
                except aliquot.AliquotError as error:
                    self.log.warning("A task with [aliquot] session_defaults would fail: %s", error)

        checks = self._checks
        try:
            cases = [orders.order_for(name, options.defaults()) for name in orders.bundles()]
        except Exception:
            self.log.exception("The DAG bundles cannot be checked.")
        else:
            threading.Thread(target=check, name="aliquot-checks", daemon=True).start()

    def revoke_task(self, *, ti: TaskInstance) -> None:
        self.queued_tasks.pop(ti.key, None)
        self.running.discard(ti.key)
        if task := self._tasks.pop(ti.key, None):
            task.launch.abandon()

    def get_task_log(self, ti: TaskInstance, try_number: int) -> tuple[list[str], list[str]]:
        """Airflow's API server asks while a task runs. It reads a log folder that it has itself."""
        key = ti.external_executor_id
        if not key or try_number != ti.try_number:
            return [], []
        path = Path(conf.get("logging", "base_log_folder"), log_filename_template_renderer()(ti=ti))
        if path.exists():
            return ["Copied from its Aliquot session by the scheduler"], []
        try:
            with connecting.client(patience=0) as client:
                if session := client.submitted(key):
                    return [f"Aliquot session {session.id}"], [session.logs()]
        except aliquot.AliquotError as error:
            return [f"Aliquot: {error.message}"], []
        return [], []

    def end(self) -> None:
        """Sessions go on, for the next scheduler to adopt."""

    def terminate(self) -> None:
        """Likewise."""


def _update(session: Session, ids: Sequence[uuid.UUID], **values: object) -> None:
    statement = update(TaskInstance).where(TaskInstance.id.in_(ids)).values(**values)
    session.execute(statement.execution_options(synchronize_session=False))
