"""An archive for each schema: a version's Python files, a home that it left, and what it answered.

`python -m tests.compatibility.releases` makes the installed version's.
"""

import json
import subprocess
import sys
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

import aliquot
from aliquot.db.tables import REVISION
from tests.support.site import Site

ARCHIVES = Path(__file__).with_name("releases")
NO_CALLER = {"caller": {}, "workdir": "/"}

_SETTINGS = """
[team]
trust_everyone = true
[pools.default]
prices = { gpu = 1.2, currency = "EUR" }
[storage]
trash_period = "3650d"
[controller]
stop_grace = "2s"
"""


def _use(site, server):
    """Returns a user's key, and the paths that describe what was done."""
    site.api("POST", "projects", {"name": "vision", "quota": {"gpu": 4}})
    key = site.add_user("ann", projects=["vision"], quota={"gpu": 2})
    site.add_user("bob", projects=["vision"])
    ann = server.client(key)
    ann.vfolders.create("notes")
    server.files(key).pipe("notes/größe/a.txt", b"kept")
    ann.vfolders.share("notes", "bob")
    ann.vfolders.rename("notes", "data")
    script = 'echo out; echo err >&2; printf 42 > "$ALIQUOT_RESULT"'
    ended = [
        ann.submit(
            ["sh", "-c", script], gpu=0.25, labels={"a": "b"}, mounts=["data:ro"], **NO_CALLER
        ),
        ann.submit(["sh", "-c", "echo try; exit 3"], retries=1, members=2, **NO_CALLER),
        *ann.submit_array(["echo", "{index}"], range(2), array_limit=1, cpu=1, **NO_CALLER),
    ]
    ids = [each.wait().id for each in ended]
    body = {"name": "model", "command": ["sleep", "9"], "replicas": 0, "workdir": "/"}
    server.ask("POST", "services", key, body).raise_for_status()
    server.client().drain("box", "a new fan")
    ann.submit(["printenv", "KEY"], name="waits", secrets={"KEY": "a secret"}, **NO_CALLER)
    paths = [f"sessions/{each}{part}" for each in ids for part in ("", "/history", "/logs")]
    paths += [f"sessions/{ids[0]}/result", f"sessions/{ids[1]}/logs?attempt=1", "services/model"]
    paths += ["vfolders/notes/content?path=größe/a.txt", "vfolders/data", "projects"]
    return key, [
        *paths,
        "usage?since=2020-01&by=user",
        "nodes",
    ]


def _anonymous(entry):
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return entry


def make():
    with tempfile.TemporaryDirectory() as folder, closing(Site(Path(folder))) as site:
        site.variables["PYTHONPATH"] = str(Path(aliquot.__file__).parents[1])
        server = site.with_one_gpu(_SETTINGS).serve()
        key, paths = _use(site, server)
        answers = {path: server.ask("GET", path, key).raise_for_status().text for path in paths}
        server.end()
        (told := site.folder / "told.json").write_text(json.dumps({"key": key, "answers": answers}))
        package = Path(aliquot.__file__).parent
        with tarfile.open(ARCHIVES / f"{REVISION}.tar.xz", "w:xz") as archive:
            archive.add(told, told.name, filter=_anonymous)
            archive.add(site.home, "home", filter=_anonymous)
            for file in sorted(package.rglob("*.py")):
                archive.add(file, f"source/aliquot/{file.relative_to(package)}", filter=_anonymous)


def unpack(archive, folder):
    folder.mkdir()
    subprocess.run([sys.executable, "-m", "tarfile", "--extract", archive, folder], check=True)
    return folder


if __name__ == "__main__":
    make()
