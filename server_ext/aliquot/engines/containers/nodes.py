"""An engine's nodes, and which of them can take work."""

import asyncio
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Generic

from aliquot.engines.containers.link import C, Link
from aliquot.engines.containers.records import Records
from aliquot.engines.protocol import EngineContext, NodeLost
from aliquot.model.topology import Topology

_WAIT_FOR_KNOWN, _WAIT_FOR_NEW = 3, 15
"""At the controller's start. A node that takes longer joins when it answers."""


class Nodes(ABC, Generic[C]):
    def __init__(self, context: EngineContext, records: Records) -> None:
        self._context, self._records = context, records
        self._links: dict[str, Link[C]] = {}

    @abstractmethod
    async def probe(self) -> dict[str, Topology]: ...

    @abstractmethod
    def notify(self, name: str) -> None:
        """Tell the controller that something about it has changed."""

    async def _await_first_try(self, link: Link[C]) -> None:
        patience = _WAIT_FOR_KNOWN if self._records.topology(link.name) else _WAIT_FOR_NEW
        with suppress(TimeoutError):
            await asyncio.wait_for(link.first_try.wait(), patience)

    def __getitem__(self, name: str) -> Link[C]:
        if name not in self._links:
            raise NodeLost(f"{name} is no longer one of the nodes.")
        return self._links[name]

    def answering(self) -> list[C]:
        return [link.contact for link in self._links.values() if link.contact and not link.problem]

    def problem(self, name: str) -> str | None:
        link = self[name]
        if link.problem or link.contact is None:
            return str(link.problem)
        if any(ref.node == name for ref in self._records.abandoned):
            return "It is back, and what was given up on it is being removed."
        return None

    async def close(self) -> None:
        closing = [link.close() for link in self._links.values()]
        await asyncio.gather(*closing, return_exceptions=True)
