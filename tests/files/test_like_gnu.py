"""Each command line runs through GNU's tool and through `aliquot fs`, on equal trees."""

import os
import random
import shlex
import shutil
import stat
import subprocess
import sys
import time
from pathlib import Path

import pytest

from aliquot.cli.files import sorting
from aliquot.cli.files.modes import ModeChange
from aliquot.cli.files.sizes import in_units
from aliquot.model.errors import InvalidInput
from aliquot.storage.ownership import remove_tree
from aliquot.storage.posix import PosixTree
from aliquot.storage.tree import Entry, Kind

NOW = int(time.time())
DAY = 86400
IS_ROOT = os.geteuid() == 0
# Without these, root is bound by modes like anyone else.
ORDINARY = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * IS_ROOT

FILES = {
    "t/a.txt": (0, 0o644, 30),
    "t/B.TXT": (513, 0o600, 90),
    "t/.hidden": (1, 0o640, DAY + 60),
    "t/a[1]": (1024, 0o444, 2 * DAY + 60),
    "t/run": (1025, 0o4755, 400 * DAY),
    "t/d/big": (3 << 20, 0o664, 3 * DAY + 60),
    "t/d/e/deep.txt": (5000, 0o644, 200),
    "t/d-2/with space": (7, 0o666, 300),
    "t/private/данные": (9, 0o600, 400),
    "outside/kept": (3, 0o644, 500),
    "old/a.txt": (4, 0o600, 900 * DAY),
    "old/B.TXT": (5, 0o666, 1),
}
LINKS = {"t/out": "../outside", "t/d/file": "../../outside/kept", "t/broken": "nowhere"}


def build(top):
    for name, (size, mode, age) in FILES.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_bytes(b"x" * size)
        (top / name).chmod(mode)
        os.utime(top / name, (NOW - age, NOW - age))
    for name, target in LINKS.items():
        (top / name).symlink_to(target)
        os.utime(top / name, (NOW - 700, NOW - 700), follow_symlinks=False)
    (top / "t/empty").mkdir()
    (top / "t/private").chmod(0o700)
    (top / "t/d-2").chmod(0o2775)
    os.mkfifo(top / "old/pipe")


def state_of(top, with_times):
    found = {}
    for folder, folders, files in os.walk(top):
        for path in (Path(folder, name) for name in (*folders, *files)):
            status = path.lstat()
            facts = [stat.filemode(status.st_mode), status.st_uid, status.st_gid]
            if stat.S_ISREG(status.st_mode):
                facts += [status.st_size, status.st_mtime * with_times]
            elif path.is_symlink():
                facts.append(os.readlink(path))
            found[str(path.relative_to(top))] = facts
    return found


def outside(line, *before, cwd=None):
    command = [*before, *shlex.split(line)]
    return subprocess.run(
        command, cwd=cwd, capture_output=True, text=True, errors="surrogateescape"
    )


def lines(result):
    return sorted(result.stdout.replace("\0", "\0\n").splitlines())


def cases(text):
    return [line.strip() for line in text.strip().splitlines()]


@pytest.fixture
def tree(fs, tmp_path):
    build(tmp_path)
    return tmp_path


LS = """
    ls
    ls t
    ls -A t/
    ls -a -p t
    ls -R t
    ls -lR t old
    ls -lah t/d
    ls -n t/run t/out t/d
    ls -ld t t/d t/out
    ls -F t old
    ls -tr t/a.txt t/run t/B.TXT
    ls -S t
    ls -Rr t
    ls -lt t
    ls t/out t/broken
    ls -l t/out/
    ls t/empty
    ls -l t/empty
    ls missing t/d t/a.txt
    ls t/a.txt/
"""


@pytest.mark.parametrize("line", cases(LS))
def test_ls(fs, tree, line, monkeypatch):
    monkeypatch.setattr(sorting, "_IN_MEMORY", 3)
    monkeypatch.setattr(sorting, "_MOST_RUNS", 2)
    ours, theirs = fs(line), outside(line)
    assert (ours.stdout, ours.returncode) == (theirs.stdout, theirs.returncode)


READING = r"""
    find
    find t/ old -print0
    find t/out t/out/ missing
    find t -name '*.txt'
    find t -iname '[^a]*.txt' -o -name 'a\[1]'
    find t t/ -name t
    find t -name '[[:upper:]]*' -o -path '*/d/*' -type f
    find . -type l,p
    find t -mindepth 2 -maxdepth 2
    find t -maxdepth 0
    find t -depth -maxdepth 1 -xdev
    find t -name d -prune -o -type f -print
    find t ! ( -type d -or -name '*.txt' ) -a -not -empty
    find t -empty
    find t -type f -size 2
    find t -type f ( -size -1k -o -size +2M -o -size 1025c )
    find t -mtime 1 -o -mtime +2
    find t -type f -mtime -1
    find t -type f -mmin +60
    find t -type f -mmin -60 -cmin -60
    find t -newer t/d/e/deep.txt
    find t -perm 644 -o -perm -g+w
    find t -perm /6000
    find t -user 0 -o -gid +0 -links 1
    find t -print -false -o -print
    du
    du -a t
    du -sh t t/d/big old
    du -c -d1 t old
    du -ah t/
    du -m t
    du -b t/a.txt t/run t/out
    du --apparent-size -h t/d/big t/run
    du --inodes -x t
    du t t/d
    du -c t/d t t/run
    du -l t t/d
    du -a0 --exclude '*.txt' --exclude d/big t
    du missing t/out/
"""


