import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aliquot.programs.line import Line
from tests.support.machines import seeded


async def _connect(notebook, member):
    """Returns what is on its way to each."""
    readers, flying = (asyncio.StreamReader(), asyncio.StreamReader()), (bytearray(), bytearray())

    def writer(side, line):
        return lambda data: (flying[side].extend if line.is_connected else readers[side].feed_data)(
            data
        )

    await asyncio.gather(
        notebook.call(readers[0].readexactly, writer(1, notebook)),
        member.answer(readers[1].readexactly, writer(0, member)),
    )
    return flying


@seeded
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["send", "deliver", "break"]), st.integers(0, 1), st.integers(1, 90)
        )
    )
)
def test_every_message_arrives_once_and_in_order_whenever_connections_break(steps):
    async def play():
        lines, sent, received = (Line("key"), Line("key")), ([], []), ([], [])
        flying = await _connect(*lines)
        for step, side, size in [*steps, ("deliver", 0, 10**6), ("deliver", 1, 10**6)]:
            if step == "send":
                sent[side].append(({"number": len(sent[side])}, bytes(size)))
                lines[side].send(*sent[side][-1])
            elif step == "deliver":
                data, flying[side][:size] = bytes(flying[side][:size]), b""
                received[side].extend(lines[side].feed(data))
            else:
                for line in lines:
                    line.hang_up()
                flying = await _connect(*lines)
        assert received == sent[::-1]

    asyncio.run(play())


@pytest.mark.anyio
async def test_neither_side_talks_to_one_without_the_key():
    async def zeros(count):
        return bytes(count)

    for greet in (Line.call, Line.answer):
        line, written = Line("key"), []
        line.send({"code": "private"})
        with pytest.raises(ConnectionRefusedError):
            await greet(line, zeros, written.append)
        assert b"private" not in b"".join(written)
