"""`vfolder://` and the routes for files."""

import errno
import gzip
import os
import pickle
import sys

import pandas
import pyarrow.dataset
import pyarrow.parquet
import pytest

from aliquot.client.vfolders.filesystem import VfolderFileSystem
from aliquot.model.vfolder_requests import MAX_PIECE
from tests.support.ports import free_port
from tests.support.vfolders import ODD_NAMES, contents, new_vfolder, succeeded

SERVED = [pytest.param(name, marks=pytest.mark.full) for name in ("s3", "sftp")]
on_every_store = pytest.mark.parametrize("place", ["local", *SERVED], indirect=True)


@on_every_store
def test_everyday_operations(place, tmp_path):
    fs, name, large = place.fs, new_vfolder(place.user, volume=place.volume), os.urandom(17 << 20)
    fs.pipe(f"{name}/a/large", large)
    assert fs.cat_file(f"{name}/a/large", -5) + fs.cat_file(f"{name}/a/large", 3, 9) == (
        large[-5:] + large[3:9]
    )
    for mode in ("w", "a"):
        with fs.open(f"vfolder://{name}/a/log.txt", mode) as file:
            file.write("é\n")
    fs.mv(f"{name}/a", f"{name}/b", recursive=True)
    fs.cp(f"{name}/b/log.txt", f"{name}/copy.txt")
    assert fs.ls(name, detail=False) == [f"{name}/b", f"{name}/copy.txt"]
    assert fs.glob(f"{name}/**/*.txt") == [f"{name}/b/log.txt", f"{name}/copy.txt"]
    fs.get(f"{name}/b", str(tmp_path / "got"), recursive=True)
    assert (tmp_path / "got/large").read_bytes() == large
    usage = place.user.vfolders.get(name)
    assert (usage.size, usage.files) == (fs.du(name), 3) == (len(large) + 12, 3)
    clone = place.user.vfolders.clone(name, f"{name}-2", volume=place.volume).name
    fs.rm(f"{name}/b", recursive=True)
    assert (contents(fs, name), len(fs.find(clone))) == ({"copy.txt": "é\né\n".encode()}, 3)
    place.user.vfolders.purge(place.user.vfolders.remove(clone).id)


@on_every_store
def test_pandas_and_pyarrow_read_and_write(place, monkeypatch):
    login = {"controller_url": place.server.url, "token": place.server.token}
    name = new_vfolder(place.user, volume=place.volume)
    frame = pandas.DataFrame({"n": range(1000), "half": ["a", "b"] * 500})
    frame.to_parquet(f"vfolder://{name}/t [1].parquet", storage_options=login)
    monkeypatch.setenv("ALIQUOT_URL", place.server.url)
    monkeypatch.setenv("ALIQUOT_TOKEN", place.server.token)
    frame.to_csv(f"vfolder://{name}/t.csv.gz", index=False)
    assert pandas.read_parquet(f"vfolder://{name}/t [1].parquet").equals(frame)
    assert pandas.read_csv(f"vfolder://{name}/t.csv.gz").equals(frame)
    table = pyarrow.parquet.read_table(f"{name}/t [1].parquet", filesystem=place.fs)
    pyarrow.parquet.write_to_dataset(table, f"{name}/set", ["half"], filesystem=place.fs)
    parts = pyarrow.dataset.dataset(f"{name}/set", filesystem=place.fs, partitioning="hive")
    assert parts.count_rows(filter=pyarrow.dataset.field("half") == "b") == 500


