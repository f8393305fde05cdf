"""Reading what a server has said before it reset the connection.

One that refuses an upload answers at once, and hangs up on the rest. An asyncio stream then raises
the reset, and drops the answer that it or the kernel already has.
"""

import asyncio
from contextlib import suppress
from typing import cast

_CHUNK = 1 << 16


class LastWords(asyncio.Protocol):
    """Goes between a transport and its stream, to which a reset is then an end like any other."""

    def __init__(self, transport: asyncio.WriteTransport) -> None:
        self._socket = transport.get_extra_info("socket")
        self._stream = cast(asyncio.Protocol, transport.get_protocol())
        self.reset: Exception | None = None
        transport.set_protocol(self)

    def data_received(self, data: bytes) -> None:
        self._stream.data_received(data)

    def eof_received(self) -> bool | None:
        return self._stream.eof_received()

    def pause_writing(self) -> None:
        self._stream.pause_writing()

    def resume_writing(self) -> None:
        self._stream.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self.reset = exc
        if exc:
            with suppress(OSError), self._socket.dup() as socket:
                while data := socket.recv(_CHUNK):
                    self._stream.data_received(data)
        self._stream.connection_lost(None)
