"""Which ranks a member has, and the variables that torchrun would give each."""

from __future__ import annotations

import os
import signal
from pathlib import Path


def own_ranks(per_member: int | None) -> dict[int, dict[str, str]]:
    """By default there is one for each device, which is what the host file's slots count."""
    lines = Path(os.environ["ALIQUOT_HOSTFILE"]).read_text().splitlines()
    counts = [per_member or int(line.rpartition("=")[2]) for line in lines]
    hosts = os.environ["ALIQUOT_CLUSTER_HOSTS"].split(",")
    member = hosts.index(os.environ["ALIQUOT_CLUSTER_HOST"])
    first, count = sum(counts[:member]), counts[member]
    shared: dict[str, object] = {
        "MASTER_ADDR": os.environ["PET_MASTER_ADDR"],
        "MASTER_PORT": os.environ["PET_MASTER_PORT"],
        "WORLD_SIZE": sum(counts),
        "LOCAL_WORLD_SIZE": count,
        "NODE_RANK": member,
        "GROUP_RANK": member,
    }
    if count > 1:  # Or each would start a thread for every CPU of the member.
        threads = os.environ.get("OMP_NUM_THREADS", "")
        shared["OMP_NUM_THREADS"] = max(1, int(threads) // count) if threads.isdecimal() else 1
    own = ({"RANK": first + local, "LOCAL_RANK": local, **shared} for local in range(count))
    return {
        rank: {**os.environ, **{name: str(value) for name, value in variables.items()}}
        for rank, variables in enumerate(own, first)
    }


def names() -> dict[str, int]:
    """What a rank's cells begin with."""
    return {name.lower(): int(os.environ[name]) for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE")}


def how_it_ended(code: int) -> str:
    known = {-number: number.name for number in signal.Signals}
    return f"was ended by {known[code]}" if code in known else f"exited with code {code}"
