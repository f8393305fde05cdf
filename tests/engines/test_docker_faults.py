"""Breaks at moments that a real Docker cannot be made to keep to."""

import asyncio
import threading
from unittest.mock import AsyncMock, Mock

import pytest

from aliquot.engines.docker import daemon
from aliquot.engines.docker.daemon import Daemon
from aliquot.engines.protocol import Disconnected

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
