"""Where things are in a member's container. The controller and the helper both go by this."""

import getpass
import os
import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from aliquot.engines.protocol import MemberSpec, MountSpec
from aliquot.model.files import is_shared
from aliquot.model.team import UnixAccount

MEMBER = "/aliquot"
"""The member's own folder of the node's volume."""
HOME = f"{MEMBER}/home"
VFOLDERS = f"{MEMBER}/vfolders"
CONTROLLER_SOCKET = "controller.sock"
HOSTS = "hosts"
"""A pod has it as `/etc/hosts`."""

_DEFAULT_WORKDIR = f"{MEMBER}/work"


def own_account() -> UnixAccount:
    try:
        name = getpass.getuser()
    except (KeyError, OSError):
        name = "user"
    return UnixAccount(name, os.getuid(), os.getgid())


def account_files(account: UnixAccount) -> dict[str, str]:
    """They take the place of the image's in `/etc`."""
    name, uid, gid = re.sub(r"[^\w.@-]", "_", account.name), account.uid, account.gid
    passwd = f"{name}:x:{uid}:{gid}::{HOME}:/bin/sh\n" + "root:x:0:0::/root:/bin/sh\n" * bool(uid)
    group = f"{name}:x:{gid}:\n" + "root:x:0:\n" * bool(gid)
    group += "".join(f"group{each}:x:{each}:{name}\n" for each in account.groups)
    return {"passwd": f"{passwd}nobody:x:65534:65534::/:/bin/false\n", "group": group}


def workdir_of(spec: MemberSpec) -> str:
    return spec.program.workdir or _DEFAULT_WORKDIR


def mounts_of(spec: MemberSpec, shared: Sequence[str]) -> dict[str, str]:
    """Parts of the member's folder, by where they appear."""
    mounts = {MEMBER: "", "/etc/passwd": "passwd", "/etc/group": "group", "/tmp": "tmp"}
    mounts[VFOLDERS] = "vfolders"
    if spec.program.workdir:
        mounts[spec.program.workdir] = "work"
    return {place: part for place, part in mounts.items() if not is_shared(place, shared)}


def wholes_of(spec: MemberSpec) -> dict[MountSpec, str]:
    """Where the whole of a vfolder also appears, read-only, so that its part can be checked."""
    return {each: f"{MEMBER}/.wholes/{n}" for n, each in enumerate(spec.mounts) if each.path}


def folders_of(spec: MemberSpec, shared: Sequence[str]) -> list[str]:
    """Docker would make a missing mount point as root, and then we could not remove it."""
    mounts = mounts_of(spec, shared)
    vfolders = [*(f"{VFOLDERS}/{each.place}" for each in spec.mounts), *wholes_of(spec).values()]
    points = [
        str(part / PurePosixPath(inner).relative_to(outer))
        for inner in (*mounts, *shared, *vfolders)
        for outer, part in mounts.items()
        if inner != outer and is_shared(inner, [outer])
    ]
    return ["home", "tmp", *points]
