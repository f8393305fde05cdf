"""What an engine is told to start: the command, its variables and its files."""

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict

from aliquot.control.member_ssh import has_ssh_port, ssh_files
from aliquot.control.secret_files import Secrets
from aliquot.db.records import MemberRecord, SessionRecord
from aliquot.engines.protocol import Capabilities, MemberRef, MemberSpec, Prepared, Program
from aliquot.model.config import PoolConfig
from aliquot.model.mlflow import MLFLOW_PORT
from aliquot.model.quantities import WHOLE
from aliquot.model.requests import CONNECTION_FILE, INPUT_FILE, KERNEL_PORTS, MAIN_PORT, PORT
from aliquot.model.ssh import SSH_PORT
from aliquot.model.states import Kind
from aliquot.model.vfolders import FOLDER_VARIABLE, MOUNTS_VARIABLE

_RENDEZVOUS_PORT = "master"
_PORTS = {
    Kind.BATCH: (),
    Kind.KERNEL: KERNEL_PORTS,
    Kind.INTERACTIVE: (MAIN_PORT,),
    Kind.SERVICE: (MAIN_PORT,),
}
_CONNECTION_FILE_NAME = "kernel.json"
_HOSTFILE_NAME = "hostfile"
_THREAD_VARIABLES = (
    "JULIA_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "RAYON_NUM_THREADS",
)


def port_names(record: SessionRecord) -> tuple[str, ...]:
    for_peers = (SSH_PORT,) if has_ssh_port(record) else ()
    return _RENDEZVOUS_PORT, MLFLOW_PORT, *for_peers, *_PORTS[record.spec.kind]


def member_specs(
    record: SessionRecord,
    refs: Sequence[MemberRef],
    everyones: Mapping[MemberRef, Prepared],
    secrets: Secrets,
    token_for: Callable[[str], str],
    capabilities: Capabilities,
    pool: PoolConfig,
    now: float,
) -> Iterator[MemberSpec]:
    spec = record.spec
    time_limit: float | None = spec.time_limit
    if time_limit is not None and record.run > 1:  # A restart does not set the clock back.
        time_limit = max(0.0, time_limit - (now - (record.started_at or now)))
    inherited = secrets.inherited if capabilities.shares_controller_machine else None

    hostfile = "".join(
        f"{everyones[ref].hostname} slots={max(1, len(member.grant.shares))}\n"
        for member, ref in zip(record.members, refs, strict=True)
    )
    ranks = spec.layout.ranks
    for rank, (member, ref) in enumerate(zip(record.members, refs, strict=True)):
        command, prepared = spec.commands.get(ranks[rank][0], spec.command), everyones[ref]
        files = {_HOSTFILE_NAME: hostfile.encode()}
        if SSH_PORT in prepared.ports:
            files |= ssh_files(everyones, prepared, token_for(refs[0].id))
        if spec.kind is Kind.KERNEL:
            ports = {f"{name}_port": prepared.ports[name] for name in KERNEL_PORTS}
            connection = secrets.connection | ports | {"transport": "tcp", "ip": prepared.address}
            files[_CONNECTION_FILE_NAME] = json.dumps(connection).encode()
            path = f"{prepared.files_folder}/{_CONNECTION_FILE_NAME}"
            command = tuple(part.replace(CONNECTION_FILE, path) for part in command)
        if spec.replica:
            port = str(spec.replica.port or prepared.ports[MAIN_PORT])
            command = tuple(part.replace(PORT, port) for part in command)
        if spec.input:
            command = tuple(prepared.input_file if part == INPUT_FILE else part for part in command)

        facts = _facts(record, rank, ref, prepared)
        defaults = _defaults(facts, member) | _rendezvous(record, rank, everyones[refs[0]])
        variables = defaults | spec.env | secrets.variables | facts
        variables["ALIQUOT_TOKEN"] = token_for(ref.id)
        around = spec.workdir, spec.environment, variables, inherited
        yield MemberSpec(
            ref,
            Program(command, *around, spec.image, spec.account, tuple(secrets.variables)),
            member.grant,
            record.run,
            time_limit,
            files,
            spec.name,
            pool.mps,
            peers=tuple(each for each in refs if each != ref),
            host_network=pool.network == "host",
            runtime=pool.runtime,
            ssh_port=prepared.ports.get(SSH_PORT),
        )


