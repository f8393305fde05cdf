"""The Python API for asyncio."""

import asyncio
import codecs
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping, Sequence
from contextlib import aclosing
from functools import partial
from io import BytesIO
from pathlib import Path, PurePath
from typing import Any, Self, Unpack

from aliquot.client import output, results
from aliquot.client.api import Api
from aliquot.client.apps import AsyncApps
from aliquot.client.cache import AsyncCache
from aliquot.client.connection import Connection
from aliquot.client.destination import find_destination
from aliquot.client.following import Follower, Line, as_lines
from aliquot.client.mlflow import AsyncMlflow
from aliquot.client.options import (
    Arguments,
    CallOptions,
    NodeOptions,
    SessionOptions,
    SizeOptions,
    SubmitOptions,
    array_request,
    session_request,
    size_request,
)
from aliquot.client.services import AsyncServices
from aliquot.client.team_api import TeamApi
from aliquot.client.vfolders.managing import AsyncVfolders
from aliquot.client.working_copy import WorkingCopy
from aliquot.model.errors import InvalidInput, NotFound, WaitTimeout
from aliquot.model.files import NO_RESULT
from aliquot.model.frames import Stream
from aliquot.model.node_views import NodeTelemetry, NodeView
from aliquot.model.requests import NodeRequest
from aliquot.model.states import State
from aliquot.model.team_views import UsageRow
from aliquot.model.validation import validated
from aliquot.model.vfolder_views import SyncView
from aliquot.model.views import Event, HistoryEntry, Info, Preview, SessionView


class SessionFields:
    """The fields that both kinds of session handle show."""

    _info: SessionView

    @property
    def info(self) -> SessionView:
        """Everything about the session, as `aliquot show --json` prints it."""
        return self._info

    @property
    def id(self) -> str:
        return self._info.id

    @property
    def name(self) -> str:
        return self._info.name

    @property
    def state(self) -> State:
        return self.info.state

    @property
    def reason(self) -> str | None:
        return self.info.reason

    @property
    def message(self) -> str | None:
        return self.info.message

    @property
    def exit_code(self) -> int | None:
        return self.info.exit_code

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id} {self.name!r} {self._info.state}>"


