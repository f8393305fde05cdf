"""What all the operators do: have one session for a task, follow it, and end with it."""

import inspect
import os
import time
from abc import abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from difflib import get_close_matches
from functools import cached_property
from typing import Any, NoReturn

from airflow.providers.standard.triggers.temporal import TimeDeltaTrigger
from airflow.sdk import BaseOperator, Context, conf, timezone
from airflow.sdk.exceptions import (
    AirflowFailException,
    AirflowRuntimeError,
    AirflowSkipException,
    TaskDeferralError,
    TaskDeferralTimeout,
)
from airflow.sdk.log import mask_secret
from airflow.triggers.base import BaseTrigger

import aliquot
from aliquot_airflow import _checking, _tasks
from aliquot_airflow._tickets import Ticket
from aliquot_airflow._values import as_plain
from aliquot_airflow.hooks import DEFAULT_CONN_ID, AliquotHook
from aliquot_airflow.links import SessionLink
from aliquot_airflow.triggers import AliquotSessionTrigger

SESSION_FIELDS = (
    *("gpu", "gpu_memory", "gpu_model", "cpu", "memory"),
    *("members", "nodes", "roles", "share_devices", "selector"),
    *("image", "environment", "workdir", "mounts", "env", "secrets"),
    *("name", "labels", "project", "session_pool", "priority", "preemptible"),
    *("time_limit", "session_retries", "after", "start_at", "grace", "mlflow"),
)
"""Each is the session's option of that name, less `session_` where Airflow has taken the name."""

_SET_BY_AIRFLOW = {"is_setup", "is_teardown", "on_failure_fail_dagrun"}
_INHERITED = (
    *("PATH", "HOME", "USER", "LOGNAME", "LANG", "TMPDIR"),
    *("LD_LIBRARY_PATH", "PYTHONPATH", "VIRTUAL_ENV", "CONDA_PREFIX"),
)
"""The rest of a worker's variables may hold Airflow's own credentials."""
_DEFERRED_QUOTA_PAUSE = timedelta(minutes=1)


class _Terminated(Exception):
    pass


