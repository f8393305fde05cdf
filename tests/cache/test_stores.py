"""The cache over real MinIO, which does the counting; lazy mounts; and other accounts."""

import hashlib
import os
import signal
import sys
from pathlib import Path

import pytest

import aliquot
from tests.support.accounts import as_account, with_people
from tests.support.cache import MIB, cached, lazy_servers, on, two_nodes
from tests.support.site import Site
from tests.support.vfolders import IN_MEMORY, Shell, new_vfolder, run_in, succeeded
from tests.support.waiting import eventually
from tests.testbeds.stores import Minio, Throttle, volume

pytestmark = pytest.mark.full

SUMS = "find . -type f | sort | xargs cat | md5sum"


@pytest.fixture(scope="module")
def store():
    """Its own, so that the counts are only of these tests."""
    with Minio() as server:
        yield server


def dataset(site, store, name, sizes):
    """Returns its prefix in the store, and what `SUMS` prints for it."""
    url, files = store.new_url(), {path: os.urandom(size) for path, size in sorted(sizes.items())}
    store.fs.pipe({f"{url}/{path}": data for path, data in files.items()})
    site.user.vfolders.create(name, source=url, options=site.options)
    return url, f"{hashlib.md5(b''.join(files.values())).hexdigest()}  -\n"


@pytest.fixture
def lab(site, store):
    with Throttle(store) as site.line:
        site.options = site.line.options
        yield two_nodes(site)
    assert "Traceback" not in (site.state() / "controller.log").read_text()


def test_concurrent_sessions_fetch_each_file_once_and_an_overwrite_is_never_stale(lab, store):
    url, sums = dataset(lab, store, "data", {f"d/{n:03}": 32 << 10 for n in range(100)})
    before, command = store.objects_served(), ["sh", "-c", f"cd $ALIQUOT_VFOLDERS/data; {SUMS}"]
    lab.line.allow(MIB)
    jobs = [lab.user.submit(command, mounts=["data:ro"], **on("a")) for _ in range(4)]
    eventually(lambda: all(job.info.phase == "staging" for job in jobs))
    assert [job.logs() for job in jobs] == [""] * 4
    lab.line.allow(None)
    assert list(map(succeeded, jobs)) == [sums] * 4
    assert store.objects_served() - before == 100

    for content in (b"one", b"two"):
        store.fs.pipe(f"{url}/d/000", content)
        assert (
            succeeded(run_in(lab.user, "cat data/d/000", "data:ro", **on("a"))) == content.decode()
        )
    assert store.objects_served() - before == 102


def test_an_object_that_is_overwritten_during_the_fetch_is_not_mixed(lab, store):
    url, _ = dataset(lab, store, "data", {"x": 12 * MIB})
    lab.line.allow(MIB)
    job = lab.user.submit(["sh", "-c", "md5sum < $ALIQUOT_VFOLDERS/data/x"], mounts=["data:ro"])
    eventually(lambda: lab.line.is_exhausted)
    store.fs.pipe(f"{url}/x", new := os.urandom(12 * MIB))
    lab.line.cut()
    lab.line.allow(None)
    assert succeeded(job) == f"{hashlib.md5(new).hexdigest()}  -\n"


def test_a_killed_warm_up_goes_on_by_itself_where_it_was(site, store):
    with Throttle(store) as line:
        site.options = line.options
        _, sums = dataset(two_nodes(site, storage=""), store, "data", {"large": 96 * MIB, "z": 10})
        line.allow(80 * MIB)  # More than is ever in flight.
        site.cli("cache", "warm", "data", "--node", "a", "--detach")
        eventually(lambda: line.is_exhausted and cached(site.user, "data")[0].stored >= 8 * MIB)
        stored = cached(site.user, "data")[0].stored
        site.kill_controller()
        line.cut()
        line.allow(None)
        client = site.start_controller()
        eventually(lambda: cached(client, "data")[0].state == "warm")
        assert 0 < client.cache.show().volumes[0].fetched_bytes <= 96 * MIB + 10 - stored
        assert succeeded(run_in(client, f"cd data; {SUMS}", "data:ro", **on("a"))) == sums


