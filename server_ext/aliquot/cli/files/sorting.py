"""Sorting more than fits in memory."""

import heapq
import pickle
import tempfile
from collections.abc import Iterable, Iterator
from itertools import islice
from operator import itemgetter
from typing import IO, Any, Generic, TypeVar

T = TypeVar("T")

Keyed = tuple[Any, T]

_IN_MEMORY = 50_000
_PAGE = 200
_MOST_RUNS = 64
_KEY = itemgetter(0)


class Sorter(Generic[T]):
    """Beyond a limit, sorted runs go to temporary files, and are merged at the end."""

    def __init__(self) -> None:
        self._held: list[Keyed[T]] = []
        self._runs: list[IO[bytes]] = []

    def add(self, keyed: Iterable[Keyed[T]]) -> None:
        self._held += keyed
        if len(self._held) >= _IN_MEMORY:
            self._held.sort(key=_KEY)
            self._runs.append(_written(iter(self._held)))
            self._held = []
        if len(self._runs) >= _MOST_RUNS:
            self._runs = [_written(heapq.merge(*map(_read, self._runs), key=_KEY))]

    def in_order(self) -> Iterator[T]:
        self._held.sort(key=_KEY)
        return map(itemgetter(1), heapq.merge(self._held, *map(_read, self._runs), key=_KEY))


def _written(keyed: Iterator[Keyed[T]]) -> IO[bytes]:
    file = tempfile.TemporaryFile()  # noqa: SIM115 (reading it closes it)
    while page := list(islice(keyed, _PAGE)):
        pickle.dump(page, file)
    file.seek(0)
    return file


def _read(file: IO[bytes]) -> Iterator[Keyed[Any]]:
    with file:
        while file.read(1):
            file.seek(-1, 1)
            yield from pickle.load(file)