@pytest.mark.parametrize("line", cases(READING))
def test_find_and_du(fs, tree, line):
    ours, theirs = fs(line), outside(line)
    assert (lines(ours), ours.returncode) == (lines(theirs), theirs.returncode)


def test_du_counts_a_hard_link_once(fs, tree):
    os.link("t/d/big", "t/again")
    assert fs("du -s t").stdout == outside("du -s t").stdout != fs("du -sl t").stdout


def test_a_name_that_is_not_text_goes_through_a_pipe_as_it_is(fs, tree):
    Path(os.fsdecode(b"t/\xff\x1b\n")).touch()
    for line in ("find t -print0", "du -a t", "ls -N t"):
        assert lines(fs(line, 0)) == lines(outside(line))
    assert "\x1b" not in fs("ls t", 0).stdout


CHANGING = """
    rm t/a.txt missing t/out t/d
    rm -f missing t/a.txt/x t/run
    rm -f
    rm -rv t
    rm -r t/ t/d
    rm -d t/empty t/d
    rm -r t/d/. t/d/..
    rm t/a.txt/
    rm -r --one-file-system t
    find t -name '*.txt' -delete
    find t -type d -delete
    find t -empty -delete -print
    find . -delete
    chmod 600 t/a.txt missing t/d/file t/broken
    chmod -R 750 t
    chmod -Rv go-rwx,u+X t
    chmod -Rc a=rX,u+w t/
    chmod -R 00755 t
    chmod -R g=u,+t t/out
    chmod -w t/a.txt 't/d-2/with space'
    chmod -R -x,u+X t/d
    chmod -f 600 missing
    chmod --reference t/run -R t/d-2
    cp t/a.txt t/run new
    cp t/run new
    cp t/B.TXT t/a.txt t/out t/d missing old
    cp t/d/file new
    cp -P t/d/file new
    cp t/a.txt t/a.txt
    cp -r t/d/file outside/kept
    cp t/a.txt missing/new
    cp t/a.txt missing/
    cp -R t new
    cp -rv t/ new/
    cp -r t old
    cp -r t/. old
    cp -rT t old
    cp -r t/out new
    cp -rH t/out new
    cp -r t old/a.txt
    cp -a t new
    cp -p t/run t/B.TXT old
    cp -u t/a.txt t/B.TXT old
    cp -t t/empty t/a.txt old/a.txt
"""
OWNING = """
    chown -R 1234:2345 t
    chown -Rc nobody t/d
    chown -v :0 t/a.txt missing
    chown nobody: t/out t/broken
    chown -h 1234 t/out t/broken
    chown -R 1234 t/out
    chown --reference outside t/run
"""


@pytest.mark.parametrize(
    "line", [*cases(CHANGING), *(pytest.param(c, marks=pytest.mark.full) for c in cases(OWNING))]
)
def test_changing(fs, tmp_path, monkeypatch, line):
    for name in ("ours", "theirs"):
        build(tmp_path / name)
    monkeypatch.chdir(tmp_path / "ours")
    ours, theirs = fs(line), outside(line, cwd=tmp_path / "theirs")
    with_times = not line.startswith("cp") or line.startswith(("cp -a", "cp -p"))
    assert state_of(tmp_path / "ours", with_times) == state_of(tmp_path / "theirs", with_times)
    said = [each for each in lines(theirs) if not each.startswith("failed to")]
    assert (lines(ours), ours.returncode) == (said, theirs.returncode)
    assert bool(ours.stderr) == bool(theirs.stderr)


def test_cp_can_keep_what_exists(fs, tree):
    fs("cp -rn t/. old", 0)
    assert (os.path.getsize("old/B.TXT"), os.path.getsize("old/run")) == (5, 1025)


@pytest.mark.parametrize(
    "line", ["ls -R t", "find t", "du t", "rm -rf t", "cp -r t new", "chmod -R u+rwX t"]
)
def test_it_goes_on_past_what_it_may_not_touch(tmp_path, line):
    results = []
    for name, program in {"ours": [sys.executable, "-m", "aliquot", "fs"], "theirs": []}.items():
        build(top := tmp_path / name)
        closed = {"t/private": 0, "t/empty": 0, "t/d/e": 0o500, "t/a.txt": 0}
        for path, mode in closed.items():
            (top / path).chmod(mode)
        result = outside(line, *ORDINARY, *program, cwd=top)
        left = outside("find . -printf '%p %m\\n'", cwd=top)
        results.append((lines(result), result.returncode, result.stderr.count("\n"), lines(left)))
        remove_tree(top)
    assert results[0] == results[1]
    assert results[0][1] == (not line.startswith("chmod"))


