"""A member's shell, in one of Jupyter's own terminals."""

import sys
from collections.abc import Callable
from contextlib import aclosing
from typing import Any

from tornado import web

from aliquot.client.api import Api
from aliquot.client.connection import Connection
from aliquot.model.errors import Conflict, Forbidden, NotFound, quoted
from aliquot.model.fields import Name
from aliquot.model.states import State
from aliquot.model.validation import Input, validated_json
from aliquot.server.forwarding import authorize
from aliquot.server.sidebar import ClientHandler

_SHELL = """
printf '\\033]0;%s\\007' "$1"
export TERM=xterm-256color
command -v "$SHELL" >/dev/null && exec "$SHELL"
command -v bash >/dev/null && exec bash
exec sh
"""
# A terminal's tab closes when its command ends, and an error would go with it.
_WAIT_IF_IT_FAILS = '"$@" || { printf "\\nPress Enter to close."; read -r _; }'


class _Wanted(Input):
    id: Name
    member: Name | None = None


class TerminalsHandler(ClientHandler):
    @web.authenticated
    async def post(self) -> None:
        wanted = validated_json(_Wanted, self.body)
        await authorize(self, "execute", "terminals")
        if (terminals := self.settings.get("terminal_manager")) is None:
            raise Conflict("This Jupyter server has its terminals turned off. Use `aliquot ssh`.")
        async with aclosing(Api(self.connect())) as api:
            session = await api.session(wanted.id)
        if session.outline:
            raise Forbidden(f"`{session.name}` belongs to {session.owner}.")
        if session.state is not State.RUNNING:
            raise Conflict(f"{session.name} is {session.state}, not running.")
        if (member := wanted.member or session.requested.hosts[0]) not in session.requested.hosts:
            raise NotFound(f"{session.name} has no member {quoted(member)}.")
        title = f"{session.name} · {member}"
        inside = ["exec", "--member", member, session.id, "--", "sh", "-c", _SHELL, "sh", title]
        command = ["sh", "-c", _WAIT_IF_IT_FAILS, "sh", sys.executable, "-P", "-m", "aliquot"]
        await self.finish({"name": terminals.create(shell_command=command + inside)["name"]})


def terminal_rules(base_url: str, connect: Callable[[], Connection]) -> list[Any]:
    return [(f"{base_url}aliquot/jupyter/terminals", TerminalsHandler, {"connect": connect})]
