"""`aliquot vfolder`, `aliquot fs` and `--mount`."""

import os

from tests.support.vfolders import ODD_NAMES, contents, new_vfolder

KILLED_AFTER_ONE_PIECE = """
import os
from aliquot.cli.start import main
from aliquot.client.vfolders.tree import _Upload
send = _Upload._send
_Upload._send = lambda upload: (send(upload), os.kill(os.getpid(), 9))
main()
"""


def test_from_a_file_to_a_job_and_back(site):
    cli = site.with_one_gpu().cli
    assert cli("vfolder", "create", "data", "--quota", "1GiB").stdout.endswith("+data\n")
    (site.work / "set").mkdir()
    for name in ODD_NAMES:
        (site.work / "set" / name).write_text(name)
    assert "Add -R" in cli("fs", "cp", "set", "vfolder://data", code=1).stderr
    cli("fs", "cp", "-R", "set", "vfolder://data")
    assert "line\\nbreak\n" in cli("fs", "ls", "vfolder://data/set").stdout
    script = 'cd "$ALIQUOT_VFOLDERS/data"; cat "set/a[1]" > result'
    cli("run", "--mount", "data", "--name", "job", "sh", "-c", script)
    assert "read-write, at $ALIQUOT_VFOLDERS/data" in cli("show", "job").stdout
    assert "of 1 GiB" in cli("vfolder", "ls").stdout
    cli("vfolder", "clone", "data", "copy")
    cli("fs", "rm", "vfolder://copy/set/a[1]", "vfolder://copy/set/star*")
    cli("fs", "cp", "-r", "vfolder://copy", "back")
    assert set(os.listdir(site.work / "back/set")) == set(ODD_NAMES) - {"a[1]", "star*"}
    assert (site.work / "back/result").read_text() == "a[1]"
    cli("vfolder", "rm", "copy")
    assert [each["name"] for each in site.json("vfolder", "ls", "--trash")] == ["copy"]
    assert site.json("vfolder", "restore", "copy")["state"] == "ready"
    for words, cause in {
        ("fs", "ls", "vfolder://dta"): "Did you mean 'data'",
        ("fs", "cp", "vfolder://data/../x", "."): "`..`",
        ("vfolder", "create", "x", "--volume", "lake"): "Choose from: local",
    }.items():
        assert cause in cli(*words, code=2).stderr
    assert "'missing': No such file" in cli("fs", "cp", "missing", "vfolder://data", code=1).stderr
    assert "Add -R" in cli("fs", "rm", "vfolder://data/set", code=1).stderr


def test_a_large_upload_resumes_unless_its_file_has_changed(plain):
    name, file = new_vfolder(plain.user), plain.work / f"large-{os.getpid()}"
    for is_changed in (False, True):
        file.write_bytes(os.urandom(1 << 20) * 20)
        words = "fs", "cp", file, f"vfolder://{name}/x"
        plain.run("python", "-c", KILLED_AFTER_ONE_PIECE, *words, code=-9)
        assert contents(plain.fs, name) == {}
        if is_changed:
            with file.open("r+b") as opened:
                opened.write(b"changed")
        said = plain.cli(*words).stderr
        assert ("Resuming" in said) != is_changed
        assert plain.fs.cat(f"{name}/x") == file.read_bytes()
        plain.fs.rm(f"{name}/x")
