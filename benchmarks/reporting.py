"""What the benchmarks that run a whole installation have in common."""

import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import median

from tests.support.site import Site


@contextmanager
def new_site() -> Iterator[Site]:
    with tempfile.TemporaryDirectory() as folder, closing(Site(Path(folder))) as site:
        yield site


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def in_turns(
    ways: Sequence[Callable[[], float]],
    rounds: int,
    pause: float = 0,
    summary: Callable[[list[float]], float] = median,
) -> list[float]:
    """Each one's summary. They alternate, so the machine's moods touch all alike. A first round
    fills the caches and does not count."""
    taken: list[list[float]] = [[] for _ in ways]
    for _ in range(rounds + 1):
        for way, figures in zip(ways, taken, strict=True):
            time.sleep(pause)
            figures.append(way())
    return [summary(figures[1:]) for figures in taken]


def verdict(line: str, is_met: bool) -> bool:
    print(f"{'met ' if is_met else 'MISS'}  {line}", flush=True)
    return is_met
