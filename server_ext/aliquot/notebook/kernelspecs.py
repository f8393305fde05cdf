"""Kernelspecs that ask for a size. Jupyter has no other way to pass one to a provisioner."""

import hashlib
import json
import os
import re
import shutil
import threading
from collections.abc import Collection
from pathlib import Path
from typing import Any

from jupyter_client.kernelspec import NATIVE_KERNEL_NAME

from aliquot.model.fields import Text
from aliquot.model.quantities import WHOLE, GiB, MiB, format_thousandths
from aliquot.model.requests import Mounts, Size
from aliquot.model.vfolders import parse_mount
from aliquot.notebook.wrapped import Wrapped

_KEPT = 24
_installing = threading.Lock()
# Some editors ignore provisioners and run `argv` themselves. That must not take a GPU unseen.
_REFUSAL = [
    "python",
    "-c",
    "raise SystemExit('This kernel gets its GPU from Aliquot, so start it through Jupyter.')",
    "{connection_file}",
]
_LOGO = """\
<svg xmlns="http://www.w3.org/2000/svg" width="64" height="64" viewBox="0 0 64 64">
  <path d="M22 4v8m10-8v8m10-8v8M22 52v8m10-8v8m10-8v8M4 22h8M4 32h8M4 42h8m40-20h8m-8 10h8m-8 10h8"
        stroke="#8a8a8a" stroke-width="3" stroke-linecap="round"/>
  <rect x="12" y="12" width="40" height="40" rx="5" fill="none" stroke="#8a8a8a" stroke-width="3"/>
  <rect x="17" y="17" width="{width:g}" height="30" rx="1.5" fill="#1e88e5"/>
</svg>
"""


class KernelConfig(Size):
    """A kernelspec's `metadata.kernel_provisioner.config`."""

    kernel: Text | None = None
    """The kernelspec to wrap; by default `python3`."""
    mounts: Mounts = ()
    environment: Text | None = None
    """A conda or virtual environment to activate, and to take that kernelspec from."""


def _exact_size(size: int) -> str:
    for unit, scale in (("GiB", GiB), ("MiB", MiB)):
        if size % scale == 0:
            return f"{size // scale}{unit}"
    return f"{size}B"


def _settings(config: KernelConfig, wrapped: Wrapped) -> dict[str, Any]:
    """The same size always comes out the same, however it was written."""
    asked = config.resources()
    settings = {
        "gpu": asked.gpu and format_thousandths(asked.gpu),
        "gpu_memory": asked.gpu_memory and _exact_size(asked.gpu_memory),
        "cpu": asked.cpu and format_thousandths(asked.cpu),
        "memory": asked.memory and _exact_size(asked.memory),
        "gpu_model": asked.gpu_model,
        "project": config.project,
        "pool": config.pool,
        "selector": dict(sorted(config.selector.items())),
        "image": config.image,
        "mounts": list(config.mounts),
        "priority": config.priority,
        "time_limit": config.time_limit,
        "kernel": wrapped.kernel != NATIVE_KERNEL_NAME and wrapped.kernel,
        "environment": wrapped.environment,
    }
    return {key: value for key, value in settings.items() if value}


def _name(settings: dict[str, Any]) -> str:
    sizes = ("gpu", "gpu_memory", "cpu", "memory")
    parts = [f"{key}-{settings[key]}" for key in sizes if key in settings] or ["cpu"]
    if rest := {key: value for key, value in settings.items() if key not in sizes}:
        parts += [os.path.basename(str(value))[:24] for value in rest.values()]
        parts.append(hashlib.sha256(json.dumps(rest).encode()).hexdigest()[:6])
    return re.sub(r"[^a-z0-9.]+", "-", "-".join(["aliquot", *parts]).lower())


def render(config: KernelConfig, wrapped: Wrapped) -> tuple[str, dict[str, str]]:
    """A kernelspec's name, and its files."""
    settings, asked = _settings(config, wrapped), config.resources()
    inside = f" in {config.image.rpartition('/')[2]}" if config.image else ""
    inside += f" for {config.project}" if config.project else ""
    names = (parse_mount(each).reference.rpartition("+")[2] for each in config.mounts)
    inside += f" with {', '.join(dict.fromkeys(names))}" if config.mounts else ""
    provisioner = {"provisioner_name": "aliquot", "config": settings}
    spec = {
        "argv": _REFUSAL,
        "display_name": f"{wrapped.display_name}{inside} ({asked.describe()})",
        "language": wrapped.spec.language,
        "interrupt_mode": wrapped.spec.interrupt_mode,
        "metadata": wrapped.spec.metadata | {"kernel_provisioner": provisioner},
    }
    filled = min(asked.gpu or (WHOLE // 2 if asked.gpu_memory else 0), WHOLE) / WHOLE
    files = {
        "logo-svg.svg": _LOGO.format(width=30 * filled),
        "kernel.json": json.dumps(spec, indent=2) + "\n",
    }
    return _name(settings), files


def install(folder: Path, name: str, files: dict[str, str], keep: Collection[str] = ()) -> None:
    """Each is a launcher card too, so only the most recently used stay, and those in `keep`."""
    with _installing:
        (folder / name).mkdir(parents=True, exist_ok=True)
        for file, content in files.items():
            draft = folder / name / f".{os.getpid()}"
            draft.write_text(content)
            draft.replace(folder / name / file)
        for old in sorted(folder.iterdir(), key=os.path.getmtime, reverse=True)[_KEPT:]:
            if old.name not in keep:
                shutil.rmtree(old, ignore_errors=True)
