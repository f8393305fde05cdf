"""Passing a request on to the least busy of a service's replicas."""

import asyncio
import random
import re
from collections.abc import AsyncIterator, Collection
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace

from aliquot.control.services.keeper import Keeper
from aliquot.control.services.replica import Replica
from aliquot.control.services.rollout import Standing
from aliquot.control.web.upstream import BrokenOff, Unreached
from aliquot.model import http
from aliquot.model.errors import Unavailable

_WAIT_FOR_A_REPLICA = 30
_MOST_SENDINGS = 2
"""A request that kills its replica should not kill them all."""
_CALLERS_OWN = {"authorization", "cookie", "origin", "referer"}
# The address may be on Jupyter's origin, where a page could act as whoever looks at it.
_NEVER_A_PAGE = [
    ("Content-Security-Policy", "sandbox; default-src 'none'"),
    ("X-Content-Type-Options", "nosniff"),
]
_FOR_AN_ORIGIN = {"set-cookie", "clear-site-data", "strict-transport-security", "alt-svc"}
_ITS_OWN_ROOT = re.compile(r"http://localhost(:\d+)?/|/(?!/)")


class NoReplica(Unavailable):
    code = "no-replica"


@asynccontextmanager
async def ask(keeper: Keeper, user: str, asked: http.Asked) -> AsyncIterator[http.Answer]:
    passed = http.without_proxies_own(http.without(asked.headers, _CALLERS_OWN))
    headers = [*passed, ("Aliquot-User", user)]
    deadline, sendings = asyncio.get_running_loop().time() + _WAIT_FOR_A_REPLICA, 0
    failed: list[Replica] = []
    while True:
        replica = await _choose(keeper, failed, deadline)
        async with AsyncExitStack() as held:
            held.enter_context(replica.answering())
            try:
                sending = replica.upstream.ask(asked.with_headers(headers))
                answer = await held.enter_async_context(sending)
            except (Unreached, BrokenOff) as error:
                replica.doubt()
                failed.append(replica)
                sendings += isinstance(error, BrokenOff)
                may_resend = replica.spec.resend and (not asked.body or asked.body.can_repeat)
                if sendings >= (_MOST_SENDINGS if may_resend else 1):
                    raise BrokenOff(f"The replica {replica.id} failed. {error.message}") from None
                continue
            shown = _for_the_caller(answer.headers, asked.target)
            yield replace(answer, headers=[*shown, *_NEVER_A_PAGE, ("Aliquot-Replica", replica.id)])
            return


def _for_the_caller(headers: http.Headers, target: str) -> http.Headers:
    """A redirect is made relative, since only the caller knows what comes before the address."""
    root = "../" * (target.partition("?")[0].count("/") - 1) or "./"
    kept = []
    for name, value in http.without(headers, _FOR_AN_ORIGIN):
        if name.lower() == "location" and (found := _ITS_OWN_ROOT.match(value)):
            kept.append((name, root + value[found.end() :]))
        elif not name.lower().startswith("aliquot-"):
            kept.append((name, value))
    return kept


async def _choose(keeper: Keeper, failed: Collection[Replica], deadline: float) -> Replica:
    """One that has failed this request gets it again only after passing a check."""
    while True:
        changed, service = keeper.changed, keeper.service
        ready = [each for each in keeper.replicas.values() if each.standing is Standing.READY]
        if candidates := [each for each in ready if not (each in failed and each.failures)]:
            return min(candidates, key=lambda it: (bool(it.failures), it.requests, random.random()))
        if not (service and service.replicas):
            raise NoReplica("The service is stopped. `aliquot service scale` starts it.")
        try:
            async with asyncio.timeout_at(deadline):
                await changed.wait()
        except TimeoutError:
            raise NoReplica(
                f"No replica of {service.name} has been ready for {_WAIT_FOR_A_REPLICA} s. "
                f"`aliquot service show {service.full_name}` says why."
            ) from None
