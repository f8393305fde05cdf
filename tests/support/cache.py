import json
from pathlib import Path

from tests.support.site import ONE_GPU
from tests.support.vfolders import IN_MEMORY

MIB = 1 << 20


def two_nodes(site, more="", storage='cache = [{ tier = "disk", capacity = "16MiB" }]'):
    """`a` and `b`, with a GPU each, and a volume `nas` that opts into their caches."""
    (site.home / "machine.json").write_text(json.dumps(ONE_GPU))
    (nas := site.folder / "nas").mkdir()
    nodes = "".join(f'[nodes.{name}]\nsimulate = "machine.json"\n' for name in "ab")
    site.configure(
        f'[storage]\nnear_data = "1MiB"\nwrite_back_interval = "1d"\n{storage}\n{nodes}{IN_MEMORY}'
        f'[volumes.nas]\nurl = "{nas}"\ncache = true\n{more}'
    )
    site.user, site.fs = site.start_controller(), site.files()
    return site


def on(node):
    return {"selector": {"node": node}}


def cached(client, name):
    """By node, and the latest first."""
    found = [each for each in client.cache.show().entries if each.vfolder.endswith(f"+{name}")]
    return sorted(found, key=lambda each: (each.node, each.state == "outdated"))


def fetched(client, volume):
    return sum(each.fetched_bytes for each in client.cache.show().volumes if each.volume == volume)


def lazy_servers(session):
    """The processes in a process member's mount namespace that have a FUSE device open."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            if session.id.encode() in (folder / "mountinfo").read_bytes() and any(
                str(each.readlink()) == "/dev/fuse" for each in (folder / "fd").iterdir()
            ):
                found.append(int(folder.name))
        except OSError:
            continue
    return found
