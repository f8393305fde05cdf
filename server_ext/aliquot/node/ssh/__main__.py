"""With no argument it serves one client, on its standard streams. Given a key's file, it serves
whoever has that key, on the listening socket that is its standard input."""

import asyncio
import ctypes.util
import os
import sys

# AsyncSSH looks for optional C libraries, by running a compiler. That is slow, and an image's
# libraries may be for another C library than ours.
ctypes.util.find_library = lambda name: None
sys.modules["asyncssh.crypto.umac"] = None  # type: ignore[assignment]

from aliquot.node.ssh import server  # noqa: E402

asyncio.run(server.serve_peers(sys.argv[1]) if sys.argv[1:] else server.serve_standard_streams())
os._exit(0)  # Its threads wait for commands, which may go on.
