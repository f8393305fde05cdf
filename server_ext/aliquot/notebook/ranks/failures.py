"""Saying which ranks failed, what the others are doing, and what can be done about it."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from typing import TypeVar

from aliquot.model.errors import AliquotError
from aliquot.notebook.ranks.gang import Rank
from aliquot.notebook.ranks.numbers import subject

K = TypeVar("K", bound=Hashable)

_MOST_TRACEBACKS = 3


class RankError(AliquotError):
    """A cell did not finish on every rank. IPython shows their tracebacks in place of ours."""

    code = "rank-failed"

    def __init__(self, message: str, tracebacks: list[str]) -> None:
        super().__init__(message)
        self._tracebacks = tracebacks

    def _render_traceback_(self) -> list[str]:
        return [*self._tracebacks, f"\x1b[31m{type(self).__name__}\x1b[39m: {self.message}"]


class RanksInterrupted(RankError, KeyboardInterrupt):
    pass


def grouped(ranks: Mapping[int, Rank], key: Callable[[Rank], K | None]) -> dict[K, list[int]]:
    """The earliest failure comes first, since the others often follow from it."""
    groups = defaultdict(list)
    for number, rank in sorted(ranks.items(), key=lambda item: item[1].failed_at or 0):
        if (found := key(rank)) is not None:
            groups[found].append(number)
    return groups


def deaths(ranks: Mapping[int, Rank]) -> list[str]:
    return [
        subject(numbers, how, re.sub("^was ", "were ", how))
        for how, numbers in grouped(ranks, lambda rank: rank.death).items()
    ]


def errors(ranks: Mapping[int, Rank], *, is_brief: bool = False) -> list[str]:
    def summary(rank: Rank) -> str | None:
        if rank.error is None:
            return None
        first_line = "" if is_brief else rank.error["text"].partition("\n")[0][:300]
        return ": ".join(filter(None, [rank.error["name"], first_line]))

    return [
        f"{subject(numbers)} raised {what}" for what, numbers in grouped(ranks, summary).items()
    ]


def stragglers(ranks: Mapping[int, Rank]) -> list[str]:
    def doing(rank: Rank) -> tuple[str | None, str] | None:
        where = rank.where or {}
        return (where.get("collective"), where.get("line", "")) if rank.is_busy else None

    sentences = []
    for (collective, line), numbers in grouped(ranks, doing).items():
        state = f"waiting in {collective}" if collective else "still running"
        at = f", at `{line}`" if line else ""
        sentences.append(f"{subject(numbers, 'is', 'are')} {state}{at}.")
    return sentences


def way_out(ranks: Mapping[int, Rank]) -> str:
    free = [number for number, rank in ranks.items() if not (rank.is_busy or rank.death)]
    rescue = f" Before that, `%aliquot pull NAME --ranks {min(free)}` can save one." if free else ""
    return (
        f"`%aliquot restart` keeps the grant, and starts all ranks without their variables.{rescue}"
    )


def _tracebacks(ranks: Mapping[int, Rank], most: int) -> list[str]:
    def traceback(rank: Rank) -> tuple[str, ...] | None:
        return tuple(rank.error["traceback"]) if rank.error and rank.error["traceback"] else None

    shown = list(grouped(ranks, traceback).items())[:most]
    titled = ((f"\x1b[1m{subject(numbers)}:\x1b[0m", *lines, "") for lines, numbers in shown)
    return [line for lines in titled for line in lines]


def failure_of(ranks: Mapping[int, Rank], *, was_interrupted: bool, is_over: bool) -> RankError:
    dead, stuck = deaths(ranks), stragglers(ranks)
    # After a death, the others' errors mostly say that a connection has closed.
    raised = errors(ranks, is_brief=bool(dead))
    sentences = [*dead, *raised, *stuck] or ["Every rank had already finished."]
    if is_over:
        sentences.append("`%aliquot start` asks for new ranks.")
    elif dead or stuck:
        sentences.append(way_out(ranks))
    tracebacks = _tracebacks(ranks, 1 if dead or was_interrupted else _MOST_TRACEBACKS)
    return (RanksInterrupted if was_interrupted else RankError)("\n".join(sentences), tracebacks)
