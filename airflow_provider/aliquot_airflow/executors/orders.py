"""What a session is sent so that it can be Airflow's worker, with no file of Airflow's machine."""

import io
import json
import os
import sys
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import airflow
from airflow import settings
from airflow.configuration import conf
from airflow.executors.base_executor import get_execution_api_server_url
from airflow.utils.net import get_hostname

import aliquot
from aliquot_airflow.executors import connecting, worker

_LOCAL_BUNDLE = "airflow.dag_processing.bundles.local.LocalDagBundle"
_SHARED_SETTINGS = {
    "aliquot": ["session_defaults"],
    "api": ["base_url"],
    "core": [
        *("executor", "default_timezone", "xcom_backend", "load_examples", "dags_folder"),
        *("allowed_deserialization_classes", "allowed_deserialization_classes_regexp"),
        *("dagbag_import_timeout", "sensitive_var_conn_names", "task_success_overtime"),
    ],
    "logging": ["logging_level", "remote_logging", "remote_base_log_folder", "remote_log_conn_id"],
    "operators": ["default_deferrable"],
    "scheduler": ["task_instance_heartbeat_timeout"],
    "workers": ["min_heartbeat_interval", "max_failed_heartbeats", "execution_api_retries"],
}
"""All that a worker is told. The database's address and the signing keys are not among it."""
_MOST_BYTES = 100 << 20


@dataclass(frozen=True)
class Order:
    """`worker.py` reads `facts`. They travel as a secret, since a task's token is among them."""

    options: dict[str, Any] = field(repr=False)
    facts: dict[str, Any] = field(repr=False)
    dags: Path | None
    """The folder of a local bundle that goes along."""

    def submit(self, client: aliquot.Client, **more: Any) -> aliquot.Session:
        secrets = {**(self.options.get("secrets") or {}), worker.VARIABLE: json.dumps(self.facts)}
        options: Any = self.options | more | {"secrets": secrets, "caller": {}}
        # Where our Python is not to be had, the controller takes the node's or the image's.
        python = "python" if options.get("environment") else sys.executable
        return client.submit([python, "{input}"], input=self._program(), **options)

    def _program(self) -> bytes:
        file, size = io.BytesIO(), 0
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
            archive.write(worker.__file__, "__main__.py")
            for path in _files_in(self.dags) if self.dags else ():
                try:
                    if (size := size + path.stat().st_size) > _MOST_BYTES:
                        raise aliquot.InvalidInput(
                            f"{self.dags} has over {_MOST_BYTES >> 20} MiB, too much to send with "
                            "each task. Put it in the image, and set [aliquot] send_dags = False."
                        )
                    archive.write(path, f"{worker.DAGS}/{path.relative_to(self.dags or '')}")
                except FileNotFoundError:
                    continue  # It has just been replaced.
        return file.getvalue()


def bundles() -> dict[str, dict[str, Any]]:
    configured: Any = conf.getjson("dag_processor", "dag_bundle_config_list") or []
    return {each["name"]: each for each in configured}


def order_for(bundle_name: str | None, options: dict[str, Any], **more: object) -> Order:
    """A bundle that is not configured is one of Airflow's examples, which an image has too."""
    bundle, dags = bundles().get(bundle_name or ""), None
    if bundle and bundle["classpath"] == _LOCAL_BUNDLE and conf.getboolean("aliquot", "send_dags"):
        dags = Path(bundle.get("kwargs", {}).get("path") or settings.DAGS_FOLDER)
    facts = {
        "airflow_version": airflow.__version__,
        "api_url": conf.get("aliquot", "execution_api_server_url")
        or get_execution_api_server_url(),
        "hostname": get_hostname(),
        "bundle": bundle,
        "has_dags": dags is not None,
        "secret_names": list(options.get("secrets") or ()),
        "connections": _connections_of(bundle or {}),
        "settings": {
            f"AIRFLOW__{section}__{key}".upper(): value
            for section, keys in _SHARED_SETTINGS.items()
            for key in keys
            if (value := conf.get(section, key, fallback=None))
        },
    }
    return Order(options, facts | more, dags)


def _connections_of(bundle: dict[str, Any]) -> dict[str, str]:
    """A check has no task's token with which to ask for those that its bundle names."""
    named = (value for key, value in bundle.get("kwargs", {}).items() if key.endswith("conn_id"))
    return dict(map(connecting.as_variable, filter(None, named)))


def _files_in(root: Path) -> Iterator[Path]:
    """Links are followed, as Airflow follows them."""
    seen = {os.path.realpath(root)}
    for folder, folders, names in os.walk(root, followlinks=True):
        for name in list(folders):
            real = os.path.realpath(Path(folder, name))
            if name.startswith(".") or name == "__pycache__" or real in seen:
                folders.remove(name)
            else:
                seen.add(real)
        yield from (path for name in names if (path := Path(folder, name)).is_file())