class SessionOperator(BaseOperator):
    """Its fields are in the docs of `AliquotOperator`."""

    template_fields: Sequence[str] = ("conn_id", *SESSION_FIELDS)
    template_fields_renderers = {"env": "json", "labels": "json", "roles": "json"}
    operator_extra_links = (SessionLink(),)
    ui_color = "#c8e6c9"

    def __init__(
        self,
        *,
        conn_id: str = DEFAULT_CONN_ID,
        gpu: float | str | None = None,
        gpu_memory: int | str | None = None,
        gpu_model: str | None = None,
        cpu: float | str | None = None,
        memory: int | str | None = None,
        members: int | str | None = None,
        nodes: int | str | None = None,
        roles: Mapping[str, Mapping[str, object]] | None = None,
        share_devices: bool | str | None = None,
        selector: Mapping[str, str] | None = None,
        image: str | None = None,
        environment: str | None = None,
        workdir: str | None = None,
        mounts: Sequence[str] | None = None,
        env: Mapping[str, str] | None = None,
        secrets: Mapping[str, str] | None = None,
        name: str | None = None,
        labels: Mapping[str, str] | None = None,
        project: str | None = None,
        session_pool: str | None = None,
        priority: int | str | None = None,
        preemptible: bool | str | None = None,
        time_limit: int | str | timedelta | None = None,
        session_retries: int | str | None = None,
        after: str | Sequence[str] | None = None,
        start_at: datetime | timedelta | str | None = None,
        grace: int | str | timedelta | None = None,
        mlflow: str | Mapping[str, str] | None = None,
        get_logs: bool = True,
        skip_on_exit_code: int | Collection[int] | None = None,
        deferrable: bool = conf.getboolean("operators", "default_deferrable", fallback=False),
        **kwargs: Any,
    ) -> None:
        self._refuse_unknown(kwargs)
        super().__init__(**kwargs)
        self.conn_id = conn_id
        self.gpu, self.gpu_memory, self.gpu_model = gpu, gpu_memory, gpu_model
        self.cpu, self.memory = cpu, memory
        self.members, self.nodes, self.roles = members, nodes, roles
        self.share_devices, self.selector = share_devices, selector
        self.image, self.environment, self.workdir = image, environment, workdir
        self.mounts, self.env, self.secrets = mounts, env, secrets
        self.name, self.labels = name, labels
        self.project, self.session_pool = project, session_pool
        self.priority, self.preemptible = priority, preemptible
        self.time_limit, self.session_retries = time_limit, session_retries
        self.after, self.start_at, self.grace = after, start_at, grace
        self.mlflow = mlflow
        self.get_logs, self.deferrable = get_logs, deferrable
        codes: Any = skip_on_exit_code
        self.skip_on_exit_code = [codes] if isinstance(codes, int) else list(codes or ())
        if not all(isinstance(each, int) for each in self.skip_on_exit_code):
            raise TypeError(
                f"Task {self.task_id!r}: skip_on_exit_code must be a number, or several."
            )
        self._is_attending = False

    @classmethod
    def _refuse_unknown(cls, arguments: Mapping[str, object]) -> None:
        """As Airflow would, but with the field that was meant."""
        known = {
            name
            for each in cls.__mro__
            for name in inspect.signature(vars(each).get("__init__", object.__init__)).parameters
        }
        for name in sorted(arguments.keys() - known - _SET_BY_AIRFLOW):
            if not name.startswith("_airflow"):
                hint = "".join(f" Did you mean {n!r}?" for n in get_close_matches(name, known, 1))
                raise TypeError(f"Task {arguments.get('task_id')!r}: no field {name!r}.{hint}")

    @classmethod
    def check_mapped_session(cls, task: Any) -> None:
        """For the policy. Airflow builds no operator for a mapped task until that runs."""
        cls._refuse_unknown(task.partial_kwargs | {"task_id": task.task_id})
        if isinstance(mapped := task.expand_input.value, dict):  # Or any field may yet be given.
            fields = task.partial_kwargs | dict.fromkeys(mapped, "{{ later }}")
            _checking.check(task.task_id, _options_in(fields))

    def _check(self, **more: object) -> None:
        """A mapped task is built in its worker, where a refusal of the submission says more."""
        if not getattr(self, "_BaseOperator__from_mapped", False):
            _checking.check(self.task_id, _options_in(vars(self)) | more)

    @cached_property
    def hook(self) -> AliquotHook:
        return AliquotHook(self.conn_id)

    @property
    def _folder(self) -> str:
        return self.dag.folder

    @abstractmethod
    def _submit(self, context: Context, options: dict[str, Any]) -> aliquot.Session: ...

    def _value_of(self, session: aliquot.Session) -> Any:
        """Of one that has succeeded."""
        return session.result() if self.do_xcom_push else None

    def _failure_of(self, session: aliquot.Session) -> BaseException:
        return _tasks.failure_of(session)

    def _mask_secrets(self) -> None:
        if isinstance(self.secrets, Mapping):
            mask_secret(list(map(str, self.secrets.values())))

    def execute(self, context: Context) -> Any:
        self._mask_secrets()
        ticket = Ticket(context, self.hook.get_conn())
        with self._attending(context, ticket):
            while not (session := self._session(context, ticket)) and not self.deferrable:
                time.sleep(_tasks.QUOTA_PAUSE)
            if session and not self.deferrable:
                for line in session.follow():
                    _tasks.log_line(self.log, *line, self.get_logs)
                return self._conclude(session)
        if not session:
            self._defer(context, TimeDeltaTrigger(_DEFERRED_QUOTA_PAUSE), "execute_again")
        trigger = AliquotSessionTrigger(session.id, self.conn_id, self.get_logs)
        return self._defer(context, trigger, "execute_complete")

    def _session(self, context: Context, ticket: Ticket) -> aliquot.Session | None:
        """None while a quota allows no more in the queue."""
        try:
            session, is_new = ticket.attach_or(lambda key: self._submitted(context, key))
        except aliquot.Conflict as error:
            if error.code != "quota":
                raise
            self.log.info("Waiting to submit. %s", error.message)
            return None
        link, verb = self.hook.link_to(session.id), "Submitted" if is_new else "Attached again to"
        self.log.info("%s session %s: %s", verb, session.id, link)
        context["ti"].xcom_push("session_id", session.id)
        context["ti"].xcom_push(SessionLink.xcom_key, link)
        return session

    def _defer(self, context: Context, trigger: BaseTrigger, method: str) -> NoReturn:
        """Airflow does not apply a task's timeout to its trigger."""
        spent = timezone.utcnow() - context["ti"].start_date
        timeout = self.execution_timeout and self.execution_timeout - spent
        self.defer(trigger=trigger, method_name=method, timeout=timeout)

    def execute_again(self, context: Context, event: object) -> Any:
        return self.execute(context)

    def execute_complete(self, context: Context, event: dict[str, Any]) -> Any:
        self._mask_secrets()
        return self._conclude(self.hook.get_conn().session(event["session_id"]))

    def resume_execution(
        self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context
    ) -> Any:
        """A trigger that has timed out or crashed is not told to stop its session."""
        try:
            return super().resume_execution(next_method, next_kwargs, context)
        except (TaskDeferralTimeout, TaskDeferralError) as error:
            if isinstance(error, TaskDeferralTimeout) or not _has_more_tries(context):
                self._stop(Ticket(context, self.hook.get_conn()))
            raise

    def on_kill(self) -> None:
        """It is called from a signal handler, so the work is left to `_attending`."""
        if self._is_attending:
            self._is_attending = False
            raise _Terminated("The task was terminated.")

    @contextmanager
    def _attending(self, context: Context, ticket: Ticket) -> Iterator[None]:
        """The session ends with the task, unless only this worker is ending and a try follows."""
        try:
            self._is_attending = True
            yield
        except _Terminated:
            if _has_more_tries(context) and _is_still_wanted(context):
                self.log.info("The session goes on, and the next try attaches to it.")
            else:
                self._stop(ticket)
            raise
        except Exception:
            raise
        except BaseException:  # The task's timeout, or Ctrl-C.
            self._is_attending = False
            self._stop(ticket)
            raise
        finally:
            self._is_attending = False

    def _stop(self, ticket: Ticket) -> None:
        if (session := ticket.session()) and not session.state.ended:
            self.log.info("Stopping session %s.", session.id)
            session.stop(wait=False)

    def _submitted(self, context: Context, key: str) -> aliquot.Session:
        options = _tasks.describing(context["ti"], _as_plain(_options_in(vars(self))))
        variables = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        options |= {
            "grace": options["grace"] or self._longest_absence(context),
            "caller": {"folder": self._folder, "variables": variables},
            "idempotency_key": key,
        }
        try:
            return self._submit(context, options)
        except aliquot.AliquotError as error:
            if _tasks.is_refusal(error):
                raise AirflowFailException(f"Aliquot refuses it: {error.message}") from None
            raise

    def _longest_absence(self, context: Context) -> timedelta:
        """After which a triggerer or a retry is not expected any more."""
        if self.deferrable:
            return timedelta(days=1)
        if not _has_more_tries(context):
            return timedelta(minutes=15)
        delay: Any = self.retry_delay
        if self.retry_exponential_backoff:
            delay = self.max_retry_delay or timedelta(days=1)
        return timedelta(hours=1, seconds=round(delay.total_seconds()))

    def _conclude(self, session: aliquot.Session) -> Any:
        if session.state == "succeeded":
            self.log.info("Session %s succeeded.", session.id)
            return self._value_of(session)
        if session.reason == "exit-code" and session.exit_code in self.skip_on_exit_code:
            raise AirflowSkipException(f"Its session exited with code {session.exit_code}.")
        raise self._failure_of(session)


def _options_in(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name.removeprefix("session_"): fields.get(name) for name in SESSION_FIELDS}


def _as_plain(options: dict[str, Any]) -> dict[str, Any]:
    """A template that comes to nothing leaves its option out."""
    return {
        name: None if value in ("", "None") else as_plain(value) for name, value in options.items()
    }


def _has_more_tries(context: Context) -> bool:
    return context["ti"].try_number <= context["ti"].max_tries


def _is_still_wanted(context: Context) -> bool:
    with suppress(AirflowRuntimeError):
        return _tasks.state_of(context["ti"]) == "running"
    return False
