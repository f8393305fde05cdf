"""One connection's worth of Docker's API. The SDK blocks, so it gets threads of its own."""

import asyncio
import getpass
import struct
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import docker
import requests
import urllib3
from docker.errors import APIError, DockerException

from aliquot.engines.docker.ssh import socket_problem
from aliquot.engines.protocol import Disconnected, EngineError
from aliquot.engines.threads import to_the_end
from aliquot.model.states import Reason

T = TypeVar("T")
Streams = tuple[Callable[[int], Awaitable[bytes]], Callable[[bytes], None]]
"""Reading a program's output, and writing its input."""

INSTALLATION_LABEL = "aliquot.installation"

_THREADS = 16
_TIMEOUT = 120
_OLDEST_API = 1, 41
_FRAME = struct.Struct("!B3xI")
_STDOUT = 1


class Refused(EngineError):
    def __init__(self, node: str, status: int | None, text: str) -> None:
        self.http_status, self.text = status, text.strip().rstrip(".")
        if "no space left on device" in text.lower():
            message = f"Docker's disk on {node} is full. Free some of it: see `docker system df`."
            super().__init__(message, code=Reason.DISK_FULL)
        else:
            super().__init__(f"Docker on {node} says: {self.text}.")


@contextmanager
def unless(*statuses: int) -> Iterator[None]:
    """These answers mean that it is already as it should be."""
    try:
        yield
    except Refused as error:
        if error.http_status not in statuses:
            raise


class Daemon:
    def __init__(self, node: str, socket: Path) -> None:
        self.node, self._socket = node, socket
        self.threads = ThreadPoolExecutor(_THREADS, f"aliquot-docker-{node}")
        self.info: dict[str, Any] = {}
        self.is_podman = False

    @classmethod
    @asynccontextmanager
    async def at(cls, node: str, socket: Path) -> AsyncIterator["Daemon"]:
        self = cls(node, socket)
        try:
            await self._introduce()
            try:
                yield self
            finally:
                self.api.close()
        finally:
            # Calls that wait for a thread go on, and fail. Cancelled, they would end their callers.
            self.threads.shutdown(wait=False)

    async def _introduce(self) -> None:
        try:
            (await asyncio.open_unix_connection(self._socket))[1].close()
        except OSError as error:
            is_absent = not isinstance(error, PermissionError)
            path, user = str(self._socket), getpass.getuser()
            raise socket_problem(path, "this machine", user, is_absent=is_absent) from None
        try:
            self.api = await asyncio.get_running_loop().run_in_executor(self.threads, self._connect)
        except DockerException:
            raise EngineError(
                f"Docker on {self.node} does not answer. Check that it runs, and that "
                "AllowStreamLocalForwarding is not turned off in sshd_config.",
                code="no-docker",
            ) from None
        version, self.info = await self.ask(lambda api: (api.version(), api.info()))
        self.is_podman = any("Podman" in each["Name"] for each in version.get("Components", ()))
        if tuple(map(int, version["ApiVersion"].split("."))) < _OLDEST_API and not self.is_podman:
            message = f"{self.node} has Docker {version['Version']}. Install 20.10 or newer."
            raise EngineError(message, code="no-docker")

    def _connect(self) -> docker.APIClient:
        api = docker.APIClient(f"unix://{self._socket}", "auto", _TIMEOUT, max_pool_size=_THREADS)
        api.trust_env = False
        return api

    async def do(self, work: Callable[[docker.APIClient], T]) -> T:
        """For a change. It is waited for even if cancelled, so that its undoing comes later."""
        with self._explained():
            return await to_the_end(lambda: work(self.api), self.threads)

    async def ask(self, work: Callable[[docker.APIClient], T]) -> T:
        with self._explained():
            return await asyncio.get_running_loop().run_in_executor(self.threads, work, self.api)

    async def state_of(self, container: str) -> dict[str, Any]:
        return dict((await self.ask(lambda api: api.inspect_container(container)))["State"])

    async def remove_container(self, name: str) -> None:
        with unless(404):
            await self.do(lambda api: api.remove_container(name, v=True, force=True))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except APIError as error:
            raise Refused(self.node, error.status_code, str(error.explanation)) from None
        except (requests.RequestException, urllib3.exceptions.HTTPError, OSError, RuntimeError):
            raise Disconnected(f"Docker on {self.node} does not answer.") from None
        except DockerException as error:
            raise Refused(self.node, None, str(error)) from None

    def attached(self, container: str, errors: bytearray) -> AbstractAsyncContextManager[Streams]:
        """`errors` gets the last of the container's."""
        path = f"containers/{container}/attach?stream=1&stdin=1&stdout=1&stderr=1"
        return self._streams(path, "", errors)

    @asynccontextmanager
    async def executed(
        self, container: str, command: list[str], variables: dict[str, str], errors: bytearray
    ) -> AsyncIterator[Streams]:
        made = await self.ask(
            lambda api: api.exec_create(container, command, stdin=True, environment=variables)
        )
        async with self._streams(f"exec/{made['Id']}/start", "{}", errors) as streams:
            yield streams

    @asynccontextmanager
    async def _streams(self, path: str, body: str, errors: bytearray) -> AsyncIterator[Streams]:
        with self._explained():
            reader, writer = await asyncio.open_unix_connection(self._socket, limit=1 << 20)
        output = bytearray()

        async def read(count: int) -> bytes:
            while len(output) < count:
                stream, length = _FRAME.unpack(await reader.readexactly(_FRAME.size))
                (output if stream == _STDOUT else errors).extend(await reader.readexactly(length))
                del errors[:-4000]
            data = bytes(output[:count])
            del output[:count]
            return data

        def write(data: bytes) -> None:
            if not writer.is_closing():
                writer.write(data)

        try:
            # The SDK's own way gives a blocking socket, after reading too far ahead in it.
            writer.write(
                f"POST /v{self.api.api_version}/{path} HTTP/1.1\r\nHost: docker\r\n"
                "Connection: Upgrade\r\nUpgrade: tcp\r\nContent-Type: application/json\r\n"
                f"Content-Length: {len(body)}\r\n\r\n{body}".encode()
            )
            status = b""
            with suppress(OSError, EOFError):
                status = (await reader.readuntil(b"\r\n\r\n")).split()[1]
            if status not in (b"101", b"200"):
                raise Disconnected(f"Cannot attach to the helper on {self.node}.")
            yield read, write
        finally:
            writer.transport.abort()
