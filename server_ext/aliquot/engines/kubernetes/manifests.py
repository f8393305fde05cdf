"""Pods and what goes with them, in the words of Kubernetes' API. No I/O."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from aliquot.engines.containers import layout, runtime
from aliquot.engines.containers.helper.caching import SEED
from aliquot.engines.copies import COPIES
from aliquot.engines.kubernetes import names
from aliquot.engines.kubernetes.api import Json
from aliquot.engines.kubernetes.capacity import HELPER_MEMORY, Machine
from aliquot.engines.kubernetes.names import Role
from aliquot.engines.kubernetes.template import merged
from aliquot.engines.kubernetes.volumes import NODE, RUNTIMES, Volumes, state_of
from aliquot.engines.protocol import MemberRef, MemberSpec
from aliquot.model.config import ClusterConfig
from aliquot.node.container import SECRETS_FILE
from aliquot.node.memory_limit import LEAST_CONTAINER_MEMORY

_FOR_EVER = "2147483647"
_MEMBERS_MARGIN, _HOLDERS_MARGIN = 5, 30
"""Beyond the time that a command has to stop. A holder must be the last to go."""
_FROM_TEMPLATE = "imagePullSecrets", "priorityClassName"
_DEFAULTS = {"spec": {"containers": [{"name": Role.MEMBER, "imagePullPolicy": "IfNotPresent"}]}}
"""As on Docker, whatever the tag. A template may differ."""
_DEVICES_VARIABLE = "NVIDIA_VISIBLE_DEVICES"
_MAKE_FOLDERS = """
set -e; cd /node; chmod 700 .; owner=$1 state=$2 runtime=$3; shift 3
mkdir -p "$state"; chown "$owner" "$state"; chmod 700 "$state"
[ "$state" = own ] || exit 0
mkdir -p "runtime/$runtime"; chown "$owner" "runtime/$runtime"; chmod 755 "runtime/$runtime"
for each in $(ls runtime); do
  case " $runtime $* " in *" $each "*) ;; *) rm -rf "runtime/$each" ;; esac
done
"""


@dataclass(frozen=True)
class Held:
    """A slot's holder."""

    name: str
    uid: str
    device: str
    memory: int | None


def labels_of_attempt(installation: str, ref: MemberRef) -> dict[str, str]:
    attempt = {names.SESSION: ref.session, names.ATTEMPT: str(ref.attempt)}
    return {names.INSTALLATION: installation, **attempt}


def network_policy(installation: str, ref: MemberRef) -> Json:
    """Only the attempt's own members may connect. Aliquot itself comes by no network."""
    labels = labels_of_attempt(installation, ref)
    return {
        "metadata": {"name": names.of_attempt(ref), "labels": labels},
        "spec": {
            "podSelector": {"matchLabels": labels},
            "policyTypes": ["Ingress"],
            "ingress": [{"from": [{"podSelector": {"matchLabels": labels}}]}],
        },
    }


def secret(installation: str, spec: MemberSpec, policy: Json) -> Json:
    """It goes with the policy, so that no right to list secrets is needed to tidy up."""
    values = {name: spec.program.variables[name] for name in spec.program.secret_names}
    owner = _owner("networking.k8s.io/v1", "NetworkPolicy", **policy["metadata"])
    labels = labels_of_attempt(installation, spec.ref)
    return {
        "metadata": {"name": names.of_attempt(spec.ref), "labels": labels, **owner},
        "immutable": True,
        "stringData": {PurePosixPath(SECRETS_FILE).name: json.dumps(values)},
    }


def hosts_file(addresses: Mapping[str, str], template: Json) -> str:
    """So that members find each other by name with no Service, and no wait for a name server."""
    rows = [("127.0.0.1", "localhost"), ("::1", "ip6-localhost")]
    rows += [(address, f"{host} {names.dns_label(host)}") for host, address in addresses.items()]
    aliases = template.get("spec", {}).get("hostAliases", ())
    rows += [(each["ip"], " ".join(each.get("hostnames", ()))) for each in aliases]
    return "".join(f"{address} {hosts}\n" for address, hosts in rows)


def _owner(version: str, kind: str, name: str, uid: str, **_rest: object) -> Json:
    return {"ownerReferences": [{"apiVersion": version, "kind": kind, "name": name, "uid": uid}]}


def _identity(account: str | None) -> Json:
    uid, gid = map(int, (account or layout.own_account().ids).split(":")[:2])
    return {"runAsUser": uid, "runAsGroup": gid}


def _powers(*added: str) -> Json:
    return {
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"], "add": list(added)},
    }


