"""Simulated nodes: a built-in shape, or a file saved by `aliquot probe --json`."""

import uuid
from dataclasses import replace
from pathlib import Path

from aliquot.hardware.shapes import SHAPES
from aliquot.model.errors import InvalidInput, quoted, suggestion
from aliquot.model.node_views import MachineView
from aliquot.model.text import read_text
from aliquot.model.topology import Adapter, Gpu, Link, NumaNode, Topology
from aliquot.model.validation import parse_json, validated


def simulate(node_name: str, shape: str, folder: Path) -> Topology:
    """Build a node from a shape's name, or from a file's path relative to `folder`."""
    topology = SHAPES[shape]() if shape in SHAPES else _topology(_read(shape, folder))
    # Made-up UUIDs: stable across restarts, and never those of a real device that CUDA would use.
    gpus = tuple(
        replace(
            gpu, uuid=f"GPU-{uuid.uuid5(uuid.NAMESPACE_OID, f'aliquot/{node_name}/{gpu.index}')}"
        )
        for gpu in topology.gpus
    )
    return replace(topology, gpus=gpus, simulated=True)


def _topology(machine: MachineView) -> Topology:
    numa_nodes = tuple(
        NumaNode(
            node.id,
            tuple(map(tuple, node.cores or [[cpu] for cpu in node.cpus])),
            node.memory,
            tuple(node.distances.items()),
        )
        for node in machine.numa_nodes
    )
    return Topology(
        numa_nodes,
        tuple(Gpu(**dict(gpu)) for gpu in machine.gpus),
        links=tuple(Link(**dict(link)) for link in machine.links),
        adapters=tuple(Adapter(**dict(adapter)) for adapter in machine.adapters),
    )


def _read(shape: str, folder: Path) -> MachineView:
    path = folder / Path(shape).expanduser()
    if not path.is_file():
        hint = suggestion(shape, SHAPES)
        raise InvalidInput(f"simulate: {quoted(shape)} is neither a file nor a shape. {hint}")
    text = read_text(path)
    try:
        data = parse_json(text, path)
    except InvalidInput as error:
        raise InvalidInput(f"{error} Save it with `aliquot probe --json`.") from None
    machine = validated(MachineView, data, source=str(path))
    if problem := _inconsistency(machine):
        raise InvalidInput(f"{path}: {problem}")
    return machine


def _inconsistency(machine: MachineView) -> str | None:
    ids = [node.id for node in machine.numa_nodes]
    cpus = [cpu for node in machine.numa_nodes for cpu in node.cpus]
    if not cpus:
        return "the machine has no CPUs."
    indexes = [gpu.index for gpu in machine.gpus]
    for kind, numbers in (("NUMA node", ids), ("CPU", cpus), ("GPU index", indexes)):
        if len(set(numbers)) < len(numbers):
            return f"a {kind} is listed twice."
    for node in machine.numa_nodes:
        if node.cores and sorted(cpu for core in node.cores for cpu in core) != sorted(node.cpus):
            return f"the cores of NUMA node {node.id} are not its cpus. Fix or remove `cores`."
    for gpu in machine.gpus:
        if gpu.numa_node is not None and gpu.numa_node not in ids:
            return f"GPU {gpu.index} is on NUMA node {gpu.numa_node}, which is not listed."
    for link in machine.links:
        if len(set(link.gpus) & set(indexes)) < 2:
            return f"the link {list(link.gpus)} does not join two of the listed GPUs."
    return None