class AsyncSession(SessionFields):
    """A session. Its fields are as of the last `refresh`, `wait`, `stop` or `follow`."""

    def __init__(self, api: Api, info: SessionView) -> None:
        self._api = api
        self._info = info

    async def refresh(self) -> Self:
        self._info = await self._api.session(self.id)
        return self

    async def wait(self, timeout: float | None = None) -> Self:
        """Wait for the session to end, however it does. Raises `WaitTimeout` if it does not."""
        try:
            async with asyncio.timeout(timeout):
                self._info = await self._api.wait(self.id, lambda view: view.state.ended)
        except TimeoutError:
            await self.refresh()
            if not self.state.ended:
                message = f"{self.name} ({self.id}) is still {self.state} after {timeout:g} s."
                raise WaitTimeout(f"{message} {self.message or ''}".strip()) from None
        return self

    async def stop(self, wait: bool = True) -> Self:
        """Stop the session in any state, and by default wait until its grant is free."""
        self._info = await self._api.stop(self.id)
        return await self.wait() if wait and not self.state.ended else self

    async def keep(self) -> Self:
        """Count a kernel as used just now, so that it is not stopped for being idle."""
        self._info = await self._api.keep(self.id)
        return self

    async def logs(
        self, attempt: int | None = None, member: str | None = None, *, tail: int | None = None
    ) -> str:
        """An attempt's output so far, with both streams in order. The default is the latest."""
        return "".join([text async for text in self._text(attempt, member, False, tail)])

    def follow_logs(
        self, attempt: int | None = None, member: str | None = None
    ) -> AsyncGenerator[str, None]:
        """The same as it is written, from the beginning until the attempt ends."""
        return self._text(attempt, member, follow=True)

    def follow(self) -> AsyncGenerator[Line, None]:
        """Its output, and why it waits, through every attempt. Its `grace` counts from the end."""
        follower = Follower(self._api, self._info, set(), partial(setattr, self, "_info"))
        return as_lines(follower.everything(hold=True))

    async def result_file(self, member: str | None = None) -> bytes | None:
        """What a member has left at `ALIQUOT_RESULT`, however the session ended."""
        try:
            return await self._api.result(self.id, member)
        except NotFound as error:
            if error.code != NO_RESULT:
                raise
        return None

    async def result(self, timeout: float | None = None) -> Any:
        """Wait, and give the first rank's value; or raise what any rank raised first."""
        return (await self.results(timeout))[0]

    async def results(
        self, timeout: float | None = None, *, return_exceptions: bool = False
    ) -> list[Any]:
        """The same for every rank. With `return_exceptions`, a failed rank's place has its own."""
        await self.wait(timeout)
        files = await results.fetch(self._api, self._info)
        return await asyncio.to_thread(results.values, self._info, files, return_exceptions)

    async def history(self) -> list[HistoryEntry]:
        return await self._api.history(self.id)

    async def download(self, folder: str | PurePath = ".") -> list[Path]:
        """Fetch its outputs, and return the files. One that is newer here is not overwritten."""
        copy = WorkingCopy(self._api, await self._api.session(self.id), Path(folder))
        return (await copy.fetch()).files

    async def sync(self, *, discard: bool = False) -> SyncView:
        """Write its copies of vfolders back now, and fetch what others have written."""
        return await self._api.sync(self.id, discard)

    async def _text(
        self, attempt: int | None, member: str | None, follow: bool, tail: int | None = None
    ) -> AsyncGenerator[str, None]:
        attempt = attempt or (await self._api.session(self.id)).attempt
        decoders = {stream: codecs.getincrementaldecoder("utf-8")("replace") for stream in Stream}
        pieces = output.of_attempt(
            self._api, self._info, attempt, member=member, tail=tail, follow=follow
        )
        async with aclosing(pieces):
            async for piece in pieces:
                yield decoders[piece.stream].decode(piece.data)


