"""From a request to a spec, refusing at once whatever could never run."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from aliquot.allocation.gpus import share_holding, suitable
from aliquot.client.home import host_id
from aliquot.control.inventory import Inventory
from aliquot.control.secret_files import Secrets
from aliquot.control.terms import Terms
from aliquot.engines.protocol import Program
from aliquot.model.config import PoolConfig
from aliquot.model.errors import Conflict, Forbidden, InvalidInput
from aliquot.model.files import NEEDS_BUNDLE, is_shared, working_folder
from aliquot.model.quantities import WHOLE, GiB, format_size
from aliquot.model.requests import (
    ARRAY_INDEX,
    INPUT_FILE,
    Amounts,
    ArrayRequest,
    Demand,
    SessionRequest,
)
from aliquot.model.resources import Resources, Role
from aliquot.model.spec import ArraySpec, KernelSpec, SessionSpec
from aliquot.model.text import as_name, is_script
from aliquot.scheduling.parties import Node, Waiting, bulk
from aliquot.scheduling.refusals import never_fits

_SMALL_SHARE = GiB
_CLOCK_SKEW = 60
_NEEDS_IMAGE = (
    "That fits only with nodes that run containers, so it needs an image. Give one, or set the "
    "pool's `image` in aliquot.toml and name no environment."
)
_NOWHERE_TO_RUN = (
    "No node of the pool runs those. An administrator can add one; or run the controller as root, "
    "and give you an account with `aliquot user set --unix`; or set team.trust_everyone."
)


@dataclass(frozen=True)
class Admitted:
    session: Waiting
    """With roles, its resources are the largest one's."""
    image: str | None
    notes: list[str]


def admit_size(
    size: Demand, inventory: Inventory, terms: Terms, *, may_use_image: bool = True
) -> Admitted:
    """The exact resources, with the pool's defaults, and notes on any rounding."""
    notes: list[str] = []
    cluster, pool = inventory.idle(terms.pool), inventory.config.pools[terms.pool]
    size, image = terms.applied_to(size, notes), size.image
    if not image and terms.identity.no_processes:
        if not (pool.image and may_use_image):
            runs_images = any(node.runs_images for node in cluster.nodes)
            fix = "Give an image." if runs_images else _NOWHERE_TO_RUN
            raise Forbidden(f"{terms.identity.no_processes} {fix}", code="not-isolated")
        image = pool.image
    roles = tuple(
        Role(name, role.count, _resources(role.over(size), cluster.nodes, pool, notes))
        for name, role in size.roles.items()
    )
    resources = max((role.resources for role in roles), key=bulk, default=None)
    resources = resources or _resources(size, cluster.nodes, pool, notes)
    layout = replace(size.layout(), roles=roles, in_image=image is not None)
    who = "", "", terms.owner, terms.project.name, 0
    session = Waiting(*who, resources, layout, size.priority, size.preemptible, size.time_limit)

    why = never_fits(cluster, session)
    if why and not image and any(node.runs_images for node in cluster.nodes):
        contained = replace(session, layout=replace(layout, in_image=True))
        why_not = never_fits(cluster, contained)
        if not why_not and not (pool.image and may_use_image):
            raise InvalidInput(_NEEDS_IMAGE, code=why.reason)
        if not why_not or not any(node.runs_programs for node in cluster.nodes):
            session, image, why = contained, pool.image, why_not
    if why:
        bare = replace(session, resources=size.resources())
        from_pool = not roles and never_fits(cluster, bare) is None
        cause = f" The pool's defaults per GPU make this {resources.describe()}." * from_pool
        raise InvalidInput(why.message + cause, code=why.reason)
    terms.check(session, image, cluster)
    return Admitted(session, image, list(dict.fromkeys(notes)))


def _resources(
    size: Amounts, nodes: Sequence[Node], pool: PoolConfig, notes: list[str]
) -> Resources:
    asked = size.resources(notes.append)
    shares = (
        share_holding(gpu, node.free, asked.gpu_memory)
        for node in (nodes if asked.gpu_memory else ())
        for gpu in suitable(node.topology, asked)
    )
    gpu = asked.gpu or min((share.amount for share in shares if share), default=0)
    real = (
        gpu
        for node in nodes
        if not node.topology.simulated
        for gpu in suitable(node.topology, asked)
    )
    sizes = [
        each.memory * gpu // WHOLE for each in real if each.memory and each.accelerator == "nvidia"
    ]
    if gpu and sizes and max(sizes) < _SMALL_SHARE:
        notes.append(
            f"That share is only {format_size(max(sizes))}, and each process's CUDA context takes "
            "several hundred MiB of it."
        )
    return replace(
        asked,
        cpu=pool.cpu_per_gpu * gpu // WHOLE if size.cpu is None else asked.cpu,
        memory=pool.memory_per_gpu * gpu // WHOLE if size.memory is None else asked.memory,
    )