@dataclass(frozen=True)
class Manifests:
    """Those of one node."""

    installation: str
    config: ClusterConfig
    template: Json
    machine: Machine
    version: str
    """Of the runtime."""
    stop_grace: int

    def name(self, what: str) -> str:
        return names.on_node(self.installation, self.machine.name, what)

    def claim(self) -> Json:
        """The note stands in for Kubernetes' scheduler, for which a provisioner would wait."""
        notes = {"volume.kubernetes.io/selected-node": self.machine.name}
        meta = {"name": self.name("state"), "labels": {names.INSTALLATION: self.installation}}
        return {
            "metadata": meta | {"annotations": notes} | self._owned_by_the_node,
            "spec": {
                "storageClassName": self.config.storage_class,
                "accessModes": ["ReadWriteOnce"],
                "resources": {"requests": {"storage": str(self.config.storage)}},
            },
        }

    def helper(self, account: str | None, tiers: Sequence[str], in_use: Sequence[str]) -> Json:
        """It only sleeps: the helper itself is run by `exec`. Runtimes not `in_use` are removed."""
        volumes = self._helpers_volumes(account, may_install=account is None)
        for folder in dict.fromkeys(tiers):
            volumes.add({"hostPath": {"path": folder, "type": "DirectoryOrCreate"}}, folder)
        name = self.name(f"helper-{account.replace(':', '-')}" if account else "helper")
        pod = self._servant(Role.HELPER, name, account, volumes)
        resources = {"requests": {"memory": str(HELPER_MEMORY)}}
        pod["spec"]["containers"][0]["resources"] = resources

        owner = "{runAsUser}:{runAsGroup}".format(**_identity(account))
        state = state_of(account).removeprefix(f"{NODE}/")
        command = ["sh", "-c", _MAKE_FOLDERS, "-", owner, state, self.version]
        pod["spec"]["initContainers"] = [
            {
                "name": "folders",
                "image": self.config.helper_image,
                "command": command,
                "securityContext": _identity("0:0") | _powers("CHOWN", "DAC_OVERRIDE", "FOWNER"),
                "volumeMounts": [{"name": volumes.volumes[0]["name"], "mountPath": "/node"}],
                "terminationMessagePolicy": "FallbackToLogsOnError",
            }
        ]
        digest = hashlib.sha256(json.dumps(pod).encode()).hexdigest()[:16]
        pod["metadata"]["annotations"] |= {names.DIGEST: digest, names.ACCOUNT: account or ""}
        command.extend(in_use)
        return pod

    def visitor(self, ref: MemberRef, version: str, suffix: str) -> Json:
        volumes = self._helpers_volumes(ref.account, may_install=False)
        volumes.mount(version, SEED, read_only=True)
        return self._servant(Role.VISITOR, self.name(f"visitor-{suffix}"), ref.account, volumes)

    def holder(self, slot: int) -> Json:
        """As a first process, `sleep` ignores SIGTERM. So it keeps the GPU while members stop."""
        pod = self._servant(Role.HOLDER, self.name(f"gpu-{slot}"), None, self._with_runtime())
        pod["metadata"]["annotations"][names.SLOTS] = str(slot)
        pod["spec"]["containers"][0] |= {
            "command": ["sleep", _FOR_EVER],
            "env": [{"name": "NVIDIA_DRIVER_CAPABILITIES", "value": "utility"}],
            "resources": {"limits": {names.GPU: "1"}},
        }
        pod["spec"] |= self._from_template("runtimeClassName")
        pod["spec"]["terminationGracePeriodSeconds"] = self.stop_grace + _HOLDERS_MARGIN
        return pod

    def member(self, spec: MemberSpec, boot_id: str, holders: Sequence[Held]) -> Json:
        """It has none of the session's variables, which anyone who can list pods would see."""
        ref, grant, account = spec.ref, spec.grant, spec.program.account
        pod = self._pod(Role.MEMBER, names.of_member(ref), ref.account, self._members_volumes(spec))
        memory = grant.memory and max(grant.memory, LEAST_CONTAINER_MEMORY)
        whole = () if holders else grant.shares
        amounts = {"cpu": grant.cpu and f"{grant.cpu}m", "memory": memory, names.GPU: len(whole)}
        variables = {"NVIDIA_DRIVER_CAPABILITIES": "compute,utility,video"}
        if not whole:  # CUDA images ask for every GPU, and would get them.
            variables[_DEVICES_VARIABLE] = ",".join(each.device for each in holders) or "void"
        pod["spec"]["containers"][0] |= {
            "image": spec.program.image,
            "command": [*runtime.python("aliquot.node.container"), layout.MEMBER, boot_id],
            "workingDir": "/",
            "env": [{"name": name, "value": value} for name, value in variables.items()],
            "resources": {"limits": {name: str(each) for name, each in amounts.items() if each}},
        }
        pod["spec"] |= {
            "hostname": names.dns_label(ref.host),
            "terminationGracePeriodSeconds": self.stop_grace + _MEMBERS_MARGIN,
            "tolerations": [{"key": names.GPU, "operator": "Exists"}],
        }
        if account and account.groups:
            pod["spec"]["securityContext"]["supplementalGroups"] = list(account.groups)
        pod["metadata"]["labels"] |= labels_of_attempt(self.installation, ref)
        pod["metadata"]["annotations"] |= {
            names.HOST: ref.host,
            names.SLOTS: " ".join(str(share.gpu.index) for share in whole),
            names.HOLDERS: " ".join(each.uid for each in holders),
        }
        for holder in holders[:1]:  # So that it goes with that even while no controller runs.
            pod["metadata"] |= _owner("v1", "Pod", holder.name, holder.uid)
        return dict(merged(merged(_DEFAULTS, self.template), pod))

    def _members_volumes(self, spec: MemberSpec) -> Volumes:
        ref, volumes, shared = spec.ref, self._with_runtime(), self.config.shared
        state = state_of(ref.account)
        own = layout.mounts_of(spec, shared) | {"/etc/hosts": layout.HOSTS}
        for target, part in own.items():
            read_only = target == layout.VFOLDERS
            volumes.mount(f"{state}/members/{ref.id}", target, part=part, read_only=read_only)
        wholes = layout.wholes_of(spec)
        for number, mount in enumerate(spec.mounts):
            root = mount.root or f"{state}/{COPIES}/{ref.id}/{number}"
            target = f"{layout.VFOLDERS}/{mount.place}"
            volumes.mount(root, target, part=mount.path, read_only=mount.read_only)
            if mount in wholes:
                volumes.mount(root, wholes[mount], read_only=True)
        for path in shared:
            volumes.mount(path, path)
        volumes.add({"emptyDir": {"medium": "Memory"}}, "/dev/shm")
        if spec.program.secret_names:
            source = {"secret": {"secretName": names.of_attempt(ref)}}
            volumes.add(source, str(PurePosixPath(SECRETS_FILE).parent), readOnly=True)
        return volumes

    def _with_runtime(self, *, read_only: bool = True) -> Volumes:
        path = f"{self.config.folder}/{self.installation[:12]}"
        source: Json = {"hostPath": {"path": path, "type": "DirectoryOrCreate"}}
        if self.config.storage_class:
            source = {"persistentVolumeClaim": {"claimName": self.name("state")}}
        volumes = Volumes(self.config, source)
        volumes.mount(f"{RUNTIMES}/{self.version}", runtime.ROOT, read_only=read_only)
        return volumes

    def _helpers_volumes(self, account: str | None, *, may_install: bool) -> Volumes:
        volumes = self._with_runtime(read_only=not may_install)
        volumes.mount(state_of(account), runtime.STATE)
        volumes.add({"emptyDir": {}}, "/tmp")
        return volumes

    @property
    def _owned_by_the_node(self) -> Json:
        return _owner("v1", "Node", self.machine.name, self.machine.uid)

    def _from_template(self, *keys: str) -> Json:
        return {key: each for key, each in self.template.get("spec", {}).items() if key in keys}

    def _servant(self, role: Role, name: str, account: str | None, volumes: Volumes) -> Json:
        """It stays on a node that is being emptied, where outputs are yet to be fetched."""
        pod = self._pod(role, name, account, volumes)
        pod["spec"]["containers"][0] |= {
            "image": self.config.helper_image,
            "command": ["sh", "-c", f"trap exit TERM; sleep {_FOR_EVER} & wait"],
        }
        pod["spec"] |= self._from_template(*_FROM_TEMPLATE) | {
            "tolerations": [{"operator": "Exists"}]
        }
        pod["metadata"] |= self._owned_by_the_node
        if role is not Role.HOLDER:  # Such a pod keeps neither a drain nor an autoscaler waiting.
            pod["metadata"]["ownerReferences"][0]["controller"] = True
            pod["metadata"]["annotations"]["cluster-autoscaler.kubernetes.io/safe-to-evict"] = (
                "true"
            )
        return pod

    def _pod(self, role: Role, name: str, account: str | None, volumes: Volumes) -> Json:
        labels = {names.INSTALLATION: self.installation, names.ROLE: role}
        container = {
            "name": role,
            "volumeMounts": volumes.mounts,
            "securityContext": _powers(),
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }
        return {
            "metadata": {
                "name": name,
                "labels": labels | {"app.kubernetes.io/managed-by": "aliquot"},
                "annotations": {names.RUNTIME: self.version},
            },
            "spec": {
                "nodeName": self.machine.name,
                "restartPolicy": "Never",
                "automountServiceAccountToken": False,
                "enableServiceLinks": False,
                "securityContext": _identity(account)
                | {"seccompProfile": {"type": "RuntimeDefault"}},
                "containers": [container],
                "volumes": volumes.volumes,
            },
        }
