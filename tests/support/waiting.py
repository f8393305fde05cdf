import time
from contextlib import suppress

import psutil

PATIENCE = 60


def eventually(condition, timeout=PATIENCE):
    """Poll until `condition()` is true, and return what it gave."""
    began = time.monotonic()
    deadline = began + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still {result!r} after {timeout} s"
        time.sleep(min(0.2, 0.02 + (time.monotonic() - began) / 20))  # Asking costs CPU time too.
    return result


def in_state(session, state):
    """Wait for a session handle to reach a state, and return its view."""
    info = eventually(lambda: (info := session.info).state in (state, *_ENDED) and info)
    assert info.state == state, info.message
    return info


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def kill_descendants(pid):
    """The end of one may take others with it."""
    with suppress(psutil.NoSuchProcess):
        for descendant in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                descendant.kill()


_ENDED = ("succeeded", "failed", "cancelled")
