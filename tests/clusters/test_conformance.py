import asyncio
from functools import partial
from unittest.mock import patch

import pytest

from aliquot.engines.kubernetes.api import Api
from aliquot.engines.kubernetes.engine import KubernetesEngine
from aliquot.engines.protocol import EngineContext
from aliquot.engines.tasks import cancel_all
from aliquot.model.config import ClusterConfig, ControllerConfig
from tests.engines.conformance import TIERS, Bench, Conformance, greeter
from tests.support.clusters import ON_A_CLUSTER
from tests.testbeds.docker import IMAGE
from tests.testbeds.kubernetes import NAMESPACE

pytestmark = [pytest.mark.anyio, *ON_A_CLUSTER]


@pytest.fixture(scope="class")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="class")
async def connected(tmp_path_factory, kubectl, anyio_backend):
    folder, selector = tmp_path_factory.mktemp("engine"), {"kubernetes.io/hostname": "h1"}
    keys = {"kubeconfig": str(kubectl.kubeconfig), "namespace": NAMESPACE, "selector": selector}
    options = {"default_tiers": TIERS, "clusters": {"lab": ClusterConfig(**keys)}}
    with pytest.MonkeyPatch.context() as patches:
        for patience in ("_WAIT_FOR_KNOWN", "_WAIT_FOR_NEW"):  # These tests need the node at once.
            patches.setattr(f"aliquot.engines.containers.nodes.{patience}", 120)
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


async def torn_down_unanswered(bench):
    """Its member, and a function that lets the request for its pod arrive."""
    create, on_the_way = Api.create, asyncio.get_running_loop().create_future()

    async def create_late(api, kind, body):
        if kind != "pods" or body["metadata"]["labels"].get("aliquot/role") != "member":
            return await create(api, kind, body)
        on_the_way.set_result(partial(create, api, kind, body))
        return await asyncio.Future()

    with patch.object(Api, "create", create_late):
        spec = await bench.spec("true")
        starting = asyncio.create_task(bench.engine.start(spec))
        arrive = await on_the_way
    await cancel_all([starting])
    await bench.clear()
    return spec.ref, arrive


class TestConformance(Conformance):
    async def test_a_pod_that_appears_after_its_teardown_is_removed(self, bench, kubectl):
        ref, arrive = await torn_down_unanswered(bench)
        name = (await arrive())["metadata"]["name"]
        has_run = "jsonpath={.status.containerStatuses[0].containerID}"
        await asyncio.to_thread(kubectl.until, "get", "pod", name, "-o", has_run)
        await bench.engine.members()
        assert not [each for each in kubectl.leftovers() if ref.session in each]

    async def test_a_member_that_comes_again_is_not_taken_for_such_a_pod(self, bench):
        ref, _ = await torn_down_unanswered(bench)
        await bench.ready(ref=bench.new_ref(ref.session))
        await bench.engine.members()
        assert await bench.exec(ref, "echo alive") == (0, b"alive\n", b"")
