import asyncio
import socket

import pytest

from aliquot.engines.containers.channels import Closed, Line
from aliquot.engines.protocol import Disconnected
from aliquot.model.quantities import MiB

pytestmark = pytest.mark.anyio


@pytest.fixture
async def line():
    """To a peer that answers `flood` without end, counting what it sends, and echoes all else."""

    async def answer(channel):
        request = await channel.receive()
        while request == b"flood" and not channel.ending.done():
            await channel.send(bytes(MiB))
            ours.flooded += 1
        await channel.send(request)

    ends = [await asyncio.open_connection(sock=each) for each in socket.socketpair()]
    ours, theirs = (Line(r.readexactly, w.write, answer, n) for n, (r, w) in enumerate(ends, 1))
    ours.flooded, ours.cut = 0, ends[1][1].transport.abort
    running = asyncio.gather(ours.run(), theirs.run())
    yield ours
    for _, writer in ends:
        writer.transport.abort()
    await running


async def echo(line, data):
    with line.open() as channel:
        await channel.send(data)
        return await channel.receive()


async def test_a_reader_that_stalls_holds_back_its_own_sender_and_nobody_else(line):
    stalled = line.open()
    await stalled.send(b"flood")
    assert [await echo(line, b"%d" % n) for n in range(50)] == [b"%d" % n for n in range(50)]
    assert line.flooded == 4
    assert sum([len(await stalled.receive()) for _ in range(20)]) == 20 * MiB


async def test_what_was_sent_before_the_end_arrives_and_then_the_end_does(line):
    channel = line.open()
    await channel.send(b"last words")
    await channel.ending
    assert await channel.receive() == b"last words"
    with pytest.raises(Closed):
        await channel.receive()


async def test_a_break_reaches_whoever_waits_and_whoever_comes_later(line):
    channel = line.open()
    line.cut()
    with pytest.raises(Disconnected):
        await channel.receive()
    with pytest.raises(Disconnected):
        line.open()


async def test_after_a_break_an_answer_can_clean_up_and_one_that_hangs_is_left():
    stream, begun, cleaned, stuck = asyncio.StreamReader(), asyncio.Queue(), [], asyncio.Event()

    async def answer(channel):
        request = await channel.receive()
        try:
            begun.put_nowait(request)
            await asyncio.Future()
        finally:
            await (stuck.wait() if request == b"hang" else asyncio.sleep(0))
            cleaned.append(request)

    ours, theirs = Line(None, stream.feed_data, None, 1), Line(stream.readexactly, len, answer, 2)
    running = asyncio.create_task(theirs.run())
    for request in (b"hang", b"tidy"):
        await ours.open().send(request)
        await begun.get()
    stream.feed_eof()
    await running
    await theirs.settle(patience=0.1)
    assert cleaned == [b"tidy"]
    stuck.set()
    await theirs.settle(patience=60)
    assert cleaned == [b"tidy", b"hang"]
