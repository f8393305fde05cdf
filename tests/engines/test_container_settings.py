"""For hardware that no test host has."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from aliquot.allocation.allocator import allocate
from aliquot.allocation.capacity import Free
from aliquot.engines.docker import containers
from aliquot.engines.docker.nodes import DockerNodes
from aliquot.engines.protocol import MemberRef, MemberSpec, Program
from aliquot.model.config import NodeConfig, TierConfig
from aliquot.model.resources import Resources
from aliquot.model.topology import Adapter
from tests.support.machines import machine

MAIN, SUB = (MemberRef("s", 1, host, "box") for host in ("main1", "sub1"))


def member(topology, gpu):
    grant = allocate(topology, Free.after(topology, ()), Resources(gpu))
    return MemberSpec(MAIN, Program(("true",), image="image"), grant, peers=(SUB,))


@pytest.mark.parametrize(
    ("gpu", "rates", "chosen"),
    [
        (1000, (1, 1, 1), "=ib0,ib1"),
        (1000, (None, 1, 1), "=ib1"),
        (1000, (None, None, 1), "=ib2"),
        (2000, (1, 1, 1), "=ib0,ib1,ib2"),
        (1000, (None, None, None), None),
    ],
)
def test_nccl_is_pointed_at_the_active_adapters_beside_its_gpus(gpu, rates, chosen):
    adapters = (Adapter(f"ib{n}", n // 2, rate=rate) for n, rate in enumerate(rates))
    topology = replace(machine([0, 1]), adapters=tuple(adapters))
    variables = containers.variables(member(topology, gpu), topology, "eth0")
    assert (variables.get("NCCL_IB_HCA"), variables["NCCL_SOCKET_IFNAME"]) == (chosen, "=eth0")


def test_rdma_files_are_passed_through_with_their_groups_and_unlimited_locking():
    files, topology = {"/dev/infiniband/uverbs0": 44, "/dev/nvidia-fs0": 0}, machine([0])
    facts, daemon = SimpleNamespace(rdma_files=files, boot_id=""), SimpleNamespace(is_podman=False)
    volumes = containers.Volumes("state", "/state", "runtime")
    place = containers.Place(NodeConfig(), topology, facts, volumes, daemon, "net", {})
    host = containers.member("installation", member(topology, 1000), place)["HostConfig"]
    assert [each["PathInContainer"] for each in host["Devices"]] == list(files)
    assert host["GroupAdd"] == ["44"]
    assert host["Ulimits"] == [{"Name": "memlock", "Soft": -1, "Hard": -1}]
    assert host["DeviceRequests"][0]["DeviceIDs"] == [topology.gpus[0].uuid]


@pytest.mark.parametrize(("capacity", "is_refused"), [("15GiB", False), ("16GiB", True)])
def test_a_node_takes_no_work_if_the_cache_would_have_all_its_memory(capacity, is_refused):
    tiers = (TierConfig(tier="memory", capacity=capacity),)
    context = SimpleNamespace(default_tiers=tiers, has_this_machine=False)
    nodes = DockerNodes(context, SimpleNamespace(abandoned=()))
    contact = SimpleNamespace(
        name="box", config=NodeConfig(), topology=SimpleNamespace(memory=16 << 30)
    )
    nodes._links["box"] = SimpleNamespace(contact=contact, problem=None)
    assert ("leaves nothing of the 16 GiB" in (nodes.problem("box") or "")) == is_refused
