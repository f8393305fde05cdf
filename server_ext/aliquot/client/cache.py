"""`client.cache`, for asyncio and for ordinary code: the nodes' caches of vfolders."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Literal

from aliquot.client.background_loop import run
from aliquot.client.connection import Connection
from aliquot.client.vfolders.api import ask, route_of
from aliquot.model.cache_requests import CachePart, EvictRequest, WarmRequest
from aliquot.model.cache_views import CachedView, CacheView
from aliquot.model.errors import Conflict, InvalidInput
from aliquot.model.validation import validated
from aliquot.model.vfolders import parse_mount

Tier = Literal["memory", "ssd", "disk"]
Progress = Callable[[list[CachedView]], object]

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 0.5


class AsyncCache:
    """`data` is a vfolder, or `NAME/sub`. Without `nodes`, each method is for all of them."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def show(self) -> CacheView:
        return CacheView.model_validate((await ask(self._connection, "GET", "cache")).json())

    async def warm(
        self,
        data: str,
        nodes: Sequence[str] = (),
        *,
        tier: Tier | None = None,
        pin: bool = False,
        wait: bool = True,
    ) -> list[CachedView]:
        """It goes on without the caller, and through a restart of the controller."""
        reply = await self._post("warm", WarmRequest, data, nodes, tier=tier, pin=pin)
        begun = [CachedView.model_validate(each) for each in reply]
        return await self.until_warm(begun) if wait else begun

    async def until_warm(
        self, begun: Sequence[CachedView], progress: Progress | None = None
    ) -> list[CachedView]:
        """Raises `Conflict` if it has failed, or was stopped, on any node."""
        ours, now, pause = set(map(_key, begun)), list(begun), _FIRST_PAUSE
        while any(each.state == "warming" for each in now):
            if progress:
                progress(now)
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
            now = [
                e
                for e in (await self.show()).entries
                if _key(e) in ours and e.state not in ("outdated", "lazy")
            ]
        failed = [f"On {each.node}: {each.problem}" for each in now if each.problem]
        if failed or ours != {_key(each) for each in now if each.state == "warm"}:
            raise Conflict(" ".join(failed[:3]) or "It was evicted before it was warm everywhere.")
        return now

    async def unpin(self, data: str, nodes: Sequence[str] = ()) -> None:
        await self._post("unpin", CachePart, data, nodes)

    async def evict(self, data: str, nodes: Sequence[str] = (), *, unpin: bool = False) -> None:
        """It stops warm-ups too. What is in use, or pinned, stays, and `Conflict` says so."""
        await self._post("evict", EvictRequest, data, nodes, unpin=unpin)

    async def _post(
        self, action: str, model: type[CachePart], data: str, nodes: Sequence[str], **more: object
    ) -> list[object]:
        try:
            reference, path, _ = parse_mount(data)
        except ValueError as error:
            raise InvalidInput(str(error)) from None
        named = [nodes] if isinstance(nodes, str) else list(nodes)
        request = validated(model, {"path": path, "nodes": named, **more})
        reply = await ask(self._connection, "POST", route_of(reference, action), request)
        return list(reply.json()) if reply.content else []


def _key(entry: CachedView) -> tuple[str, str, str]:
    return entry.vfolder, entry.path, entry.node


class Cache:
    """The same as `AsyncCache`."""

    def __init__(self, of_this_process: Callable[[], AsyncCache]) -> None:
        self._async = of_this_process

    def show(self) -> CacheView:
        return run(self._async().show())

    def warm(
        self,
        data: str,
        nodes: Sequence[str] = (),
        *,
        tier: Tier | None = None,
        pin: bool = False,
        wait: bool = True,
    ) -> list[CachedView]:
        return run(self._async().warm(data, nodes, tier=tier, pin=pin, wait=wait))

    def until_warm(
        self, begun: Sequence[CachedView], progress: Progress | None = None
    ) -> list[CachedView]:
        return run(self._async().until_warm(begun, progress))

    def unpin(self, data: str, nodes: Sequence[str] = ()) -> None:
        run(self._async().unpin(data, nodes))

    def evict(self, data: str, nodes: Sequence[str] = (), *, unpin: bool = False) -> None:
        run(self._async().evict(data, nodes, unpin=unpin))
