import os
import socket

import pytest

from aliquot.client.loopback import is_own_connection
from tests.support.waiting import eventually


@pytest.fixture(params=["self", "by number", "without netlink"])
def process(request, monkeypatch):
    if request.param == "without netlink":
        monkeypatch.setattr(socket, "AF_NETLINK", -2)
    return str(os.getpid()) if request.param == "by number" else "self"


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as made:
        yield made


@pytest.mark.parametrize("host", ["127.0.0.1", "::ffff:127.0.0.1"])
def test_a_connection_is_its_maker_s_alone(listener, process, host):
    ours = listener.getsockname()
    with socket.create_connection((host, ours[1])) as stream:
        stream.shutdown(socket.SHUT_WR)
        peer = "127.0.0.1", stream.getsockname()[1]
        assert is_own_connection(peer, ours, process=process)
        assert not is_own_connection(peer, ours, os.getuid() + 1, process)


def test_a_closed_connection_does_not_pass_for_root_s(listener, process):
    ours = listener.getsockname()
    with socket.create_connection(ours):
        accepted, peer = listener.accept()
    with accepted:
        eventually(lambda: not is_own_connection(peer, ours, 0, process))


def test_a_listener_on_the_peer_s_port_does_not_vouch_for_it(listener, process):
    with socket.create_server(("127.0.0.1", 0)) as other:
        assert not is_own_connection(other.getsockname(), listener.getsockname(), process=process)
