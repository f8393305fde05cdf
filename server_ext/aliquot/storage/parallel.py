"""Doing one thing to many items on threads, in bounded memory."""

from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import TypeVar

T = TypeVar("T")


def in_parallel(work: Callable[[T], object], items: Iterable[T], threads: int = 8) -> None:
    """After the first error no more are begun, and it is raised once the rest have ended."""
    running: set[Future[object]] = set()
    with ThreadPoolExecutor(threads, "aliquot-files") as pool:
        for item in items:
            if len(running) >= threads:
                done, running = wait(running, return_when=FIRST_COMPLETED)
                for each in done:
                    each.result()
            running.add(pool.submit(work, item))
    for each in running:
        each.result()
