"""Making this installation's pods, waiting for them, and removing them.

Each look asks the API server. The watch only says when to look again, and what a pod was last.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress

from aliquot.engines.kubernetes import verdicts
from aliquot.engines.kubernetes.api import Api, Json, Refused
from aliquot.engines.protocol import Disconnected, EngineError
from aliquot.model.states import Reason

_LOOK_EVERY = 1
_REMOVAL_PATIENCE = 30
_REMEMBERED = 1000
_COMPLAINING = 120
"""A kubelet tries for ever to mount a volume or to make a sandbox. Less than `start_timeout`."""


class Pods:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._waiters: dict[str, set[asyncio.Event]] = defaultdict(set)
        self.last_seen: dict[str, Json] = {}
        """Of those that are gone, by name."""

    def notice(self, pod: Json, *, is_gone: bool) -> None:
        name = pod["metadata"]["name"]
        self.last_seen.pop(name, None)
        if is_gone:
            self.last_seen[name] = pod
        if len(self.last_seen) > _REMEMBERED:
            del self.last_seen[next(iter(self.last_seen))]
        for waiter in self._waiters.get(name, ()):
            waiter.set()

    async def looks_at(self, name: str) -> AsyncGenerator[Json | None, None]:
        self._waiters[name].add(changed := asyncio.Event())
        try:
            while True:
                changed.clear()
                yield await self._api.get("pods", name)
                with suppress(TimeoutError):
                    await asyncio.wait_for(changed.wait(), _LOOK_EVERY)
        finally:
            self._waiters[name].remove(changed)
            if not self._waiters[name]:
                del self._waiters[name]

    async def ensure(
        self,
        wanted: Json,
        progress: Callable[[str], None] = lambda _message: None,
        will_do: Callable[[Json], bool] = lambda _found: True,
        patience: float = _COMPLAINING,
    ) -> Json:
        """Return it once it runs. One of that name is used, unless it has ended or will not do."""
        name = wanted["metadata"]["name"]
        if not await create(self._api, "pods", wanted):
            found = await self._api.get("pods", name)
            if (
                not found
                or verdicts.has_ended(found)
                or verdicts.is_leaving(found)
                or not will_do(found)
            ):
                await self.remove(name)
                await create(self._api, "pods", wanted)
        return await self._until_running(name, progress, patience)

    async def _until_running(
        self, name: str, progress: Callable[[str], None], patience: float
    ) -> Json:
        events: list[Json] = []
        began = asked_at = time.monotonic()
        async with aclosing(self.looks_at(name)) as looks:
            while pod := await anext(looks):
                if verdicts.is_running(pod):
                    return pod
                if time.monotonic() - asked_at > _LOOK_EVERY:
                    about = f"involvedObject.uid={pod['metadata']['uid']}"
                    events, asked_at = await self._api.find("events", {}, about), time.monotonic()
                if error := verdicts.failure_to_start(pod, events):
                    raise error
                if message := verdicts.progress_of(pod, events):
                    progress(message)
                elif asked_at - began > patience and (
                    error := verdicts.complaint_about(pod, events)
                ):
                    raise error
        raise EngineError(verdicts.deleted(name), Reason.MEMBER_LOST)

    async def discard(self, name: str) -> None:
        """With no grace at all, the pod would vanish while its processes still ran."""
        await self._api.delete("pods", name, grace=1)

    async def remove(self, name: str) -> None:
        """Return when its kubelet has let go of it."""
        await self.discard(name)
        try:
            async with asyncio.timeout(_REMOVAL_PATIENCE), aclosing(self.looks_at(name)) as looks:
                while await anext(looks):
                    pass
        except TimeoutError:
            raise Disconnected(f"The kubelet has not removed the pod {name}.") from None


async def create(api: Api, kind: str, wanted: Json) -> Json | None:
    """None if there is one already."""
    try:
        return await api.create(kind, wanted)
    except Refused as error:
        raise EngineError(verdicts.refusal(error.message), Reason.ADMISSION_REFUSED) from None
