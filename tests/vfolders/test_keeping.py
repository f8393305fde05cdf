"""Names, shares, sources, quotas and the trash."""

import secrets
from types import SimpleNamespace

import pytest

import aliquot
from tests.support.vfolders import Shell, contents, new_vfolder, run_in, succeeded
from tests.support.waiting import eventually


@pytest.fixture
def team(plain):
    """Ann and Bob are in one project."""
    names = {role: f"{role}{secrets.token_hex(3)}" for role in ("ann", "bob", "eve", "lab")}
    plain.api("POST", "projects", {"name": (lab := names.pop("lab"))})
    people = {}
    for role, name in names.items():
        key = plain.add_user(name, projects=["default", lab][: 1 + (role != "eve")])
        client = plain.server.client(key)
        people[role] = SimpleNamespace(
            name=name, client=client, vfolders=client.vfolders, fs=plain.server.files(key)
        )
    return SimpleNamespace(lab=lab, **people)


def test_a_bare_name_works_while_only_one_has_it_and_an_old_name_for_good(team):
    ann = team.ann
    ann.vfolders.create("data")
    ann.fs.pipe("data/x", b"mine")
    team.bob.vfolders.create("data", project=team.lab)
    with pytest.raises(aliquot.InvalidInput, match=rf"{ann.name}\+data and {team.lab}\+data"):
        ann.vfolders.get("data")
    logs = succeeded(run_in(ann.client, "ls", f"{ann.name}+data", f"{team.lab}+data"))
    assert logs.split() == [f"{ann.name}+data", f"{team.lab}+data"]

    ann.vfolders.rename(f"{ann.name}+data", "images")
    assert ann.fs.cat(f"{ann.name}+data/x") == ann.fs.cat("images/x") == b"mine"
    assert succeeded(run_in(ann.client, "cat data/x", f"{ann.name}+data")) == "mine"
    with pytest.raises(aliquot.InvalidInput, match="Use a full name"):
        ann.vfolders.get("data")  # It must not now mean the project's.
    with pytest.raises(aliquot.Conflict, match="--reuse-name"):
        ann.vfolders.create("data")
    ann.vfolders.create("data", reuse_name=True)
    assert not ann.fs.exists(f"{ann.name}+data/x")


@pytest.mark.parametrize("name", ["", ".", "..", "a/b", "a+b", "a:ro", "x" * 64, "a\nb"])
def test_a_name_that_could_be_misread_is_refused(plain, name):
    with pytest.raises(aliquot.InvalidInput, match="cannot name a vfolder"):
        plain.user.vfolders.create(name)


def test_a_share_gives_just_its_mode_and_is_checked_again_at_the_start(team):
    ann, eve = team.ann, team.eve
    ann.fs.pipe(f"{(name := new_vfolder(ann.client))}/x", b"1")
    assert not eve.fs.exists(f"{ann.name}+{name}/x")
    ann.vfolders.share(name, eve.name)
    with pytest.raises(PermissionError, match="shared with you read-only"):
        eve.fs.pipe(f"{name}/x", b"2")
    with pytest.raises(aliquot.Forbidden, match="mounts: You cannot write"):
        eve.client.submit(["true"], mounts=[f"{name}:rw"])
    reading = run_in(eve.client, f"cat {name}/x", name)
    assert (succeeded(reading), reading.info.mounts[0].read_only) == ("1", True)
    assert "is mounted read-only" in reading.info.notes[0]

    ann.vfolders.share(name, eve.name, "rw")
    eve.fs.pipe(f"{name}/x", b"2")
    first = eve.client.submit(["sleep", "600"], gpu=1)
    waiting = eve.client.submit(["true"], gpu=1, mounts=[name])
    ann.vfolders.share(name, eve.name, None)
    first.stop()
    assert (waiting.wait().state, waiting.reason) == ("failed", "mount-failed")


def test_only_ones_own_dot_folders_are_mounted_unasked(team):
    team.ann.fs.pipe(f"{team.ann.vfolders.create('.config').name}/rc", b"set")
    team.ann.vfolders.share(".config", team.bob.name)
    team.ann.vfolders.create(".cache", project=team.lab)
    assert succeeded(run_in(team.ann.client, "ls -A; cat .config/rc")) == ".config\nset"
    assert succeeded(run_in(team.bob.client, "ls -A")) == ""


def test_the_trash_keeps_everything_and_takes_nothing_that_is_mounted(plain):
    vfolders, name = plain.user.vfolders, new_vfolder(plain.user)
    plain.fs.pipe(f"{name}/sub/x", b"1")
    shell = Shell(plain, plain.user, f"{name}/sub")
    with pytest.raises(aliquot.Conflict, match=shell.session.id):
        vfolders.remove(name)
    with pytest.raises(OSError, match="mounted"):
        plain.fs.rm(f"{name}/sub", recursive=True)
    shell.session.stop()
    old = vfolders.remove(name)
    with pytest.raises(aliquot.NotFound, match="in the trash"):
        vfolders.get(name)
    vfolders.create(name)
    with pytest.raises(aliquot.Conflict, match="--as"):
        vfolders.restore(name)
    assert contents(plain.fs, vfolders.restore(name, f"{name}-old").name) == {"sub/x": b"1"}
    vfolders.purge(vfolders.remove(old.id).name)
    assert not (plain.home / "vfolders" / old.id).exists()