def test_a_name_that_exists_is_literal(plain, tmp_path):
    fs, name = plain.fs, new_vfolder(plain.user)
    for odd in (names := [*ODD_NAMES, os.fsdecode(b"latin-\xe9")]):
        (tmp_path / odd).write_bytes(os.fsencode(odd))
        fs.put(str(tmp_path / odd), f"{name}/{odd}")
    for odd in names:
        fs.cp(f"{name}/{odd}", f"{name}/copy")
        fs.get(f"{name}/{odd}", str(tmp_path / "back"))
        assert fs.cat(f"{name}/{odd}") == fs.cat(f"{name}/copy") == (tmp_path / "back").read_bytes()
        assert fs.cat(f"{name}/{odd}") == os.fsencode(odd)
    fs.rm([f"{name}/a[1]", f"{name}/copy"])
    with pytest.raises(FileNotFoundError):
        fs.rm(f"{name}/a[1]")
    assert contents(fs, name).keys() == set(names) - {"a[1]"}


@pytest.mark.parametrize("data", [b"x" * (MAX_PIECE + 9), "text"], ids=["binary", "text"])
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_write_that_is_cut_short_keeps_the_old_file(plain, data, compression):
    fs, path = plain.fs, f"{(name := new_vfolder(plain.user))}/file"
    fs.pipe(path, b"old")

    def fail():
        with fs.open(path, "w" + "b" * isinstance(data, bytes), compression=compression) as file:
            file.write(data)
            file.flush()
            assert fs.cat(path) == b"old"
            raise KeyError

    with pytest.raises(KeyError):
        fail()
    assert fs.cat(path) == b"old"
    assert not list(plain.home.glob(f"vfolders/{plain.user.vfolders.get(name).id}/uploads/*"))


def test_compressed_files_and_appends(plain):
    fs, path = plain.fs, f"{new_vfolder(plain.user)}/file"
    fs.write_text(f"{path}.gz", "é", compression="infer")
    assert gzip.decompress(fs.cat(f"{path}.gz")) == "é".encode()
    assert fs.read_text(f"{path}.gz", compression="infer") == "é"
    first, second = fs.open(path, "ab"), fs.open(path, "ab")
    first.write(b"first")
    first.close()
    with pytest.raises(OSError, match="Someone else has written it"):
        second.close()
    assert fs.cat(path) == b"first"


def test_a_move_or_a_copy_that_cannot_be_done_loses_nothing_and_says_so(plain):
    fs, view = plain.fs, plain.user.vfolders.get(name := new_vfolder(plain.user))
    fs.pipe({f"{name}/{path}": b"1" for path in ("a", "d/b", "d/sub/c")})
    for source, target in [
        ("*", f"{name}/d/"),
        ("d", f"{name}/d/sub"),
        ("d", f"{view.full_name}/d/e"),
    ]:
        with pytest.raises(OSError, match="into itself"):
            fs.mv(f"{name}/{source}", target, recursive=True)
    for work in (fs.cp, fs.mv):
        with pytest.raises(FileNotFoundError):
            work(f"{name}/d", "absent/d", recursive=True)
    assert contents(fs, name).keys() == {"a", "d/b", "d/sub/c"}
    fs.mv(f"{name}/d/*", f"{name}/new/")
    assert contents(fs, name).keys() == {"a", "new/b", "new/sub/c"}


def test_links_survive_moves_and_copies(plain, tmp_path):
    fs, one, other = plain.fs, new_vfolder(plain.user), new_vfolder(plain.user, volume="far")
    (tmp_path / "d/run").mkdir(parents=True)
    (tmp_path / "d/run/x").write_text("1")
    for link, target in {"latest": "run", "best": "run/x", "python": "/absent"}.items():
        (tmp_path / "d" / link).symlink_to(target)
    fs.put(str(tmp_path / "d"), one, recursive=True)
    fs.mv(f"{one}/d", other)
    fs.get(f"{other}/d", str(tmp_path / "back"), recursive=True)
    links = {path.name: os.readlink(path) for path in tmp_path.glob("back/*") if path.is_symlink()}
    assert (links, fs.ls(one)) == ({"latest": "run", "python": "/absent"}, [])
    assert (tmp_path / "back/best").read_text() == (tmp_path / "back/latest/x").read_text() == "1"


