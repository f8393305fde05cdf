"""An administrator's additions to every member's pod."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from aliquot.engines.kubernetes import names
from aliquot.engines.kubernetes.api import Json
from aliquot.model.errors import InvalidInput, suggestion
from aliquot.model.text import hidden_character_hint, read_text
from aliquot.model.validation import check_shape, too_deep

_TOP = "apiVersion", "kind", "metadata", "spec"
_CHOOSES = "Aliquot chooses the node; use the cluster's `selector`"
_APART = "a member must have these to itself"
_NOT_ALLOWED = {
    **dict.fromkeys(("nodeName", "nodeSelector", "affinity", "schedulingGates"), _CHOOSES),
    **dict.fromkeys(("hostNetwork", "hostPID", "shareProcessNamespace"), _APART),
}
_LISTS = "containers", "initContainers", "volumes", "tolerations", "hostAliases"


def read_template(path: Path) -> Json:
    text = read_text(path)
    try:
        found = yaml.safe_load(text)
    except yaml.YAMLError as error:
        cause = " ".join(str(error).split())
        hint = hidden_character_hint(text)
        raise InvalidInput(f"{path} is not valid YAML: {cause}.{hint}") from None
    except RecursionError:
        raise too_deep(path) from None
    except (ValueError, LookupError, AttributeError, OverflowError):  # As PyYAML lets them out.
        raise InvalidInput(f"{path} has a date, a number or an escape that cannot be.") from None
    check_shape(found, path)
    if problem := _problem(found := found or {}):
        raise InvalidInput(f"{path}: {problem}")
    parts = {part: found.get(part) or {} for part in ("metadata", "spec")}
    try:
        return dict(json.loads(json.dumps(parts, default=str)))  # To kubectl, a date is text.
    except (TypeError, ValueError):
        raise InvalidInput(f"{path}: write it as a pod, with plain keys and values.") from None


def _problem(found: Any) -> str | None:
    if not isinstance(found, dict) or not all(
        isinstance(found.get(part) or {}, dict) for part in ("metadata", "spec")
    ):
        return "write it as a pod, with `metadata` or `spec`."
    for key in map(str, found.keys() - set(_TOP)):
        return f"a pod has no {key!r}. {suggestion(key, _TOP)}"
    spec = found.get("spec") or {}
    for key in spec.keys() & _NOT_ALLOWED.keys():
        return f"leave out spec.{key}: {_NOT_ALLOWED[key]}."
    for key in _LISTS:
        each = spec.get(key, [])
        if not (isinstance(each, list) and all(isinstance(item, dict) for item in each)):
            return f"spec.{key} must be a list of mappings."
    for container in spec.get("containers", ()):
        if container.get("name") != names.Role.MEMBER and "image" not in container:
            return f"call the container `member`, or give {container.get('name')!r} an image."
        resources = container.get("resources") or {}
        for asked in resources.values() if isinstance(resources, dict) else [None]:
            if not isinstance(asked, dict | list):
                return "a container's `resources` must be like {limits: {rdma/hca: 1}}."
            for name in (each for each in ("cpu", "memory", names.GPU) if each in asked):
                return f"leave out the resource {name}, which only a session's grant can have."
    return None


def merged(added: Any, ours: Any) -> Any:
    """Ours has the last word. Items of two lists are one if they have the same name."""
    if isinstance(added, Mapping) and isinstance(ours, Mapping):
        return {**added, **{key: merged(added.get(key), each) for key, each in ours.items()}}
    if (
        isinstance(added, list)
        and isinstance(ours, list)
        and all(isinstance(e, dict) for e in ours)
    ):
        theirs = {_identity(each): each for each in added}
        both = [merged(theirs.pop(_identity(each), None), each) for each in ours]
        return [*both, *theirs.values()]
    return ours


def _identity(item: Any) -> str:
    return str(
        item.get("mountPath") or item.get("name") or item if isinstance(item, dict) else item
    )
