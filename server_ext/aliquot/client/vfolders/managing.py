"""`client.vfolders`, for asyncio and for ordinary code. Their files are under `vfolder://`."""

import asyncio
import builtins
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import PurePath
from typing import Any, Literal, TypedDict, Unpack

from aliquot.client.background_loop import run
from aliquot.client.connection import Connection
from aliquot.client.options import given
from aliquot.client.vfolders.api import ask, route_of
from aliquot.model import vfolder_requests as requests
from aliquot.model.errors import AliquotError
from aliquot.model.validation import Input, validated
from aliquot.model.vfolder_views import VfolderView, VolumeView
from aliquot.model.vfolders import EVERYONE


class CloneOptions(TypedDict, total=False):
    project: str | None
    volume: str | None
    quota: int | str | None
    reuse_name: bool


class VfolderOptions(CloneOptions, total=False):
    source: str | PurePath | None
    options: Mapping[str, Any] | None
    writable: bool


class AsyncVfolders:
    """A vfolder is named by `OWNER+NAME`, or by a bare name that only it has."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def create(self, name: str, **options: Unpack[VfolderOptions]) -> VfolderView:
        """An empty one; or, with `source`, one that presents existing data and never deletes it."""
        return await self._post("vfolders", requests.VfolderRequest, name=name, **given(options))

    async def list(self, *, trash: bool = False, everyone: bool = False) -> list[VfolderView]:
        reply = await ask(self._connection, "GET", "vfolders", trash=trash, everyone=everyone)
        return [VfolderView.model_validate(each) for each in reply.json()]

    async def get(self, vfolder: str, *, measure: bool = False) -> VfolderView:
        """With `measure`, its files are counted afresh."""
        reply = await ask(self._connection, "GET", route_of(vfolder), measure=measure)
        return VfolderView.model_validate(reply.json())

    async def rename(self, vfolder: str, name: str, *, reuse_name: bool = False) -> VfolderView:
        """Its old name keeps working."""
        route = route_of(vfolder)
        return await self._post(route, requests.VfolderChange, name=name, reuse_name=reuse_name)

    async def set_quota(self, vfolder: str, quota: int | str | None) -> VfolderView:
        return await self._post(route_of(vfolder), requests.VfolderChange, quota=quota)

    async def share(
        self, vfolder: str, party: str, mode: Literal["ro", "rw"] | None = "ro"
    ) -> VfolderView:
        """With a user, a project, or `*` for everyone. A mode of None takes the share back."""
        route, named = route_of(vfolder, "shares"), None if party == EVERYONE else party
        return await self._post(route, requests.ShareRequest, party=named, mode=mode)

    async def clone(self, vfolder: str, name: str, **options: Unpack[CloneOptions]) -> VfolderView:
        route = route_of(vfolder, "clone")
        return await self._post(route, requests.CloneRequest, name=name, **given(options))

    async def move(self, vfolder: str, volume: str, *, force: bool = False) -> VfolderView:
        """To another volume. Its names and shares stay. Cancelling leaves it where it was."""
        route = route_of(vfolder, "relocate")
        try:
            return await self._post(route, requests.RelocateRequest, volume=volume, force=force)
        except asyncio.CancelledError:
            with suppress(AliquotError):
                await ask(self._connection, "POST", route_of(vfolder, "stay"))
            raise

    async def remove(self, vfolder: str) -> VfolderView:
        """Move it to the trash."""
        return await self._post(route_of(vfolder, "trash"), Input)

    async def restore(
        self, vfolder: str, name: str | None = None, *, reuse_name: bool = False
    ) -> VfolderView:
        route = route_of(vfolder, "restore", among="trash")
        return await self._post(route, requests.RestoreRequest, name=name, reuse_name=reuse_name)

    async def purge(self, vfolder: str) -> None:
        """Remove one from the trash, for good."""
        await ask(self._connection, "POST", route_of(vfolder, "purge", among="trash"))

    async def volumes(self) -> builtins.list[VolumeView]:
        reply = await ask(self._connection, "GET", "volumes")
        return [VolumeView.model_validate(each) for each in reply.json()]

    async def _post(self, route: str, model: type[Input], /, **fields: object) -> VfolderView:
        reply = await ask(self._connection, "POST", route, validated(model, fields))
        return VfolderView.model_validate(reply.json())


class Vfolders:
    """The same as `AsyncVfolders`."""

    def __init__(self, of_this_process: Callable[[], AsyncVfolders]) -> None:
        self._async = of_this_process

    def create(self, name: str, **options: Unpack[VfolderOptions]) -> VfolderView:
        return run(self._async().create(name, **options))

    def list(self, *, trash: bool = False, everyone: bool = False) -> list[VfolderView]:
        return run(self._async().list(trash=trash, everyone=everyone))

    def get(self, vfolder: str, *, measure: bool = False) -> VfolderView:
        return run(self._async().get(vfolder, measure=measure))

    def rename(self, vfolder: str, name: str, *, reuse_name: bool = False) -> VfolderView:
        return run(self._async().rename(vfolder, name, reuse_name=reuse_name))

    def set_quota(self, vfolder: str, quota: int | str | None) -> VfolderView:
        return run(self._async().set_quota(vfolder, quota))

    def share(
        self, vfolder: str, party: str, mode: Literal["ro", "rw"] | None = "ro"
    ) -> VfolderView:
        return run(self._async().share(vfolder, party, mode))

    def clone(self, vfolder: str, name: str, **options: Unpack[CloneOptions]) -> VfolderView:
        return run(self._async().clone(vfolder, name, **options))

    def move(self, vfolder: str, volume: str, *, force: bool = False) -> VfolderView:
        return run(self._async().move(vfolder, volume, force=force))

    def remove(self, vfolder: str) -> VfolderView:
        return run(self._async().remove(vfolder))

    def restore(
        self, vfolder: str, name: str | None = None, *, reuse_name: bool = False
    ) -> VfolderView:
        return run(self._async().restore(vfolder, name, reuse_name=reuse_name))

    def purge(self, vfolder: str) -> None:
        run(self._async().purge(vfolder))

    def volumes(self) -> builtins.list[VolumeView]:
        return run(self._async().volumes())
