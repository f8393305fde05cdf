"""What an installation's objects are called, and how they are labelled."""

import hashlib
import re
from enum import StrEnum

from aliquot.engines.protocol import MemberRef

GPU = "nvidia.com/gpu"

INSTALLATION = "aliquot/installation"
ROLE = "aliquot/role"
SESSION = "aliquot/session"
ATTEMPT = "aliquot/attempt"

HOST = "aliquot/host"
ACCOUNT = "aliquot/account"
SLOTS = "aliquot/gpu-slots"
"""Which of its node's GPUs, by Aliquot's own count, a pod stands for."""
HOLDERS = "aliquot/holders"
"""The uids of the pods whose GPUs a member shares."""
RUNTIME = "aliquot/runtime"
DIGEST = "aliquot/digest"


class Role(StrEnum):
    """It is also the name of the pod's container."""

    MEMBER = "member"
    HELPER = "helper"
    VISITOR = "visitor"
    HOLDER = "holder"


def dns_label(text: str) -> str:
    """Itself, if it is one."""
    plain = re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")
    if plain == text and len(text) < 64:
        return text
    return f"{plain[:54].rstrip('-')}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def of_member(ref: MemberRef) -> str:
    return dns_label(f"aliquot-{ref.id}")


def of_attempt(ref: MemberRef) -> str:
    return f"aliquot-{ref.session}-{ref.attempt}"


def on_node(installation: str, node: str, what: str) -> str:
    return dns_label(f"aliquot-{installation[:8]}-{what}-{node}")
