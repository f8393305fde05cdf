"""Runs in a task's session, on the image's own Python and Airflow and with nothing of Aliquot's.

It checks that the task could run there. Then, unless that was all, it is Airflow's worker.
"""

from __future__ import annotations

import hashlib
import io
import json
import os
import runpy
import shutil
import sys
import tempfile
import time
import zipfile
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

VARIABLE = "_AIRFLOW_ALIQUOT_ORDER"
DAGS = "dags"
UNFIT = 78
"""The exit code when no retry would help."""
UNREACHABLE = 75

_CACHE = "~/.cache/aliquot/airflow-dags"
_KEPT_FOR = 30 * 86400
_SHORTEST_SECRET = 5

_facts: dict[str, Any] = {}


def hostname() -> str:
    """Airflow asks a task's host for its log, and the scheduler's machine has that."""
    return str(_facts["hostname"])


class _Problem(Exception):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


def main() -> int:
    _facts.update(json.loads(os.environ.pop(VARIABLE)))
    folder, pid = tempfile.mkdtemp(prefix="airflow-"), os.getpid()
    try:
        _check_airflow()
        _configure(folder)
        if "workload" in _facts:
            return _work()
        _check_api()
        _check_bundle()
    except _Problem as problem:
        print(problem, file=sys.stderr)
        with open(os.environ["ALIQUOT_RESULT"], "w") as file:
            file.write(str(problem))
        return problem.code
    finally:
        if os.getpid() == pid:  # The task is a fork of this process.
            shutil.rmtree(folder, ignore_errors=True)
    return 0


def _check_airflow() -> None:
    wanted = _facts["airflow_version"]
    try:
        found = metadata.version("apache-airflow-core")
    except metadata.PackageNotFoundError:
        found = "no Airflow 3"
    if found.split(".")[:2] != wanted.split(".")[:2]:
        raise _Problem(
            UNFIT,
            f"The task needs Airflow {wanted}, and {sys.executable} has {found}. Name an `image` "
            "or an `environment` that has it, in executor_config or [aliquot] session_defaults.",
        )


def _configure(folder: str) -> None:
    """The session's own variables win over the scheduler's settings."""
    bundle, ours = _facts["bundle"], {}
    if _facts["has_dags"] and "workload" in _facts:
        path = ours["AIRFLOW__CORE__DAGS_FOLDER"] = _unpacked(folder)
        bundle = bundle | {"kwargs": bundle.get("kwargs", {}) | {"path": path}}
        ours["AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST"] = json.dumps([bundle])
    defaults = {
        "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": _facts["api_url"],
        "AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST": json.dumps([bundle] if bundle else []),
        **_facts["settings"],
        **({} if "workload" in _facts else _facts["connections"]),
    }
    if not os.access(os.environ.get("AIRFLOW_HOME", ""), os.W_OK):
        ours["AIRFLOW_HOME"] = folder
    ours["AIRFLOW__LOGGING__BASE_LOG_FOLDER"] = os.path.join(folder, "logs")
    ours["AIRFLOW__CORE__HOSTNAME_CALLABLE"] = "__main__.hostname"
    os.environ.update(defaults | dict(os.environ) | ours)


def _unpacked(fallback: str) -> str:
    """The bundle's folder. It outlasts us, since a task that defers may leave a session in it."""
    source, cache = Path(os.environ["ALIQUOT_INPUT"]), Path(os.path.expanduser(_CACHE))
    try:
        cache.mkdir(0o700, parents=True, exist_ok=True)
    except OSError:
        cache = Path(fallback)
    target = cache / hashlib.sha256(source.read_bytes()).hexdigest()[:16]
    if not target.exists():
        with tempfile.TemporaryDirectory(dir=cache) as draft, zipfile.ZipFile(source) as archive:
            os.mkdir(Path(draft, DAGS))
            for entry in archive.infolist():
                os.chmod(archive.extract(entry, draft), entry.external_attr >> 16 & 0o777 | 0o600)
            with suppress(OSError):  # Another worker was faster.
                Path(draft, DAGS).rename(target)
    os.utime(target)
    for other in cache.iterdir():
        with suppress(OSError):
            if time.time() - other.stat().st_mtime > _KEPT_FOR:
                shutil.rmtree(other)
    return str(target)


def _check_api() -> None:
    """With the client that the task will use, and so with its certificates and proxies."""
    from airflow.sdk.api.client import Client

    url = os.environ["AIRFLOW__CORE__EXECUTION_API_SERVER_URL"]
    try:
        with Client(base_url=url, token="none") as client:
            # A server that has just started builds its routes at the first request.
            client.send(client.build_request("GET", "health", timeout=60)).raise_for_status()
    except Exception as error:
        raise _Problem(
            UNREACHABLE,
            f"A session cannot reach Airflow's API server at {url}: {error or type(error).__name__}"
            ". Set [aliquot] execution_api_server_url to an address that the nodes reach.",
        ) from None


def _check_bundle() -> None:
    from airflow.dag_processing.bundles.manager import DagBundlesManager

    if not _facts["bundle"] or _facts["has_dags"]:
        return
    name = _facts["bundle"]["name"]
    try:
        bundle = DagBundlesManager().get_bundle(name)
        bundle.initialize()
        os.listdir(bundle.path)
    except Exception as error:
        raise _Problem(
            UNREACHABLE,
            f"A session cannot reach the DAG bundle {name}: {error}. Its image needs the bundle's "
            "provider, or its folder. If it needs a connection, name that in its kwargs.",
        ) from None


class _Watcher(io.RawIOBase):
    """Standard output. Airflow's worker exits with 0 after a failed task, and only says so here."""

    def __init__(self) -> None:
        self.has_failed = False
        values = (os.environ[name] for name in _facts["secret_names"])
        long = [each for each in values if len(each) >= _SHORTEST_SECRET]
        self._secrets = [json.dumps(each, ensure_ascii=False)[1:-1].encode() for each in long]

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 1

    def write(self, data: Any) -> int:
        line = bytes(data)
        if b'"final_state"' in line:
            with suppress(ValueError, AttributeError):
                self.has_failed = json.loads(line).get("final_state") in ("failed", "up_for_retry")
        for secret in self._secrets:
            line = line.replace(secret, b"***")
        while line:
            line = line[os.write(1, line) :]
        return len(data)


def _work() -> int:
    watcher = _Watcher()
    sys.stdout = io.TextIOWrapper(io.BufferedWriter(watcher), line_buffering=True)
    with tempfile.TemporaryFile("w") as file:  # It has no name, and the token is in no argument.
        file.write(_facts.pop("workload"))
        file.flush()
        sys.argv[1:] = "--json-path", f"/proc/self/fd/{file.fileno()}"
        runpy.run_module("airflow.sdk.execution_time.execute_workload", run_name="__main__")
    sys.stdout.flush()
    return int(watcher.has_failed)


if __name__ == "__main__":
    sys.exit(main())
