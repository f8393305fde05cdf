"""Real stores on this machine: conda-forge's MinIO, and Debian's OpenSSH for SFTP."""

import re
import secrets
import shutil
import socket
import subprocess
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import httpx
import s3fs

from tests.support.ports import free_port
from tests.support.waiting import eventually, kill_descendants
from tests.testbeds.hosts import run

_MINIO = Path(__file__).parents[2] / "build/minio/bin/minio"


class _Server:
    def __init__(self, *, on_disk=False):
        """In memory, where there is room, a store is much faster at small files."""
        is_roomy = shutil.disk_usage("/dev/shm").free > 4 << 30
        self._parent = "/dev/shm" if is_roomy and not on_disk else None

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="aliquot-store", dir=self._parent))
        self.port = free_port()
        self._set_up()
        return self

    def __exit__(self, *_exception):
        self.crash()
        shutil.rmtree(self.folder)

    def start(self):
        with (self.folder / "log").open("a") as log:
            self._process = subprocess.Popen(
                list(map(str, self._command)), env=self._variables, stdout=log, stderr=log
            )

        def is_up():
            assert self._process.poll() is None, (self.folder / "log").read_text()
            with suppress(OSError, httpx.TransportError):
                return self._answers()

        eventually(is_up)

    def crash(self):
        kill_descendants(self._process.pid)
        self._process.kill()
        self._process.wait()


class Minio(_Server):
    def _set_up(self):
        assert _MINIO.exists(), "Run `make build/minio`."
        self.options = {"key": "aliquot", "secret": secrets.token_hex(12)}
        self.options["endpoint_url"] = f"http://127.0.0.1:{self.port}"
        self._command = (
            _MINIO,
            "server",
            "--address",
            f"127.0.0.1:{self.port}",
            self.folder / "data",
        )
        self._variables = {
            "HOME": str(self.folder),
            "MINIO_ROOT_USER": self.options["key"],
            "MINIO_ROOT_PASSWORD": self.options["secret"],
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
            "MINIO_PROMETHEUS_AUTH_TYPE": "public",
        }
        self.start()
        self.fs = s3fs.S3FileSystem(**self.options, use_listings_cache=False)
        self.fs.mkdir("bucket")

    def _answers(self):
        url = f"{self.options['endpoint_url']}/minio/health/cluster"
        return httpx.get(url, trust_env=False).is_success

    def new_url(self):
        return f"s3://bucket/{secrets.token_hex(4)}"

    def objects_served(self):
        """Its own count of GetObject requests."""
        url = f"{self.options['endpoint_url']}/minio/metrics/v3/api/requests"
        found = re.search(
            r'minio_api_requests_total\{name="GetObject".*\} (.*)',
            httpx.get(url, trust_env=False, timeout=60).text,
        )
        return int(float(found[1])) if found else 0


class Throttle:
    """A line to MinIO, on which objects can be held up after so many bytes, or cut off."""

    def __init__(self, server):
        self._server, self._left, self._change = server, None, threading.Condition()
        self._sockets = []

    def __enter__(self):
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=128)
        endpoint = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.options = self._server.options | {"endpoint_url": endpoint}
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_exception):
        self._sockets.append(self._listener)
        self.cut()
        self.allow(None)

    @property
    def is_exhausted(self):
        return self._left is not None and self._left <= 0

    def allow(self, size):
        with self._change:
            self._left = size
            self._change.notify_all()

    def cut(self):
        while self._sockets:
            with suppress(OSError), self._sockets.pop() as each:
                each.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                far = socket.create_connection(("127.0.0.1", self._server.port))
                self._sockets += near, far
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source, target):
        is_object = False
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            while data := source.recv(1 << 18):
                if data.startswith(b"HTTP/1.1 "):
                    is_object = data.startswith(b"HTTP/1.1 206")
                with self._change:
                    while is_object and self.is_exhausted:
                        self._change.wait()
                    if is_object and self._left is not None:
                        self._left -= len(data)
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)


class Sftp(_Server):
    """It needs root, and admits root with a key of its own."""

    def _set_up(self):
        for key in ("user-key", "host-key"):
            run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.folder / key)
        Path("/run/sshd").mkdir(exist_ok=True)
        (self.folder / "config").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\nHostKey {self.folder}/host-key\nPidFile none\n"
            f"AuthorizedKeysFile {self.folder}/user-key.pub\nStrictModes no\nUsePAM yes\n"
            "Subsystem sftp internal-sftp\nForceCommand internal-sftp\n"
        )
        self._command = "/usr/sbin/sshd", "-D", "-e", "-f", self.folder / "config"
        self._variables = {}
        self.options = {"key_filename": f"{self.folder}/user-key", "host_key_policy": "auto_add"}
        self.options |= {"allow_agent": False, "look_for_keys": False}
        self.start()

    def _answers(self):
        with socket.create_connection(("127.0.0.1", self.port)) as connection:
            return connection.recv(3) == b"SSH"

    def new_url(self):
        return f"sftp://root@127.0.0.1:{self.port}{tempfile.mkdtemp(dir=self.folder)}"


def volume(name, server, more=""):
    """As `aliquot.toml` has it."""
    values = {
        k: str(v).lower() if isinstance(v, bool) else f'"{v}"' for k, v in server.options.items()
    }
    options = ", ".join(map(" = ".join, values.items()))
    return f'[volumes.{name}]\nurl = "{server.new_url()}"\noptions = {{ {options} }}\n{more}\n'
