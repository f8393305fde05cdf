"""Running a site as another Unix account. That needs root."""

import os
import pwd
import shlex
import sys
from pathlib import Path

import aliquot

FIRST_UID = 23001
LAB_GID = 23000


def as_account(site, name, scratch):
    """`scratch` is the test's own folder, which both accounts must be able to enter."""
    account = pwd.getpwnam(name)
    for path in (site.folder, *site.folder.rglob("*")):
        os.chown(path, account.pw_uid, account.pw_gid)
    scratch.chmod(0o755)
    needed = [sys.base_prefix, sys.prefix, Path(aliquot.__file__).parents[1], scratch]
    become = f"setpriv --reuid={account.pw_uid} --regid={account.pw_gid} --clear-groups"
    steps = [*_exposing(needed, scratch / "stash"), "umask 077", f'cd "$PWD"; exec {become} "$@"']
    site.launcher = ["unshare", "--mount", "sh", "-ec", "\n".join(steps), "-"]
    return site


def with_people(site, scratch, *names):
    """Run the site as root, on a machine that seems to have these accounts and a group `lab`."""
    passwd, group = Path("/etc/passwd").read_text(), Path("/etc/group").read_text()
    for uid, name in enumerate(names, start=FIRST_UID):
        (home := scratch / "homes" / name).mkdir(0o700, parents=True)
        os.chown(home, uid, uid)
        passwd += f"{name}:x:{uid}:{uid}::{home}:/bin/sh\n"
        group += f"{name}:x:{uid}:\n"
    (scratch / "passwd").write_text(passwd)
    (scratch / "group").write_text(f"{group}lab:x:{LAB_GID}:{','.join(names)}\n")
    binds = (f"mount --bind {scratch}/{name} /etc/{name}" for name in ("passwd", "group"))
    as_account(site, "root", scratch)
    site.launcher[-2] = "\n".join([*binds, site.launcher[-2]])
    return site


def _exposing(folders, stash):
    """Python and the test's files may lie below a folder that only root can enter. In a mount
    namespace of the test's own, that folder is replaced by one with only those in it."""
    stash.mkdir(exist_ok=True)
    closed = {}
    for folder in (Path(each).resolve() for each in folders):
        above = [parent for parent in reversed(folder.parents) if not parent.stat().st_mode & 0o1]
        if above:
            closed.setdefault(above[0], []).append(folder)
    for top, inside in closed.items():
        yield shlex.join(["mount", "-t", "tmpfs", "-o", "mode=755", "none", str(stash)])
        for folder in inside:
            copy = str(stash / folder.relative_to(top))
            yield shlex.join(["install", "-d", "-m", "755", copy])
            yield shlex.join(["mount", "--bind", str(folder), copy])
        yield shlex.join(["mount", "--move", str(stash), str(top)])