async def admit(
    request: SessionRequest, parents: Sequence[str], inventory: Inventory, terms: Terms
) -> tuple[SessionSpec, Secrets]:
    size = admit_size(request, inventory, terms, may_use_image=request.environment is None)
    session, resources, notes = size.session, size.session.resources, size.notes
    if request.start_at and request.start_at.timestamp() < time.time() - _CLOCK_SKEW:
        notes.append("Its start time has passed, so it joins the queue now.")
    if isinstance(request, ArrayRequest) and not (resources.kinds or request.array_limit):
        notes.append("They reserve nothing, so all run at once. array_limit would bound that.")

    account = terms.identity.in_containers if size.image else terms.identity.as_process
    here = host_id(account.uid if account else None)
    is_local = request.caller is not None and request.caller.host_id == here
    caller = request.caller if is_local or size.image else None
    workdir = request.workdir
    if caller and caller.workdir:
        workdir = working_folder(caller.workdir, workdir)
        if size.image and request.bundle is None and not _is_shared(workdir, terms.pool, inventory):
            raise Conflict(
                "Send the working folder to `bundles`, and submit again.", code=NEEDS_BUNDLE
            )
    if size.image and workdir and not os.path.isabs(workdir):
        raise InvalidInput("workdir: in a container it must be an absolute path.")

    kernel, command = None, request.command
    if request.kernel or (request.input and command[1:2] == (INPUT_FILE,)):
        if size.image:
            command = _with_plain_python(command)
        elif not (is_local or os.path.exists(command[0])) and os.path.isabs(command[0]):  # noqa: ASYNC240
            command = _with_plain_python(command)
            notes.append("Your Python is not on the controller's machine, so it uses that one's.")
    if request.kernel:
        longest = inventory.config.controller.kernel_grace
        grace = request.kernel.grace
        kernel = KernelSpec(request.kernel.id, min(grace or longest, longest), not grace)

    spec = SessionSpec(
        kind=request.kind,
        name=request.name or _name_for(request.command),
        project=session.project,
        pool=terms.pool,
        command=command,
        resources=resources,
        environment=request.environment,
        workdir=workdir,
        env=request.env,
        secret_names=tuple(sorted(request.secrets)),
        labels=request.labels,
        time_limit=None if session.time_limit is None else int(session.time_limit),
        retries=request.retries,
        kernel=kernel,
        notes=tuple(notes),
        layout=session.layout,
        image=size.image,
        bundle=request.bundle if size.image else None,
        input=request.input or None,
        grace=request.grace,
        commands={name: role.command for name, role in request.roles.items() if role.command},
        priority=session.priority,
        account=account,
        preemptible=request.preemptible,
        after=tuple(dict.fromkeys(parents)),
        start_at=request.start_at.timestamp() if request.start_at else None,
    )
    secrets = Secrets(
        variables=request.secrets,
        inherited=(caller.variables or None) if caller and not size.image else None,
        connection=request.kernel.connection if request.kernel else {},
    )
    await _check_with_engines(spec, secrets, inventory)
    if request.caller and request.caller.workdir and not (caller or workdir):
        spec = await _in_callers_folder(spec, request.caller.workdir, secrets, inventory)
    return spec, secrets


async def _in_callers_folder(
    spec: SessionSpec, folder: str, secrets: Secrets, inventory: Inventory
) -> SessionSpec:
    """A caller from elsewhere often has the same folder here, as with homes on a NAS."""
    try:
        await _check_with_engines(replace(spec, workdir=folder), secrets, inventory)
    except InvalidInput:
        note = "Your folder is not to be had on the controller's machine, so it starts at home."
        return replace(spec, notes=(*spec.notes, note))
    return replace(spec, workdir=folder)


def array_of(spec: SessionSpec, request: ArrayRequest, array_id: str) -> list[SessionSpec]:
    return [
        replace(
            spec,
            name=f"{spec.name[:240]}-{index}",
            command=_indexed(spec.command, index),
            commands={role: _indexed(each, index) for role, each in spec.commands.items()},
            array=ArraySpec(array_id, index, request.array_limit),
        )
        for index in request.array
    ]


def _indexed(command: tuple[str, ...], index: int) -> tuple[str, ...]:
    return tuple(part.replace(ARRAY_INDEX, str(index)) for part in command)


def _with_plain_python(command: tuple[str, ...]) -> tuple[str, ...]:
    """A kernelspec, or a client that sends a program, names its own machine's Python by path."""
    is_python = os.path.basename(command[0]).startswith("python")
    return ("python3", *command[1:]) if is_python else command


def _is_shared(workdir: str, pool: str, inventory: Inventory) -> bool:
    nodes = (each for each in inventory.idle(pool).nodes if each.runs_images)
    return all(is_shared(workdir, inventory.nodes[node.name].config.shared) for node in nodes)


async def _check_with_engines(spec: SessionSpec, secrets: Secrets, inventory: Inventory) -> None:
    nodes = (node for node in inventory.nodes.values() if node.pool == spec.pool)
    for name in filter(None, {node.engine_for(in_image=bool(spec.image)) for node in nodes}):
        await inventory.engines[name].check(
            Program(
                spec.command,
                spec.workdir,
                spec.environment,
                spec.env,
                secrets.inherited,
                spec.image,
                spec.account,
            )
        )


def _name_for(command: tuple[str, ...]) -> str:
    """`python -u train.py` is better known as `train.py` than as `python`."""
    name = os.path.basename(next(filter(is_script, command[1:]), command[0]))
    return as_name(name) or "session"
