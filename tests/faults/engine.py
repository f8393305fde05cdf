"""An engine that keeps to the protocol and no more: it delays, fails, repeats and loses calls."""

import asyncio
from functools import partial

from aliquot.engines.protocol import (
    Capabilities,
    Cause,
    Disconnected,
    Ending,
    EngineError,
    MemberStatus,
    NodeLost,
    NodeStats,
    Prepared,
    Stamp,
    Taken,
    Usage,
)
from aliquot.model.conditions import Conditions
from aliquot.model.frames import Output, Stream

OUTPUT = "model.pt"


class FaultyEngine:
    capabilities = Capabilities(shares_controller_machine=False)

    def __init__(self, world, context):
        self._world, self._context, self._began = world, context, world.clock.elapsed
        self._changed, self._told, self._stopped_since = asyncio.Event(), {}, set()
        if context.nodes:
            world.on_change = self._notice

    def _notice(self, name):
        self._changed.set()
        self._changed = asyncio.Event()
        if (problem := self._problem(name)) != self._told.get(name):
            self._told[name] = problem
            self._context.notify(name, None)

    def _problem(self, name):
        if self._world.nodes[name].cut_off_since:
            return "It does not answer."
        return (
            "It is being cleared." if any(r.node == name for r in self._world.abandoned) else None
        )

    async def _reach(self, name):
        while since := self._world.nodes[name].cut_off_since:
            silence = self._world.clock.elapsed - max(since, self._began)
            if silence >= self._context.settings.node_grace:
                raise NodeLost(f"{name} is lost.")
            await asyncio.sleep(1)

    async def _call(self, name, effect):
        """The effect may come about though the caller is cancelled, or is killed."""
        world, node = self._world, self._world.nodes[name]
        await self._reach(name)
        if world.is_unlucky(0.05):
            raise asyncio.CancelledError  # As from a future that a library has cancelled.
        if world.is_unlucky(0.3):
            raise Disconnected("The request was lost.")
        delay = world.chance.choice([3, 25, 50]) if world.is_unlucky(0.2) else 0.01
        node.busy_until = max(node.busy_until, world.clock.elapsed + delay * world.chance.random())
        answer = asyncio.get_running_loop().create_future()

        def arrive():
            results = [effect() for _ in range(1 + world.is_unlucky())]
            answer.cancelled() or answer.set_result(results[-1])

        world.agenda.add(node.busy_until, arrive)
        result = await answer
        if world.is_unlucky(0.3):
            raise Disconnected("The answer was lost.")
        return result

    async def _insist(self, name, effect):
        """As real engines do, it mostly tries again by itself."""
        while True:
            try:
                return await self._call(name, effect)
            except Disconnected:
                if self._world.is_unlucky(2):
                    raise

    def _fail_now_and_then(self, error):
        if self._world.is_unlucky(0.3):
            raise error

    def _abandon(self, ref):
        self._world.abandoned[ref] = None
        self._stopped_since.discard(ref)
        self._world.changed(ref.node)
        return MemberStatus(ref, 0, {}, Ending(Cause.NODE_LOST, detail="It is lost."))

    async def probe(self):
        return {name: self._world.nodes[name].topology for name in self._context.nodes}

    async def close(self):
        pass

    async def check(self, program):
        pass

    def cache_of(self, node):
        raise EngineError("It has no cache.")

    async def prepare(self, members, ports):
        for ref in members:
            prepared = self._world.nodes[ref.node].prepared
            await self._insist(ref.node, partial(prepared.setdefault, ref))
        numbers = {name: number for number, name in enumerate(ports, 2000)}
        places = "/vfolders", "/input", "/result"
        return {ref: Prepared("::", numbers, "/", "url", ref.host, *places) for ref in members}

    async def ready(self, spec, progress):
        if spec.ref not in self._world.nodes[spec.ref.node].members:
            self._fail_now_and_then(EngineError("The image cannot be pulled."))
            self._fail_now_and_then(Taken("Someone else has the device."))
        for _ in range(self._world.chance.choice([0, 0, 0, 2])):
            progress("It is being pulled.")
            await asyncio.sleep(1)

    async def start(self, spec):
        return await self._insist(spec.ref.node, partial(self._world.start, spec))

    async def watch(self, ref):
        members = self._world.nodes[ref.node].members
        try:
            while True:
                changed = self._changed
                member = await self._insist(ref.node, partial(members.get, ref))
                if member is None:
                    return MemberStatus(ref, 0, {}, Ending(Cause.LOST, detail="It is not there."))
                if member.ending:
                    return member.status
                await changed.wait()
        except NodeLost:
            return MemberStatus(ref, 0, {}, Ending(Cause.NODE_LOST, detail="It is lost."))

    async def stop(self, ref, grace):
        try:
            await self._insist(ref.node, partial(self._world.stop, ref, grace))
        except NodeLost:
            return self._abandon(ref)
        status = await self.watch(ref) if ref in self._world.nodes[ref.node].members else None
        if status and status.ending.cause is Cause.NODE_LOST:
            return self._abandon(ref)
        self._stopped_since.add(ref)
        return status

    async def teardown(self, members):
        for ref in members:
            if ref in self._world.abandoned and ref not in self._stopped_since:
                continue
            try:
                await self._insist(ref.node, partial(self._world.tear_down, ref))
            except NodeLost:
                self._abandon(ref)
            else:
                self._world.abandoned.pop(ref, None)
                self._world.changed(ref.node)

    async def members(self):
        self._fail_now_and_then(EngineError("The members cannot be listed."))
        found = {}
        for name in self._context.nodes:
            if not (node := self._world.nodes[name]).cut_off_since:
                found |= {
                    r: MemberStatus(r, 0, {}) for r in self._world.abandoned if r.node == name
                }
                found |= {ref: member.status for ref, member in node.members.items()}
        await asyncio.sleep(self._world.chance.choice([0.01, 0.01, 3]))  # By then it is stale.
        return list(found.values())

    async def stats(self, node, members):
        if problem := self._problem(node):
            return NodeStats(Conditions(unreachable=problem))
        known = self._world.nodes[node].members
        running = [ref for ref in members if ref in known and not known[ref].ending]
        return NodeStats(members=dict.fromkeys(running, Usage()))

    async def logs(self, ref, **_options):
        await self._insist(ref.node, lambda: None)
        yield Output(Stream.STDOUT, b"last words", 10)

    async def changed_files(self, ref):
        try:
            member = await self._insist(
                ref.node, partial(self._world.nodes[ref.node].members.get, ref)
            )
        except NodeLost:
            self._abandon(ref)
            raise
        return {OUTPUT: Stamp(len(self._world.outputs[ref]), 10**18, 0o644)} if member else {}

    async def get_file(self, ref, path):
        yield await self._insist(ref.node, partial(self._world.outputs.get, ref))

    async def get_result(self, ref):
        await self._insist(ref.node, lambda: None)
        yield b""
