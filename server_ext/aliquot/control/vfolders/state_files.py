"""Small files in the state folder, from which a later controller goes on."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from aliquot.model.errors import Unavailable
from aliquot.storage.posix import PosixTree


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Unavailable(f"Cannot write to the state folder: {error.strerror}.") from None


def write(file: Path, pieces: Iterable[bytes]) -> None:
    """Whole or not at all, and flushed to disk."""
    with explained(), PosixTree(file.parent).draft(file.name) as draft:
        for piece in pieces:
            draft.write(piece)
        draft.commit()
