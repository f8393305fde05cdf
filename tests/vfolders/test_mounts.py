"""Mounts of processes: bound where the node sees the volume, and copied where it does not."""

import os
import sys

import pytest

import aliquot
from tests.support.accounts import FIRST_UID, as_account, with_people
from tests.support.site import Site
from tests.support.vfolders import (
    IN_MEMORY,
    ODD_NAMES,
    Shell,
    contents,
    has_namespaces,
    new_vfolder,
    run_in,
    succeeded,
)
from tests.support.waiting import eventually

SERVED = [pytest.param(name, marks=pytest.mark.full) for name in ("s3", "sftp")]
on_every_store = pytest.mark.parametrize("place", ["local", "far", *SERVED], indirect=True)
on_copied_stores = pytest.mark.parametrize("place", ["far", *SERVED], indirect=True)


@on_every_store
def test_what_one_job_does_to_a_folder_the_next_finds(place):
    fs, name = place.fs, new_vfolder(place.user, volume=place.volume)
    fs.pipe(
        {f"{name}/{path}": b"old" for path in ("keep", "edit", "gone", "dir/x", "file", "move")}
    )
    fs.pipe({f"{name}/odd/{odd}": odd.encode() for odd in ODD_NAMES})
    script = f"""cd {name}; printf new > edit; rm gone; mv move moved; mv odd even; mkdir empty
        rm -r dir file; printf file > dir; mkdir file; printf inner > file/x
        ln -s keep near; ln -s /etc far; mkfifo pipe; printf shut > shut; chmod 0 shut"""
    succeeded(run_in(place.user, script, name))
    script = f"cd {name}; test -d empty; readlink far; cat near edit moved dir file/x; ls"
    read, names = succeeded(run_in(place.user, script, f"{name}:ro")).split("inner")
    assert (read, {"gone", "move", "odd"} & set(names.split())) == ("/etc\noldnewoldfile", set())
    assert contents(fs, f"{name}/even") == {odd: odd.encode() for odd in ODD_NAMES}
    found = fs.find(name, detail=True).values()
    listed = sum(each["size"] for each in found if not each.get("islink"))
    eventually(lambda: place.user.vfolders.get(name).size == listed)
    assert place.user.vfolders.get(name).size == place.user.vfolders.get(name, measure=True).size
    assert not [*place.state().glob("journals/*"), *place.state().glob("process/copies/*")]


@pytest.mark.parametrize("place", ["local", "far"], indirect=True)
def test_sub_folders_and_read_only_mounts(place):
    name = new_vfolder(place.user, volume=place.volume)
    place.fs.pipe({f"{name}/in/x": b"1", f"{name}/other": b"2"})
    script = f"ls {name}; cp {name}/in/x {name}/out/new; touch {name}/in/y || echo refused"
    job = run_in(
        place.user, f"{script}; mkdir typo || echo refused", f"{name}/in:ro", f"{name}/out/new"
    )
    assert job.info.members[0].limits["read_only"].enforced == has_namespaces()
    if has_namespaces():
        assert [w for w in succeeded(job).split() if w in ("in", "other", "refused")].count(
            "refused"
        ) == 2
        assert "other" not in job.logs()
        assert contents(place.fs, name) == {"in/x": b"1", "other": b"2", "out/new/x": b"1"}


@pytest.mark.parametrize(
    ("mounts", "cause"),
    [
        (["{}x"], "Did you mean"),
        (["{}/../x"], "`..` cannot"),
        (["/data:/data"], "not a path"),
        (["{}:readonly"], "NAME:ro"),
        (["{}/missing:ro"], "No such file"),
        (["{}", "{}/sub"], "mounted twice"),
    ],
)
def test_a_mount_that_cannot_work_is_refused_at_once(plain, mounts, cause):
    name = new_vfolder(plain.user)
    with pytest.raises(aliquot.AliquotError, match=cause):
        plain.user.submit(["true"], mounts=[each.format(name) for each in mounts])


def test_a_sub_folder_that_is_a_link_is_not_mounted(plain):
    name = new_vfolder(plain.user)
    first = run_in(plain.user, f"ln -s /etc {name}/sub", name)
    job = plain.user.submit(["true"], mounts=[f"{name}/sub"], after=first).wait()
    assert (job.state, job.reason) == ("failed", "mount-failed")


