"""Sessions and commands that use the caches of two nodes."""

import os
import threading

import pytest

import aliquot
from tests.support.cache import MIB, cached, fetched, on, two_nodes
from tests.support.site import until_file
from tests.support.vfolders import ODD_NAMES, Shell, contents, new_vfolder, run_in, succeeded
from tests.support.waiting import eventually, in_state


@pytest.mark.parametrize("volume", ["nas", "far"])
def test_a_session_keeps_its_version_and_the_next_gets_only_the_difference(pair, volume):
    name, before = new_vfolder(pair.user, volume=volume), fetched(pair.user, volume)
    odd = {f"{name}/d/{each}": b"odd" for each in ODD_NAMES}
    pair.fs.pipe({f"{name}/same": bytes(1000), f"{name}/x": b"old", f"{name}/gone": b"!"} | odd)
    pair.api("POST", f"vfolders/{name}/links", {"path": "link", "target": "x"})
    first = Shell(pair, pair.user, f"{name}:ro", **on("a"))
    pair.fs.pipe(f"{name}/x", b"new")
    pair.fs.rm(f"{name}/gone")
    script = f"cd {name}; cat link; test -e gone && cat gone; cat d/* | wc -c"
    assert succeeded(run_in(pair.user, script, f"{name}:ro", **on("a"))) == "new30\n"
    assert first(script) == "old!30\n"
    assert fetched(pair.user, volume) - before == 1034 + 3
    assert [(e.state, e.used_by) for e in cached(pair.user, name)][1] == (
        "outdated",
        [first.session.id],
    )
    first.session.stop()
    eventually(lambda: [each.state for each in cached(pair.user, name)] == ["warm"])

    pair.user.cache.warm(name, ["a"], pin=True)
    pair.user.vfolders.remove(name)
    folder = pair.state() / "process/cache"  # A glob fails on what vanishes under it.
    eventually(lambda: not any("same" in files for _, _, files in os.walk(folder)))


def test_a_copy_is_filled_from_the_cache_and_its_unsent_writes_outlast_eviction(pair):
    name = new_vfolder(pair.user, volume="far")
    pair.fs.pipe({f"{name}/d/kept": b"1", f"{name}/changed": b"2", f"{name}/removed": b"3"})
    pair.user.cache.warm(name, ["a"])
    before = fetched(pair.user, "far")
    shell = Shell(pair, pair.user, name, **on("a"))
    assert shell(f"cd {name}; cat d/kept; echo two >> changed; rm removed; touch new") == "1"
    assert succeeded(run_in(pair.user, f"cat {name}/changed", f"{name}:ro", **on("a"))) == "2"
    assert fetched(pair.user, "far") == before
    pair.user.cache.evict(name)
    assert cached(pair.user, name) == []
    succeeded(shell.let_end())
    assert contents(pair.fs, name) == {"d/kept": b"1", "changed": b"2two\n", "new": b""}


def test_the_commands_warm_list_pin_and_evict(pair):
    name = new_vfolder(pair.user, volume="nas")
    pair.fs.pipe({f"{name}/train/x": bytes(2048), f"{name}/test/x": bytes(1024)})
    warmed = pair.json("cache", "warm", f"{name}/train", "--pin")
    assert [(e["node"], e["state"], e["stored"], e["pinned"]) for e in warmed] == [
        (node, "warm", 2048, True) for node in "ab"
    ]
    shell = Shell(pair, pair.user, f"{name}/train:ro", **on("b"))
    shown = pair.cli("cache", "ls").stdout
    assert f"{name}/train" in shown
    assert all(each in shown for each in ("warm, pinned, in use", "of 16 MiB", "HIT RATE"))
    said = pair.cli("cache", "evict", name, code=1).stderr
    assert "on a: it is pinned. Add --unpin" in said
    assert f"on b: it is in use by {shell.session.id}" in said
    with pytest.raises(aliquot.Conflict, match="pinned as a part of"):
        pair.user.cache.unpin(f"{name}/train/x")
    pair.cli("cache", "unpin", name)
    with pytest.raises(aliquot.Conflict, match="in use"):
        pair.user.cache.evict(name)
    assert [(e.node, e.pinned) for e in cached(pair.user, name)] == [("b", False)]
    assert shell(f"wc -c < {name}/train/x") == "2048\n"
    shell.session.stop()


