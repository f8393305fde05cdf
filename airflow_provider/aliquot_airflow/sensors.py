"""Waiting for sessions and files that the DAG does not make itself."""

from abc import abstractmethod
from collections.abc import Sequence
from datetime import timedelta
from functools import cached_property
from typing import Any

from airflow.sdk import BaseSensorOperator, Context, PokeReturnValue, conf
from airflow.sdk.exceptions import AirflowFailException
from airflow.triggers.base import BaseTrigger

import aliquot
from aliquot_airflow import _looking, _tasks
from aliquot_airflow.hooks import DEFAULT_CONN_ID, AliquotHook
from aliquot_airflow.triggers import SessionEndedTrigger, VfolderFilesTrigger


class _Sensor(BaseSensorOperator):
    ui_color = "#e8f5e9"

    def __init__(
        self,
        *,
        conn_id: str = DEFAULT_CONN_ID,
        deferrable: bool = conf.getboolean("operators", "default_deferrable", fallback=False),
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.conn_id, self.deferrable = conn_id, deferrable

    @abstractmethod
    def _trigger(self) -> BaseTrigger: ...

    def execute(self, context: Context) -> Any:
        if not self.deferrable:
            return super().execute(context)
        timeout = timedelta(seconds=self.timeout)
        timeout = min(timeout, self.execution_timeout or timeout)
        return self.defer(trigger=self._trigger(), method_name="execute_complete", timeout=timeout)


class AliquotSessionSensor(_Sensor):
    """Waits for a session to succeed, and fails without retries if it ends otherwise.

    It never stops the session, whose id is its XCom.

    :param session: An id; or a name, which means the latest session of that name.
    """

    template_fields: Sequence[str] = ("session", "conn_id")

    def __init__(self, *, session: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.session = session

    @cached_property
    def hook(self) -> AliquotHook:
        return AliquotHook(self.conn_id, patience=0)  # The next poke tries again.

    def poke(self, context: Context) -> PokeReturnValue:
        with _looking.not_yet(self.log):
            session = self.hook.get_conn().session(self.session)
            if (info := session.info).state.ended:
                return PokeReturnValue(True, _id_if_succeeded(session))
            self.log.info("%s (%s) is %s. %s", info.name, info.id, info.state, info.message or "")
        return PokeReturnValue(False)

    def _trigger(self) -> BaseTrigger:
        return SessionEndedTrigger(self.session, self.conn_id, self.poke_interval)

    def execute_complete(self, context: Context, event: dict[str, Any]) -> str:
        return _id_if_succeeded(AliquotHook(self.conn_id).get_conn().session(event["session_id"]))


class VfolderSensor(_Sensor):
    """Waits for a file or a folder in a vfolder. The list of URLs that match is its XCom.

    :param path: Like `vfolder://data/train.parquet` or `vfolder://data/2027-*/*.csv`.
    """

    template_fields: Sequence[str] = ("path", "conn_id")

    def __init__(self, *, path: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.path = path
        if isinstance(path, str) and "{{" not in path.partition("://")[0]:
            _check_url(path, aliquot.InvalidInput)

    @property
    def _place(self) -> tuple[str, str]:
        """The URL, and the connection, which the path may name as `ObjectStoragePath` does."""
        url = _check_url(str(self.path), AirflowFailException)
        first, slash, rest = url.removeprefix("vfolder://").partition("/")
        conn_id, _, name = first.rpartition("@")
        return f"vfolder://{name}{slash}{rest}", conn_id or self.conn_id

    def poke(self, context: Context) -> PokeReturnValue:
        url, conn_id = self._place
        found = _looking.matches(AliquotHook(conn_id, patience=0).get_filesystem(), url, self.log)
        return PokeReturnValue(bool(found), found)

    def _trigger(self) -> BaseTrigger:
        return VfolderFilesTrigger(*self._place, self.poke_interval)

    def execute_complete(self, context: Context, event: dict[str, Any]) -> Any:
        return event["paths"]


def _check_url(path: str, error: type[Exception]) -> str:
    if not (path.startswith("vfolder://") and path.removeprefix("vfolder://").strip("/")):
        raise error(f"path: {path!r} is not like vfolder://NAME/file.")
    return path


def _id_if_succeeded(session: aliquot.Session) -> str:
    if session.state != "succeeded":
        raise AirflowFailException(_tasks.failure_of(session).message)
    return session.id