@on_copied_stores
def test_members_merge_and_a_true_conflict_keeps_both(place):
    name = new_vfolder(place.user, volume=place.volume)
    place.fs.pipe(f"{name}/model.pt", b"old")
    script = f"cd {name}; echo $RANK > rank-$RANK; echo same > same; echo $RANK > model.pt"
    succeeded(job := run_in(place.user, script, name, members=2))
    found = contents(place.fs, name)
    (aside,) = found.keys() - {"rank-0", "rank-1", "same", "model.pt"}
    assert {found["model.pt"], found[aside]} == {b"0\n", b"1\n"}
    assert aside in (f"model.conflict-{job.id}-1-{host}.pt" for host in ("main1", "sub1"))
    assert [aside in note for note in job.info.notes] == [True]


def test_a_sync_sends_and_fetches_and_undoes_nobodys_work(plain):
    fs, name = plain.fs, new_vfolder(plain.user, volume="far")
    fs.pipe(
        {f"{name}/{path}": b"0" for path in ("theirs", "dropped", "contested", "revived", "d/x")}
    )
    shell = Shell(plain, plain.user, name)
    shell(f"cd {name}; printf 1 | tee mine revived; rm -r contested d; mkdir clash; touch clash/x")
    fs.pipe({f"{name}/{path}": b"2" for path in ("theirs", "contested", "d/new", "clash")})
    fs.rm([f"{name}/dropped", f"{name}/revived"])
    assert "It stays: someone else changed it" in shell("aliquot vfolder sync")
    expected = {"theirs": b"2", "contested": b"2", "d/new": b"2", "clash": b"2", "mine": b"1"}
    expected |= {"revived": b"1", f"conflict-{shell.session.id}-1-main1/clash/x": b""}
    assert contents(fs, name) == expected
    assert shell(f"cd {name}; cat theirs contested d/new; test ! -e dropped") == "222"
    succeeded(shell.let_end())
    assert contents(fs, name) == expected


def test_intervals_send_logs_as_they_grow_but_not_half_a_checkpoint(site):
    site.with_one_gpu(f"[storage]\nwrite_back_interval = 1\n{IN_MEMORY}")
    client, fs = site.start_controller(), site.files()
    client.vfolders.create("run", volume="far")
    fs.pipe({"run/log": b"one ", "run/model": b"whole"})
    script = """cd $ALIQUOT_VFOLDERS/run; exec 3> model 4>> log; printf ha >&3; printf two >&4
        until [ -e "$0" ]; do sleep 0.05; done; printf lves >&3; exec 3>&-; sleep 600"""
    job = client.submit(["sh", "-c", script, site.work / "go"], mounts=["run"])
    eventually(lambda: fs.cat("run/log") == b"one two")
    assert fs.cat("run/model") == b"whole"
    (site.work / "go").touch()
    eventually(lambda: fs.cat("run/model") == b"halves")
    assert job.stop().state == "cancelled"


def test_writes_that_change_no_time_or_no_content_still_arrive(plain):
    name = new_vfolder(plain.user, volume="far")
    plain.fs.pipe(f"{name}/done", b"ok")
    script = f"""
import aliquot, fsspec, mmap, os
os.chdir(os.environ["ALIQUOT_VFOLDERS"] + "/{name}")
with open("mapped", "w+b") as file:
    file.truncate(2)
    pages = mmap.mmap(file.fileno(), 2)
pages[0] = 1
aliquot.Client().session(os.environ["ALIQUOT_SESSION_ID"]).sync()
pages[1] = 2
fsspec.filesystem("vfolder", controller_url=os.environ["ALIQUOT_URL"]).rm("{name}/done")
open("done", "w").write("ok")
"""
    succeeded(plain.user.submit([sys.executable, "-c", script], mounts=[name]))
    assert contents(plain.fs, name) == {"mapped": b"\1\2", "done": b"ok"}


def test_a_quota_goes_by_the_result_and_what_does_not_fit_replaces_nothing(plain):
    name = new_vfolder(plain.user, volume="far", quota="100B")
    plain.fs.pipe(f"{name}/d/z", bytes(90))
    succeeded(run_in(plain.user, f"cd {name}/d; cp z a; : > z", name))
    job = run_in(plain.user, f"cd {name}; rm -r d; head -c 200 /dev/zero > d", name)
    assert (job.reason, len(contents(plain.fs, name))) == ("write-back-failed", 2)
    job.sync(discard=True)


def test_a_stopped_or_failed_attempt_writes_back_before_the_next(plain):
    name = new_vfolder(plain.user, volume="far")
    script = f"printf $ALIQUOT_ATTEMPT >> {name}/tries; test $ALIQUOT_ATTEMPT = 2"
    succeeded(run_in(plain.user, script, name, retries=1))
    (shell := Shell(plain, plain.user, name))(f"printf 3 >> {name}/tries")
    shell.session.stop()
    assert plain.fs.cat(f"{name}/tries") == b"123"


