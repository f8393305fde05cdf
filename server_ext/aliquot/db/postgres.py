"""What is particular to PostgreSQL."""

import time

import sqlalchemy as sa

from aliquot.model.errors import InvalidInput, Unavailable

_LOCK = int.from_bytes(b"aliquot")
_LOCK_PATIENCE = 3
"""The server takes a moment to notice that a killed controller has gone."""

# Each side gives the other up after about half a minute: ours so that the controller does not
# hang, and the server's so that the lock of a machine that lost power comes free.
_CLIENT = {"connect_timeout": 10, "tcp_user_timeout": 20_000, "keepalives_idle": 10}
_SERVER = {"tcp_keepalives_idle": 20, "tcp_keepalives_interval": 5, "tcp_keepalives_count": 3}


def _parsed(url: str) -> sa.URL:
    try:
        return sa.make_url(url).set(drivername="postgresql+psycopg")
    except (sa.exc.ArgumentError, ValueError):
        raise InvalidInput("database.url: write it as postgresql://USER@HOST:PORT/NAME.") from None


def name_of(url: str) -> str:
    parts = _parsed(url)
    return f"the PostgreSQL database {parts.database!r} on {parts.host or 'this machine'}"


def engine_for(url: str) -> sa.Engine:
    parts = _parsed(url)
    options = {name: value for name, value in _CLIENT.items() if name not in parts.query}
    try:
        return sa.create_engine(
            parts, hide_parameters=True, connect_args=options, client_encoding="utf8"
        )
    except ImportError:
        raise InvalidInput(
            "PostgreSQL needs psycopg. Install Aliquot with its `postgres` extra."
        ) from None


def lock(connection: sa.Connection, name: str) -> None:
    """It is held for as long as the connection lasts."""
    deadline = time.monotonic() + _LOCK_PATIENCE
    with connection.begin():
        for setting, value in _SERVER.items():
            connection.exec_driver_sql(f"SET {setting} = {value}")
        while not connection.scalar(sa.select(sa.func.pg_try_advisory_lock(_LOCK))):
            if time.monotonic() > deadline:
                raise Unavailable(f"Another controller is using {name}. Stop that one first.")
            time.sleep(0.1)
