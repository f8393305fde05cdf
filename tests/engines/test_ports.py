import socket
from contextlib import closing

import pytest

from aliquot.engines.process.ports import LOOPBACK, Ports
from aliquot.engines.protocol import EngineError

# Nothing else in the tests uses these, and each test has its own, since they may run at once.
FIRST, SECOND = range(10_200, 10_220), range(10_300, 10_306)


def test_two_controllers_choose_different_ports_before_any_is_bound():
    with closing(Ports(FIRST, 10)) as one, closing(Ports(FIRST, 10)) as other:
        chosen = [*one.choose("abcdefghij", ()).values(), *other.choose("abcdefghij", ()).values()]
    assert sorted(chosen) == list(FIRST)


def test_a_full_block_is_left_for_the_rest_of_the_range_but_no_used_port_is_given():
    used, promised, *rest = SECOND
    with closing(Ports(SECOND, 2)) as ports, socket.create_server((LOOPBACK, used)):
        assert sorted(ports.choose("abcd", {promised}).values()) == rest
        with pytest.raises(EngineError, match="No TCP port is free between 10300 and 10305"):
            ports.choose("abcde", {promised})