class AsyncClient:
    """Uses `url` and `token`, else the variables, the saved login, or the local controller."""

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        ca_file: str | PurePath | None = None,
        patience: float = 0,
    ) -> None:
        self._api = Api(Connection(find_destination(url, token, ca_file, patience)))
        self._mlflow = AsyncMlflow(self._api)

    @property
    def url(self) -> str:
        return self._api.connection.url

    @property
    def vfolders(self) -> AsyncVfolders:
        return AsyncVfolders(self._api.connection)

    @property
    def cache(self) -> AsyncCache:
        return AsyncCache(self._api.connection)

    @property
    def apps(self) -> AsyncApps:
        return AsyncApps(self._api.connection)

    @property
    def services(self) -> AsyncServices:
        return AsyncServices(self._api)

    @property
    def mlflow(self) -> AsyncMlflow:
        return self._mlflow

    async def submit(self, command: Arguments, **options: Unpack[SubmitOptions]) -> AsyncSession:
        """Queue a command. Raises `InvalidInput` at once if it could never run."""
        content = options.pop("input", None)
        request = session_request(command, options)
        if content is not None:
            if not isinstance(content, bytes):
                raise InvalidInput("input: must be bytes, the content of a file.")
            request = request.model_copy(update={"input": await self._api.upload(BytesIO(content))})
        return AsyncSession(self._api, await self._api.submit(request))

    async def submit_array(
        self,
        command: Arguments,
        array: Iterable[int] | str,
        array_limit: int | None = None,
        **options: Unpack[SessionOptions],
    ) -> list[AsyncSession]:
        """Queue a session for each index. `{array_index}` in the command stands for it."""
        request = array_request(command, {**options, "array": array, "array_limit": array_limit})
        return [AsyncSession(self._api, view) for view in await self._api.submit_array(request)]

    async def call(
        self,
        function: Callable[..., object],
        /,
        *arguments: object,
        kwargs: Mapping[str, object] | None = None,
        **options: Unpack[CallOptions],
    ) -> AsyncSession:
        """Queue a function, to run on each rank. The session's `result` gives its value."""
        from aliquot.client import calls

        for name in sorted(options.keys() - CallOptions.__optional_keys__):
            raise InvalidInput(
                f"{name} is not an option of a session. If it is the function's, write "
                f"kwargs={{{name!r}: ...}}."
            )
        per_member = options.pop("ranks_per_member", None)
        parcel = await asyncio.to_thread(
            calls.of_function, function, arguments, kwargs or {}, per_member
        )
        named = {**options, "name": options.get("name") or calls.name_of(function)}
        return AsyncSession(self._api, await parcel.submit(self._api, named))

    async def submit_notebook(
        self,
        path: str | PurePath,
        parameters: Mapping[str, object] | None = None,
        output: str | PurePath | None = None,
        **options: Unpack[SessionOptions],
    ) -> AsyncSession:
        """Queue a notebook. `output` names the executed copy; `{id}` there is the session's."""
        from aliquot.client.notebooks import NotebookJob

        job = await asyncio.to_thread(NotebookJob, Path(path), parameters or {}, output, options)
        request = await job.attach(self._api, session_request(job.command, job.options))
        return AsyncSession(self._api, await self._api.submit(request, workdir=job.folder))

    async def preview(self, **options: Unpack[SizeOptions]) -> Preview:
        """Whether a session of this size would start now, and if not, why."""
        return await self._api.preview(size_request(options))

    async def session(self, reference: str) -> AsyncSession:
        """Find a session by its id, a unique prefix of that, or its name."""
        return AsyncSession(self._api, await self._api.session(reference))

    async def submitted(self, idempotency_key: str) -> AsyncSession | None:
        """The session that you have submitted with this key, if any; of an array, the first."""
        views = idempotency_key and await self._api.sessions(idempotency_key=idempotency_key)
        return AsyncSession(self._api, views[0]) if views else None

    async def sessions(
        self, all: bool = False, limit: int | None = None, *, everyone: bool = False
    ) -> list[AsyncSession]:
        """Your unfinished sessions, oldest first; with `all`, also the last `limit` ended ones."""
        views = await self._api.sessions(all=all, everyone=everyone, limit=limit)
        return [AsyncSession(self._api, view) for view in views]

    async def info(self) -> Info:
        """The controller's version, and who you are to it."""
        return await self._api.info()

    async def nodes(self) -> list[NodeView]:
        return await self._api.nodes()

    async def add_node(self, address: str, **options: Unpack[NodeOptions]) -> NodeView:
        """Check a machine's SSH and Docker, and run containers there from now on."""
        return await self._api.add_node(validated(NodeRequest, {"address": address, **options}))

    async def remove_node(self, node: str) -> None:
        await self._api.remove_node(node)

    async def drain(self, node: str, reason: str | None = None) -> NodeView:
        """Give a node no new sessions. Those that it has go on."""
        return await self._api.drain(node, reason)

    async def resume(self, node: str) -> NodeView:
        return await self._api.resume(node)

    async def telemetry(self) -> list[NodeTelemetry]:
        """What the devices and the running members use now."""
        return await self._api.telemetry()

    async def usage(
        self,
        *,
        since: str | None = None,
        until: str | None = None,
        by: Sequence[str] | None = None,
        user: str | None = None,
        project: str | None = None,
    ) -> list[UsageRow]:
        """What was granted, used and spent. Months are written like 2027-03."""
        team = TeamApi(self._api.connection)
        return await team.usage(by, since=since, until=until, user=user, project=project)

    def events(self, after: int | None = None) -> AsyncGenerator[Event, None]:
        """A snapshot and then every change; or, given an event's id, every change since."""
        return self._api.events(after=after)

    async def close(self) -> None:
        await self.mlflow.close()
        await self._api.connection.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_exception: object) -> None:
        await self.close()