def test_what_cannot_be_warmed_is_told_with_its_cause(pair):
    bound, name = new_vfolder(pair.user), new_vfolder(pair.user, volume="nas")
    pair.fs.pipe(f"{name}/large", bytes(17 * MIB))
    for arguments, options, cause in [
        ([bound], {}, "is not cached: sessions read its own folder"),
        ([f"{name}/absent"], {}, "No such file"),
        ([f"{name}/large"], {}, "Not a directory"),
        ([f"{name}/../x"], {}, "cannot be used"),
        ([name, ["c"]], {}, "no node 'c'"),
        ([name], {"tier": "ssd"}, "has no ssd. It has disk"),
        ([name], {"tier": "tape"}, "tier"),
        ([name, ["a"]], {}, "On a: It takes 17 MiB. The cache of a has 16 MiB"),
    ]:
        with pytest.raises(aliquot.AliquotError, match=cause):
            pair.user.cache.warm(*arguments, **options)
    assert [each.state for each in cached(pair.user, name)] == ["failed"]
    job = run_in(pair.user, f"wc -c < {name}/large", f"{name}:ro")
    assert (succeeded(job), "is not cached, but read in place" in job.info.notes[0]) == (
        f"{17 * MIB}\n",
        True,
    )


@pytest.mark.parametrize("node", "ab")
def test_a_session_goes_where_its_data_is_but_does_not_wait_for_that(pair, node, tmp_path):
    name = new_vfolder(pair.user, volume="nas")
    pair.fs.pipe(f"{name}/x", bytes(2 * MIB))
    pair.user.cache.warm(name, [node])
    jobs = [
        pair.user.submit(until_file(tmp_path / "go"), gpu=1, mounts=[f"{name}:ro"]) for _ in "12"
    ]
    nodes = [in_state(job, "running").members[0].node for job in jobs]
    (tmp_path / "go").touch()
    assert (nodes[0], set(nodes)) == (node, {"a", "b"})
    list(map(succeeded, jobs))


def test_a_waiting_sessions_data_is_fetched_to_the_node_that_will_be_free_first(pair, tmp_path):
    name, before = new_vfolder(pair.user, volume="nas"), fetched(pair.user, "nas")
    pair.fs.pipe(f"{name}/x", bytes(MIB))
    holders = [
        pair.user.submit(until_file(tmp_path / node), gpu=1, time_limit=limit, **on(node))
        for node, limit in {"a": "2h", "b": "1h"}.items()
    ]
    job = pair.user.submit(["true"], gpu=1, mounts=[f"{name}:ro"])
    eventually(lambda: [(e.node, e.state) for e in cached(pair.user, name)] == [("b", "warm")])
    assert job.state == "queued"
    (tmp_path / "b").touch()
    succeeded(job)
    assert fetched(pair.user, "nas") - before == MIB
    holders[0].stop()


def test_a_vfolder_that_is_being_written_still_mounts_with_whole_files(pair):
    view, is_over = pair.user.vfolders.create("restless", volume="nas"), threading.Event()
    folder = pair.folder / "nas" / view.id / "files"

    def write():
        while not is_over.wait(0.001):
            (folder.parent / "new").write_bytes(os.urandom(1) * 100_000)
            (folder.parent / "new").rename(folder / "x")

    (writer := threading.Thread(target=write)).start()
    eventually((folder / "x").exists)
    try:
        job = run_in(pair.user, "od -An -tx1 restless/x | wc -l", "restless:ro")
    finally:
        is_over.set()
        writer.join()
    assert succeeded(job) == "2\n"


