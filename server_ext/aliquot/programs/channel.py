"""One socket to a Jupyter kernel.

jupyter_client's own would do, but take longer for each message, and every cell pays that for
every rank.
"""

from __future__ import annotations

import asyncio
import hmac
import json
import sys
import uuid
from collections.abc import Callable
from datetime import datetime, timezone
from typing import Any

try:
    import zmq
    from jupyter_client.connect import write_connection_file
except ImportError:
    sys.exit(f"{sys.executable} has no ipykernel, which runs cells. Install it there.")

__all__ = ["Channel", "Message", "write_connection_file"]

Message = dict[str, Any]
Take = Callable[[str, "str | None", Message, list[bytes]], None]
"""Gets a message's type, its parent's id, its content and its buffers."""

_DELIMITER = b"<IDS|MSG>"
_READABLE = int(zmq.POLLIN)
_FAIR_SHARE = 20
"""So many messages, and then the other kernels get a turn."""


class Channel:
    def __init__(self, name: str, address: str, key: bytes, take: Take) -> None:
        self._key, self._take, self._loop = key, take, asyncio.get_running_loop()
        self._session, self._sent = uuid.uuid4().hex, 0
        context: Any = zmq.Context.instance()
        self._socket = context.socket(zmq.SUB if name == "iopub" else zmq.DEALER)
        self._socket.rcvhwm = 0  # With a limit, a flood would lose the end of a cell.
        self._socket.linger, self._socket.reconnect_ivl = 0, 20
        self._socket.connect(address)
        if name == "iopub":
            self._socket.subscribe(b"")
        self._loop.add_reader(self._socket.fileno(), self._read)
        self._loop.call_soon(self._read)

    def send(self, kind: str, content: Message, data: bytes = b"") -> str:
        """Returns the message's id."""
        self._sent += 1
        header = {
            "msg_id": f"{self._session}-{self._sent}",
            "msg_type": kind,
            "version": "5.3",
            "username": "",
        }
        header |= {"session": self._session, "date": datetime.now(timezone.utc).isoformat()}
        parts = [json.dumps(header).encode(), b"{}", b"{}", json.dumps(content).encode()]
        buffers = [data] if data else []
        self._socket.send_multipart([_DELIMITER, self._signature(parts), *parts, *buffers])
        self._loop.call_soon(self._read)  # Sending may have used up the descriptor's signal.
        return header["msg_id"]

    def _read(self) -> None:
        """The descriptor signals only a change, so this goes on until nothing is left."""
        for _ in range(_FAIR_SHARE):
            if not self._socket.get(zmq.EVENTS) & _READABLE:
                return
            received = self._socket.recv_multipart()
            signature, *parts = received[received.index(_DELIMITER) + 1 :]
            if hmac.compare_digest(signature, self._signature(parts[:4])):
                header, parent, content = (
                    json.loads(parts[n].decode(errors="replace")) for n in (0, 1, 3)
                )
                self._loop.call_soon(
                    self._take, header["msg_type"], parent.get("msg_id"), content, parts[4:]
                )
        self._loop.call_soon(self._read)

    def _signature(self, parts: list[bytes]) -> bytes:
        return hmac.digest(self._key, b"".join(parts), "sha256").hex().encode()