def test_a_warm_up_holds_up_no_warm_part_and_keeps_its_pin_when_asked_again(lab, store):
    dataset(lab, store, "data", {"train/x": 8 * MIB, "val/x": 3})
    lab.user.cache.warm("data/val", ["a"])
    lab.line.allow(MIB)
    lab.user.cache.warm("data", ["a"], pin=True, wait=False)
    begun = lab.user.cache.warm("data", ["a"], wait=False)
    eventually(lambda: lab.line.is_exhausted)
    assert succeeded(run_in(lab.user, "wc -c < data/val/x", "data/val:ro", **on("a"))) == "3\n"
    lab.line.allow(None)
    assert [each.pinned for each in lab.user.cache.until_warm(begun)] == [True]


@pytest.mark.parametrize("event", ["write", "interrupt", "crash"])
def test_a_move_that_is_disturbed_leaves_the_vfolder_where_it_was(lab, store, event):
    url, _ = dataset(lab, store, "data", {"x": 12 * MIB})
    lab.line.allow(MIB)
    mover = lab.spawn("aliquot", "vfolder", "move", "data", "nas")
    eventually(lambda: lab.line.is_exhausted)
    with pytest.raises(aliquot.Conflict, match="is being moved"):
        run_in(lab.user, "true", "data:ro")
    with pytest.raises(OSError, match="is being moved"):
        lab.fs.pipe("data/y", b"")
    if event == "write":
        store.fs.pipe(f"{url}/late", b"")
    elif event == "interrupt":
        mover.send_signal(signal.SIGINT)
        mover.wait()
    else:
        lab.kill_controller()
        mover.kill()
    lab.line.allow(None)
    client = lab.start_controller()
    eventually(lambda: client.vfolders.get("data").state == "ready")
    assert (mover.wait() != 0, client.vfolders.get("data").source) == (True, url)
    eventually(lambda: not list((lab.folder / "nas").iterdir()))


def test_what_does_not_fit_is_mounted_lazily_and_waits_out_an_absent_controller(lab, store):
    sizes = {"big": 40 * MIB + 1, "empty": 0} | {f"d/{n:03}": 1000 + n for n in range(200)}
    url, sums = dataset(lab, store, "data", sizes)
    store.fs.pipe(f"{url}/link.aliquot-link", b"d/007")
    first = Shell(lab, lab.user, "data:ro", **on("a"))
    assert "read as it is needed" in first.session.info.notes[0]
    before = store.objects_served()
    assert first("ls data data/d | wc -l; wc -c < data/link; ! touch data/x 2>&-") == "207\n1007\n"
    assert first("head -c 1 data/d/007 > /dev/null; stat -c %s data/big") == f"{40 * MIB + 1}\n"
    first("head -c 3000000 data/big > /dev/null")
    eventually(lambda: store.objects_served() - before >= 10)  # It reads ahead,
    assert store.objects_served() - before < 20  # but not everything.

    lab.kill_controller()
    (member,) = lab.state().glob("process/members/*")
    (pid,) = lazy_servers(first.session)
    script = f"cd /proc/{pid}/root{member}/vfolders/data; {SUMS}"
    reader = lab.spawn("/bin/sh", "-c", script)
    client = lab.start_controller()
    assert reader.communicate(timeout=60)[0] == sums
    assert succeeded(run_in(client, f"cd data; {SUMS}", "data:ro", **on("a"))) == sums
    eventually(lambda: client.cache.show().volumes[0].hit_bytes > 4 * MIB)
    assert 4 * MIB < cached(client, "data")[0].stored <= 8 * MIB

    os.kill(pid, signal.SIGKILL)
    assert "not connected" in first("ls data/absent", code=2)
    client.session(first.session.id).stop()
    assert not member.exists()
    assert "fuse.aliquot" not in Path("/proc/self/mounts").read_text()


