"""The line between a notebook and a member's ranks. It outlasts its connections.

Each side keeps what it has sent until the other acknowledges it, and sends the rest again over the
next connection. So a controller that moves loses no output, and runs no cell twice.

Other accounts can reach the member's port, or take it first. So a connection begins with both sides
proving that they have the session's key:

    notebook: a nonce
    member:   a nonce, and its proof of the notebook's
    notebook: its proof of the member's, and how many messages it has received
    member:   how many messages it has received
"""

from __future__ import annotations

import hmac
import os
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Mapping

from .frames import Header, Reader, frame

Read = Callable[[int], Awaitable[bytes]]
Write = Callable[[bytes], None]

_NONCE, _PROOF, _COUNT = 16, 32, 8
_ACKNOWLEDGE_AFTER = 1 << 18


class Line:
    def __init__(self, key: str) -> None:
        self._key = key.encode()
        self._kept: deque[bytes] = deque()
        self._acknowledged = self._received = self._bytes_unanswered = 0
        self._reader = Reader()
        self._write: Write | None = None

    @property
    def is_connected(self) -> bool:
        return self._write is not None

    async def call(self, read: Read, write: Write) -> None:
        """The notebook's side of the greeting."""
        write(nonce := os.urandom(_NONCE))
        theirs = await read(_NONCE)
        self._check(await read(_PROOF), b"member" + nonce + theirs)
        write(self._proof(b"notebook" + nonce + theirs) + self._received.to_bytes(_COUNT, "big"))
        self._resume(await read(_COUNT), write)

    async def answer(self, read: Read, write: Write) -> None:
        """The member's."""
        theirs, nonce = await read(_NONCE), os.urandom(_NONCE)
        write(nonce + self._proof(b"member" + theirs + nonce))
        self._check(await read(_PROOF), b"notebook" + theirs + nonce)
        count = await read(_COUNT)
        write(self._received.to_bytes(_COUNT, "big"))
        self._resume(count, write)

    def hang_up(self) -> None:
        self._write = None

    def send(self, header: Mapping[str, object], body: bytes = b"") -> None:
        self._kept.append(frame({**header, "received": self._received}, body))
        self._bytes_unanswered = 0
        if self._write:
            self._write(self._kept[-1])

    def feed(self, data: bytes) -> Iterator[tuple[Header, bytes]]:
        self._bytes_unanswered += len(data)
        for header, body in self._reader.feed(data):
            self._received += 1
            self._forget(header.pop("received"))
            if self._bytes_unanswered > _ACKNOWLEDGE_AFTER:
                self.send({})
            if header:
                yield header, body

    def _proof(self, text: bytes) -> bytes:
        return hmac.digest(self._key, text, "sha256")

    def _check(self, proof: bytes, text: bytes) -> None:
        if not hmac.compare_digest(proof, self._proof(text)):
            raise ConnectionRefusedError("The other side does not have the session's key.")

    def _resume(self, count: bytes, write: Write) -> None:
        received = int.from_bytes(count, "big")
        if not 0 <= received - self._acknowledged <= len(self._kept):
            raise ConnectionRefusedError("The member has been restarted since.")
        self._forget(received)
        self._reader, self._write = Reader(), write
        for each in self._kept:
            write(each)

    def _forget(self, count: int) -> None:
        while self._acknowledged < count and self._kept:
            self._kept.popleft()
            self._acknowledged += 1
