"""From what Jupyter gives a provisioner to a session request."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from string import Template
from typing import Any

import zmq

from aliquot.client.options import session_request
from aliquot.model.errors import InvalidInput
from aliquot.model.requests import SessionRequest, is_reserved_variable
from aliquot.model.text import as_name
from aliquot.model.validation import validated
from aliquot.notebook.kernelspecs import KernelConfig
from aliquot.notebook.wrapped import Wrapped, resolve


def kernel_request(
    manager: Any,
    settings: Mapping[str, object],
    env: Mapping[str, str],
    workdir: Path,
    extra_arguments: Sequence[str],
    grace: int | None,
    is_shared: bool,
) -> SessionRequest:
    """`manager` is the kernel's own, and `settings` its provisioner's configuration."""
    config = validated(KernelConfig, settings, f"The kernelspec {manager.kernel_name}")
    wrapped = resolve(manager.kernel_spec_manager, config.kernel, config.environment, workdir)
    manager.kernel_spec.interrupt_mode = wrapped.spec.interrupt_mode

    variables = {key: Template(text).safe_substitute(env) for key, text in wrapped.spec.env.items()}
    variables |= {key: env[key] for key in manager.kernel_spec.env if key in env}
    notebook = os.path.basename(env.get("JPY_SESSION_NAME", ""))
    options = config.model_dump(exclude={"kernel"}) | {
        "kind": "kernel",
        "name": as_name(notebook) or manager.kernel_name,
        "environment": wrapped.environment,
        # People keep tokens in kernelspecs, and a fixed CUDA_VISIBLE_DEVICES.
        "secrets": {key: text for key, text in variables.items() if not is_reserved_variable(key)},
        "kernel": {
            "id": manager.kernel_id,
            "connection": _keys(manager, wrapped, config, is_shared),
            "grace": grace,
        },
    }
    return session_request([*wrapped.command, *extra_arguments], options)


def _keys(manager: Any, wrapped: Wrapped, config: KernelConfig, is_shared: bool) -> dict[str, str]:
    """Without encryption, any account of the kernel's machine can subscribe to its output."""
    session, policy = manager.session, manager.transport_encryption
    keys = {"key": session.key.decode(), "signature_scheme": session.signature_scheme}
    has_curve = "curve" in str(wrapped.spec.metadata.get("supported_encryption")).lower()
    has_curve &= config.image is None or policy == "required"  # Its ipykernel may be older.
    if policy == "required" and not has_curve:
        raise InvalidInput(f"Encryption is required, and {wrapped.kernel} does not offer it.")
    if (is_shared or policy != "disabled") and has_curve:
        public, secret = zmq.curve_keypair()
        keys |= {"curve_publickey": public.decode(), "curve_secretkey": secret.decode()}
    return keys
