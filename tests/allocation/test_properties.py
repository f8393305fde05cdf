"""The allocator against its own ledger and a brute-force search, on small random machines."""

from collections import Counter
from dataclasses import replace
from itertools import combinations, permutations

from hypothesis import given
from hypothesis import strategies as st

from aliquot.allocation.allocator import Shortfall, allocate
from aliquot.allocation.capacity import Free
from aliquot.model.conditions import UNDISTURBED, Conditions
from aliquot.model.quantities import GiB
from aliquot.model.resources import Grant, NumaPolicy, Resource
from tests.support.machines import requests, seeded, small_machines

histories = st.lists(requests() | st.integers(0, 9), max_size=14)
"""A request, or the release of one of the held grants."""
policies = st.sampled_from(NumaPolicy)
pods = st.builds(
    Conditions, foreign_cpu=st.integers(0, 5000), foreign_memory=st.integers(0, 9 * GiB)
)


def unused(topology, held):
    """Counted afresh, and with no floor at zero, so that overcommitment shows."""
    gpus = Counter({gpu.uuid: 1000 for gpu in topology.gpus})
    cpus = Counter(dict.fromkeys(topology.cpus, 1000))
    memory = Counter({node.id: node.memory for node in topology.numa_nodes})
    for grant in held:
        gpus.subtract({share.gpu.uuid: share.amount for share in grant.shares})
        cpus.subtract(dict(grant.reserved_cpus))
        memory.subtract(dict(grant.reserved_memory))
    sizes = {gpu.uuid: gpu.memory for gpu in topology.gpus}
    for share in (share for grant in held for share in grant.shares if share.memory):
        sizes[share.gpu.uuid] -= share.memory
    return Free(dict(gpus), dict(cpus), dict(memory), sizes)


def replay(topology, history, policy, conditions=UNDISTURBED):
    """Yields (request, the grants held before it, the answer)."""
    held = []
    for step in history:
        if isinstance(step, int):
            del held[step : step + 1]
            continue
        answer = allocate(topology, Free.after(topology, held, conditions), step, policy)
        yield step, list(held), answer
        if isinstance(answer, Grant):
            held.append(answer)


