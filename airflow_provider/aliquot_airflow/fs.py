"""`vfolder://` for `ObjectStoragePath`."""

from typing import Any

from aliquot_airflow.hooks import DEFAULT_CONN_ID, AliquotHook

schemes = ["vfolder"]


def get_fs(conn_id: str | None, storage_options: dict[str, Any] | None = None) -> Any:
    return AliquotHook(conn_id or DEFAULT_CONN_ID).get_filesystem(**storage_options or {})