def test_modes_are_read_and_applied_as_by_chmod(tmp_path):
    rng = random.Random(1)

    def clause():
        rights = (
            "u",
            "g",
            "o",
            "",
            "r",
            "w",
            "X",
            "rx",
            "s",
            "t",
            "wXs",
            "rwxst",
            "7",
            "2750",
            "q",
        )
        steps = (rng.choice("+-=") + rng.choice(rights) for _ in range(rng.randint(1, 2)))
        return rng.choice(("", "", "u", "g", "o", "a", "ug", "go")) + "".join(steps)

    (tmp_path / "file").touch()
    (tmp_path / "folder").mkdir()
    paths = [tmp_path / "file", tmp_path / "folder"]
    written = [",".join(clause() for _ in range(rng.randint(1, 2))) for _ in range(300)]
    for text in ("0", "755", "2755", "00755", "17777", "8", "u", "u+r,", *written):
        old, umask = rng.randrange(0o10000), rng.choice((0o022, 0o077))
        for path in paths:
            path.chmod(old)
        said = subprocess.run(["chmod", "--", text, *paths], umask=umask, capture_output=True)
        theirs = [stat.S_IMODE(path.stat().st_mode) for path in paths]
        try:
            change = ModeChange.parse(text)
        except InvalidInput:
            assert said.returncode, text
        else:
            ours = [change.apply(old, path.is_dir(), umask) for path in paths]
            assert (ours, said.returncode) == (theirs, 0), text
            assert change.of_any_file in (None, theirs[0]), text
    paths[1].chmod(0o700)


@pytest.mark.skipif(not shutil.which("numfmt"), reason="It is part of GNU's coreutils.")
def test_sizes_round_as_gnus_do():
    sizes = [n * 1024**p + d for p in range(4) for n in (1, 9, 10, 1023) for d in (-1, 0, 1)]
    theirs = outside(f"numfmt --to=iec {' '.join(map(str, sizes))}").stdout.upper().split()
    assert [in_units(size, None) for size in sizes] == theirs


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("ls --color t", "--color"),
        ("rm -ri t", "-i"),
        ("cp -L t new", "-L"),
        ("du -sa t", "-s"),
        ("chmod -R 600 -Z t", "-Z"),
        ("chmod -R u+q t", "not a mode"),
        ("chmod 600", "Name the files"),
        ("chown -R no-such-person t", "no user"),
        ("find t -delete -regex x", "not supported"),
        ("find -L t", "not supported"),
        ("find t -exec rm {} ;", "xargs"),
        ("find t -name a.txt B.TXT -delete", "Paths go first"),
        ("find t -name d -prune -o -delete", "-prune"),
        ("find t ( -delete", "`)` is missing"),
        ("find t -delete )", "closes nothing"),
        ("find t -delete -size 1.5G", "whole number"),
        ("find t -delete -name", "needs a value"),
        ("rm -r t nonsense://x/y", "nonsense"),
    ],
)
def test_what_is_not_supported_is_refused_before_anything_is_done(fs, tree, line, cause):
    before = state_of(tree, True)
    assert cause in fs(line, 2).stderr
    assert state_of(tree, True) == before


def test_cp_never_puts_a_link_in_place_of_what_it_leads_to(fs, tree):
    Path("split").mkdir()
    Path("split/kept").symlink_to("../outside/kept")
    assert "cannot replace what it leads to" in fs("cp -a split/. outside", 1).stderr
    assert "leads nowhere" in fs("cp t/a.txt t/broken", 1).stderr
    assert (Path("outside/kept").read_bytes(), Path("t/nowhere").exists()) == (b"xxx", False)


def test_cp_leaves_a_file_that_it_writes_over_with_its_owner_and_mode(fs, tree):
    if IS_ROOT:
        os.chown("old/a.txt", 1234, 1234)
    os.chmod("old/a.txt", 0o2750)
    before = os.stat("old/a.txt")
    fs("cp t/B.TXT old/a.txt", 0)
    after = os.stat("old/a.txt")
    assert (after.st_uid, after.st_mode, after.st_size) == (before.st_uid, before.st_mode, 513)


def test_a_private_file_is_private_while_it_is_copied(tmp_path):
    with PosixTree(tmp_path).draft("x", Entry("x", Kind.FILE, mode=0o600)):
        assert [each.stat().st_mode & 0o777 for each in tmp_path.iterdir()] == [0o600]


def test_find_takes_a_generated_list_of_names(fs, tree):
    names = " -o ".join(f"-name {number}" for number in (*range(3000), "run"))
    assert fs(f"find t {names}", 0).stdout == "t/run\n"
