"""What a pod's status means for its session. No I/O."""

from collections.abc import Sequence

from aliquot.engines.kubernetes import names
from aliquot.engines.kubernetes.api import Json
from aliquot.engines.protocol import Cause, Ending, EngineError, Taken
from aliquot.model.states import Reason

_NOT_THERE = "not found", "manifest unknown", "does not exist", "name unknown"
_NOT_PULLED = "ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"
_NOT_MADE = "CreateContainerConfigError", "CreateContainerError", "RunContainerError"
_NO_ROOM = "OutOf", "UnexpectedAdmissionError"
_NO_VOLUME = "type check failed", "not found", "failed to prepare subPath", "NodeAffinity"


def _own(pod: Json) -> Json:
    """Aliquot's container. A service mesh may put its own before it."""
    role = pod["metadata"].get("labels", {}).get(names.ROLE)
    containers: list[Json] = pod["spec"]["containers"]
    return next((each for each in containers if each["name"] == role), containers[0])


def _state(pod: Json) -> Json:
    name, found = _own(pod)["name"], pod["status"].get("containerStatuses", ())
    return next((dict(each["state"]) for each in found if each["name"] == name), {})


def is_leaving(pod: Json) -> bool:
    return "deletionTimestamp" in pod["metadata"]


def is_running(pod: Json) -> bool:
    return "running" in _state(pod) and "podIP" in pod["status"] and not is_leaving(pod)


def has_ended(pod: Json) -> bool:
    return "terminated" in _state(pod) or pod["status"].get("phase") in ("Succeeded", "Failed")


def _sentence(text: str) -> str:
    return " ".join(text.split())[:600].rstrip(".") + "."


def refusal(message: str) -> str:
    """The API server's words, and the way out of the refusal that most namespaces begin with."""
    if "PodSecurity" in message and "hostPath" in message:
        return (
            f"{_sentence(message)} Give the cluster a storage_class in aliquot.toml and use no "
            "folder of a node, or raise the namespace's Pod Security level to privileged."
        )
    return message


def failure_to_start(pod: Json, events: Sequence[Json]) -> EngineError | None:
    """None while there is hope."""
    status, node = pod["status"], pod["spec"]["nodeName"]
    if disruption := _disruption(pod):
        return EngineError(disruption, Reason.EVICTED)
    if is_leaving(pod):
        return EngineError(deleted(pod["metadata"]["name"]), Reason.MEMBER_LOST)
    if status.get("phase") == "Failed" and (reason := status.get("reason")):
        message = (
            f"The kubelet of {node} refuses its pod: {_sentence(status.get('message', reason))}"
        )
        kind = Taken if reason.startswith(_NO_ROOM) else EngineError
        return kind(message, Reason.ADMISSION_REFUSED)
    for container in (
        *status.get("initContainerStatuses", ()),
        *status.get("containerStatuses", ()),
    ):
        if error := _failure_of(container, node):
            return error
    if has_ended(pod):
        return EngineError(f"Its pod on {node} ended at once.")
    for event in events:
        said = event.get("message", "")
        is_secret = "secret" in said  # A kubelet may not have seen a new one yet.
        if (
            event["reason"] == "FailedMount"
            and not is_secret
            and any(s in said for s in _NO_VOLUME)
        ):
            return EngineError(
                f"{node} cannot mount a volume: {_sentence(said)}", Reason.MOUNT_FAILED
            )
    return None


def _failure_of(container: Json, node: str) -> EngineError | None:
    waiting, ended = container["state"].get("waiting", {}), container["state"].get("terminated", {})
    said, image = waiting.get("message", ""), container["image"]
    if waiting.get("reason") in _NOT_PULLED:
        if any(sign in said.lower() for sign in _NOT_THERE):
            message = f"There is no image {image} on {node} or in its registry. Check name and tag."
            return EngineError(message, Reason.IMAGE_MISSING)
        return EngineError(
            f"The image {image} is not on {node}, and cannot be pulled: {_sentence(said)} "
            "A private one needs `imagePullSecrets` in the cluster's pod template.",
            Reason.PULL_FAILED,
        )
    if waiting.get("reason") in _NOT_MADE:
        return EngineError(f"{node} cannot make its container: {_sentence(said)}")
    if ended.get("exitCode"):
        cause = ended.get("message") or f"{ended.get('reason')}, exit code {ended['exitCode']}"
        return EngineError(f"Its container on {node} ended at once: {_sentence(cause)}")
    return None


def complaint_about(pod: Json, events: Sequence[Json]) -> EngineError | None:
    """What holds it up, if its kubelet has said so and has got no further since."""
    in_order = sorted(events, key=lambda each: each.get("lastTimestamp") or "")
    if not in_order or (last := in_order[-1]).get("type") != "Warning":
        return None
    said = _sentence(last.get("message") or last["reason"])
    is_a_volume = last["reason"] in ("FailedMount", "FailedAttachVolume")
    reason = Reason.MOUNT_FAILED if is_a_volume else Reason.START_FAILED
    return EngineError(f"{pod['spec']['nodeName']} does not start its pod: {said}", reason)


def progress_of(pod: Json, events: Sequence[Json]) -> str | None:
    """The kubelet does not say how far a pull has got."""
    pulls = [each["reason"] for each in events if each["reason"] in ("Pulling", "Pulled")]
    if pulls.count("Pulling") > pulls.count("Pulled"):
        return f"Pulling {_own(pod)['image']} on {pod['spec']['nodeName']}."
    return None


def deleted(name: str) -> str:
    return f"Its pod {name} was deleted."


def _disruption(pod: Json) -> str | None:
    status, node = pod["status"], pod["spec"]["nodeName"]
    said = [status.get("message", "")] if status.get("reason") == "Evicted" else []
    said += [
        each.get("message") or each.get("reason", "")
        for each in status.get("conditions", ())
        if (each["type"], each["status"]) == ("DisruptionTarget", "True")
    ]
    return f"Kubernetes evicted it from {node}: {_sentence(said[0])}" if said else None


def ending_of(pod: Json, lost: Ending) -> Ending:
    """For a member that something other than Aliquot or its command has ended."""
    ended, name = _state(pod).get("terminated", {}), pod["metadata"]["name"]
    limits = _own(pod).get("resources", {}).get("limits", {})
    cause, detail = lost.cause, f"Its pod {name} was stopped."
    if disruption := _disruption(pod):
        cause, detail = Cause.EVICTED, disruption
    elif ended.get("reason") == "OOMKilled" and "memory" in limits:
        cause = Cause.OOM
    elif ended.get("reason") == "OOMKilled":
        detail = f"{pod['spec']['nodeName']} ran out of memory. Ask for some, to have it reserved."
    elif is_leaving(pod):
        detail = deleted(name)
    return Ending(cause, lost.exit_code, detail, lost.time)


def holders_of(pod: Json) -> list[str]:
    return str(pod["metadata"].get("annotations", {}).get(names.HOLDERS, "")).split()