def test_a_lazy_mount_never_reads_a_later_version_and_its_server_ends_with_it(lab, store):
    url, _ = dataset(lab, store, "data", {"big": 17 * MIB, "x": 3})
    shell = Shell(lab, lab.user, "data:ro", **on("a"))
    store.fs.pipe(f"{url}/x", b"new")
    assert "new" not in shell("cat data/x", code=1)
    assert "changed" in shell.session.refresh().info.notes[1]
    assert succeeded(run_in(lab.user, "cat data/x", "data:ro", **on("a"))) == "new"
    assert lazy_servers(shell.session)
    shell.session.stop()
    eventually(lambda: not lazy_servers(shell.session))


def test_a_command_may_splice_lazy_data_into_its_output(lab, store):
    """As BusyBox's `cat` does. It has the pipe locked until the controller brings the data."""
    url, _ = dataset(lab, store, "data", {"big": 17 * MIB})
    store.fs.pipe(f"{url}/x", b"hello")
    shell = Shell(lab, lab.user, "data:ro", **on("a"))
    code = "import os; x = os.open('data/x', 0); os.write(1, b'> '); os.sendfile(1, x, 0, 5)"
    assert shell(f'{sys.executable} -c "{code}"') == "> hello"
    shell.session.stop()


def test_without_fuse_it_says_so_and_offers_the_url(site):
    hide = 'mount --bind /dev/null /dev/fuse; exec "$@"'
    site.launcher = ["unshare", "--mount", "sh", "-ec", hide, "-"]
    name = new_vfolder(two_nodes(site).user, volume="far")
    site.fs.pipe(f"{name}/x", bytes(17 * MIB))
    job = run_in(site.user, "true", f"{name}:ro")
    assert (job.state, "FUSE cannot be used" in job.message) == ("failed", True)
    assert f"vfolder://{name}/" in job.message
    code = f"import fsspec; print(len(fsspec.open('vfolder://{name}/x').open().read()))"
    assert succeeded(site.user.submit([sys.executable, "-c", code])) == f"{17 * MIB}\n"


SMALL = '[storage]\ncache = [{ tier = "disk", capacity = "1MiB" }]\n'


def test_an_ordinary_account_gets_lazy_mounts(tmp_path):
    site = as_account(Site(tmp_path / "site").with_one_gpu(IN_MEMORY + SMALL), "daemon", tmp_path)
    try:
        (site.work / "x").write_bytes(bytes(2 * MIB))
        site.cli("vfolder", "create", "far", "--volume", "far")
        site.cli("fs", "cp", "x", "vfolder://far/")
        script = 'cd "$ALIQUOT_VFOLDERS/far"; cat x | wc -c; grep -c fuse.aliquot /proc/mounts'
        assert site.cli("run", "--mount=far:ro", "sh", "-c", script).stdout == f"{2 * MIB}\n1\n"
    finally:
        site.cli("shutdown")
        site.close()


def test_those_who_may_read_share_the_cache_and_nobody_else_gets_at_it(
    tmp_path, monkeypatch, store
):
    monkeypatch.chdir("/")
    tier = f'[storage]\ncache = [{{ tier = "ssd", path = "{tmp_path}" }}]\n'
    site = Site(tmp_path / "site").with_one_gpu(volume("s3", store) + tier)
    site = with_people(site, tmp_path, "ann", "bob")
    try:
        server = site.serve()
        keys = [site.add_user(name, unix={"name": name}) for name in ("ann", "bob")]
        ann, bob = map(server.client, keys)
        ann.vfolders.create("data", volume="s3")
        server.files(keys[0]).pipe("data/secret", b"hush")
        ann.cache.warm("data")
        before, (file,) = store.objects_served(), tmp_path.glob("aliquot-*/**/secret")

        def is_shut_out():
            assert "Permission denied" in run_in(bob, f"cat {file}").logs()
            assert bob.cache.show().entries == []
            for act in (bob.cache.warm, bob.cache.evict, lambda name: run_in(bob, "true", name)):
                with pytest.raises(aliquot.NotFound):
                    act("ann+data")

        is_shut_out()
        ann.vfolders.share("data", "bob")
        assert succeeded(run_in(bob, "cat data/secret", "data")) == "hush"
        assert store.objects_served() == before
        with pytest.raises(aliquot.Forbidden):
            bob.cache.warm("data", pin=True)
        ann.vfolders.share("data", "bob", None)
        is_shut_out()
    finally:
        site.close()
