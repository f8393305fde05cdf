import asyncio
import itertools
import socket as sockets
from contextlib import asynccontextmanager

import pytest
from tornado import httpserver, netutil, web
from websockets.asyncio.client import connect

from aliquot.server.conversation import Conversation

pytestmark = pytest.mark.anyio


@asynccontextmanager
async def client_of(talk):
    class Handler(Conversation):
        def open(self):
            self.converse(talk(self))

    server = httpserver.HTTPServer(web.Application([("/", Handler)]))
    server.add_sockets(listening := netutil.bind_sockets(0, "127.0.0.1"))
    url = f"ws://127.0.0.1:{listening[0].getsockname()[1]}/"
    try:
        async with connect(url, proxy=None, close_timeout=0) as client:
            yield client
    finally:
        server.stop()


async def test_messages_of_every_kind_and_size_arrive_in_order_before_the_close():
    messages = ["a", "é" * 200, b"\0", "b", "c" * 70_000, *map(str, range(20_000)), b"", "", "z"]

    async def talk(socket):
        for each in (*messages, {"end": True}):
            await socket.send(each)

    async with client_of(talk) as client:
        assert [each async for each in client] == [*messages, '{"end": true}']
        assert client.close_code == 1000


async def test_a_short_text_leaves_although_nothing_follows_it():
    async def talk(socket):
        await socket.send("one")
        await socket.send(await socket.receive())

    async with client_of(talk) as client:
        assert await client.recv() == "one"
        await client.send("two")
        assert await client.recv() == "two"


async def test_short_texts_do_not_pile_up_for_a_client_that_does_not_read():
    sent = 0

    async def talk(socket):
        nonlocal sent
        for number in itertools.count(1):
            await socket.send("x" * 1000)
            sent = number

    async with client_of(talk):
        while True:
            before = sent
            for _ in range(100):
                await asyncio.sleep(0)
            assert sent < 100_000  # The kernel's buffers hold a few thousand.
            if sent == before > 0:
                break


async def test_the_close_waits_for_a_slow_reader_to_take_the_last_text():
    talked = asyncio.get_running_loop().create_future()

    async def talk(socket):
        await socket.receive()
        line = socket.ws_connection
        line.stream.socket.setsockopt(sockets.SOL_SOCKET, sockets.SO_SNDBUF, 1)
        await socket.send("x" * 60_000)
        talked.set_result(line)

    async with client_of(talk) as client:
        client.transport.pause_reading()
        await client.send("go")
        line = await talked
        for _ in range(10):
            await asyncio.sleep(0)
        assert (line.stream.writing(), line.is_closing()) == (True, False)
        client.transport.resume_reading()
        assert [len(each) async for each in client] == [60_000]
        assert client.close_code == 1000