def placement_exists(topology, free, request, nodes):
    """Try every assignment of parts to devices and of whole CPUs, within these NUMA nodes."""
    ids = {node.id for node in nodes}
    devices = [
        gpu
        for gpu in topology.gpus
        if gpu.numa_node in (*ids, None)
        and gpu.is_model(request.gpu_model)
        and (gpu.divisible or (request.gpu % 1000 == 0 and free.gpus[gpu.uuid] == 1000))
        and (gpu.kind != "mig" or request.gpu <= 1000)
    ]
    if request.gpu_memory:
        has_gpus = any(
            (gpu.memory or 0) * free.gpus[gpu.uuid] // 1000 >= request.gpu_memory for gpu in devices
        )
    else:
        parts = [0] * -(-request.gpu // 1000)
        for thousandth in range(request.gpu):
            parts[thousandth % len(parts)] += 1
        has_gpus = any(
            all(free.gpus[gpu.uuid] >= part for gpu, part in zip(chosen, parts, strict=True))
            for chosen in permutations(devices, len(parts))
        )
    cpus = [cpu for node in nodes for cpu in node.cpus]
    has_cpus = any(
        all(free.cpus[cpu] == 1000 for cpu in whole)
        and sum(free.cpus[cpu] for cpu in cpus if cpu not in whole) >= request.cpu % 1000
        for whole in combinations(cpus, request.cpu // 1000)
    )
    return has_gpus and has_cpus and sum(free.memory[node] for node in ids) >= request.memory


@seeded
@given(small_machines(), histories, policies)
def test_no_history_overcommits_or_leaks(topology, history, policy):
    for _, held, answer in replay(topology, history, policy):
        now = [*held, answer] if isinstance(answer, Grant) else held
        left = unused(topology, now)
        assert min([0, *left.gpus.values(), *left.cpus.values(), *left.memory.values()]) == 0
        assert Free.after(topology, now) == left


@seeded
@given(small_machines(), histories, policies, pods)
def test_what_pods_have_reserved_is_never_granted(topology, history, policy, conditions):
    for _, held, answer in replay(topology, history, policy, conditions):
        now = [*held, answer] if isinstance(answer, Grant) else held
        left, free = unused(topology, now), Free.after(topology, now, conditions)
        assert min([*left.cpus.values(), *left.memory.values()]) >= 0
        cpu = max(0, 1000 * len(topology.cpus) - conditions.foreign_cpu)
        memory = max(0, topology.memory - conditions.foreign_memory)
        assert sum(free.cpus.values()) == cpu - sum(grant.cpu for grant in now)
        assert sum(free.memory.values()) == memory - sum(grant.memory for grant in now)


@seeded
@given(small_machines(), histories, policies, pods)
def test_pods_that_come_later_leave_nothing_negative_and_a_release_takes_nothing_away(
    topology, history, policy, conditions
):
    for _, held, _ in replay(topology, history, policy):
        before, after = (Free.after(topology, each, conditions) for each in (held, held[1:]))
        assert all(0 <= left <= after.cpus[cpu] for cpu, left in before.cpus.items())
        assert all(0 <= left <= after.memory[node] for node, left in before.memory.items())


@seeded
@given(small_machines(), histories, policies)
def test_a_grant_is_exactly_what_was_asked(topology, history, policy):
    for request, _, grant in replay(topology, history, policy):
        if isinstance(grant, Shortfall):
            continue
        assert (grant.cpu, grant.memory) == (request.cpu, request.memory)
        assert grant.cpus
        assert set(grant.cpus) <= set(topology.cpus)
        assert all(share.gpu.is_model(request.gpu_model) for share in grant.shares)
        if request.gpu_memory:
            (share,) = grant.shares
            assert request.gpu_memory <= share.memory == share.gpu.memory * share.amount // 1000
            one_less = share.gpu.memory * (share.amount - 1) // 1000
            assert one_less < request.gpu_memory if share.gpu.divisible else share.amount == 1000
        else:
            amounts = [share.amount for share in grant.shares]
            assert sum(amounts) == request.gpu
            assert len({share.gpu for share in grant.shares}) == -(-request.gpu // 1000)
            assert max(amounts, default=0) - min(amounts, default=0) <= 1


@seeded
@given(small_machines(), histories, policies)
def test_it_refuses_only_when_no_placement_exists(topology, history, policy):
    for request, held, answer in replay(topology, history, policy):
        exists = placement_exists(topology, unused(topology, held), request, topology.numa_nodes)
        assert isinstance(answer, Grant) == exists


@seeded
@given(small_machines(), histories)
def test_one_numa_node_is_used_whenever_one_would_do(topology, history):
    for request, held, grant in replay(topology, history, NumaPolicy.PREFER_SINGLE_NODE):
        free = unused(topology, held)
        # One model comes before one NUMA node.
        alike = [replace(request, gpu_model=model) for model in ("a100", "t4")]
        alike = [each for each in alike if each.gpu_model in (request.gpu_model or "a100 t4")]
        alike = [
            each for each in alike if placement_exists(topology, free, each, topology.numa_nodes)
        ]
        wanted = alike if alike and request.gpu > 1000 else [request]
        if any(
            placement_exists(topology, free, each, [node])
            for each in wanted
            for node in topology.numa_nodes
        ):
            reserved = dict(grant.reserved_cpus)
            used = {node.id for node in topology.numa_nodes if reserved.keys() & node.cpus}
            used |= dict(grant.reserved_memory).keys()
            used |= {share.gpu.numa_node for share in grant.shares} - {None}
            assert len(used) <= 1


@seeded
@given(small_machines(), histories, policies)
def test_a_shortfall_offers_the_most_that_would_fit(topology, history, policy):
    for request, held, lack in replay(topology, history, policy):
        if isinstance(lack, Grant):
            continue
        field = (
            "gpu_memory" if lack.resource is Resource.GPU and request.gpu_memory else lack.resource
        )

        def is_short(amount, request=request, held=held, field=field, resource=lack.resource):
            smaller = replace(request, **{field: amount})
            answer = allocate(topology, Free.after(topology, held), smaller, policy)
            return isinstance(answer, Shortfall) and answer.resource is resource

        assert lack.available < getattr(request, field)
        assert not is_short(lack.available)
        assert is_short(lack.available + 1)
