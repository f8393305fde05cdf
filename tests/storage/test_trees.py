"""The contract of a tree, for each kind of store."""

import asyncio
import errno
import gc
import os
import secrets
import threading
import weakref

import pytest

from aliquot.client.vfolders.places import Places
from aliquot.storage.copying import copy_all, measure, move_by_copying
from aliquot.storage.posix import PosixTree
from aliquot.storage.tree import PIECE, ROOT, Kind
from aliquot.storage.urls import remote_tree
from tests.support.vfolders import ODD_NAMES, new_vfolder

SERVERS = [pytest.param(name, marks=pytest.mark.full) for name in ("minio", "sftp")]


@pytest.fixture(params=["posix", "memory", "api", *SERVERS])
def tree(request, tmp_path):
    if request.param == "posix":
        (tmp_path / "root").mkdir()
        yield PosixTree(tmp_path / "root")
    elif request.param == "api":
        server = request.getfixturevalue("shared_site").server
        name = new_vfolder(request.getfixturevalue("client"))
        yield Places(server.url, server.token).of(name).tree
    elif request.param == "memory":
        (tree := remote_tree(f"memory://{secrets.token_hex(4)}", {})).make_folder("")
        yield tree
    else:
        server = request.getfixturevalue(request.param)
        yield (tree := remote_tree(server.new_url(), server.options))
        tree.close()


def write(tree, path, data, **options):
    with tree.draft(path, **options) as draft:
        draft.write(data)
        return draft.commit()


def read(tree, path):
    with tree.open(path) as reader:
        return b"".join(reader.pieces())


def refusal(work, *arguments, **options):
    with pytest.raises(OSError) as error:  # noqa: PT011
        work(*arguments, **options)
    return error.value.errno


def test_a_file_appears_whole_and_is_read_in_parts(tree):
    data = os.urandom(2 * PIECE + 5)
    first = write(tree, "a/b/file", b"old")
    with tree.draft("a/b/file") as draft:
        draft.write(data)
        assert (read(tree, "a/b/file"), len(list(tree.walk("")))) == (b"old", 3)
    assert read(tree, "a/b/file") == b"old"
    assert write(tree, "a/b/file", data).version == tree.stat("a/b/file").version != first.version
    with tree.open("a/b/file") as reader:
        assert reader.read(PIECE - 2, PIECE + 2) == data[PIECE - 2 : PIECE + 2]
    assert (read(tree, "a/b/file") == data, measure(tree, ROOT)) == (True, (len(data), 1))
    assert refusal(write, tree, "a/b/file", b"", exclusive=True) == errno.EEXIST


def test_names_are_literal(tree):
    for name in ODD_NAMES:
        write(tree, f"{name}/{name}", name.encode())
    assert {entry.path for entry in tree.list("")} == set(ODD_NAMES)
    left = set(ODD_NAMES)
    for name in ODD_NAMES:
        assert read(tree, f"{name}/{name}") == name.encode()
        tree.remove_all(name)
        left.remove(name)
        assert {entry.path for entry in tree.list("")} == left


def test_folders_and_files_do_not_replace_each_other(tree):
    write(tree, "folder/file", b"x")
    tree.make_folder("empty")
    assert refusal(write, tree, "folder", b"") == errno.EISDIR
    assert refusal(write, tree, "folder/file/below", b"") == errno.ENOTDIR
    assert refusal(tree.make_folder, "folder/file") == errno.EEXIST
    assert refusal(tree.remove, "folder") == errno.ENOTEMPTY
    assert refusal(tree.move, "folder", "empty") == errno.EEXIST
    assert refusal(tree.move, "folder", "folder/inner") == errno.EINVAL
    tree.move("folder", "new/place")
    tree.remove("new/place/file")
    assert {(e.path, e.kind) for e in tree.walk("")} == {
        (path, Kind.FOLDER) for path in ("empty", "new", "new/place")
    }


def test_no_path_or_link_leads_out(tree, tmp_path):
    (tmp_path / "secret").write_text("secret")
    write(tree, "in/file", b"inside")
    for name, target in {"near": "in", "up": "..", "far": str(tmp_path), "loop": "loop"}.items():
        tree.make_link(name, target)
    assert read(tree, tree.resolve("near/file").path) == b"inside"
    for path in ("up/secret", "far/secret", "far", "loop"):
        assert refusal(tree.resolve, path) == errno.ELOOP
        assert refusal(read, tree, path) in (errno.ELOOP, errno.ENOENT)
    assert refusal(write, tree, "far/planted", b"") == errno.ELOOP
    for path in ("../secret", "in/../../secret", str(tmp_path / "secret")):
        assert refusal(read, tree, path) == refusal(write, tree, path, b"") == errno.EINVAL
    (tmp_path / "copy").mkdir()
    copy_all(tree, ROOT, PosixTree(tmp_path / "copy"), "")
    assert os.readlink(tmp_path / "copy/far") == str(tmp_path)
    tree.remove_all("far")
    assert ((tmp_path / "secret").read_text(), (tmp_path / "planted").exists()) == ("secret", False)


def test_a_link_that_is_swapped_in_at_any_moment_is_not_followed(tmp_path):
    root, outside, done = tmp_path / "root", tmp_path / "outside", threading.Event()
    for folder, text in ((root / "real", "inside"), (outside, "secret")):
        folder.mkdir(parents=True)
        (folder / "file").write_text(text)
    (root / "link").symlink_to(outside)

    def swap():
        while not done.is_set():
            for name in ("real", "link"):
                (root / name).rename(root / "d")
                (root / "d").rename(root / name)

    tree, seen, refused = PosixTree(root, is_durable=False), [], []
    (thread := threading.Thread(target=swap)).start()
    try:
        while (len(seen) < 100 or refused.count(errno.ELOOP) < 100) and thread.is_alive():
            try:
                seen.append(read(tree, "d/file"))
            except OSError as error:
                refused.append(error.errno)
    finally:
        done.set()
        thread.join()
    assert (set(seen), errno.ELOOP in refused) == ({b"inside"}, True)


def test_a_file_that_is_rewritten_in_place_is_not_read_on_unless_it_only_grew(tmp_path):
    (file := tmp_path / "file").write_bytes(b"old")
    os.utime(file, (1, 1))
    with PosixTree(tmp_path).open("file") as reader:
        file.write_bytes(b"old and more")
        assert reader.read(0, 99) == b"old"
        file.write_bytes(b"new and longer")
        assert refusal(reader.read, 0, 99) == errno.ESTALE


def test_what_is_written_during_a_move_stays(tree):
    for name in ("same", "edited"):
        write(tree, f"d/{name}", b"old")

    def copy():
        copy_all(tree, top, tree, "e")
        write(tree, "d/edited", b"newer")
        write(tree, "d/late", b"")

    move_by_copying(tree, top := tree.stat("d"), copy)
    assert {entry.path for entry in tree.list("d")} == {"d/edited", "d/late"}


@pytest.mark.full
def test_a_connection_to_s3_that_is_collected_in_another_event_loop_closes_quietly(minio, caplog):
    trees = [remote_tree(minio.new_url(), minio.options)]
    write(trees[0], "file", b"")
    tree = weakref.ref(trees[0])

    async def drop():
        trees.clear()
        gc.collect()
        return asyncio.all_tasks() - {asyncio.current_task()}

    assert (asyncio.run(drop()), tree(), caplog.text) == (set(), None, "")