def test_everything_survives_a_kill_and_the_trash_empties_itself(site, new_database):
    site.with_one_gpu('[storage]\ntrash_period = "1s"').with_database(new_database())
    vfolders = site.start_controller().vfolders
    vfolders.create("a", quota="5TiB")
    vfolders.share("a", "*")
    kept, gone = vfolders.rename("a", "b"), vfolders.create("gone")
    vfolders.remove("gone")
    site.kill_controller()
    assert site.start_controller().vfolders.list() == [kept]
    eventually(lambda: not (site.home / "vfolders" / gone.id).exists())


def test_existing_data_is_presented_to_everybody_and_never_deleted(plain, team, tmp_path):
    (tmp_path / "x").write_text("1")
    with pytest.raises(aliquot.Forbidden, match="controller's own paths"):
        team.ann.vfolders.create("mine", source=tmp_path)
    name = new_vfolder(plain.user, source=tmp_path)
    plain.user.vfolders.share(name, "*", "rw")
    assert succeeded(run_in(team.eve.client, f"cat {name}/x", name)) == "1"
    assert team.eve.vfolders.get(name).source is None
    with pytest.raises(PermissionError, match="--writable"):
        plain.fs.rm(f"{name}/x")
    plain.user.vfolders.purge(plain.user.vfolders.remove(name).id)
    assert (tmp_path / "x").read_text() == "1"


@pytest.mark.parametrize(
    ("url", "options"),
    [
        ("file:///etc", {}),
        ("memory://far", {}),
        ("s3://bucket/x", {}),
        ("s3://bucket/x", {"key": "k", "secret": "s", "profile": "default"}),
        ("sftp://127.0.0.1/x", {}),
        ("sftp://127.0.0.1/x", {"password": "p", "key_filename": "id"}),
    ],
)
def test_only_an_administrator_may_use_what_the_controller_has(team, url, options):
    with pytest.raises(aliquot.Forbidden, match="Only an administrator"):
        team.ann.vfolders.create("x", source=url, options=options)


@pytest.mark.full
def test_a_user_presents_a_bucket_with_keys_that_are_never_shown(stored, minio):
    minio.fs.pipe(f"{(url := minio.new_url())}/x", b"1")
    key = stored.add_user(f"u{secrets.token_hex(3)}")
    client = stored.server.client(key)
    with pytest.raises(aliquot.InvalidInput, match="cannot be listed"):
        client.vfolders.create("lake", source=url, options=minio.options | {"secret": "wrong"})
    view = client.vfolders.create("lake", source=url, options=minio.options)
    assert succeeded(run_in(client, "cat lake/x", "lake")) == "1"
    shown = [
        view,
        stored.json("audit"),
        stored.user.vfolders.volumes(),
        stored.server.log.read_text(),
    ]
    assert minio.options["secret"] not in str(shown)
    client.vfolders.purge(client.vfolders.remove("lake").id)
    assert minio.fs.cat(f"{url}/x") == b"1"


def test_an_owners_quota_on_a_volume_covers_all_that_they_have_there(site, tmp_path):
    (tmp_path / "nas").mkdir()
    site.with_one_gpu(f'[volumes.nas]\nurl = "{tmp_path}/nas"\nowner_quota = "100B"')
    vfolders, fs = site.start_controller().vfolders, site.files()
    for name in "ab":
        vfolders.create(name, volume="nas")
    fs.pipe("a/x", b"x" * 60)
    for work in (lambda: fs.pipe("b/x", b"x" * 60), lambda: vfolders.clone("a", "c", volume="nas")):
        with pytest.raises((OSError, aliquot.Conflict), match="on the volume nas"):
            work()
    assert [each.name for each in vfolders.list()] == ["a", "b"]

    (tmp_path / "nas").rename(tmp_path / "unmounted")
    for work in (fs.exists, fs.touch, fs.ls):
        with pytest.raises(OSError, match="Is its disk mounted"):
            work("a/x")


def test_a_user_may_lower_a_quota_but_not_raise_it(team):
    name = new_vfolder(team.ann.client, quota="2KiB")
    assert team.ann.vfolders.set_quota(name, "1KiB").quota == 1024
    with pytest.raises(aliquot.Forbidden):
        team.ann.vfolders.set_quota(name, None)


def test_a_project_is_not_removed_from_under_its_vfolders(plain, team):
    name = new_vfolder(team.ann.client, project=team.lab)
    with pytest.raises(aliquot.Conflict, match=name):
        plain.api("POST", f"projects/{team.lab}/remove")