def test_writes_past_the_quota_fail_the_session_and_wait_on_its_node(plain):
    vfolders, name = plain.user.vfolders, new_vfolder(plain.user, volume="far", quota="100B")
    plain.fs.pipe(f"{name}/old", b"x" * 80)
    succeeded(run_in(plain.user, f"mv {name}/old {name}/renamed", name))
    script = f"cd {name}; rm renamed; head -c 200 /dev/zero > new"
    job, other = (run_in(plain.user, script, name, retries=1) for _ in range(2))
    assert (job.state, job.reason, job.info.attempt) == ("failed", "write-back-failed", 1)
    assert ("quota" in job.message, contents(plain.fs, name)) == (True, {"renamed": b"x" * 80})
    with pytest.raises(aliquot.Conflict, match="has writes"):
        vfolders.remove(name)
    other.sync(discard=True)
    assert vfolders.set_quota(name, "200B").unsent == [job.id]
    assert (job.sync().sent, contents(plain.fs, name)) == (1, {"new": bytes(200)})
    assert vfolders.get(name).unsent == []


def test_a_bound_mount_past_its_quota_takes_no_more_writers(plain):
    name = new_vfolder(plain.user, quota="100B")
    succeeded(run_in(plain.user, f"head -c 200 /dev/zero > {name}/x", name))
    eventually(lambda: plain.user.vfolders.get(name).size == 200)
    with pytest.raises(aliquot.Conflict, match="mount it with `:ro`"):
        run_in(plain.user, "true", name)


def test_a_copy_that_has_vanished_removes_nothing(plain):
    name = new_vfolder(plain.user, volume="far")
    plain.fs.pipe(f"{name}/x", b"1")
    shell = Shell(plain, plain.user, name)
    (copies := plain.state() / f"process/copies/{shell.session.id}-1-main1").rename(
        plain.folder / name
    )
    job = shell.let_end().wait()
    assert (job.reason, "is lost" in job.message) == ("write-back-failed", True)
    assert (contents(plain.fs, name), copies.exists()) == ({"x": b"1"}, False)


@pytest.mark.full
def test_an_ordinary_account_gets_read_only_mounts_too(tmp_path):
    site = as_account(Site(tmp_path / "site").with_one_gpu(IN_MEMORY), "daemon", tmp_path)
    try:
        for name, volume in (("near", "local"), ("far", "far"), ("out", "local")):
            site.cli("vfolder", "create", name, "--volume", volume)
        script = 'cd "$ALIQUOT_VFOLDERS"; id -un > out/who; touch near/x; touch far/x; true'
        mounts = (f"--mount={each}" for each in ("near:ro", "far:ro", "out"))
        assert site.cli("run", *mounts, "sh", "-c", script).stderr.count("Read-only file") == 2
        shown = site.cli("run", "--mount=out", "sh", "-c", 'cat "$ALIQUOT_VFOLDERS/out/who"')
        assert shown.stdout == "daemon\n"
    finally:
        site.cli("shutdown")
        site.close()


@pytest.mark.full
def test_people_with_accounts_of_their_own_work_in_one_vfolder(tmp_path, monkeypatch):
    monkeypatch.chdir("/")
    site = with_people(Site(tmp_path / "site").with_one_gpu(IN_MEMORY), tmp_path, "ann", "bob")
    try:
        server = site.serve()
        keys = [site.add_user(name, unix={"name": name}) for name in ("ann", "bob")]
        ann, bob = map(server.client, keys)
        for volume in ("local", "far"):
            view = ann.vfolders.create(volume, volume=volume)
            server.files(keys[0]).pipe(f"{volume}/up/loaded", b"a")
            script = f"cd {volume}; printf b >> up/loaded; mkdir d; printf a > d/x; stat -c %u up"
            assert succeeded(run_in(ann, script, volume)) == f"{FIRST_UID}\n"
            direct = os.path.join(site.home, "vfolders", view.id, "files")
            assert run_in(bob, f"ls {direct}").state == "failed"
            ann.vfolders.share(volume, "bob", "rw")
            succeeded(run_in(bob, f"cd {volume}; printf b >> d/x; printf b > d/y", volume))
            script = f"cd {volume}; printf a >> d/y; cat up/loaded d/x d/y"
            assert succeeded(run_in(ann, script, volume)) == "ababba"
    finally:
        site.close()
