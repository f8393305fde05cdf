"""`aliquot fs` on vfolders and fsspec URLs."""

import json
import os
import secrets
from pathlib import Path

import fsspec
import pytest

from aliquot.model.vfolders import FOLDER_VARIABLE, MOUNTS_VARIABLE
from tests.support.vfolders import ODD_NAMES, new_vfolder

SERVERS = [pytest.param(name, marks=pytest.mark.full) for name in ("minio", "sftp")]


def mount(monkeypatch, folder, read_only=False):
    """As a member has it."""
    (folder / "data").mkdir(parents=True, exist_ok=True)
    mounts = [
        {"vfolder": "1", "names": ["data"], "folder": "data", "path": "", "read_only": read_only}
    ]
    monkeypatch.setenv(FOLDER_VARIABLE, str(folder))
    monkeypatch.setenv(MOUNTS_VARIABLE, json.dumps(mounts))
    return "vfolder://data"


@pytest.fixture(params=["memory", "api", "mount", *SERVERS])
def url(request, monkeypatch, tmp_path):
    if request.param == "memory":
        return f"memory://{secrets.token_hex(4)}"
    if request.param == "mount":
        return mount(monkeypatch, tmp_path / "mounts")
    if request.param == "api":
        server = request.getfixturevalue("shared_site").server
        monkeypatch.setenv("ALIQUOT_URL", server.url)
        monkeypatch.setenv("ALIQUOT_TOKEN", server.token)
        return f"vfolder://{new_vfolder(request.getfixturevalue('client'))}"
    server = request.getfixturevalue(request.param)
    monkeypatch.setitem(fsspec.config.conf, (url := server.new_url()).split(":")[0], server.options)
    return url


@pytest.fixture
def data(fs):
    Path("set/d/empty").mkdir(parents=True)
    for name in ODD_NAMES:
        Path("set/d", name).write_text(name)
    Path("set/large").write_bytes(b"x" * 5000)
    Path("set/link").symlink_to("d")


def test_a_store_gives_the_results_of_a_folder(fs, url, data):
    fs(f"cp -R set {url}/", 0)
    for line in ("ls -RF {}", "find {} -print0", "find {} -type f -size +1", "find {} -empty"):
        there, here = fs(line.format(f"{url}/set"), 0), fs(line.format("set"), 0)
        found = there.stdout.replace(f"{url}/", "").replace("\0", "\n")
        assert sorted(found.splitlines()) == sorted(here.stdout.replace("\0", "\n").splitlines())
    assert fs(f"du -b {url}/set/large", 0).stdout == f"5000\t{url}/set/large\n"
    assert fs(f"du -s --inodes {url}/set", 0).stdout.split()[0] == str(len(ODD_NAMES) + 5)
    assert " link -> d\n" in fs(f"ls -la {url}/set", 0).stdout
    listed = json.loads(fs(f"ls -R --json {url}/set", 0).stdout)
    assert {"d": 0, "d/a1": 2}.items() <= {each["path"]: each["size"] for each in listed}.items()

    assert "into itself" in fs(f"cp -R {url}/set {url}/set/d", 1).stderr
    fs(f"cp -R {url}/set {url}/copy", 0)
    fs(f"rm '{url}/copy/d/a[1]' {url}/copy/missing {url}/copy/link", 1)
    fs(f"find {url}/copy -name 'star*' -delete", 0)
    fs(f"cp -R {url}/copy back", 0)
    assert set(os.listdir("back/d")) == {*ODD_NAMES, "empty"} - {"a[1]", "star*"}
    fs(f"rm -r {url}/set", 0)
    assert fs(f"rm -rv {url}/copy", 0).stdout.count("removed directory") == 3
    assert fs(f"ls -d {url}/set {url}/copy", 2).stdout == ""


@pytest.mark.parametrize(
    "line", ["chmod -R 600", "chown -R 0", "find {} -perm 600", "find {} -uid 0"]
)
def test_a_store_says_once_that_it_has_no_modes_or_owners(fs, data, line):
    fs(f"cp -R set {(url := f'memory://{secrets.token_hex(4)}/set')}", 0)
    said = fs(line.format(url) if "{}" in line else f"{line} {url}", 1).stderr
    assert (said.count("\n"), "has no modes" in said or "has no owners" in said) == (1, True)


@pytest.mark.parametrize("url", ["api"], indirect=True)
def test_modes_and_owners_are_not_changed_through_the_api(fs, url, data):
    fs(f"cp set/large {url}", 0)
    before = fs(f"ls -l {url}", 0).stdout
    for command in ("chmod 4777", "chown 0"):
        assert "only where it is mounted" in fs(f"{command} {url}/large", 1).stderr
    assert fs(f"ls -l {url}", 0).stdout == before
    assert "whole vfolder" in fs(f"rm -r {url}", 1).stderr
    fs(f"rm -f {url}/missing", 0)
    fs(f"rm -f {url}-missing/missing", 1)


def test_in_a_member_they_are_changed_in_the_mount_and_only_there(fs, data, monkeypatch, tmp_path):
    fs(f"cp -R set {(url := mount(monkeypatch, tmp_path / 'mounts'))}", 0)
    Path("mounts/data/out").symlink_to(tmp_path / "set/large")
    before = os.stat("set/large").st_mode
    fs(f"chmod -R 711 {url}", 0)
    assert "leads out" in fs(f"chmod 711 {url}/out", 1).stderr
    mount(monkeypatch, tmp_path / "mounts", read_only=True)
    for line in (f"chmod -R 700 {url}", f"rm -r {url}/set", f"find {url} -delete"):
        assert "read-only" in fs(line, 1).stderr
    assert os.stat("mounts/data/set/large").st_mode & 0o777 == 0o711
    assert os.stat("set/large").st_mode == before
