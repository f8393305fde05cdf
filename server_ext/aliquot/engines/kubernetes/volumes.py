"""A pod's volumes and mounts, from paths as the rest of Aliquot names them. No I/O."""

from dataclasses import dataclass, field
from pathlib import PurePosixPath

from aliquot.engines.kubernetes.api import Json
from aliquot.model.config import ClusterConfig
from aliquot.model.files import is_shared

NODE = "/.aliquot-node"
"""Stands for what the installation keeps on a node: a folder of the node's, or a claim."""
RUNTIMES = f"{NODE}/runtime"


def state_of(account: str | None) -> str:
    return f"{NODE}/accounts/{account.replace(':', '-')}" if account else f"{NODE}/own"


@dataclass
class Volumes:
    config: ClusterConfig
    node_volume: Json
    volumes: list[Json] = field(default_factory=list)
    mounts: list[Json] = field(default_factory=list)

    def mount(self, root: str, target: str, *, part: str = "", read_only: bool = False) -> None:
        """The kubelet follows no link in `part` out of the volume."""
        source, top = {"hostPath": {"path": root, "type": "Directory"}}, root
        claimed = [each for each in self.config.claims if is_shared(root, [each])]
        if is_shared(root, [NODE]):
            source, top = self.node_volume, NODE
        elif claimed:
            top = max(claimed, key=len)
            source = {"persistentVolumeClaim": {"claimName": self.config.claims[top]}}
        inner = str(PurePosixPath(root, part).relative_to(top))
        self.add(source, target, readOnly=read_only, subPath="" if inner == "." else inner)

    def add(self, source: Json, target: str, **options: object) -> None:
        """A claim that is listed twice would keep the pod from starting."""
        same = (each for each in self.volumes if source.items() <= each.items())
        volume = None if "emptyDir" in source else next(same, None)
        if volume is None:
            self.volumes.append(volume := {"name": f"aliquot-{len(self.volumes)}", **source})
        self.mounts.append({"name": volume["name"], "mountPath": target, **options})