def _facts(record: SessionRecord, rank: int, ref: MemberRef, prepared: Prepared) -> dict[str, str]:
    members, array = record.members, record.spec.array
    gpus = [share.gpu for share in members[rank].grant.shares]
    (role, number), counts = record.spec.layout.ranks[rank], record.spec.layout.counts
    is_spread = len({member.node for member in members}) > 1
    occasional = {
        "ALIQUOT_ARRAY_ID": array and array.id,
        "ALIQUOT_ARRAY_INDEX": array and array.index,
        "ALIQUOT_INPUT": record.spec.input and prepared.input_file,
        "ALIQUOT_PORT": prepared.ports.get(MAIN_PORT),
    }
    return {
        **{name: str(value) for name, value in occasional.items() if value is not None},
        "ALIQUOT_RESULT": prepared.result_file,
        "ALIQUOT_SESSION_ID": ref.session,
        "ALIQUOT_MEMBER_ID": ref.id,
        "ALIQUOT_ATTEMPT": str(ref.attempt),
        "ALIQUOT_CLUSTER_MODE": "multi-node" if is_spread else "single-node",
        "ALIQUOT_CLUSTER_SIZE": str(len(members)),
        "ALIQUOT_CLUSTER_HOST": ref.host,
        "ALIQUOT_CLUSTER_HOSTS": ",".join(member.host for member in members),
        "ALIQUOT_CLUSTER_REPLICAS": ",".join(f"{name}:{count}" for name, count in counts.items()),
        "ALIQUOT_CLUSTER_ROLE": role,
        "ALIQUOT_CLUSTER_IDX": str(number),
        "ALIQUOT_HOSTFILE": f"{prepared.files_folder}/{_HOSTFILE_NAME}",
        "ALIQUOT_URL": prepared.controller_url,
        FOLDER_VARIABLE: prepared.vfolders_folder,
        MOUNTS_VARIABLE: json.dumps(list(map(asdict, record.spec.mounts))),
        "ALIQUOT_GPU_INDEXES": ",".join(str(gpu.index) for gpu in gpus),
        "CUDA_VISIBLE_DEVICES": ",".join(gpu.uuid for gpu in gpus if gpu.accelerator == "nvidia"),
    }


def _rendezvous(record: SessionRecord, rank: int, main: Prepared) -> dict[str, str]:
    """For a bare `torchrun`; and with several members, for `torch.distributed` without it."""
    count, port = len(record.members), main.ports[_RENDEZVOUS_PORT]
    shared = {
        "NODE_RANK": rank,
        "MASTER_ADDR": main.hostname if count > 1 else main.address,
        "MASTER_PORT": port,
    }
    processes = max(1, len(record.members[rank].grant.shares))
    for_torchrun = shared | {"NNODES": count, "NPROC_PER_NODE": processes}
    variables = {f"PET_{name}": value for name, value in for_torchrun.items()}
    if count > 1:
        variables |= shared | {"RANK": rank, "WORLD_SIZE": count, "LOCAL_RANK": 0}
    return {name: str(value) for name, value in variables.items()}


def _defaults(facts: dict[str, str], member: MemberRecord) -> dict[str, str]:
    """Variables that the session's own `env` may replace."""
    variables = {
        name.replace("ALIQUOT_", "BACKENDAI_"): value
        for name, value in facts.items()
        if name.startswith(("ALIQUOT_CLUSTER_", "ALIQUOT_SESSION_"))
    }
    variables |= {
        "BACKENDAI_KERNEL_ID": facts["ALIQUOT_MEMBER_ID"],
        # Output goes to a pipe, where Python would hold it back for kilobytes.
        "PYTHONUNBUFFERED": "1",
    }
    if member.grant.cpu:
        variables |= dict.fromkeys(_THREAD_VARIABLES, str(math.ceil(member.grant.cpu / WHOLE)))
    return variables
