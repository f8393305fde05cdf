"""What keeps a member to its devices, and what it is told about each limit."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from aliquot.engines.protocol import EngineError, MemberSpec
from aliquot.gpucap import folder as gpucap
from aliquot.model.quantities import WHOLE

_BY_VARIABLE = {
    "nvidia": (True, "CUDA_VISIBLE_DEVICES, which CUDA programs follow"),
    "amd": (True, "ROCR_VISIBLE_DEVICES, which ROCm programs follow"),
}
_ON_TRUST = False, "its variables name its devices, but nothing keeps it from the others"


@dataclass
class Confinement:
    limits: dict[str, tuple[bool, str]]
    """(Enforced, by what or why not). The supervisor adds those that it sets up."""
    variables: dict[str, str] = field(default_factory=dict)
    preload: Path | None = None
    capped: list[str] = field(default_factory=list)


def simulated(spec: MemberSpec) -> Confinement:
    names = ["cpu", "numa", *(["gpu"] if spec.grant.shares else [])]
    return Confinement(dict.fromkeys(names, (False, "the hardware is simulated")))


def wants_mps(spec: MemberSpec) -> bool:
    shares = spec.grant.shares
    return spec.mps and any(s.amount < WHOLE and s.gpu.accelerator == "nvidia" for s in shares)


def set_up(
    spec: MemberSpec,
    variables_for: Callable[[list[str]], dict[str, str]],
    gpucap_folder: Path,
    join_mps: Callable[[], dict[str, str]],
) -> Confinement:
    """`join_mps` gives the variables that put it under MPS, or raises `EngineError`."""
    shares = spec.grant.shares
    variables = variables_for([share.gpu.uuid for share in shares])
    result = Confinement({"numa": (False, "it may use every NUMA node")}, variables)
    if not shares:
        return result
    accelerator = shares[0].gpu.accelerator
    result.limits["gpu"] = _BY_VARIABLE.get(accelerator, _ON_TRUST)
    if all(share.amount == WHOLE for share in shares):
        return result

    result.limits["gpu_compute"] = (
        False,
        "compute is not limited: the driver time-slices the device",
    )
    if accelerator != "nvidia":
        result.limits["gpu_memory"] = False, "the share is reserved, but no allocation is refused"
        return result

    # The supervisor reports on this one, once it has seen the library load.
    ledgers = [(share.gpu.uuid, share.amount, share.memory) for share in shares]
    result.preload = gpucap.install(gpucap_folder, ledgers)
    result.capped = [share.gpu.uuid for share in shares]
    if wants_mps(spec):
        try:
            result.variables |= join_mps()
            result.limits["gpu_compute"] = True, "MPS, for each of its processes"
        except EngineError as error:
            result.limits["gpu_compute"] = False, f"compute is not limited: {error.message}"
    return result
