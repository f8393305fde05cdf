"""One connection to a node, as each engine of containers offers it."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any

from aliquot.engines.containers.posts import Posts
from aliquot.engines.containers.remote import Helper
from aliquot.engines.protocol import Ending, MemberRef, Usage


class Contact(ABC):
    name: str
    helpers: Posts[Any]

    @property
    def helper(self) -> Helper:
        """The one to ask about the node itself."""
        helper: Helper = self.helpers.own.helper
        return helper

    @property
    def ended(self) -> "asyncio.Task[None]":
        ended: asyncio.Task[None] = self.helpers.own.ended
        return ended

    async def keeper_of(self, ref: MemberRef) -> Helper:
        """The one that has the member's files."""
        helper: Helper = (await self.helpers.of(ref)).helper
        return helper

    async def helper_of(self, ref: MemberRef) -> Helper:
        """The one that reaches its supervisor."""
        return await self.keeper_of(ref)

    async def usages_out_of_sight(self, account: str | None) -> Mapping[MemberRef, Usage]:
        """Of the members that the account's helper cannot measure."""
        return {}

    @property
    @abstractmethod
    def state_path(self) -> str:
        """What a mount calls the state folder of the node's own helper."""

    @abstractmethod
    def visitor(self, ref: MemberRef, version: str) -> AbstractAsyncContextManager[Helper]:
        """One of the member's account, for one task, that sees that folder of the cache too."""

    @abstractmethod
    async def kill(self, ref: MemberRef) -> None: ...

    @abstractmethod
    async def remove(self, ref: MemberRef) -> None:
        """Its containers, if it has any. Returns when they are gone."""

    @abstractmethod
    async def explain(self, ref: MemberRef, lost: Ending) -> Ending:
        """What has ended it, where its supervisor does not know."""
