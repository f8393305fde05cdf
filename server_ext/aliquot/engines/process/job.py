"""From a member's spec to the job that its supervisor reads."""

import getpass
import json
import os
import shutil
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from aliquot.engines.process.confinement import Confinement
from aliquot.engines.process.mps import without_mps
from aliquot.engines.protocol import EngineContext, MemberSpec, Program
from aliquot.gpucap.folder import without_library
from aliquot.hardware.environments import Environment, find_environment
from aliquot.model.errors import InvalidInput, quoted
from aliquot.model.requests import is_reserved_variable
from aliquot.model.resources import NumaPolicy
from aliquot.model.team import UnixAccount
from aliquot.model.topology import Topology
from aliquot.node import status_file

MEMBER_VARIABLE = "ALIQUOT_MEMBER_ID"

_TEAM_UMASK = 0o027
"""What a user's members make is for that user, and for their group."""

# Conda packages such as CUDA toolkits set themselves up in these scripts. The command stays an
# argument vector: the shell only passes it on.
_RUN_ACTIVATION_SCRIPTS = (
    'for f in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do . "$f"; done; exec "$@"'
)


Surroundings = tuple[Path, dict[str, str], list[str]]
"""The working folder, the variables, and what to put before the command."""


def surroundings(program: Program) -> Surroundings:
    """Call it with the rights of the program's account."""
    base = _basic_variables(program.account)
    home = base["HOME"]
    if program.inherited is not None:
        base = without_mps(without_library(program.inherited))
    variables = {**base, **program.variables}
    workdir = Path(home, _from_home(program.workdir or "", home))
    if not os.path.isdir(f"{workdir}/."):
        raise InvalidInput(f"workdir: {quoted(str(workdir))} is not a folder that you can enter.")
    variables["PWD"] = str(workdir)
    if program.environment is None:
        return workdir, variables, []

    ours = {} if program.account else os.environ
    environment = find_environment(
        _from_home(program.environment, home), workdir, {**ours, **variables}
    )
    variables = _activated(variables, environment) | {
        name: value for name, value in program.variables.items() if name != "PATH"
    }
    if any(environment.prefix.glob("etc/conda/activate.d/*.sh")):
        shell = shutil.which("bash") or "/bin/sh"
        return workdir, variables, [shell, "-c", _RUN_ACTIVATION_SCRIPTS, "aliquot"]
    return workdir, variables, []


def _from_home(path: str, home: str) -> str:
    return home + path[1:] if path.partition("/")[0] == "~" else os.path.expanduser(path)


def _basic_variables(account: UnixAccount | None) -> dict[str, str]:
    user, home = getpass.getuser(), str(Path.home())
    if account:
        user, home = (
            account.name,
            account.home if account.home and os.path.isdir(account.home) else "/",
        )
    return {
        "HOME": home,
        "USER": user,
        "LOGNAME": user,
        "LANG": "C.UTF-8",
        "PATH": f"{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin",
    }


def _activated(variables: dict[str, str], environment: Environment) -> dict[str, str]:
    replaced = ("VIRTUAL_ENV", "PYTHONHOME")
    active = {name: value for name, value in variables.items() if name not in replaced}
    active["PATH"] = f"{environment.prefix / 'bin'}:{variables.get('PATH', os.defpath)}"
    if not environment.is_conda:
        return active | {"VIRTUAL_ENV": str(environment.prefix)}

    active |= {"CONDA_PREFIX": str(environment.prefix), "CONDA_DEFAULT_ENV": environment.name}
    state = environment.prefix / "conda-meta/state"  # What `conda env config vars set` writes.
    configured = json.loads(state.read_text()).get("env_vars", {}) if state.is_file() else {}
    return active | {
        key: value for key, value in configured.items() if not is_reserved_variable(key)
    }


def build_job(
    spec: MemberSpec,
    context: EngineContext,
    topology: Topology,
    confinement: Confinement,
    around: Surroundings,
    folder: Path,
    log_folder: Path,
) -> dict[str, Any]:
    workdir, variables, activation = around
    grant, account = spec.grant, spec.program.account
    become = asdict(account) if account and spec.program.image is None else None
    # Preferring every node would only override the kernel's better default: the local one.
    interleave = grant.numa_policy is NumaPolicy.INTERLEAVE
    everywhere = 1 < len(grant.numa_nodes) == len(topology.numa_nodes) and not interleave
    unlimited = {} if grant.memory else {"memory": (False, "no memory was asked for")}
    return {
        "id": spec.ref.id,
        "folder": str(folder),
        "log_folder": str(log_folder),
        "log_limit": context.settings.log_limit,
        "command": spec.program.command,
        "activation": activation,
        "become": become,
        "umask": _TEAM_UMASK if account else -1,
        "workdir": str(workdir),
        "env": variables | confinement.variables | {MEMBER_VARIABLE: spec.ref.id},
        "preload": confinement.preload and str(confinement.preload),
        "cpus": () if topology.simulated else grant.cpus,
        "numa_nodes": () if topology.simulated or everywhere else grant.numa_nodes,
        "interleave": interleave,
        "memory": grant.memory,
        "cgroups": context.settings.cgroups,
        "in_container": spec.program.image is not None,
        "ssh": None,
        "time_limit": spec.time_limit,
        "stop_grace": context.settings.stop_grace,
        "status": {
            "installation": context.installation,
            "ref": asdict(spec.ref),
            "run": spec.run,
            "boot_id": status_file.boot_id(),
            "workdir": str(workdir),
            "account": become,
            "state": status_file.PENDING,
            "limits": confinement.limits | unlimited,
            "capped": confinement.capped,
            "under_mps": confinement.limits.get("gpu_compute", (False,))[0],
            "cause": None,
            "exit_code": None,
            "detail": None,
        },
    }
