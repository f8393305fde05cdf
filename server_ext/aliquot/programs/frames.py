"""Messages as bytes: two lengths, a header in JSON, and a body."""

from __future__ import annotations

import json
import struct
from collections.abc import Iterator, Mapping
from typing import Any

Header = dict[str, Any]

OUTCOMES = b"\0aliquot outcomes 1\n"
"""Begins a result that has a frame for each rank, and is not a command's own JSON."""

_LENGTHS = struct.Struct(">IQ")


def frame(header: Mapping[str, object], body: bytes = b"") -> bytes:
    text = json.dumps(header).encode()
    return b"".join([_LENGTHS.pack(len(text), len(body)), text, body])


class Reader:
    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[tuple[Header, bytes]]:
        """Yields the messages that are now whole."""
        self._buffer += data
        while len(self._buffer) >= _LENGTHS.size:
            header_size, body_size = _LENGTHS.unpack_from(self._buffer)
            middle = _LENGTHS.size + header_size
            if len(self._buffer) < (end := middle + body_size):
                return
            with memoryview(self._buffer) as view:
                header, body = bytes(view[_LENGTHS.size : middle]), bytes(view[middle:end])
            del self._buffer[:end]
            yield json.loads(header), body
