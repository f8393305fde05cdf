"""What `aliquot doctor` checks."""

import asyncio
import os
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from jupyter_core.paths import jupyter_config_path, jupyter_path
from jupyter_server.extension.config import ExtensionConfigManager

from aliquot import __version__
from aliquot.cli.calling import call
from aliquot.cli.trials import Results, Status, try_limits
from aliquot.client import logging_out
from aliquot.client.destination import find_destination
from aliquot.client.home import Home
from aliquot.control.inventory import Inventory
from aliquot.hardware.machine import Machine
from aliquot.model.config import load_config
from aliquot.model.errors import AliquotError
from aliquot.model.quantities import format_size
from aliquot.storage.errors import as_api_error
from aliquot.storage.posix import PosixTree
from aliquot.storage.urls import local_path, remote_tree


@dataclass(frozen=True)
class Finding:
    check: str
    status: Status
    detail: str


def _configuration(home: Home) -> Results:
    config = load_config(home.config_file, demo=home.demo)
    asyncio.run(Inventory(config, home, installation="").check())
    source = home.config_file if home.config_file.exists() else f"No {home.config_file}"
    names = [*config.nodes, *(f"those of the cluster {name}" for name in config.clusters)]
    yield "ok", f"{source}; nodes: {', '.join(names)}."


def _state(home: Home) -> Results:
    home.create()
    moved = " (on a local disk, as the usual folder is on the network)" * home.is_relocated
    yield "ok", f"{home.state}{moved}"


def _volumes(home: Home) -> Results:
    for name, volume in load_config(home.config_file, demo=home.demo).volumes.items():
        path = local_path(volume.url)
        tree = PosixTree(path) if path else remote_tree(volume.url, volume.options)
        try:
            with closing(tree), suppress(FileNotFoundError):  # A prefix begins with its first file.
                next(tree.list(""), None)
            yield "ok", f"{name} can be listed."
        except OSError as error:
            yield "error", as_api_error(error, name).message


def _controller(home: Home) -> Results:
    if find_destination().home and not home.is_served():
        yield "ok", "Not running. JupyterLab, or the first command that needs it, starts it."
        return
    info = call(lambda api: api.info())
    yield "ok", f"Version {info.version}, {info.mode}{f', process {info.pid}' * bool(info.pid)}."
    if info.version != __version__:
        yield "warning", f"This is version {__version__}. Restart the controller to match."
    for node in call(lambda api: api.nodes()):
        if node.unreachable:
            yield "warning", f"The node {node.name} cannot be used. {node.unreachable}"
    files = home.config_file, home.socket_file
    if all(map(Path.exists, files)) and files[0].stat().st_mtime > files[1].stat().st_mtime:
        yield "warning", "The configuration has changed. Restart the controller to apply it."


def _hardware(_home: Home) -> Results:
    topology = Machine().topology
    cpus = f"CPUs: {len(topology.cpus)}; NUMA nodes: {len(topology.numa_nodes)}"
    yield "ok", f"{cpus}; memory: {format_size(topology.memory)}; GPUs: {len(topology.gpus)}."
    for note in topology.notes:
        yield "warning", note


def _logging_out(_home: Home) -> Results:
    warning = logging_out.warning()
    yield ("warning", warning) if warning else ("ok", "Sessions survive logging out.")


def _jupyter(_home: Home) -> Results:
    def is_installed(*path: str) -> bool:
        return any(map(os.path.isdir, jupyter_path(*path)))

    extensions = ExtensionConfigManager(read_config_path=jupyter_config_path())
    if not extensions.get_jpserver_extensions().get("aliquot.server"):
        yield "error", "The extension is off. Run `jupyter server extension enable aliquot.server`."
    elif is_installed("labextensions", "jupyterlab-aliquot") and is_installed(
        "kernels", "aliquot-cpu"
    ):
        yield "ok", "The server extension, the sidebar and the kernelspecs are installed."
    else:
        yield "error", "The sidebar or the kernelspecs are missing. Install Aliquot again."


_CHECKS: dict[str, Callable[[Home], Iterable[tuple[Status, str]]]] = {
    "configuration": _configuration,
    "state": _state,
    "volumes": _volumes,
    "controller": _controller,
    "hardware": _hardware,
    "limits": try_limits,
    "logging out": _logging_out,
    "jupyter": _jupyter,
}


def run_checks() -> list[Finding]:
    home = Home.find()
    findings: list[Finding] = []
    for name, check in _CHECKS.items():
        try:
            findings += [Finding(name, *result) for result in check(home)]
        except AliquotError as error:
            if all(finding.detail != error.message for finding in findings):
                findings.append(Finding(name, "error", error.message))
    return findings
