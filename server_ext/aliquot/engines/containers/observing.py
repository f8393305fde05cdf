"""Asking a node's helpers about its members. One account's helper must not hold up the others."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from aliquot.engines.containers.contact import Contact
from aliquot.engines.containers.helper.service import Service
from aliquot.engines.containers.reports import believable, is_a_name
from aliquot.engines.protocol import Cause, EngineError, MemberRef, MemberStatus, NodeStats, Usage

_AT_ONCE = 2
_PATIENCE = 10


async def stats(node: Contact, account: str | None, members: Sequence[MemberRef]) -> NodeStats:
    post, theirs = (
        await node.helpers.of_account(account),
        [m for m in members if m.account == account],
    )
    found: NodeStats = await post.helper.call(Service.stats, node.name, theirs)
    usages = {**found.members, **await node.usages_out_of_sight(account)}
    return replace(found, members={ref: usages[ref] for ref in theirs if ref in usages})


async def usages_of_another(
    node: Contact, account: str, members: Sequence[MemberRef]
) -> dict[MemberRef, Usage]:
    with suppress(EngineError, TimeoutError):
        async with asyncio.timeout(_PATIENCE):
            return dict((await stats(node, account, members)).members)
    return {}


async def members(node: Contact, account: str | None) -> list[MemberStatus]:
    found = await (await node.helpers.of_account(account)).helper.call(Service.members)
    named = (each for each in found if is_a_name(each.ref))
    return [believable(each, replace(each.ref, account=account)) for each in named]


async def members_of_another(node: Contact, account: str) -> list[MemberStatus]:
    with suppress(EngineError, TimeoutError):
        async with asyncio.timeout(_PATIENCE):
            if found := await members(node, account):
                return found
            await node.helpers.retire_if_unused(account)
    return []


async def kill_later(ref: MemberRef, node: Contact, seconds: float) -> None:
    await asyncio.sleep(seconds)
    with suppress(EngineError):
        await node.kill(ref)


async def watch(ref: MemberRef, node: Contact) -> MemberStatus:
    helper, began = await node.helper_of(ref), time.monotonic()
    status = await helper.call(Service.watch, ref)
    status = believable(status, ref, ended_just_now=time.monotonic() - began > _AT_ONCE)
    if not status.ending or status.ending.cause is not Cause.LOST:
        return status
    return replace(status, ending=await node.explain(ref, status.ending))
