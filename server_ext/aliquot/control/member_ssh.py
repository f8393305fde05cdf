"""What lets the containers of one attempt reach each other with `ssh`, as MPI's launchers do."""

import hashlib
from collections.abc import Mapping

from aliquot.db.records import SessionRecord
from aliquot.engines.protocol import MemberRef, Prepared
from aliquot.model.ssh import CONFIG_FILE, KEY_FILE, KNOWN_HOSTS_FILE, SSH_PORT

_ATTEMPTS = 15
"""A second apart. Commands begin together, but a member's port opens only just before its own."""


def has_ssh_port(record: SessionRecord) -> bool:
    """Processes need none: they are all on one machine."""
    return record.spec.image is not None and len(record.members) > 1


def ssh_files(
    everyones: Mapping[MemberRef, Prepared], own: Prepared, secret: str
) -> dict[str, bytes]:
    """The one key is made from the attempt's `secret`, so it is the same for a later controller."""
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
    from cryptography.hazmat.primitives.serialization import (
        Encoding,
        NoEncryption,
        PrivateFormat,
        PublicFormat,
    )

    key = Ed25519PrivateKey.from_private_bytes(hashlib.sha256(f"ssh {secret}".encode()).digest())
    public = key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
    lines = [
        *(f"Host {each.hostname}\n  Port {each.ports[SSH_PORT]}" for each in everyones.values()),
        f"Host {' '.join(each.hostname for each in everyones.values())}",
        f"  IdentityFile {own.files_folder}/{KEY_FILE}",
        "  IdentitiesOnly yes",
        f"  UserKnownHostsFile {own.files_folder}/{KNOWN_HOSTS_FILE}",
        "  StrictHostKeyChecking yes",
        f"  ConnectionAttempts {_ATTEMPTS}",
    ]
    return {
        CONFIG_FILE: "".join(f"{line}\n" for line in lines).encode(),
        KEY_FILE: key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()),
        KNOWN_HOSTS_FILE: b"* " + public + b"\n",
    }
