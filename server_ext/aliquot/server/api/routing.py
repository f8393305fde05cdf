"""How a route is declared. The handlers and the OpenAPI document are both made from these."""

import inspect
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, TypeVar

from aliquot.control.access import Access, Principal
from aliquot.control.controller import Controller
from aliquot.db.records import SessionRecord
from aliquot.model.validation import Input
from aliquot.model.views import SessionView
from aliquot.server.conversation import Conversation
from aliquot.server.host import Host

Method = Literal["GET", "POST", "WEBSOCKET"]
Talk = Callable[[Conversation], Awaitable[None]]
"""What a WebSocket route returns, once it has found no reason to refuse the handshake."""

FunctionT = TypeVar("FunctionT", bound=Callable[..., Awaitable[Any]])


@dataclass(frozen=True)
class Download:
    """An answer that is sent as it is read. If that fails, the connection is broken off."""

    pieces: AsyncGenerator[bytes, None]
    headers: Mapping[str, str]


class PlainText(Download):
    def __init__(self, pieces: AsyncGenerator[bytes, None]) -> None:
        super().__init__(pieces, {"Content-Type": "text/plain; charset=utf-8"})


@dataclass(frozen=True)
class Call:
    controller: Controller
    host: Host
    principal: Principal
    once_answered: list[Callable[[], object]] = field(default_factory=list)

    def view(self, record: SessionRecord) -> SessionView:
        return self.controller.bulletin.session(self.principal, record)


@dataclass(frozen=True)
class Route:
    """The function's parameters say what it takes, by name: `call`, `query`, `body` or the raw
    `content`, and the path's parts. Of those, `id` becomes a `session`; and `vfolder`, or `trashed`
    for one in the trash, becomes a `vfolder`; `app` and `service` become their records. It is
    called only if `access` allows."""

    method: Method
    path: str
    function: Callable[..., Awaitable[Any]]
    access: Access
    status: int
    is_audited: bool
    """Users, projects and keys are not, here: each change to them writes its own entry."""

    @property
    def pattern(self) -> str:
        return re.sub(r"\\\{(\w+)\\\}", r"(?P<\1>[^/]+)", re.escape(self.path))

    def takes(self, parameter: Literal["body", "query"]) -> type[Input] | None:
        return self._annotations.get(parameter)

    @property
    def takes_content(self) -> bool:
        return "content" in self._annotations

    @property
    def returns(self) -> Any:
        return self._annotations["return"]

    @cached_property
    def _annotations(self) -> dict[str, Any]:
        return inspect.get_annotations(self.function)


ROUTES: list[Route] = []


def route(
    method: Method, path: str, access: Access, status: int = 200, *, audited: bool = False
) -> Callable[[FunctionT], FunctionT]:
    def register(function: FunctionT) -> FunctionT:
        code = 101 if method == "WEBSOCKET" else status
        ROUTES.append(Route(method, path, function, access, code, audited))
        return function

    return register
