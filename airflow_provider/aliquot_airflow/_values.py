"""Airflow's values as Python's own, for the client and for a member that has no Airflow."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta, timezone
from typing import Any

from airflow.sdk import Asset, ObjectStoragePath


def as_plain(value: Any) -> Any:
    is_airflows = type(value).__module__.partition(".")[0] in ("airflow", "pendulum")
    if type(value) is dict or (is_airflows and isinstance(value, Mapping)):
        return {key: as_plain(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(as_plain, value))
    if not is_airflows:
        return value
    if isinstance(value, Sequence):  # A mapped task's outputs, which are fetched when read.
        return list(map(as_plain, value))
    if isinstance(value, datetime):
        offset = value.utcoffset()
        zone = None if offset is None else timezone(timedelta(seconds=offset.total_seconds()))
        return datetime(*value.timetuple()[:6], value.microsecond, zone)
    if isinstance(value, ObjectStoragePath):
        return f"{value.protocol}://{value.path}" if value.protocol else value.path
    return value.uri if isinstance(value, Asset) else value
