"""What holds for any tree, however odd, large or restless."""

import os
import resource
import stat
import subprocess
import sys
import threading
from contextlib import suppress
from itertools import islice
from pathlib import Path

import pytest

from aliquot.cli.files import removing
from aliquot.storage import posix_folder, sweep
from aliquot.storage.items import Item
from aliquot.storage.posix import PosixTree
from aliquot.storage.posix_folder import PosixFolder, item_at
from aliquot.storage.sweep import Visitor, results_of
from aliquot.storage.tree import DRAFT_PREFIX
from tests.support.waiting import eventually

CHANGES = [
    "rm -rf t",
    "find t -delete",
    "chmod -R 777 t",
    "chmod -R a+rwx t",
    pytest.param("chown -R 1234 t", marks=pytest.mark.full),
]


def make(*paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600)


@pytest.fixture(params=["native", "python"])
def calls(request, monkeypatch):
    assert posix_folder.BATCHES, "The library is not built. Run `make install`."
    if request.param == "python":
        monkeypatch.setattr(posix_folder, "BATCHES", None)


@pytest.fixture
def outside(fs, calls, tmp_path):
    """It is checked that nothing there changes."""

    def state():
        found = {path: path.stat() for path in (folder, *folder.rglob("*"))}
        return {path: (each.st_mode, each.st_uid) for path, each in found.items()}

    make("outside/file", "outside/d/file")
    folder = tmp_path / "outside"
    before = state()
    yield folder
    assert state() == before


@pytest.mark.parametrize("line", CHANGES)
def test_a_link_is_not_followed_out_of_the_tree(fs, outside, line):
    make("t/d/file")
    Path("t/to-folder").symlink_to(outside)
    Path("t/d/to-file").symlink_to(outside / "file")
    fs(line, 0)


def test_rm_does_not_follow_a_link_that_ends_in_a_slash(fs, outside):
    Path("link").symlink_to(outside)
    assert "leave out the slash" in fs("rm -rf link/", 1).stderr


@pytest.mark.parametrize("line", CHANGES)
@pytest.mark.parametrize(
    ("seen", "swapped", "target"),
    [("t/file", "t/file", "file"), ("t/d", "t/d", ""), ("t/d/file", "t/d", "")],
)
def test_nor_is_one_that_is_swapped_in_after_the_listing(
    fs, outside, monkeypatch, line, seen, swapped, target
):
    make("t/file", "t/d/file")
    listed = PosixFolder.items

    def items(folder, parent):
        for some in listed(folder, parent):
            for item in some:
                item.status()
                if item.path == seen:
                    os.rename(swapped, "moved")
                    os.symlink(outside / target, swapped)
            yield some

    monkeypatch.setattr(PosixFolder, "items", items)
    fs(line)
    assert os.path.lexists("moved")


def test_names_and_statuses_are_those_that_python_reads(calls, tmp_path):
    names = ["n" * length for length in range(1, 256)] + [os.fsdecode(b"\xff\n"), "данные"]
    make(*(tmp_path / name for name in names))
    os.utime(tmp_path / "n", ns=(-1, 1234567891234567891))
    os.utime(tmp_path / "nn", (0, 1e10))  # In nanoseconds, that is beyond 64 bits.
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "link").symlink_to("n")

    def facts(status):
        return [getattr(status, field) for field in dir(status) if field.startswith("st_")]

    class Looking(Visitor):
        needs_statuses = True

        def visit(self, item, give):
            if item.parent:
                give((item.name, (item.format, facts(item.status()))))
            return True

    found = {path.name: path.lstat() for path in tmp_path.iterdir()}
    expected = {name: (stat.S_IFMT(each.st_mode), facts(each)) for name, each in found.items()}
    assert dict(results_of(item_at(str(tmp_path)), Looking())) == expected


def test_plain_paths_load_no_slow_library_and_a_closed_pipe_ends_quietly(tmp_path):
    make(*(tmp_path / f"{number:0200}" for number in range(1000)))
    script = "from aliquot.cli.start import main; main()"
    command = [sys.executable, "-X", "importtime", "-c", script, "fs", "find", tmp_path]
    with (tmp_path / "log").open("w+") as log:
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log) as process:
            process.stdout.readline()
        log.seek(0)
        loaded = {line.split("|")[2].strip() for line in log}
    assert (process.returncode, loaded & {"typer", "pydantic", "fsspec"}) == (141, set())


