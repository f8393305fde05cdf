"""One look for what a sensor waits for, from a worker or from the triggerer."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import aliquot

_NOT_YET = errno.ENOENT, errno.EIO, errno.EHOSTUNREACH


@contextmanager
def not_yet(log: Any) -> Iterator[None]:
    """What is missing may yet be made, and a controller or a store that is away may come back."""
    try:
        yield
    except (aliquot.NotFound, aliquot.Unavailable) as error:
        if error.code in ("untrusted", "not-aliquot"):
            raise
        log.info("Not yet: %s", error.message)
    except OSError as error:
        if error.errno not in _NOT_YET:
            raise
        log.info("Not yet: %s", error.strerror)


def matches(files: Any, path: str, log: Any) -> list[str]:
    with not_yet(log):
        name = path.removeprefix("vfolder://").lstrip("/")
        found = [name] if files.exists(name) else files.glob(name)
        if not found:
            files.info(name.partition("/")[0])  # It may be the vfolder's name that is wrong.
            log.info("Not yet: nothing matches %s.", path)
        return [f"vfolder://{each}" for each in found]
    return []
