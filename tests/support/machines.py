"""Machines for the pure core, made by hand or drawn at random."""

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from aliquot.model.quantities import GiB
from aliquot.model.resources import Resources
from aliquot.model.topology import DeviceKind, Gpu, NumaNode, Topology

seeded = settings(
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=400,
    suppress_health_check=[HealthCheck.too_slow],
)


def machine(gpu_nodes=(), numa=2, cores=4, threads=1, memory=64 * GiB, models=(), name="m"):
    """`gpu_nodes` has each GPU's NUMA node. A core's siblings are numbered as Linux does."""
    nodes = tuple(
        NumaNode(
            node,
            tuple(
                tuple(node * cores + core + thread * numa * cores for thread in range(threads))
                for core in range(cores)
            ),
            memory,
        )
        for node in range(numa)
    )
    gpus = tuple(
        Gpu(f"{name}-{index}", index, models[index] if models else "NVIDIA A100", 40 * GiB, node)
        for index, node in enumerate(gpu_nodes)
    )
    return Topology(nodes, gpus)


@st.composite
def small_machines(draw, name="m"):
    """With sparse node ids, nodes without CPUs, mixed cores, and GPUs of every sort."""
    ids = draw(st.lists(st.integers(0, 9), min_size=1, max_size=4, unique=True))
    numbers = iter(range(100))
    nodes = []
    for position, node in enumerate(ids):
        widths = draw(st.lists(st.integers(1, 2), min_size=position == 0, max_size=2))
        cores = tuple(tuple(next(numbers) for _ in range(width)) for width in widths)
        distances = tuple((other, draw(st.integers(11, 40))) for other in ids if other != node)
        nodes.append(NumaNode(node, cores, draw(st.integers(0, 8)) * GiB, distances))
    gpus = tuple(
        Gpu(
            f"{name}-{index}",
            index,
            draw(st.sampled_from(["A100", "A100", "T4"])),
            draw(st.sampled_from([16 * GiB, 40 * GiB, 40 * GiB, None])),
            draw(st.sampled_from([*ids, None])),
            kind=draw(st.sampled_from([DeviceKind.GPU] * 5 + [DeviceKind.MIG])),
            divisible=draw(st.integers(0, 5)) > 0,
        )
        for index in range(draw(st.integers(0, 4)))
    )
    return Topology(tuple(nodes), gpus)


@st.composite
def requests(draw):
    amounts = st.sampled_from([0, 250, 333, 500, 1000, 1500, 2000]) | st.integers(0, 3200)
    gpu = draw(amounts)
    by_memory = draw(st.integers(1, 45 * GiB)) if draw(st.integers(0, 5)) == 0 else 0
    return Resources(
        gpu=0 if by_memory else gpu,
        gpu_memory=by_memory,
        gpu_model=draw(st.sampled_from([None, None, "a100", "t4|a100"])) if gpu else None,
        cpu=draw(st.just(0) | amounts),
        memory=draw(st.sampled_from([0, 0, 1, 2, 5, 9])) * GiB,
    )