def test_the_root_folder_is_never_removed(fs, tmp_path, monkeypatch):
    make("root/file")
    monkeypatch.setattr(removing, "_ROOT", str(tmp_path / "root"))
    assert "never removed" in fs("rm -rf root//", 1).stderr
    assert os.path.exists("root/file")


def test_a_tree_may_be_deeper_than_a_path_is_long_or_than_files_can_be_open(tmp_path):
    folder = os.open(tmp_path, os.O_RDONLY)
    for _ in range(500):
        os.mkdir("one-more-level", dir_fd=folder)
        folder, above = os.open("one-more-level", os.O_RDONLY, dir_fd=folder), folder
        os.close(above)
    os.close(folder)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    highest = max(map(int, os.listdir("/proc/self/fd")))
    resource.setrlimit(resource.RLIMIT_NOFILE, (highest + 100, limits[1]))
    try:
        assert sum(1 for _ in PosixTree(tmp_path).walk("")) == 500
        PosixTree(tmp_path).remove_all("one-more-level")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert not (tmp_path / "one-more-level").exists()


def test_a_folder_comes_before_what_it_has_or_after_it_as_asked(fs):
    make(*(f"t/{a}/{b}/{c}" for a in range(6) for b in range(6) for c in range(40)))
    for line, step in {"find t": 1, "find t -depth": -1, "du -a t": -1}.items():
        seen = {""}
        for path in (each.split()[-1] for each in fs(line, 0).stdout.splitlines()[::step]):
            assert os.path.dirname(path) in seen
            seen.add(path)
        assert len(seen) == 2 + 6 + 36 + 1440


class Endless(PosixFolder):
    """A flat folder that never ends, and counts what has been read of it."""

    def __init__(self):
        self.read = 0

    def enter(self, name):
        return self

    def items(self, parent):
        while True:
            self.read += 100
            yield [Item(self, "file", stat.S_IFREG, "file", parent) for _ in range(100)]


class Naming(Visitor):
    def visit(self, item, give):
        give(item.path)
        return True


def test_a_huge_folder_is_read_only_as_fast_as_results_are_taken(monkeypatch):
    monkeypatch.setattr(sweep, "_MOST_RESULTS", 500)
    folder = Endless()
    results = results_of(Item(folder, "top", stat.S_IFDIR, "top"), Naming())
    for taken, _ in enumerate(islice(results, 100_000)):
        assert folder.read < taken + 20_000
    results.close()


def test_work_that_waits_gets_more_threads_even_in_one_folder(tmp_path):
    make(*(tmp_path / str(number) for number in range(8)))
    together = threading.Barrier(8, timeout=60)

    class Waiting(Visitor):
        grain = 1

        def visit(self, item, give):
            if item.parent:
                give(together.wait())
            return True

    assert sorted(results_of(item_at(str(tmp_path)), Waiting())) == list(range(8))


def test_a_walk_that_is_dropped_leaves_no_thread_or_open_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(sweep, "_MOST_RESULTS", 5)
    make(*(tmp_path / f"{a}/{b}" for a in range(20) for b in range(5)))

    def held():
        paths = []
        for number in os.listdir("/proc/self/fd"):
            with suppress(FileNotFoundError):
                paths.append(os.readlink(f"/proc/self/fd/{number}"))
        return [path for path in paths if path.startswith(str(tmp_path))]

    before = set(threading.enumerate())
    next(walk := PosixTree(tmp_path).walk(""))
    assert held()
    del walk
    eventually(lambda: not held() and set(threading.enumerate()) <= before)


def test_a_fault_in_a_visitor_is_raised(tmp_path):
    class Faulty(Visitor):
        def leave(self, folder, give):
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        list(results_of(item_at(str(tmp_path)), Faulty()))


def test_counting_removes_only_drafts_that_are_old(tmp_path):
    make(old := tmp_path / f"d/{DRAFT_PREFIX}1", new := tmp_path / f"d/{DRAFT_PREFIX}2")
    os.utime(old, (1, 1))
    assert [entry.path for entry in PosixTree(tmp_path).tidy()] == ["d"]
    assert (old.exists(), new.exists()) == (False, True)