def test_a_reader_never_mixes_two_versions(plain):
    fs, path = plain.fs, f"{new_vfolder(plain.user)}/file"
    fs.pipe(path, b"a" * 100)
    with fs.open(path, cache_type="none") as file:
        assert file.read(1) == b"a"
        fs.pipe(path, b"b" * 100)
        with pytest.raises(OSError, match="changed"):
            file.read()


def test_a_transaction_commits_all_or_none(plain):
    fs, name = pickle.loads(pickle.dumps(plain.fs)), new_vfolder(plain.user)
    with fs.transaction:
        fs.pipe({f"{name}/a": b"1", f"{name}/b": b"2"})
        assert not fs.find(name)
    assert contents(fs, name) == {"a": b"1", "b": b"2"}


def test_a_full_quota_refuses_and_keeps_the_old_contents(plain):
    fs, name = plain.fs, new_vfolder(plain.user, quota="1KiB")
    fs.pipe(f"{name}/a", b"a" * 1000)
    for path, size in (("a", 1025), ("b", 25), ("c", 2 * MAX_PIECE)):
        with pytest.raises(OSError, match=r"quota of .* is 1 KiB") as error:
            fs.pipe(f"{name}/{path}", b"x" * size)
        assert error.value.errno == errno.EDQUOT
    with pytest.raises(OSError, match="quota"):
        fs.write_text(f"{name}/a", os.urandom(5000).hex(), compression="gzip")
    with pytest.raises(OSError, match="quota"):
        fs.cp(f"{name}/a", f"{name}/b")
    assert contents(fs, name) == {"a": b"a" * 1000}
    fs.pipe(f"{name}/a", b"b" * 1024)


def test_a_controller_that_is_away_is_not_a_missing_file():
    fs = VfolderFileSystem(f"http://127.0.0.1:{free_port()}/", "key")
    for look in (
        fs.exists,
        fs.isdir,
        fs.isfile,
        fs.find,
        fs.glob,
        lambda path: list(fs.walk(path)),
    ):
        with pytest.raises(OSError, match="Cannot reach"):
            look("data/x")


def test_a_download_is_never_a_page(plain):
    name = new_vfolder(plain.user)
    plain.fs.pipe(f"{name}/a\r\n.html", b"<script>alert(1)</script>")
    path = f"aliquot/api/v1/vfolders/{name}/content"
    headers = plain.server.http.get(path, params={"path": "a\r\n.html"}).headers
    assert headers["Content-Type"] == "application/octet-stream"
    assert headers["Content-Disposition"] == "attachment; filename*=UTF-8''a%0D%0A.html"
    assert (headers["X-Content-Type-Options"], headers["Content-Security-Policy"][:8]) == (
        "nosniff",
        "sandbox;",
    )


def test_inside_a_member_it_uses_the_mount_and_elsewhere_the_api(plain):
    far, other, fixed = (new_vfolder(plain.user, volume="far") for _ in range(3))
    script = f"""
import fsspec, os, pathlib
fs, here = fsspec.filesystem("vfolder"), pathlib.Path(os.environ["ALIQUOT_VFOLDERS"])
(here / "{far}/unsent").write_text("1")
fs.cp("{far}/unsent", "{other}/copy")
fs.pipe("{far}/piped", b"2")
print((here / "{far}/piped").read_text())
for each in (fs, fsspec.filesystem("vfolder", controller_url=os.environ["ALIQUOT_URL"])):
    try:
        each.pipe("{fixed}/x", b"")
    except PermissionError as error:
        print("mounts it read-only" in str(error))
"""
    job = plain.user.submit([sys.executable, "-c", script], mounts=[far, f"{fixed}:ro"])
    assert succeeded(job).split() == ["2", "True", "True"]
    assert (contents(plain.fs, other), len(contents(plain.fs, far))) == ({"copy": b"1"}, 2)
