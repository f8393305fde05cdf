"""Requests, watches and WebSockets to an API server. Objects are plain JSON."""

import asyncio
import json
import re
import time
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

import httpx
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.typing import Subprotocol

from aliquot.engines.kubernetes.credentials import Credentials
from aliquot.engines.protocol import Disconnected, EngineError

Json = dict[str, Any]

_PATIENCE = 20
_TOKEN_KEPT = 30
_WATCH_SECONDS = 240
"""The server then ends it. So a longer silence means that the connection is dead."""
_GROUPS = {"networkpolicies": "apis/networking.k8s.io/v1"}
_EXEC_PROTOCOL = Subprotocol("v4.channel.k8s.io")
_BEAT = 20
_RIGHT = re.compile(r'cannot \w+ resource "[^"]+"')
_READING_ROLES = 20


class Refused(EngineError):
    def __init__(self, cluster: str, http_status: int, text: str) -> None:
        super().__init__(f"The cluster {cluster} refuses: {text.rstrip('.')}.")
        self.http_status, self.text = http_status, text


class Api:
    def __init__(self, cluster: str, log_in: Callable[[], Credentials]) -> None:
        self.cluster, self._log_in = cluster, log_in
        self._credentials: Credentials | None = None
        self._clients: list[httpx.AsyncClient] = []
        """The last is in use. A watch may still run on the one before."""
        self._headers: dict[str, str] = {}
        self._renewed_at = -float("inf")
        self._lock = asyncio.Lock()
        self._denied: dict[str, tuple[float, float]] = {}
        """When a right was first and last denied."""

    async def close(self) -> None:
        while self._clients:
            await self._clients.pop().aclose()

    async def create(self, kind: str, body: Json) -> Json | None:
        """None if there is one of that name."""
        return await self._unless(409, "POST", await self._path(kind), body)

    async def get(self, kind: str, name: str) -> Json | None:
        return await self._unless(404, "GET", await self._path(kind, name))

    async def delete(self, kind: str, name: str, grace: int | None = None) -> None:
        options = {"gracePeriodSeconds": grace, "propagationPolicy": "Background"}
        await self._unless(404, "DELETE", await self._path(kind, name), options)

    async def find(self, kind: str, labels: Mapping[str, str], fields: str = "") -> list[Json]:
        selector = ",".join(f"{name}={value}" for name, value in labels.items())
        query = urlencode({"labelSelector": selector, "fieldSelector": fields})
        return list((await self.request("GET", f"{await self._path(kind)}?{query}"))["items"])

    async def request(self, method: str, path: str, body: Json | None = None) -> Json:
        client, options = await self._client()
        try:
            reply = await client.request(method, path, json=body, **options)
        except (httpx.HTTPError, OSError) as error:
            raise self._unreached(error) from None
        if not reply.is_success:
            raise self._error(reply.status_code, reply.content)
        return dict(await asyncio.to_thread(reply.json))

    async def watch(self, path: str, version: str) -> AsyncGenerator[tuple[str, Json], None]:
        """`path` has a query. Raises `Refused` with 410 if that version is too old."""
        client, options = await self._client()
        more = {"watch": 1, "allowWatchBookmarks": 1, "timeoutSeconds": _WATCH_SECONDS}
        url = f"{path}&{urlencode(more | {'resourceVersion': version})}"
        timeout = httpx.Timeout(_PATIENCE, read=_WATCH_SECONDS + _PATIENCE)
        try:
            async with client.stream("GET", url, timeout=timeout, **options) as reply:
                if not reply.is_success:
                    raise self._error(reply.status_code, await reply.aread())
                rest = b""  # Lines end at a line feed alone, whatever else Unicode calls an end.
                async for chunk in reply.aiter_bytes():
                    *lines, rest = (rest + chunk).split(b"\n")
                    for event in map(json.loads, lines):
                        if event["type"] == "ERROR":
                            status = event["object"]
                            raise self._error(status["code"], json.dumps(status).encode())
                        yield event["type"], event["object"]
        except (httpx.HTTPError, OSError) as error:
            raise self._unreached(error) from None

    async def exec(self, pod: str, container: str, command: list[str]) -> ClientConnection:
        credentials = await self.credentials()
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), "true")
        query = urlencode(streams | {"container": container, "command": command}, doseq=True)
        url = f"ws{credentials.server.removeprefix('http')}{await self._path('pods', pod)}/exec"
        tls: Json = {"ssl": credentials.tls} if url.startswith("wss") else {}
        if tls and credentials.server_name:
            tls["server_hostname"] = credentials.server_name
        try:
            return await connect(
                f"{url}?{query}",
                additional_headers=self._headers,
                subprotocols=[_EXEC_PROTOCOL],
                proxy=credentials.proxy,
                compression=None,
                max_size=None,
                open_timeout=_PATIENCE,
                ping_interval=_BEAT,
                ping_timeout=None,  # A line has beats of its own, and judges by those.
                close_timeout=1,
                **tls,
            )
        except InvalidStatus as error:
            raise self._error(error.response.status_code, bytes(error.response.body)) from None
        except (WebSocketException, OSError) as error:
            raise self._unreached(error) from None

    async def credentials(self) -> Credentials:
        async with self._lock:
            if self._credentials is None:
                found = await asyncio.to_thread(self._log_in)
                limits = httpx.Limits(max_connections=None)
                self._clients.append(
                    httpx.AsyncClient(
                        base_url=found.server,
                        verify=found.tls,
                        proxy=found.proxy,
                        timeout=_PATIENCE,
                        limits=limits,
                        trust_env=False,
                    )
                )
                self._credentials, self._renewed_at = found, -float("inf")
                if self._clients[2:]:
                    await self._clients.pop(0).aclose()
            credentials = self._credentials
            if time.monotonic() - self._renewed_at > _TOKEN_KEPT:
                self._headers = await asyncio.to_thread(credentials.headers)
                self._renewed_at = time.monotonic()
            return credentials

    async def _client(self) -> tuple[httpx.AsyncClient, Json]:
        name = (await self.credentials()).server_name
        extensions = {"sni_hostname": name} if name else {}
        return self._clients[-1], {"headers": self._headers, "extensions": extensions}

    async def _path(self, kind: str, name: str = "") -> str:
        namespace = (await self.credentials()).namespace
        return f"/{_GROUPS.get(kind, 'api/v1')}/namespaces/{namespace}/{kind}/{name}".rstrip("/")

    async def _unless(
        self, status: int, method: str, path: str, body: Json | None = None
    ) -> Json | None:
        try:
            return await self.request(method, path, body)
        except Refused as error:
            if error.http_status != status:
                raise
        return None

    def _unreached(self, error: Exception) -> Disconnected:
        cause = str(error).rstrip(".") or type(error).__name__
        return Disconnected(
            f"The API server of the cluster {self.cluster} does not answer: {cause}."
        )

    def _error(self, status: int, content: bytes) -> EngineError:
        text = content.decode(errors="replace").strip()[:500]
        with suppress(ValueError, KeyError, TypeError):
            text = json.loads(content)["message"]
        refusal = Refused(self.cluster, status, text)
        # The kubeconfig may have been renewed, or a login program that failed may work now.
        if status == 401 or (status == 403 and '"system:anonymous"' in text):
            self._credentials = None
            return Disconnected(refusal.message)
        is_passing = status == 429 or (status >= 500 and "webhook" not in text)
        is_passing |= status == 409 and "already exists" not in text  # A race for a quota's count.
        if status == 403 and (right := _RIGHT.search(text)):
            is_passing = self._is_newly_denied(right[0])
        return Disconnected(refusal.message) if is_passing else refusal

    def _is_newly_denied(self, right: str) -> bool:
        """A server that has just started forbids everything, until it has read its roles."""
        now = time.monotonic()
        first, last = self._denied.get(right, (now, now))
        first = first if now - last < _PATIENCE else now
        self._denied[right] = first, now
        return now - first < _READING_ROLES
