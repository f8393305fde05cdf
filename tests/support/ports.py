"""Ports for the servers that tests start.

One that the kernel picks may go to any outgoing connection before the server binds it, or while the
server restarts. These are below those, and below the members', in a block of this process's own.
"""

import atexit

from aliquot.engines.process.ports import Ports

_ports, _given = Ports(range(11_000, 20_000), block_size=500), set()
atexit.register(_ports.close)


def free_port():
    _given.add(port := _ports.choose(["any"], _given)["any"])
    return port