def test_vfolders_of_several_stores_are_one_tree_and_a_move_changes_no_code(pair):
    one, other = new_vfolder(pair.user), new_vfolder(pair.user, volume="far")
    pair.fs.pipe({f"{one}/d/x": b"1", f"{other}/y": b"2"})
    pair.fs.mkdir(f"{one}/empty")
    view, script = pair.user.vfolders.get(one), f"cat {one}/d/x {other}/y; ls {one}"
    for volume in ("far", "nas", "local"):
        assert succeeded(run_in(pair.user, script, f"{one}:ro", f"{other}:ro")) == "12d\nempty\n"
        moved = pair.json("vfolder", "move", one, volume)
        assert (moved["id"], moved["volume"], moved["state"]) == (view.id, volume, "ready")
        places = pair.home / "vfolders", pair.folder / "nas"
        assert [(each / view.id).exists() for each in places] == [
            volume == "local",
            volume == "nas",
        ]
    shell = Shell(pair, pair.user, one)
    with pytest.raises(aliquot.Conflict, match="is mounted by"):
        pair.user.vfolders.move(one, "far")
    shell.session.stop()


def test_a_move_that_fails_or_leads_to_the_same_place_loses_nothing(site):
    two_nodes(site, f'[volumes.twin]\nurl = "{site.folder}/nas"\n')
    name = new_vfolder(site.user, volume="nas")
    site.fs.pipe({f"{name}/a": b"1", f"{name}/z.aliquot-link": b"no object may be named so"})
    next((site.folder / "nas").glob("*/files/a")).chmod(0o755)
    before = contents(site.fs, name)
    for volume, force, cause in [
        ("twin", False, "Is it the same place"),
        ("far", False, "'a' is executable.* --force"),
        ("far", True, "are Aliquot's"),
    ]:
        with pytest.raises(aliquot.AliquotError, match=cause):
            site.user.vfolders.move(name, volume, force=force)
        view = site.user.vfolders.get(name)
        assert (view.volume, view.state, contents(site.fs, name)) == ("nas", "ready", before)
    assert not list(site.state().glob("moves/*"))


def test_the_figures_are_in_the_metrics_and_a_memory_tier_is_not_granted_twice(site):
    tiers = f'cache = [{{ tier = "memory", path = "{site.folder}", capacity = "1GiB" }}]'
    tiers += f'\ncached_folders = ["{site.work}"]'
    name = new_vfolder(two_nodes(site, storage=tiers).user, volume="nas")
    site.fs.pipe(f"{name}/x", bytes(1000))
    for _ in range(4):
        succeeded(run_in(site.user, "true", f"{name}:ro", **on("a")))
    (traffic,) = site.user.cache.show().volumes
    assert (traffic.volume, traffic.hit_rate, traffic.fetched_bytes) == ("nas", 0.75, 1000)
    assert site.user.nodes()[0].memory == 15 << 30
    (site.work / "x").touch()
    (existing,) = site.user.cache.warm(new_vfolder(site.user, source=site.work), ["b"])
    assert (existing.state, existing.files) == ("warm", 1)
    site.cli("shutdown")
    server = site.serve()
    succeeded(run_in(server.client(), "true", f"{name}:ro", **on("a")))
    lines = server.http.get("aliquot/api/v1/metrics").text.splitlines()
    assert {
        'aliquot_cache_hit_bytes_total{volume="nas"} 1000.0',
        'aliquot_cache_fetched_bytes_total{volume="nas"} 0.0',
        'aliquot_cache_hit_ratio{volume="nas"} 1.0',
        'aliquot_cache_bytes_per_second{volume="nas"} 0.0',
        'aliquot_cache_used_bytes{node="a",tier="memory"} 4096.0',
    } <= set(lines)
