"""From an Airflow connection to a client."""

import asyncio
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self
from urllib.parse import urlencode, urlsplit

import fsspec
from airflow.sdk import BaseHook, Connection
from airflow.sdk.exceptions import AirflowNotFoundException

import aliquot

DEFAULT_CONN_ID = "aliquot_default"

_OWN_LAB = "http://localhost:8888/lab"


@dataclass(frozen=True)
class _Address:
    url: str | None = None
    token: str | None = field(default=None, repr=False)
    ca_file: str | None = None
    lab_url: str | None = None
    patience: float = 600

    @classmethod
    def of(cls, connection: Connection, extra: dict[str, Any]) -> Self:
        url = (connection.host or "").strip()
        if url and "://" not in url:  # As when it was written as a URI.
            scheme, _, path = (connection.schema or "").partition("/")
            if scheme not in ("http", "https"):
                scheme, path = "http", connection.schema or ""
            is_ipv6 = url.count(":") > 1 and "[" not in url
            url = f"{scheme}://{f'[{url}]' if is_ipv6 else url.rstrip('/')}/{path}"
        if connection.port and (parts := urlsplit(url)).hostname and not parts.port:
            url = parts._replace(netloc=f"{parts.netloc}:{connection.port}").geturl()
        patience = extra.get("patience")
        try:
            seconds = cls.patience if patience in (None, "") else float(str(patience))
        except ValueError:
            raise aliquot.InvalidInput(
                f"The connection {connection.conn_id}: patience must be a number of seconds."
            ) from None
        files = extra.get("ca_file") or None, extra.get("lab_url") or None
        return cls(url or None, connection.password or None, *files, seconds)

    @property
    def options(self) -> dict[str, Any]:
        return {"token": self.token, "ca_file": self.ca_file, "patience": self.patience}


class AliquotHook(BaseHook):
    """Gives clients of the controller that a connection names.

    Without a connection `aliquot_default`, they find one as `aliquot.Client()` does.

    :param conn_id: A connection of the type `aliquot`.
    :param patience: Seconds to wait for a controller that is away, instead of the connection's.
    """

    conn_name_attr = "conn_id"
    default_conn_name = DEFAULT_CONN_ID
    conn_type = "aliquot"
    hook_name = "Aliquot"

    def __init__(self, conn_id: str = DEFAULT_CONN_ID, patience: float | None = None) -> None:
        super().__init__()
        self.conn_id, self._patience = conn_id, patience

    def get_conn(self) -> aliquot.Client:
        return self._client

    async def aget_conn(self) -> aliquot.AsyncClient:
        """A new client, for a trigger, which should close it."""
        address = await self._async_address()
        # The first takes a while to import.
        return await asyncio.to_thread(lambda: aliquot.AsyncClient(address.url, **address.options))

    def get_filesystem(self, **options: Any) -> Any:
        """The fsspec file system of `vfolder://`."""
        return _filesystem(self._address, options)

    async def aget_filesystem(self) -> Any:
        """The same, for a trigger. Its methods block, and belong on a thread."""
        return await asyncio.to_thread(_filesystem, await self._async_address(), {})

    def link_to(self, session_id: str) -> str:
        """The address at which JupyterLab shows a session."""
        hub, is_service, _ = self._client.url.partition("/services/")
        lab = self._address.lab_url or (f"{hub}/hub/user-redirect/lab" if is_service else _OWN_LAB)
        if "/lab" not in urlsplit(lab).path:
            lab = f"{lab.rstrip('/')}/lab"
        return f"{lab}?{urlencode({'aliquot-session': session_id})}"

    def test_connection(self) -> tuple[bool, str]:
        try:
            address = replace(self._address, patience=0)
            with aliquot.Client(address.url, **address.options) as client:
                nodes = client.nodes()
        except aliquot.AliquotError as error:
            return False, error.message
        gpus = sum(len(node.gpus) for node in nodes)
        return True, f"Connected. Nodes: {len(nodes)}. GPUs: {gpus}."

    @cached_property
    def _client(self) -> aliquot.Client:
        return aliquot.Client(self._address.url, **self._address.options)

    @cached_property
    def _address(self) -> _Address:
        try:
            connection = self.get_connection(self.conn_id)
        except AirflowNotFoundException as error:
            return self._without_connection(error)
        return self._adjusted(_Address.of(connection, connection.extra_dejson))

    async def _async_address(self) -> _Address:
        try:
            connection = await self.aget_connection(self.conn_id)
        except AirflowNotFoundException as error:
            return self._without_connection(error)
        return self._adjusted(_Address.of(connection, await connection.aextra_dejson()))

    def _without_connection(self, error: Exception) -> _Address:
        if self.conn_id != DEFAULT_CONN_ID:
            raise error
        self.log.info(
            "No connection %s: using ALIQUOT_URL, the saved login or the local controller.",
            self.conn_id,
        )
        return self._adjusted(_Address())

    def _adjusted(self, address: _Address) -> _Address:
        return address if self._patience is None else replace(address, patience=self._patience)


def _filesystem(address: _Address, options: dict[str, Any]) -> Any:
    return fsspec.filesystem(
        "vfolder", **{"controller_url": address.url} | address.options | options
    )
