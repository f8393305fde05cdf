"""Loopback ports for members, which all share this machine's network."""

import random
import socket
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import chain, cycle, islice

from aliquot.engines.protocol import EngineError

LOOPBACK = "127.0.0.1"

# Below Linux's ephemeral range: between our choosing a port and the member binding it, or while
# a kernel restarts, no outgoing connection can be given that port.
_RANGE = range(20_000, 29_000)
_BLOCK = 300


def _is_unused(port: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind((LOOPBACK, port))
        except OSError:
            return False
    return True


class Ports:
    """Another account's controller would find a port unused, too, until its member binds it.

    So each claims a block of the range, by holding a socket's abstract name, and looks beyond
    that block only when it is full.
    """

    def __init__(self, numbers: range = _RANGE, block_size: int = _BLOCK) -> None:
        self._numbers, self._claim = numbers, socket.socket(socket.AF_UNIX)
        blocks = [numbers[i : i + block_size] for i in range(0, len(numbers), block_size)]
        random.shuffle(blocks)
        for block in blocks:  # If all are claimed, we share the last.
            with suppress(OSError):
                self._claim.bind(f"\0aliquot-ports-{block.start}")
                break
        first = random.randrange(len(block))  # An earlier owner's members may have outlived it.
        self._ours, self._size = islice(cycle(block), first, None), len(block)

    def choose(self, names: Sequence[str], promised: Collection[int]) -> dict[str, int]:
        numbers, first = self._numbers, random.randrange(len(self._numbers))
        chosen: list[int] = []
        for port in chain(islice(self._ours, self._size), numbers[first:], numbers[:first]):
            if len(chosen) == len(names):
                break
            if port not in promised and port not in chosen and _is_unused(port):
                chosen.append(port)
        if len(chosen) < len(names):
            raise EngineError(f"No TCP port is free between {numbers.start} and {numbers[-1]}.")
        return dict(zip(names, chosen, strict=True))

    def close(self) -> None:
        self._claim.close()
