"""The Python API for ordinary code. It runs the asyncio one on a background thread."""

import os
import weakref
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path, PurePath
from typing import Any, Self, Unpack

from aliquot.client import results
from aliquot.client.apps import Apps
from aliquot.client.asynchronous import AsyncClient, AsyncSession, SessionFields
from aliquot.client.background_loop import iterate, run, schedule
from aliquot.client.cache import Cache
from aliquot.client.following import Line
from aliquot.client.mlflow import Mlflow
from aliquot.client.options import (
    Arguments,
    CallOptions,
    NodeOptions,
    SessionOptions,
    SizeOptions,
    SubmitOptions,
)
from aliquot.client.services import Services
from aliquot.client.vfolders.managing import Vfolders
from aliquot.model.node_views import NodeTelemetry, NodeView
from aliquot.model.team_views import UsageRow
from aliquot.model.vfolder_views import SyncView
from aliquot.model.views import Event, HistoryEntry, Info, Preview, SessionView


class Session(SessionFields):
    """A session. Until it has ended, reading a field asks the controller."""

    def __init__(self, client: "Client", info: SessionView) -> None:
        self._client = client
        self._info = info

    @property
    def _async(self) -> AsyncSession:
        return AsyncSession(self._client._async._api, self._info)

    @property
    def info(self) -> SessionView:
        return self._info if self._info.state.ended else self.refresh()._info

    def refresh(self) -> Self:
        self._info = run(self._async.refresh()).info
        return self

    def wait(self, timeout: float | None = None) -> Self:
        """Wait for the session to end, however it does. Raises `WaitTimeout` if it does not."""
        self._info = run(self._async.wait(timeout)).info
        return self

    def stop(self, wait: bool = True) -> Self:
        """Stop the session in any state, and by default wait until its grant is free."""
        self._info = run(self._async.stop(wait)).info
        return self

    def keep(self) -> Self:
        """Count a kernel as used just now, so that it is not stopped for being idle."""
        self._info = run(self._async.keep()).info
        return self

    def logs(
        self, attempt: int | None = None, member: str | None = None, *, tail: int | None = None
    ) -> str:
        """An attempt's output so far, with both streams in order. The default is the latest."""
        return run(self._async.logs(attempt, member, tail=tail))

    def follow_logs(
        self, attempt: int | None = None, member: str | None = None
    ) -> Generator[str, None, None]:
        """The same as it is written, from the beginning until the attempt ends."""
        yield from iterate(self._async.follow_logs(attempt, member))

    def follow(self) -> Generator[Line, None, None]:
        """Its output, and why it waits, through every attempt. Its `grace` counts from the end."""
        yield from iterate(self._async.follow())

    def download(self, folder: str | PurePath = ".") -> list[Path]:
        """Fetch its outputs, and return the files. One that is newer here is not overwritten."""
        return run(self._async.download(folder))

    def sync(self, *, discard: bool = False) -> SyncView:
        """Write its copies of vfolders back now, and fetch what others have written."""
        return run(self._async.sync(discard=discard))

    def result(self, timeout: float | None = None) -> Any:
        """Wait, and give the first rank's value; or raise what any rank raised first."""
        return self.results(timeout)[0]

    def results(
        self, timeout: float | None = None, *, return_exceptions: bool = False
    ) -> list[Any]:
        """The same for every rank. With `return_exceptions`, a failed rank's place has its own."""
        self.wait(timeout)
        files = run(results.fetch(self._async._api, self._info))
        return results.values(self._info, files, return_exceptions)

    def result_file(self, member: str | None = None) -> bytes | None:
        """What a member has left at `ALIQUOT_RESULT`, however the session ended."""
        return run(self._async.result_file(member))

    def history(self) -> list[HistoryEntry]:
        return run(self._async.history())


