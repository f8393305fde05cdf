"""The engine protocol's contract. An engine's tests subclass this and supply a `bench` fixture.

Nothing here assumes that a member shares our files, processes or network: it sees a member only
through the protocol, and needs only `sh` and `python3` there.
"""

import asyncio
import tempfile
import uuid
from contextlib import aclosing, asynccontextmanager, suppress
from types import SimpleNamespace

import pytest

from aliquot.allocation.allocator import allocate
from aliquot.allocation.capacity import Free
from aliquot.engines.cache.protocol import Version
from aliquot.engines.content import no_content
from aliquot.engines.protocol import (
    CHANGED,
    COPY_MISSING,
    Cause,
    CopyRef,
    EngineError,
    MemberRef,
    MemberSpec,
    MountSpec,
    Program,
)
from aliquot.model.config import TierConfig
from aliquot.model.frames import Stream
from aliquot.model.quantities import MiB
from aliquot.model.requests import TerminalSize
from aliquot.model.resources import Resources
from aliquot.node import manifest
from aliquot.node.manifest import Item
from aliquot.storage.tree import Entry, Kind

IDLE = "echo ready; while :; do sleep 0.05; done"
TIERS = (TierConfig(tier="disk"),)
CACHED = [Item("d", "folder"), Item("d/x", "file", 6, 10**9, "1")]
ECHO_SERVER = """
import socket, sys
server = socket.create_server((sys.argv[1], int(sys.argv[2])))
print("ready", server.getsockname()[1], flush=True)
while True:
    with server.accept()[0] as peer:
        peer.sendall(peer.makefile("rb").read().upper())
"""


class Bench:
    """`make_engine(installation)` gives what a newly started controller would have."""

    def __init__(self, make_engine, workdir, image=None, installation=None):
        self._make_engine, self.workdir, self.image = make_engine, workdir, image
        self._engines = []
        self.installation = installation or uuid.uuid4().hex
        self._refs = []
        self.options, self.can_mount_lazily = {}, True

    async def restart(self):
        for engine in self._engines[-1:]:
            await engine.close()
        self.engine = self._make_engine(self.installation)
        self._engines.append(self.engine)
        self.node, self.topology = next(iter((await self.engine.probe()).items()))
        return self

    async def foreign_engine(self):
        self._engines.insert(0, self._make_engine(uuid.uuid4().hex))
        await self._engines[0].probe()
        return self._engines[0]

    def new_ref(self, session=None, host="main1"):
        session = session or uuid.uuid4().hex[:12]
        self._refs.append(MemberRef(session, 1, host, self.node))
        return self._refs[-1]

    async def spec(self, command, *, ref=None, size=None, program=None, **options):
        ref = ref or self.new_ref()
        self.prepared = (await self.engine.prepare([ref], ["web"]))[ref]
        command = ("sh", "-c", command) if isinstance(command, str) else tuple(command)
        grant = allocate(self.topology, Free.after(self.topology), size or Resources())
        program = Program(command, self.workdir, **{"image": self.image} | (program or {}))
        return MemberSpec(ref, program, grant, **self.options | options)

    async def start(self, command, **options):
        spec = await self.spec(command, **options)
        await self.engine.start(spec)
        return spec.ref

    async def ready(self, command=IDLE, **options):
        ref = await self.start(command, **options)
        await self.until_output(ref, b"ready")
        return ref

    async def finish(self, command, **options):
        ref = await self.start(command, **options)
        return (await self.engine.watch(ref)).ending, await self.output(ref)

    async def output(self, ref, **options):
        return b"".join([piece.data async for piece in self.engine.logs(ref, **options)])

    async def until_output(self, ref, wanted):
        seen = b""
        async with aclosing(self.engine.logs(ref, follow=True)) as pieces:
            async for piece in pieces:
                seen += piece.data
                if wanted in seen:
                    return seen
        raise AssertionError(f"the output ended with {seen!r}")

    async def exec(self, ref, script, data=b"", terminal=None):
        command = await self.engine.exec(ref, ["sh", "-c", script], terminal)
        try:
            if data:
                await command.write(data)
            if not terminal:
                await command.write(b"")
            output = dict.fromkeys(Stream, b"")
            async for piece in command.output():
                output[piece.stream] += piece.data
            return await command.wait(), output[Stream.STDOUT], output[Stream.STDERR]
        finally:
            await command.close()

    async def clear(self):
        while self._refs:
            await self.engine.stop(ref := self._refs.pop(0), 0)
            await self.engine.teardown([ref])

    async def close(self):
        await self.clear()
        for engine in {self._engines[0], self.engine}:
            await engine.close()


