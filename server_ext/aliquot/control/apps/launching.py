"""A template's processes, inside a member.

They are started in the background by the member's own `sh`, so they outlast this controller and
end with the member. They are known by a variable that they all inherit, never by a process id.
"""

import asyncio
import random
import shlex
from collections.abc import Mapping
from contextlib import aclosing, suppress

from aliquot.control.members import Members
from aliquot.db.records import SessionRecord
from aliquot.db.web_records import AppRecord
from aliquot.model.apps import AppTemplate, filled
from aliquot.model.errors import Conflict
from aliquot.model.requests import ExecRequest

# Between the ports that engines hand out and Linux's ephemeral ones.
_PORTS = range(29_000, 32_000)
_POLL = 0.25
_LOOK_EVERY = 8
_LAST_WORDS = 1500
_NOT_FOUND = 127

_LOG = '"$ALIQUOT_RESULT.$app.log"'
_ITS_PROCESSES = 'grep -ls "ALIQUOT_APP=$app" /proc/[0-9]*/environ'
_STOP = f"""
signal() {{
  found=$({_ITS_PROCESSES})
  for file in $found; do file=${{file#/proc/}}; kill "-$1" "${{file%/*}}" 2>/dev/null; done
  [ -n "$found" ]
}}
signal TERM
for _ in 1 2 3 4 5 6 7 8 9 10; do signal 0 || exit 0; sleep 1; done
signal KILL
"""


def any_port() -> int:
    return random.choice(_PORTS)


class Launcher:
    def __init__(self, members: Members, session: SessionRecord, app: AppRecord) -> None:
        self._members, self._session, self._app = members, session, app

    async def is_alive(self) -> bool:
        return bool((await self._run(_ITS_PROCESSES))[1])

    async def start(self, template: AppTemplate, values: Mapping[str, str]) -> None:
        command = [filled(part, dict(values)) for part in template.command]
        variables = {name: filled(text, dict(values)) for name, text in template.env.items()}
        exports = (shlex.quote(f"{name}={value}") for name, value in variables.items())
        code, said = await self._run(
            f"command -v {shlex.quote(command[0])} >/dev/null || exit {_NOT_FOUND}\n"
            f'(export "ALIQUOT_APP=$app" {" ".join(exports)}; exec {shlex.join(command)}) '
            f"</dev/null >{_LOG} 2>&1 &"
        )
        if code == _NOT_FOUND and not said:
            where = "image" if self._session.spec.image else "environment"
            raise Conflict(
                f"{self._session.spec.name} has no `{command[0]}`. Install it in its {where}.",
                code="app-missing",
            )
        if code:
            raise Conflict(f"An app is started by the member's `sh`, which failed: {said}")

    async def until_it_listens(self, title: str, port: int, patience: float) -> None:
        try:
            async with asyncio.timeout(patience):
                while not await self._listens_soon(port):
                    if not await self.is_alive():
                        raise await self._failure(f"{title} ended before it answered.")
        except TimeoutError:
            await self.stop()
            raise await self._failure(f"{title} did not answer within {patience:g} s.") from None

    async def stop(self) -> None:
        await self._run(_STOP)

    async def _listens_soon(self, port: int) -> bool:
        for _ in range(_LOOK_EVERY):
            with suppress(Conflict):
                (await self._members.connect(self._session, port, self._app.member))[1].close()
                return True
            await asyncio.sleep(_POLL)
        return False

    async def _failure(self, what: str) -> Conflict:
        _, said = await self._run(f"tail -c {_LAST_WORDS} {_LOG}")
        return Conflict(f"{what} It said:\n{said}" if said else what, code="app-failed")

    async def _run(self, script: str) -> tuple[int, str]:
        """The script goes to standard input, since other accounts can see a command line."""
        request = ExecRequest(command=("sh",), member=self._app.member)
        shell = await self._members.exec(self._session, request)
        try:
            await shell.write(f"app={self._app.id}\n{script}\n".encode())
            await shell.write(b"")
            async with aclosing(shell.output()) as pieces:
                said = b"".join([piece.data async for piece in pieces])
            return await shell.wait(), said.decode(errors="replace").strip()
        finally:
            await shell.close()
