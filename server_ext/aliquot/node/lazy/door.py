"""How a lazy mount asks for blocks. A door is a folder with a manifest and a socket.

Whoever can enter it can read that one version, and nothing else of the cache.
"""

import struct

SOCKET_NAME = "blocks.sock"
BLOCK = 2 << 20

QUESTION = struct.Struct("!II")
"""A file's place in the manifest, and a block's in the file."""
ANSWER = struct.Struct("!I")
"""An error's number; or 0, and then the block."""


def blocks_in(size: int) -> int:
    return -(-size // BLOCK)


def block_size(size: int, block: int) -> int:
    return min(BLOCK, size - block * BLOCK)
