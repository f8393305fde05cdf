"""Breaks at moments that a real Docker cannot be made to keep to."""

import asyncio
import threading
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest

from aliquot.engines.docker import daemon
from aliquot.engines.docker.containers import Volumes
from aliquot.engines.docker.daemon import Daemon, Refused
from aliquot.engines.docker.engine import DockerEngine
from aliquot.engines.docker.helpers import Helpers
from aliquot.engines.protocol import Disconnected, EngineError, MemberRef, MemberStatus
from aliquot.model.config import ControllerConfig, NodeConfig

pytestmark = pytest.mark.anyio


async def test_calls_that_wait_for_a_thread_when_the_connection_ends_can_be_repeated(
    monkeypatch, tmp_path
):
    has_ended = threading.Event()

    def unanswered(_api):
        has_ended.wait()
        raise ConnectionResetError

    monkeypatch.setattr(Daemon, "_introduce", AsyncMock())
    monkeypatch.setattr(daemon, "_THREADS", 1)
    async with Daemon.at("box", tmp_path) as docker:
        docker.api = Mock()
        calls = [asyncio.create_task(each(unanswered)) for each in (docker.do, docker.ask) * 2]
        await asyncio.sleep(0)
    has_ended.set()
    outcomes = await asyncio.gather(*calls, return_exceptions=True)
    assert list(map(type, outcomes)) == [Disconnected] * 4


async def test_a_node_that_cannot_list_its_members_hides_no_others(tmp_path):
    status = MemberStatus(MemberRef("s", 1, "main1", "sound"), 1, {})

    def node(name, call):
        post = SimpleNamespace(helper=SimpleNamespace(call=call))
        helpers = SimpleNamespace(accounts=(), of_account=AsyncMock(return_value=post))
        return SimpleNamespace(name=name, helpers=helpers, daemon=AsyncMock())

    nodes = [
        node("full", AsyncMock(side_effect=EngineError("No space left on device."))),
        node("sound", AsyncMock(return_value=[status])),
    ]
    engine = DockerEngine(SimpleNamespace(installation="us", state_folder=tmp_path))
    engine._nodes.answering = lambda: nodes
    assert await engine.members() == [status]


async def test_a_full_disk_is_not_taken_for_a_docker_without_gpus():
    docker = Mock(do=AsyncMock(side_effect=Refused("box", 500, "no space left on device")))
    docker.remove_container = AsyncMock()
    context = SimpleNamespace(installation="us", default_tiers=(), settings=ControllerConfig())
    helpers = Helpers("box", NodeConfig(), context, docker)
    with pytest.raises(EngineError, match="disk on box is full"):
        await helpers.begin(Volumes("state", "/state", "runtime"))
    assert helpers.without_gpus is None
