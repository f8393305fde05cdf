"""One node's cache by itself, on real folders."""

import asyncio
import errno
import hashlib
import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from aliquot.client.sockets import short_path
from aliquot.engines.cache import folder as folder_module
from aliquot.engines.cache.local import LocalCache
from aliquot.engines.cache.protocol import Version
from aliquot.engines.protocol import EngineError
from aliquot.model.config import TierConfig
from aliquot.node import manifest
from aliquot.node.lazy import door
from aliquot.node.manifest import Item
from tests.support.waiting import eventually

K = 4096


class Node:
    def __init__(self, folder, **capacities):
        self.context = SimpleNamespace(state_folder=folder, installation="test")
        self.tiers = [
            TierConfig(tier=name, path=str(folder), capacity=f"{size}B")
            for name, size in capacities.items()
        ]
        self.sent = 0
        self.restart()

    def restart(self):
        self.cache = LocalCache(self.context, "n", self.tiers)

    def describe(self, vfolder, files, top="", **more):
        items = [Item(top, "folder")]
        items += [
            Item(each, "folder") for each in {str(Path(f).parent) for f in files} - {".", top}
        ]
        for path, data in sorted(files.items()):
            items.append(Item(path, "file", len(data), 10**9, hashlib.md5(data).hexdigest()))
        packed = manifest.pack(items)
        name = hashlib.md5(vfolder.encode() + packed).hexdigest()
        return Version(name, vfolder, top, sum(map(len, files.values())), len(files), **more), items

    def bring(self, vfolder, files, keep=(), cut=None, **more):
        wanted, items = self.describe(vfolder, files, **more)

        async def work():
            found = await self.cache.admit(wanted, manifest.pack(items), keep)
            data = b"".join(files[items[n].path][found.begun.get(n, 0) :] for n in found.missing)

            async def content():
                for start in range(0, len(data[:cut]), 1000):
                    self.sent += len(piece := data[:cut][start : start + 1000])
                    yield piece

            await self.cache.fill(wanted.id, content())
            return found.version

        return asyncio.run(work())

    @property
    def places(self):
        return sorted((v.vfolder, v.tier) for v in asyncio.run(self.cache.survey()).versions)

    @property
    def used(self):
        return [tier.used // K for tier in asyncio.run(self.cache.survey()).tiers]


def files_of(version):
    found = (each for each in Path(version.root).rglob("*") if each.is_file())
    return {str(each.relative_to(version.root)): each.read_bytes() for each in found}


def pages(count, name="x"):
    return {name: os.urandom(count * K)}


def test_versions_and_sub_folders_share_their_files(tmp_path):
    node, old = Node(tmp_path, disk=9 * K), pages(4, "d/same") | pages(2, "a") | {"empty": b""}
    first = node.bring("v", old)
    new = {"d/same": old["d/same"]} | pages(3, "a")
    second = node.bring("v", new, keep=[first.id])
    part = node.bring("v", {"d/same": old["d/same"]}, keep=[first.id], top="d")
    assert (files_of(first), files_of(second)) == (old, new)
    assert files_of(part) == {"same": old["d/same"]}
    assert (node.sent, node.used) == (9 * K, [9])
    node.bring("v", new)
    assert (node.sent, node.used, Path(first.root).exists()) == (9 * K, [7], False)


def test_the_least_lately_used_makes_way_but_never_what_is_in_use_or_pinned(tmp_path):
    node, data = Node(tmp_path, disk=4 * K), {name: pages(1) for name in "abcde"}
    held = node.bring("a", data["a"])
    node.bring("b", data["b"], is_pinned=True)
    for name in "cdce":
        node.bring(name, data[name], keep=[held.id])
    assert [name for name, _ in node.places] == ["a", "b", "c", "e"]
    with pytest.raises(EngineError, match=r"takes 12 KiB.* 16 KiB .* 8 KiB is pinned or in use"):
        node.bring("large", pages(3), keep=[held.id])
    assert [name for name, _ in node.places] == ["a", "b", "c", "e"]
    node.bring("b", pages(2), keep=[held.id])  # The pin goes to the new version.
    node.bring("f", pages(2))
    assert [name for name, _ in node.places] == ["b", "f"]


def test_a_new_version_takes_the_old_ones_place_and_pin_after_the_clock_is_set_back(
    tmp_path, monkeypatch
):
    node = Node(tmp_path, disk=9 * K)
    node.bring("v", pages(1), is_pinned=True)
    monkeypatch.setattr("aliquot.engines.cache.shelves.time", SimpleNamespace(time=lambda: 1.0))
    new = node.bring("v", pages(2))
    found = asyncio.run(node.cache.survey()).versions
    assert [(each.id, each.is_pinned) for each in found] == [(new.id, True)]


def test_what_leaves_a_fast_tier_goes_to_a_slower_one_without_the_store(tmp_path):
    node, data = Node(tmp_path, disk=5 * K, memory=2 * K, ssd=2 * K), pages(2)
    node.bring("a", data)
    for name, size in {"b": 2, "c": 2, "large": 3}.items():
        node.bring(name, pages(size))
    assert node.places == [("a", "disk"), ("b", "ssd"), ("c", "memory"), ("large", "disk")]
    with pytest.raises(EngineError, match="in use"):
        node.bring("a", data, keep=[node.bring("a", data).id], tier="memory")
    assert files_of(node.bring("a", data, tier="memory")) == data
    assert (node.sent, ("a", "memory") in node.places, node.used[0]) == (9 * K, True, 2)


@pytest.mark.parametrize("cut", [0, 1, K, K + 1, 4 * K - 1])
def test_a_fill_that_is_cut_short_shows_no_part_of_a_file_and_resumes_at_that_byte(tmp_path, cut):
    node, data = Node(tmp_path, disk=9 * K), pages(1, "a") | pages(3, "b")
    with pytest.raises(EngineError):
        node.bring("v", data, cut=cut)
    node.restart()
    (partial,) = asyncio.run(node.cache.survey()).versions
    assert (partial.is_whole, partial.stored) == (False, cut)
    assert files_of(partial).items() <= data.items()
    assert (files_of(node.bring("v", data)), node.sent) == (data, 4 * K)


def test_damage_is_repaired_at_the_next_use(tmp_path):
    node, data = Node(tmp_path, disk=9 * K), {name: os.urandom(K) for name in "abc"}
    root = Path((version := node.bring("v", data)).root)
    root.chmod(0o755)
    (root / "a").unlink()
    (root / "b").chmod(0o644)
    (root / "b").write_bytes(bytes(K))
    (root / "stranger").mkdir()
    (root / "stranger/x").touch()
    assert (files_of(node.bring("v", data)), node.sent) == (data, 5 * K)
    assert root.stat().st_mode & 0o777 == 0o555
    Path(version.folder).parent.rename(tmp_path / "gone")
    assert files_of(node.bring("v", data)) == data


def test_after_a_reboot_only_what_was_flushed_is_trusted(tmp_path, monkeypatch):
    node = Node(tmp_path, disk=9 * K)
    marks = [Path(node.bring(name, pages(1)).folder, "flushed") for name in "ab"]
    eventually(lambda: all(each.exists() for each in marks))
    marks[0].unlink()
    monkeypatch.setattr(folder_module, "boot_id", lambda: "another")
    node.restart()
    assert (node.places, marks[0].parent.exists()) == ([("b", "disk")], False)


def test_a_tier_whose_disk_is_missing_is_passed_over(tmp_path):
    node = Node(tmp_path, disk=K)
    node.tiers.append(TierConfig(tier="ssd", path=str(tmp_path / "nvme")))
    node.restart()
    assert node.bring("a", pages(1)).tier == "disk"
    assert "nvme: No such file" in asyncio.run(node.cache.survey()).tiers[0].problem
    (tmp_path / "nvme").mkdir()
    assert node.bring("b", pages(1)).tier == "ssd"


def test_a_lazy_version_gets_the_room_that_there_is_each_time(tmp_path):
    node = Node(tmp_path, disk=8 * K)
    held, (wanted, items) = node.bring("a", pages(7)), node.describe("v", pages(9), allowance=9 * K)
    found = [
        asyncio.run(node.cache.admit(wanted, manifest.pack(items), keep)).version.allowance
        for keep in ([held.id], [])
    ]
    assert (found, node.places) == ([K, 4 * K], [("v", "disk")])


def test_blocks_are_fetched_once_for_all_and_an_epoch_keeps_what_fits(tmp_path):
    node, data = Node(tmp_path, disk=4 * door.BLOCK), os.urandom(5 * door.BLOCK)
    wanted, items = node.describe("v", {"big": data}, allowance=len(data))
    asked = []

    async def fetch(file, start, count):
        asked.append(start // door.BLOCK)
        await asyncio.sleep(0.01)
        return data[start : start + count]

    async def note_hits(size):
        pass

    async def read(version, place, block):
        with short_path(Path(version.root, door.SOCKET_NAME)) as address:
            while True:
                try:
                    reader, writer = await asyncio.open_unix_connection(address)
                    break
                except OSError:
                    await asyncio.sleep(0.01)
        writer.write(door.QUESTION.pack(place, block))
        (error,) = door.ANSWER.unpack(await reader.readexactly(door.ANSWER.size))
        found = error or await reader.readexactly(door.BLOCK)
        writer.close()
        return found

    async def work():
        version = (await node.cache.admit(wanted, manifest.pack(items), ())).version
        supplier = SimpleNamespace(fetch=fetch, note_hits=note_hits)
        serving = asyncio.create_task(node.cache.serve(version.id, supplier))
        assert (
            await asyncio.gather(*(read(version, 1, 0) for _ in "ab")) == [data[: door.BLOCK]] * 2
        )
        for _ in range(2):
            assert b"".join([await read(version, 1, block) for block in range(5)]) == data
        assert [await read(version, 1, 5), await read(version, 2, 0)] == [errno.EINVAL] * 2
        serving.cancel()

    asyncio.run(work())
    assert asked == [0, 1, 2, 3, 4, 2, 3, 4]
