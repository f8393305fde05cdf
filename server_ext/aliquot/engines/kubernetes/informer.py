"""Following all objects of one kind: a list, and then watches that resume where they broke off."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import aclosing
from typing import Generic, TypeVar
from urllib.parse import urlencode

from aliquot.engines.kubernetes.api import Api, Json, Refused
from aliquot.engines.protocol import EngineError

log = logging.getLogger("aliquot")

T = TypeVar("T")

_PAGE = 500
_PAUSES = 0.2, 5.0
_EXPIRED = 410
_TOO_NEW = "Too large resource version"
"""As after a cluster's store was restored from a backup."""


class Informer(Generic[T]):
    def __init__(
        self,
        api: Api,
        kind: str,
        digest: Callable[[Json], T],
        on_change: Callable[[T | None, T | None], None],
    ) -> None:
        """`on_change` gets what an object was and what it is. Only digests are kept."""
        self._api, self._path = api, f"/api/v1/{kind}?"
        self._digest, self._on_change = digest, on_change
        self.items: dict[str, T] = {}
        """By uid."""
        self.problem: str | None = None
        """Why `items` may be out of date."""
        self.has_listed = False

    async def run(self, on_news: Callable[[], None]) -> None:
        """`on_news` is called after each list, and when `problem` may have changed."""
        version, pause = None, _PAUSES[0]
        while True:
            try:
                if version is None:
                    version = await self._list()
                elif self.problem:  # A quiet watch would not show that the server is back.
                    await self._api.request("GET", f"{self._path}limit=1")
                self.problem = None
                on_news()
                async with aclosing(self._api.watch(self._path, version)) as events:
                    async for kind, found in events:
                        version, pause = found["metadata"]["resourceVersion"], _PAUSES[0]
                        if kind != "BOOKMARK":
                            self._apply(kind, found)
            except EngineError as error:
                is_expired = isinstance(error, Refused) and error.http_status == _EXPIRED
                if is_expired or _TOO_NEW in error.message:
                    version = None
                else:
                    self.problem, pause = error.message, min(2 * pause, _PAUSES[1])
                    on_news()
            except Exception as error:
                log.exception("Following %s failed.", self._path)
                self.problem, version, pause = f"Following it failed: {error!r}.", None, _PAUSES[1]
                on_news()
            await asyncio.sleep(pause)

    async def _list(self) -> str:
        found: dict[str, T] = {}
        token = ""
        while True:
            query = urlencode({"limit": _PAGE, "continue": token})
            page = await self._api.request("GET", self._path + query)
            found |= {each["metadata"]["uid"]: self._digest(each) for each in page["items"]}
            if not (token := page["metadata"].get("continue")):
                break
        before, self.items, self.has_listed = self.items, found, True
        for uid in [*before.keys() - found.keys(), *found]:
            if before.get(uid) != found.get(uid):
                self._on_change(before.get(uid), found.get(uid))
        return str(page["metadata"]["resourceVersion"])

    def _apply(self, kind: str, found: Json) -> None:
        uid, now = found["metadata"]["uid"], self._digest(found)
        before = self.items.get(uid)
        if kind == "DELETED":
            self.items.pop(uid, None)
            self._on_change(now, None)
        elif before != now:
            self.items[uid] = now
            self._on_change(before, now)
