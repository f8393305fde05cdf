import asyncio
import json
import os
import tempfile
import uuid
from pathlib import Path

import pytest

from aliquot.engines.docker.engine import DockerEngine
from aliquot.engines.protocol import Cause, EngineContext, MountSpec
from aliquot.model.config import ControllerConfig, NodeConfig
from aliquot.model.quantities import MiB
from aliquot.model.resources import Resources
from tests.engines.conformance import TIERS, Bench, Conformance, greeter
from tests.testbeds.docker import IMAGE, SMALL_IMAGE, Docker, Podman

pytestmark = [pytest.mark.anyio, pytest.mark.full]

INSTALLATION = uuid.uuid4().hex
"""One for all, so that its helper's files are unpacked once."""


@pytest.fixture(scope="class")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="class")
def docker(dockers):
    dockers[0].address = "ssh://h1"
    return dockers[0]


@pytest.fixture(scope="class")
async def connected(tmp_path_factory, lab, docker, anyio_backend):
    """Connecting takes longer than most tests, so those of a class share an engine."""
    folder = tmp_path_factory.mktemp("engine")
    nodes = {"box": NodeConfig(engine="docker", address=docker.address)}
    config = ControllerConfig(stop_grace=1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", lab.path_before(os.environ["PATH"]))
        for patience in ("_WAIT_FOR_KNOWN", "_WAIT_FOR_NEW"):  # These tests need the node at once.
            patch.setattr(f"aliquot.engines.containers.nodes.{patience}", 120)
        async with greeter() as url:

            def make_engine(installation):
                state = folder / installation
                return DockerEngine(
                    EngineContext(
                        installation, nodes, config, folder, state, url, default_tiers=TIERS
                    )
                )

            bench = await Bench(make_engine, "/tmp/my project", IMAGE, INSTALLATION).restart()
            bench.options = {"runtime": docker.runtime}
            bench.can_mount_lazily = not docker.runtime
            yield bench
            await bench.close()


@pytest.fixture
async def bench(connected, docker):
    yield connected
    await connected.clear()
    assert await asyncio.to_thread(docker.leftovers) == []


class TestConformance(Conformance):
    pass


class TestUnderAnotherKernel(Conformance):
    """gVisor, which like Kata shares files with its host, but no sockets and no processes."""

    @pytest.fixture(scope="class")
    @classmethod
    def docker(cls, lab):
        host = lab.boot(f"g{len(lab.hosts)}")
        # On newer kernels, Debian 12's gVisor mistakes any network namespace for the machine's own.
        gvisor = {"path": "/usr/bin/runsc", "runtimeArgs": ["--network=none"]}
        (config := host.folder / "docker.json").write_text(
            json.dumps({"runtimes": {"gvisor": gvisor}})
        )
        docker = Docker(host, "--config-file", config).start().load_images()
        docker.address, docker.runtime = f"unix://{docker.socket}", "gvisor"
        return docker

    # What these check is settled before a runtime has any part in it.
    test_prepare_repeats_itself_and_keeps_members_apart = None
    test_stop_works_before_any_start = None
    test_a_member_that_was_torn_down_unstarted_can_come_again = None
    test_another_installation_does_not_see_our_members = None


class TestPodman:
    @pytest.fixture(scope="class")
    @classmethod
    def docker(cls, lab):
        podman = Podman(lab.boot(f"p{len(lab.hosts)}")).start().load_images()
        podman.address = f"unix://{podman.socket}"
        return podman

    test_a_command = Conformance.test_a_command_gets_its_arguments_variables_and_folder_literally
    test_adoption = (
        Conformance.test_a_later_controller_finds_members_running_or_with_their_exit_codes
    )
    test_memory = Conformance.test_a_member_over_its_memory_is_ended_and_one_within_it_is_not
    test_streams = Conformance.test_a_stream_reaches_a_port_by_name_or_number_from_any_controller


async def test_an_image_needs_nothing_and_gets_a_user_a_home_and_no_privileges(bench):
    script = (
        'whoami; touch "$HOME/x" /tmp/x && echo writable; '
        "grep -E 'CapBnd|NoNewPrivs' /proc/self/status | cut -f2"
    )
    ending, output = await bench.finish(script, program={"image": SMALL_IMAGE})
    assert (ending.exit_code, output.split()) == (0, [b"root", b"writable", b"0" * 16, b"1"])


async def test_a_container_has_its_grant_and_none_of_its_secrets(bench, docker):
    size, program = Resources(cpu=1000, memory=256 * MiB), {"variables": {"KEY": "hunter2"}}
    ref = await bench.ready(size=size, program=program)
    fields = "{{.CpusetCpus}} {{.CpusetMems}} {{.Memory}} {{.ShmSize}}"
    found = docker(
        "inspect", "-f", f"{{{{with .HostConfig}}}}{fields}{{{{end}}}}", f"aliquot-{ref.id}"
    )
    cpus, numa_nodes, *sizes = found.split()
    assert (cpus.isdigit(), numa_nodes.isdigit(), sizes) == (True, True, [str(256 * MiB)] * 2)
    assert "hunter2" not in docker("inspect", f"aliquot-{ref.id}")
    assert await bench.exec(ref, "echo $KEY") == (0, b"hunter2\n", b"")


async def test_a_container_that_someone_removes_is_reported_lost(bench, docker):
    ref = await bench.ready()
    docker("rm", "-f", f"aliquot-{ref.id}")
    ending = (await bench.engine.watch(ref)).ending
    assert (ending.cause, ending.detail) == (Cause.LOST, "Its container on box was removed.")


async def test_a_link_that_is_swapped_in_for_a_sub_folder_starts_no_command(bench, lab):
    root = Path(tempfile.mkdtemp(dir=lab.folder))
    (root / "sub").symlink_to("/etc")
    mounts = (MountSpec("data/sub", False, str(root), "sub"),)
    ending, output = await bench.finish("echo ran", mounts=mounts)
    assert (ending.cause, b"ran" in output) == (Cause.START_FAILED, False)
