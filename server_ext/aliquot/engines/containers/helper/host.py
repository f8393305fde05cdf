"""What the helper can find out about its node, beyond the topology."""

import asyncio
import socket
import uuid
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from aliquot.node.status_file import boot_id

DEV = Path("/host/dev")

_RDMA_FILES = "infiniband/*", "nvidia-fs*", "gdrdrv"
_AMD_FILES = "kfd", "dri/renderD*"
_NVIDIA_VENDOR, _DISPLAY_CLASS = "0x10de", "0x03"
_VIRTUAL = "lo", "docker", "br-", "veth", "podman", "virbr"
_ANY_DISTANT_ADDRESS = "192.0.2.1"
"""Only to ask the kernel for a route. Nothing is sent."""
_PATIENCE = 2

Port = tuple[int, str]
"""With `tcp` or `udp`."""


@dataclass(frozen=True)
class Facts:
    rdma_files: dict[str, int]
    """Device files for RDMA and GPUDirect Storage, each with its group."""
    amd_files: dict[str, int]
    has_nvidia_card: bool
    interfaces: dict[str, str]
    """By IPv4 address."""
    volume: str
    """Tells one Docker from another, as Docker's own id does not on cloned machines."""
    boot_id: str


def facts(state: Path) -> Facts:
    if not (identity := state / "identity").exists():
        identity.write_text(uuid.uuid4().hex)
    interfaces = {
        each.address: name
        for name, addresses in psutil.net_if_addrs().items()
        for each in addresses
        if each.family == socket.AF_INET and not name.startswith(_VIRTUAL)
    }
    has_card = any(
        (device / "vendor").read_text().strip() == _NVIDIA_VENDOR
        and (device / "class").read_text().startswith(_DISPLAY_CLASS)
        for device in Path("/sys/bus/pci/devices").glob("*")
    )
    return Facts(
        _files(_RDMA_FILES),
        _files(_AMD_FILES),
        has_card,
        interfaces,
        identity.read_text(),
        boot_id(),
    )


def _files(patterns: Sequence[str]) -> dict[str, int]:
    found = (path for pattern in patterns for path in sorted(DEV.glob(pattern)))
    return {f"/dev/{p.relative_to(DEV)}": p.stat().st_gid for p in found if p.is_char_device()}


def address_towards(peer: str | None) -> str | None:
    with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((peer or _ANY_DISTANT_ADDRESS, 9))
        return str(probe.getsockname()[0])
    return None


class _Echo(asyncio.DatagramProtocol):
    def connection_made(self, transport: asyncio.DatagramTransport) -> None:  # type: ignore[override]
        self._transport = transport

    def datagram_received(self, data: bytes, sender: tuple[str, int]) -> None:
        self._transport.sendto(data, sender)


async def listen(ports: Sequence[Port], opened: ExitStack) -> list[Port]:
    """Returns those that can now be tried. A UDP port that Swarm has already cannot."""
    loop, testable = asyncio.get_running_loop(), []
    for number, kind in ports:
        with suppress(OSError):
            if kind == "tcp":
                testable.append((number, kind))
                opened.enter_context(socket.create_server(("", number)))
            else:
                transport, _ = await loop.create_datagram_endpoint(_Echo, ("0.0.0.0", number))
                opened.callback(transport.close)
                testable.append((number, kind))
    return testable


def reaches(address: str, port: Port) -> bool:
    number, kind = port
    for _ in range(2):
        style = socket.SOCK_STREAM if kind == "tcp" else socket.SOCK_DGRAM
        with suppress(OSError), socket.socket(type=style) as probe:
            probe.settimeout(_PATIENCE)
            probe.connect((address, number))
            return kind == "tcp" or bool(probe.send(b"aliquot") and probe.recv(16))
    return False