@asynccontextmanager
async def greeter():
    """The address of a controller that answers every connection with `hello`."""

    def greet(_reader, writer):
        writer.write(b"hello")
        writer.close()

    with tempfile.TemporaryDirectory() as short:
        async with await asyncio.start_unix_server(greet, f"{short}/s"):
            yield f"unix://{short}/s"


async def _chunks(*parts):
    for part in parts:
        yield part


class Conformance:
    pytestmark = pytest.mark.anyio

    async def test_a_command_gets_its_arguments_variables_and_folder_literally(self, bench):
        script = 'printf "%s|%s|%s" "$1" "$WORD" "$PWD"; exit 7'
        program = {"variables": {"WORD": "a $b\n'c'"}}
        ending, output = await bench.finish(["sh", "-c", script, "-", "* $(x); é"], program=program)
        assert (ending.cause, ending.exit_code) == (Cause.EXITED, 7)
        assert output.decode() == f"* $(x); é|a $b\n'c'|{bench.workdir}"

    async def test_a_missing_program_fails_with_its_name(self, bench):
        ending, _ = await bench.finish(["no-such-program"])
        assert (ending.cause, ending.exit_code) == (Cause.START_FAILED, 127)
        assert "no-such-program" in ending.detail

    async def test_start_runs_a_command_once_however_often_it_is_called(self, bench):
        spec = await bench.spec("echo once")
        await asyncio.gather(bench.engine.start(spec), bench.engine.start(spec))
        await bench.engine.watch(spec.ref)
        await bench.restart()
        assert (await bench.engine.start(spec)).ending.exit_code == 0
        assert await bench.output(spec.ref) == b"once\n"

    async def test_a_member_that_is_ready_runs_nothing_until_it_is_started(self, bench):
        spec = await bench.spec("echo begun")
        for _ in range(2):
            await (await bench.restart()).engine.ready(spec, print)
        assert (await bench.engine.members(), await bench.output(spec.ref)) == ([], b"")
        await bench.engine.start(spec)
        assert await bench.output(spec.ref, follow=True) == b"begun\n"

    async def test_prepare_repeats_itself_and_keeps_members_apart(self, bench):
        first = bench.new_ref()
        refs = [first, bench.new_ref(first.session, "sub1")]
        prepared = await bench.engine.prepare(refs, ["a", "b"])
        assert await (await bench.restart()).engine.prepare(refs, ["a", "b"]) == prepared
        assert all(len(set(each.ports.values())) == 2 for each in prepared.values())

    async def test_a_member_that_was_torn_down_unstarted_can_come_again(self, bench):
        ref = (await bench.spec(IDLE)).ref
        await bench.engine.teardown([ref])
        assert (await bench.finish("echo again", ref=ref))[1] == b"again\n"

    async def test_a_higher_run_replaces_the_processes_and_keeps_the_log(self, bench):
        ref = await bench.ready()
        ports = bench.prepared.ports
        await bench.start("echo second", ref=ref, run=2)
        status = await bench.engine.watch(ref)
        assert (status.run, status.ending.exit_code, bench.prepared.ports) == (2, 0, ports)
        assert await bench.output(ref) == b"ready\nsecond\n"

    async def test_a_later_controller_finds_members_running_or_with_their_exit_codes(self, bench):
        running, ending = await bench.ready(), await bench.start("exit 3")
        await bench.engine.watch(ending)
        await bench.restart()
        found = {status.ref: status.ending for status in await bench.engine.members()}
        assert found.keys() == {running, ending}
        assert (found[running], found[ending].exit_code) == (None, 3)
        assert (await bench.engine.stop(running, 5)).ending.cause is Cause.STOPPED

    async def test_another_installation_does_not_see_our_members(self, bench):
        await bench.ready()
        assert await (await bench.foreign_engine()).members() == []

    async def test_a_signal_reaches_the_command(self, bench):
        ref = await bench.ready(f"trap 'exit 42' INT; {IDLE}")
        await bench.engine.signal(ref, "SIGINT")
        assert (await bench.engine.watch(ref)).ending.exit_code == 42
        with pytest.raises(EngineError):
            await bench.engine.signal(ref, "SIGINT")

    async def test_stop_asks_first(self, bench):
        ref = await bench.ready(f"trap 'sleep 0.2; echo saved; exit 0' TERM; {IDLE}")
        status = await bench.engine.stop(ref, 60)
        assert (status.ending.cause, status.ending.exit_code) == (Cause.STOPPED, 0)
        assert b"saved" in await bench.output(ref)

    async def test_stop_forces_what_does_not_listen_and_can_be_repeated(self, bench):
        ref = await bench.ready(f"trap '' TERM; {IDLE}")
        status = await bench.engine.stop(ref, 0.2)
        assert status.ending.exit_code == 137
        assert await bench.engine.stop(ref, 0.2) == status

    async def test_stop_works_before_any_start(self, bench):
        assert await bench.engine.stop(bench.new_ref(), 1) is None
        assert await bench.engine.stop((await bench.spec(IDLE)).ref, 1) is None

    @pytest.mark.parametrize("delay", [0, 0.001, 0.005, 0.02, 0.1])
    async def test_stop_after_a_cancelled_start_leaves_nothing(self, bench, delay):
        spec = await bench.spec(IDLE)
        with suppress(TimeoutError):
            await asyncio.wait_for(bench.engine.start(spec), delay)
        status = await bench.engine.stop(spec.ref, 0)
        assert status is None or status.ending
        assert all(each.ending for each in await bench.engine.members())
        await bench.engine.teardown([spec.ref])
        assert await bench.engine.members() == []

    async def test_teardown_can_be_repeated_and_keeps_the_log_until_that_is_removed(self, bench):
        ref = await bench.start("echo kept")
        await bench.engine.watch(ref)
        for _ in range(2):
            await bench.engine.teardown([ref])
        assert await bench.engine.members() == []
        assert await bench.output(ref, follow=True) == b"kept\n"
        for _ in range(2):
            await bench.engine.remove_logs([ref])
        assert await bench.output(ref) == b""

    async def test_the_time_limit_holds_with_nobody_watching(self, bench):
        ref = await bench.start(IDLE, time_limit=0.3)
        status = await (await bench.restart()).engine.watch(ref)
        assert status.ending.cause is Cause.TIME_LIMIT
        assert status.limits["time"].enforced

    async def test_a_member_over_its_memory_is_ended_and_one_within_it_is_not(self, bench):
        size = Resources(memory=96 * MiB)
        hog = "python3 -c 'import time; x = b\"x\" * ({} << 20); time.sleep({})'; sleep {}"
        over, _ = await bench.finish(hog.format(300, 60, 60), size=size)
        within, _ = await bench.finish(hog.format(20, 0.6, 0), size=size)
        assert (over.cause, within.cause, within.exit_code) == (Cause.OOM, Cause.EXITED, 0)

    async def test_cpus_are_what_the_engine_says_it_enforces(self, bench):
        script = "import os; print(*sorted(os.sched_getaffinity(0)))"
        spec = await bench.spec(["python3", "-c", script], size=Resources(cpu=1000))
        grant = (await bench.engine.start(spec)).grant or spec.grant
        limit = (await bench.engine.watch(spec.ref)).limits["cpu"]
        seen = tuple(map(int, (await bench.output(spec.ref)).split()))
        assert limit.detail
        assert not limit.enforced or seen == grant.cpus

    async def test_logs_keep_streams_and_bytes_and_resume_from_a_cursor(self, bench):
        ref = await bench.ready(f"trap 'printf \"\\377late\" >&2; exit' USR1; {IDLE}")
        (first,) = [piece async for piece in bench.engine.logs(ref)]
        following = asyncio.ensure_future(bench.output(ref, after=first.cursor, follow=True))
        await bench.engine.signal(ref, "SIGUSR1")
        assert (await following).endswith(b"\xfflate")
        assert b"ready" not in await following
        *_, last = [piece async for piece in bench.engine.logs(ref)]
        assert (first.stream, last.stream) == (Stream.STDOUT, Stream.STDERR)

    async def test_tail_gives_about_the_end(self, bench):
        ref = await bench.start("seq 200000")
        await bench.engine.watch(ref)
        end = await bench.output(ref, tail=100)
        assert end.endswith(b"199999\n200000\n")
        assert len(end) < 200_000

    async def test_stats_cover_the_whole_member(self, bench):
        child = "import time; x = b'x' * (40 << 20); print('ready', flush=True); time.sleep(99)"
        ref, ended = await bench.ready(f'python3 -c "{child}" & wait'), await bench.start("true")
        await bench.engine.watch(ended)
        stats = await bench.engine.stats(bench.node, [ref, ended, bench.new_ref()])
        assert list(stats.members) == [ref]
        usage = stats.members[ref]
        assert usage.processes >= 2
        assert usage.memory > 40 * MiB

    async def test_exec_shares_the_members_surroundings(self, bench):
        ref = await bench.ready(program={"variables": {"WORD": "inside"}})
        script = 'cat; echo "$WORD $PWD" >&2; exit 5'
        expected = (5, b"\x00input", f"inside {bench.workdir}\n".encode())
        assert await bench.exec(ref, script, b"\x00input") == expected
        assert await bench.output(ref) == b"ready\n"

    async def test_exec_has_a_terminal_that_can_be_resized(self, bench):
        ref = await bench.ready()
        size = TerminalSize(rows=11, columns=22)
        script = 'stty size; read _; stty size > "$(tty)"'
        command = await bench.engine.exec(ref, ["sh", "-c", script], size)
        seen = b""
        async for piece in command.output():
            seen += piece.data
            if seen == b"11 22\r\n":
                await command.resize(TerminalSize(rows=33, columns=44))
                await command.write(b"\n")
        assert (await command.wait(), seen.split()) == (0, [b"11", b"22", b"33", b"44"])
        await command.close()

    async def test_exec_ends_with_the_member_and_is_refused_after_it(self, bench):
        ref = await bench.ready()
        command = await bench.engine.exec(ref, ["sh", "-c", IDLE])
        async with aclosing(command.output()) as pieces:
            await anext(pieces)
        await bench.engine.stop(ref, 1)
        assert await command.wait() != 0
        await command.close()
        with pytest.raises(EngineError):
            await bench.engine.exec(ref, ["true"])

    async def test_files_go_in_and_out_by_literal_paths(self, bench):
        ref = await bench.ready()
        await bench.engine.put_file(ref, "new/a[1] *.bin", _chunks(b"\x00one", b"two"))
        assert await bench.exec(ref, "cat 'new/a[1] *.bin' | tee copy") == (0, b"\x00onetwo", b"")
        assert (
            b"".join([part async for part in bench.engine.get_file(ref, "copy")]) == b"\x00onetwo"
        )
        with pytest.raises(EngineError, match="absent"):
            await anext(bench.engine.get_file(ref, "absent"))

    async def test_a_file_that_is_cut_short_replaces_nothing(self, bench):
        async def broken():
            yield b"half"
            raise RuntimeError("the sender went away")

        ref = await bench.ready(f"echo old > file; {IDLE}")
        with pytest.raises(RuntimeError):
            await bench.engine.put_file(ref, "file", broken())
        alone = 'for n in $(seq 600); do [ "$(ls -A)" = file ] && break; sleep 0.1; done; ls -A'
        assert await bench.exec(ref, f"{alone}; cat file") == (0, b"file\nold\n", b"")

    async def test_private_files_are_there_before_the_command(self, bench):
        ref = (await bench.spec("")).ref
        mode = 'import os; print("", oct(os.stat("key").st_mode)[-3:])'
        script = f"cd '{bench.prepared.files_folder}'; cat key; python3 -c '{mode}'"
        _, output = await bench.finish(script, ref=ref, files={"key": b"secret"})
        assert output == b"secret 600\n"

    async def test_an_input_goes_in_and_a_result_comes_out(self, bench, tmp_path):
        ref, content = (await bench.spec("")).ref, bytes(range(256)) * 10_000
        (tmp_path / "input").write_bytes(content)
        assert [part async for part in bench.engine.get_result(ref)] == []
        script = f"cat '{bench.prepared.input_file}' > '{bench.prepared.result_file}'"
        await bench.finish(script, ref=ref, input=tmp_path / "input")
        assert b"".join([part async for part in bench.engine.get_result(ref)]) == content

    async def test_a_stream_reaches_a_port_by_name_or_number_from_any_controller(self, bench):
        ref = (await bench.spec("")).ref
        address, number = bench.prepared.address, bench.prepared.ports["web"]
        await bench.ready(["python3", "-c", ECHO_SERVER, address, str(number)], ref=ref)
        await bench.restart()
        for port in ("web", number):
            reader, writer = await bench.engine.connect(ref, port)
            writer.write(b"ping" * 100_000)
            writer.write_eof()
            assert await reader.read() == b"PING" * 100_000
            writer.close()

    async def test_a_stream_never_reaches_another_member(self, bench):
        other = (await bench.spec("")).ref
        address, number = bench.prepared.address, bench.prepared.ports["web"]
        await bench.ready(["python3", "-c", ECHO_SERVER, address, str(number)], ref=other)
        ref = await bench.ready()
        for port in ("web", "unknown", number):
            with pytest.raises(EngineError):
                await bench.engine.connect(ref, port)

    async def test_a_member_connects_out_through_its_port_to_any_controller(self, bench):
        ref = (await bench.spec("")).ref
        script = """
import contextlib, socket, sys, time
peer = socket.create_connection(("127.0.0.1", int(sys.argv[1])))  # It is open from the start.
while True:
    with contextlib.suppress(OSError):
        peer.sendall(b"ping")
        print(peer.recv(4).decode(), flush=True)
        peer.recv(1)  # Until that controller has gone.
    while (peer := socket.socket()).connect_ex(("127.0.0.1", int(sys.argv[1]))):
        time.sleep(0.05)
"""
        command = ["python3", "-c", script, str(bench.prepared.ports["web"])]
        await bench.start(command, ref=ref, outward_ports=("web",))
        for answer in (b"one!", b"two!"):
            reader, writer = await bench.engine.accept(ref, "web")
            assert await reader.readexactly(4) == b"ping"
            writer.write(answer)
            await bench.until_output(ref, answer)
            await bench.restart()
            writer.close()
        with pytest.raises(EngineError, match="no port 'unknown'"):
            await bench.engine.accept(ref, "unknown")

    async def test_a_member_has_a_route_back_to_the_controller(self, bench):
        ref = (await bench.spec("")).ref
        script = """
import socket, sys, urllib.parse
url = urllib.parse.urlsplit(sys.argv[1])
peer = socket.socket(socket.AF_UNIX if url.scheme == "unix" else socket.AF_INET)
peer.connect(urllib.parse.unquote(url.path) if url.scheme == "unix" else (url.hostname, url.port))
print(peer.recv(5).decode())
"""
        _, output = await bench.finish(
            ["python3", "-c", script, bench.prepared.controller_url], ref=ref
        )
        assert output == b"hello\n"

    async def test_a_cached_version_is_mounted_and_fills_a_copy(self, bench):
        async def content():
            yield b"cached"

        cache, wanted = bench.engine.cache_of(bench.node), Version(uuid.uuid4().hex, "v", "d", 6, 1)
        version = (await cache.admit(wanted, manifest.pack(CACHED), ())).version
        await cache.fill(version.id, content())
        copy = CopyRef(ref := bench.new_ref(), 1, True)
        await bench.spec("", ref=ref)
        await bench.engine.copies.make(copy)
        (seeded,) = await bench.engine.copies.seed(copy, version.folder)
        assert (seeded.entry.path, seeded.original) == ("x", "1")
        script = f'cd "{bench.prepared.vfolders_folder}"; echo ! >> rw/x; cat ro/x rw/x'
        mounts = MountSpec("ro", True, version.root), MountSpec("rw", False, None)
        assert (await bench.finish(script, ref=ref, mounts=mounts))[1] == b"cachedcached!\n"
        await bench.engine.copies.discard(ref)

        cache = (await bench.restart()).engine.cache_of(bench.node)
        assert (await cache.admit(wanted, manifest.pack(CACHED), ())).missing == []
        await cache.remove([version.id])
        assert version.id not in [each.id for each in (await cache.survey()).versions]

    @pytest.mark.full
    async def test_a_lazy_mount_reads_through_the_controller_or_is_refused_clearly(self, bench):
        async def fetch(file, start, count):
            return file.path.encode().ljust(6, b".")[start : start + count]

        cache = bench.engine.cache_of(bench.node)
        wanted = Version(uuid.uuid4().hex, "v", "d", 6, 1, allowance=1)
        version = (await cache.admit(wanted, manifest.pack(CACHED), ())).version
        serving = asyncio.create_task(cache.serve(version.id, SimpleNamespace(fetch=fetch)))
        try:
            await bench.spec("", ref=(ref := bench.new_ref()))
            script = f'cd "{bench.prepared.vfolders_folder}/data"; ls; cat x'
            options = {"ref": ref, "mounts": (MountSpec("data", True, version.root, is_lazy=True),)}
            if not bench.can_mount_lazily:
                with pytest.raises(EngineError, match="vfolder://data/"):
                    await bench.start(script, **options)
            else:
                assert (await bench.finish(script, **options))[1] == b"x\nd/x..."
        finally:
            serving.cancel()
            await asyncio.wait([serving])
            await cache.remove([version.id])

    async def test_a_copy_is_mounted_and_outlasts_its_member(self, bench):
        copy = CopyRef(ref := bench.new_ref(), 0, True)
        await bench.engine.copies.make(copy)
        given = await bench.engine.copies.write(copy, Entry("d/x", Kind.FILE), None, no_content())
        await bench.spec("", ref=ref)
        script = f'cd "{bench.prepared.vfolders_folder}/data/sub" && echo new >> d/x && ln -s / out'
        await bench.finish(script, ref=ref, mounts=(MountSpec("data/sub", False, None),))
        with pytest.raises(EngineError, match="may still be running"):
            await bench.engine.copies.scan(copy, is_last=True)
        await bench.engine.teardown([ref])

        copies = (await bench.restart()).engine.copies
        assert {each.path for each in await copies.scan(copy, is_last=True)} == {"d", "d/x", "out"}
        with pytest.raises(EngineError) as error:
            await copies.write(copy, given, given.version, no_content())
        async with copies.open(copy, "d/x") as opened:
            assert (error.value.code, [p async for p in opened.content]) == (CHANGED, [b"new\n"])
        with pytest.raises(EngineError):
            async with copies.open(copy, "out/etc/passwd"):
                pass
        await copies.discard(ref)
        with pytest.raises(EngineError) as error:
            await copies.scan(copy, is_last=True)
        assert error.value.code == COPY_MISSING
