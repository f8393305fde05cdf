import asyncio

import pytest

from aliquot.engines.kubernetes.engine import KubernetesEngine
from aliquot.engines.protocol import EngineContext
from aliquot.model.config import ClusterConfig, ControllerConfig
from tests.engines.conformance import TIERS, Bench, Conformance, greeter
from tests.testbeds.docker import IMAGE
from tests.testbeds.kubernetes import NAMESPACE

pytestmark = [pytest.mark.anyio, pytest.mark.full]


@pytest.fixture(scope="class")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="class")
async def connected(tmp_path_factory, kubectl, anyio_backend):
    folder, selector = tmp_path_factory.mktemp("engine"), {"kubernetes.io/hostname": "h1"}
    keys = {"kubeconfig": str(kubectl.kubeconfig), "namespace": NAMESPACE, "selector": selector}
    options = {"default_tiers": TIERS, "clusters": {"lab": ClusterConfig(**keys)}}
    with pytest.MonkeyPatch.context() as patch:
        for patience in ("_WAIT_FOR_KNOWN", "_WAIT_FOR_NEW"):  # These tests need the node at once.
            patch.setattr(f"aliquot.engines.containers.nodes.{patience}", 120)
        async with greeter() as url:

            def make_engine(installation):
                places = folder, folder / installation, url
                settings = ControllerConfig(stop_grace=1)
                return KubernetesEngine(
                    EngineContext(installation, {}, settings, *places, **options)
                )

            bench = await Bench(make_engine, "/tmp/my project", IMAGE).restart()
            bench.can_mount_lazily = False
            yield bench
            await bench.close()


@pytest.fixture
async def bench(connected, kubectl):
    yield connected
    await connected.clear()
    assert [
        each for each in await asyncio.to_thread(kubectl.leftovers) if "visitor" not in each
    ] == []


class TestConformance(Conformance):
    pass
