"""Which files go along, and what becomes of them on the node."""

import io
import os
import subprocess
import tarfile

import pytest

from aliquot.client import bundles
from aliquot.engines.containers.helper.workdir import Workdir
from aliquot.engines.protocol import EngineError
from aliquot.model.errors import TooLarge
from aliquot.model.quantities import MiB

RULES = "*.log\n!keep.log\n/top.txt\ndata/\n**/cache/*.bin\nwith\\ space\n[bad\n# comment\n"
NAMES = (
    *("a.py", "a.log", "keep.log", "top.txt", "sub/top.txt", "data/x", "sub/data", "with space"),
    *("sub/cache/x.bin", "sub/cache/x.txt", "sub/own.tmp", "own.tmp", "sub/b.log", "é[1].py"),
)


def write(root, *names, text=""):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, newline="")


def files(root):
    return sorted(name for name in bundles.listing(root) if not (root / name).is_dir())


@pytest.mark.parametrize("inside", ["", "sub"])
@pytest.mark.parametrize("rules", [RULES, "\ufeff" + RULES.replace("\n", "\r\n")])
def test_the_same_files_are_left_out_as_git_leaves_out(tmp_path, rules, inside):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    write(tmp_path, *NAMES)
    write(tmp_path, ".gitignore", text=rules)
    write(tmp_path, "sub/.gitignore", text="*.tmp\n!b.log\n")
    command = "git", "ls-files", "-z", "--others", "--exclude-per-directory=.gitignore"
    theirs = subprocess.check_output(command, cwd=tmp_path / inside, text=True).split("\0")[:-1]
    assert files(tmp_path / inside) == sorted(theirs)


def test_environments_stay_and_our_own_list_overrules_git_s(tmp_path):
    write(tmp_path, "env/pyvenv.cfg", "env/lib.py", "weights.pt", "notes.txt")
    write(tmp_path, ".gitignore", text=".*\n*.pt\n")
    write(tmp_path, ".aliquotignore", text="!weights.pt\nnotes.txt\n")
    assert files(tmp_path) == ["weights.pt"]


def test_a_home_s_hidden_files_stay(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write(tmp_path, ".ssh/id_rsa", ".netrc", "project/.env")
    assert files(tmp_path) == ["project/.env"]


def test_a_refusal_names_the_largest_part(tmp_path):
    write(tmp_path, "a.py")
    write(tmp_path, "images/1", "images/2", text="x" * MiB)
    with pytest.raises(TooLarge, match="images/ alone has at least 2"):
        bundles.listing(tmp_path, 2 * MiB)


def test_what_the_nodes_share_is_neither_sent_nor_counted(tmp_path):
    write(tmp_path, "a.py")
    write(tmp_path, "images/1", text="x" * MiB)
    assert list(bundles.listing(tmp_path, MiB, [f"{tmp_path}/images"])) == ["a.py"]


@pytest.fixture
def sides(tmp_path):
    here, there = tmp_path / "here", Workdir(tmp_path / "there", tmp_path / "sent.json")

    def send(*names, deleted=()):
        bundle = io.BytesIO()
        bundles.pack(bundle, here, names, deleted)
        bundle.seek(0)
        there.apply(bundle)

    write(here, "run.sh", "kept.txt", text="ours")
    (here / "run.sh").chmod(0o755)
    (here / "link").symlink_to("kept.txt")
    there.root.mkdir()
    send(*bundles.listing(here))
    return here, there, send


def test_a_copy_is_faithful_and_only_what_the_member_changes_is_an_output(sides):
    _, there, _ = sides
    assert os.access(there.root / "run.sh", os.X_OK)
    assert (os.readlink(there.root / "link"), there.changes()) == ("kept.txt", {})
    write(there.root, "run.sh", "out/model.pt", "__pycache__/a.pyc", text="theirs")
    assert sorted(there.changes()) == ["out/model.pt", "run.sh"]


def test_an_edit_or_a_deletion_here_destroys_nothing_that_the_member_wrote(sides):
    here, there, send = sides
    write(there.root, "run.sh", "kept.txt", text="theirs")
    write(here, "run.sh", text="newer")
    send("run.sh", deleted=["kept.txt", "link"])
    found = {path.name: path.read_text() for path in there.root.iterdir()}
    assert found == {"run.sh": "newer", "run.member.sh": "theirs", "kept.txt": "theirs"}


def test_a_file_that_is_sent_again_unchanged_stays_the_one_that_the_member_has_open(sides):
    _, there, send = sides
    before = (there.root / "kept.txt").stat().st_ino
    send("kept.txt")
    assert ((there.root / "kept.txt").stat().st_ino, there.changes()) == (before, {})


def test_a_folder_and_a_file_or_link_can_take_each_other_s_place(sides):
    here, there, send = sides
    write(here, "data/sub/x", "plain/x")
    send(*bundles.listing(here))
    write(there.root, "data/theirs")
    for name in ("data", "plain"):
        (here / name).rename(here.parent / name)
        (here / name).symlink_to(here.parent / name)
    (here / "run.sh").unlink()
    write(here, "run.sh/inner")
    send("data", "plain", "run.sh", "run.sh/inner")
    assert all((there.root / name).is_symlink() for name in ("data", "plain"))
    assert (there.root / "run.sh/inner").is_file()
    assert list(there.changes()) == ["data.member/theirs"]


def test_an_edit_that_fails_keeps_back_no_other(sides):
    here, there, send = sides
    write(there.root, "blocked")
    write(here, "blocked/x", "kept.txt", text="newer")
    with pytest.raises(FileExistsError):
        send("blocked/x", "kept.txt")
    assert (there.root / "kept.txt").read_text() == "newer"


@pytest.mark.parametrize("name", ["../outside", "up/outside"])
def test_a_bundle_writes_only_inside_the_copy(sides, tmp_path, name):
    _, there, _ = sides
    (there.root / "up").symlink_to("..")
    bundle = io.BytesIO()
    with tarfile.open(fileobj=bundle, mode="w") as archive:
        archive.addfile(tarfile.TarInfo(name))
    bundle.seek(0)
    with pytest.raises(EngineError, match="not inside"):
        there.apply(bundle)
    assert not (tmp_path / "outside").exists()