class Client:
    """Uses `url` and `token`, else the variables, the saved login, or the local controller."""

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        ca_file: str | PurePath | None = None,
        patience: float = 0,
    ) -> None:
        self._connect = partial(AsyncClient, url, token, ca_file=ca_file, patience=patience)
        self._by_process = {os.getpid(): self._connect()}
        weakref.finalize(self, _close_later, self._by_process).atexit = False

    @property
    def _async(self) -> AsyncClient:
        pid = os.getpid()  # A forked child must not use its parent's connections.
        if pid not in self._by_process:
            self._by_process[pid] = self._connect()
        return self._by_process[pid]

    @property
    def url(self) -> str:
        return self._async.url

    @property
    def vfolders(self) -> Vfolders:
        return Vfolders(lambda: self._async.vfolders)

    @property
    def cache(self) -> Cache:
        return Cache(lambda: self._async.cache)

    @property
    def apps(self) -> Apps:
        return Apps(lambda: self._async.apps)

    @property
    def services(self) -> Services:
        return Services(lambda: self._async.services)

    @property
    def mlflow(self) -> Mlflow:
        return Mlflow(lambda: self._async.mlflow)

    def submit(self, command: Arguments, **options: Unpack[SubmitOptions]) -> Session:
        """Queue a command. Raises `InvalidInput` at once if it could never run."""
        return Session(self, run(self._async.submit(command, **options)).info)

    def submit_array(
        self,
        command: Arguments,
        array: Iterable[int] | str,
        array_limit: int | None = None,
        **options: Unpack[SessionOptions],
    ) -> list[Session]:
        """Queue a session for each index. `{array_index}` in the command stands for it."""
        sessions = run(self._async.submit_array(command, array, array_limit, **options))
        return [Session(self, session.info) for session in sessions]

    def call(
        self,
        function: Callable[..., object],
        /,
        *arguments: object,
        kwargs: Mapping[str, object] | None = None,
        **options: Unpack[CallOptions],
    ) -> Session:
        """Queue a function, to run on each rank. The session's `result` gives its value."""
        work = self._async.call(function, *arguments, kwargs=kwargs, **options)
        return Session(self, run(work).info)

    def submit_notebook(
        self,
        path: str | PurePath,
        parameters: Mapping[str, object] | None = None,
        output: str | PurePath | None = None,
        **options: Unpack[SessionOptions],
    ) -> Session:
        """Queue a notebook. `output` names the executed copy; `{id}` there is the session's."""
        work = self._async.submit_notebook(path, parameters, output, **options)
        return Session(self, run(work).info)

    def preview(self, **options: Unpack[SizeOptions]) -> Preview:
        """Whether a session of this size would start now, and if not, why."""
        return run(self._async.preview(**options))

    def session(self, reference: str) -> Session:
        """Find a session by its id, a unique prefix of that, or its name."""
        return Session(self, run(self._async.session(reference)).info)

    def submitted(self, idempotency_key: str) -> Session | None:
        """The session that you have submitted with this key, if any; of an array, the first."""
        found = run(self._async.submitted(idempotency_key))
        return Session(self, found.info) if found else None

    def sessions(
        self, all: bool = False, limit: int | None = None, *, everyone: bool = False
    ) -> list[Session]:
        """Your unfinished sessions, oldest first; with `all`, also the last `limit` ended ones."""
        found = run(self._async.sessions(all, limit, everyone=everyone))
        return [Session(self, each.info) for each in found]

    def info(self) -> Info:
        """The controller's version, and who you are to it."""
        return run(self._async.info())

    def nodes(self) -> list[NodeView]:
        return run(self._async.nodes())

    def add_node(self, address: str, **options: Unpack[NodeOptions]) -> NodeView:
        """Check a machine's SSH and Docker, and run containers there from now on."""
        return run(self._async.add_node(address, **options))

    def remove_node(self, node: str) -> None:
        run(self._async.remove_node(node))

    def drain(self, node: str, reason: str | None = None) -> NodeView:
        """Give a node no new sessions. Those that it has go on."""
        return run(self._async.drain(node, reason))

    def resume(self, node: str) -> NodeView:
        return run(self._async.resume(node))

    def telemetry(self) -> list[NodeTelemetry]:
        """What the devices and the running members use now."""
        return run(self._async.telemetry())

    def usage(
        self,
        *,
        since: str | None = None,
        until: str | None = None,
        by: Sequence[str] | None = None,
        user: str | None = None,
        project: str | None = None,
    ) -> list[UsageRow]:
        """What was granted, used and spent. Months are written like 2027-03."""
        return run(self._async.usage(since=since, until=until, by=by, user=user, project=project))

    def events(self, after: int | None = None) -> Generator[Event, None, None]:
        """A snapshot and then every change; or, given an event's id, every change since."""
        yield from iterate(self._async.events(after))

    def close(self) -> None:
        run(self._async.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()


def _close_later(by_process: dict[int, AsyncClient]) -> None:
    if client := by_process.get(os.getpid()):
        schedule(client.close())
