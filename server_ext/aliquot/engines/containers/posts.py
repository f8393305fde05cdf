"""A node's helpers: one for each account that has members there.

A member can put anything in its folder, links included, and its helper works in that folder. So the
helper runs as the member's account, and has only that account's state.
"""

import asyncio
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from aliquot.engines.containers.helper.service import Service
from aliquot.engines.containers.remote import Helper
from aliquot.engines.protocol import Disconnected, EngineError, MemberRef

_KEPT_UNUSED = 300


@dataclass
class Post:
    helper: Helper
    ended: "asyncio.Task[None]"
    parts: AsyncExitStack
    used_at: float = field(default_factory=time.monotonic, kw_only=True)


P = TypeVar("P", bound=Post)


def does_not_run(node: str, errors: bytearray) -> EngineError:
    said = errors.decode(errors="replace").strip()[-600:]
    return EngineError(f"Aliquot's helper does not run on {node}. {said}")


class Posts(ABC, Generic[P]):
    own: P
    """That of the controller's account. It also speaks for the node."""

    def __init__(self) -> None:
        self._posts: dict[str, P] = {}
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._is_closed = False
        self.accounts: set[str] = set()
        """The others that may have members."""

    @abstractmethod
    async def _open(self, account: str) -> P: ...

    @abstractmethod
    async def _dismantle(self, account: str, post: P) -> None: ...

    async def close(self) -> None:
        self._is_closed = True
        for post in [*self._posts.values(), *filter(None, [getattr(self, "own", None)])]:
            await post.parts.aclose()

    async def of(self, ref: MemberRef) -> P:
        post = await self.of_account(ref.account)
        post.used_at = time.monotonic()
        return post

    async def of_account(self, account: str | None) -> P:
        if account is None:
            return self.own
        async with self._locks[account]:
            if (post := self._posts.get(account)) and post.ended.done():
                await self._posts.pop(account).parts.aclose()
            if account not in self._posts:
                self._posts[account] = await self._open(account)
            if self._is_closed:
                await self._posts.pop(account).parts.aclose()
                raise Disconnected("The connection to the node broke.")
            return self._posts[account]

    async def retire_if_unused(self, account: str) -> None:
        async with self._locks[account]:
            post = self._posts.get(account)
            is_old = post and time.monotonic() - post.used_at > _KEPT_UNUSED
            if post and is_old and await post.helper.call(Service.is_vacant):
                await self._posts.pop(account).parts.aclose()
                await self._dismantle(account, post)
                self.accounts.discard(account)
