"""Connections as the scheduler has them. Outside a task, the SDK may not look in the database."""

from typing import Any

from airflow.configuration import conf
from airflow.models.connection import Connection

import aliquot
from aliquot_airflow.hooks import AliquotHook


class _Hook(AliquotHook):
    @classmethod
    def get_connection(cls, conn_id: str) -> Any:
        return Connection.get_connection_from_secrets(conn_id)


def client(patience: float) -> aliquot.Client:
    return _Hook(conf.get("aliquot", "conn_id"), patience).get_conn()


def as_variable(conn_id: str) -> tuple[str, str]:
    return f"AIRFLOW_CONN_{conn_id.upper()}", _Hook.get_connection(conn_id).as_json()
