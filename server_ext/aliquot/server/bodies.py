"""Taking a request's content up to a limit, and sending an answer's as it is read."""

from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import Any

from tornado import web
from tornado.iostream import StreamClosedError

from aliquot.model.errors import AliquotError, TooLarge
from aliquot.model.quantities import format_size
from aliquot.model.requests import MAX_REQUEST_BYTES
from aliquot.server.replies import JsonErrors

# A client sees our answer only once it has finished sending, so read on for a while.
_DISCARDED_BYTES = 64 * MAX_REQUEST_BYTES
_NEVER_A_PAGE = {
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": "sandbox; default-src 'none'",
    "Cache-Control": "no-store",
}
_SLICE = 1 << 18


@web.stream_request_body
class BoundedBody(JsonErrors):
    """Never holds more of a request than the limit."""

    body_limit = MAX_REQUEST_BYTES
    _received = 0
    _body: bytearray | None = None

    def write_error(self, status_code: int, **kwargs: Any) -> None:
        # Tornado hangs up, unannounced, on a request that is answered before it was read.
        self.set_header("Connection", "close")
        super().write_error(status_code, **kwargs)

    def refuse_huge_body(self) -> None:
        declared = self.request.headers.get("Content-Length", "")
        if declared.isdecimal() and int(declared[:20]) > _DISCARDED_BYTES:
            raise self._too_large()

    def data_received(self, chunk: bytes) -> None:
        self._received += len(chunk)
        if self._received <= self.body_limit:
            self._body = self._body or bytearray()
            self._body += chunk

    @property
    def body(self) -> bytes:
        """It can be had once: a handler outlives its request, until the collector comes."""
        if self._received > self.body_limit:
            raise self._too_large()
        body, self._body = self._body, None
        return bytes(body or b"")

    async def send_all(
        self, pieces: AsyncGenerator[bytes, None], headers: Mapping[str, str]
    ) -> None:
        """As fast as the client reads. Once begun, only hanging up can say that it failed."""
        async with aclosing(pieces):
            piece = await anext(pieces, None)
            for name, value in {**headers, **_NEVER_A_PAGE}.items():
                self.set_header(name, value)
            try:
                while piece is not None:
                    for start in range(0, len(piece), _SLICE):  # Tornado copies what it is given.
                        self.write(piece[start : start + _SLICE])
                        await self.flush()
                    piece = await anext(pieces, None)
            except (AliquotError, StreamClosedError):
                self.detach().close()

    def _too_large(self) -> TooLarge:
        return TooLarge(
            f"The request is over {format_size(self.body_limit)}. Put long arguments and "
            "variables in a file, and send a file in pieces."
        )
