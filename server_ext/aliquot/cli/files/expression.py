"""The expression of `find`, from its words to a function."""

from collections.abc import Callable

from aliquot.cli.files.predicates import BY_NAME, WITH_A_WORD, Test, is_empty
from aliquot.model.errors import InvalidInput, quoted
from aliquot.storage.items import Item

Give = Callable[[str], None]
Term = Callable[[Item, Give], bool]

PRUNED = object()
"""The state of a folder that is not to be entered."""

_ALONE: dict[str, Test] = {"-empty": is_empty, "-true": lambda _: True, "-false": lambda _: False}
_OR = "-o", "-or"


def _prune(item: Item, _give: Give) -> bool:
    item.state = PRUNED
    return True


def _delete(item: Item, _give: Give) -> bool:
    if item.name != ".":
        item.folder.remove(item)
    return True


def _both(one: Term, other: Term) -> Term:
    return lambda item, give: one(item, give) and other(item, give)


def _either(one: Term, other: Term) -> Term:
    return lambda item, give: one(item, give) or other(item, give)


def _joined(terms: list[Term], join: Callable[[Term, Term], Term]) -> Term:
    """By halves, since a generated list can have more terms than Python has room for calls."""
    if not (half := len(terms) // 2):
        return terms[0]
    return join(_joined(terms[:half], join), _joined(terms[half:], join))


class Expression:
    def __init__(self, words: list[str], shown: Callable[[str], str]) -> None:
        self.depths = {"-mindepth": 0, "-maxdepth": 1 << 62}
        self._left, self._shown = words[::-1], shown
        self._used: set[str] = set()
        try:
            term = self._alternatives() if words else None
        except RecursionError:
            raise InvalidInput(
                "The expression has hundreds of `(` or `!` inside each other."
            ) from None
        if self._left:
            raise InvalidInput("The expression has a `)` that closes nothing.")
        self.needs_statuses = bool(self._used & {*WITH_A_WORD, "-empty"} - {*BY_NAME})
        self.only_looks = self._used.isdisjoint(("-delete", "-empty"))
        self.deletes = "-delete" in self._used
        self.is_bottom_up = self.deletes or "-depth" in self._used
        self.stays_on_device = not self._used.isdisjoint(("-xdev", "-mount"))
        if self.deletes and "-prune" in self._used and "-depth" not in self._used:
            raise InvalidInput("-delete works from the bottom up, so -prune would spare nothing.")
        if term and not self._used.isdisjoint(("-print", "-print0", "-delete")):
            self.apply = term
        else:
            self.apply = _both(term, self._print) if term else self._print

    def _print(self, item: Item, give: Give) -> bool:
        give(f"{self._shown(item.path)}\n")
        return True

    def _print0(self, item: Item, give: Give) -> bool:
        give(f"{self._shown(item.path)}\0")
        return True

    def _takes(self, *words: str) -> bool:
        return bool(self._left and self._left[-1] in words and self._left.pop())

    def _next(self, missing: str) -> str:
        if not self._left:
            raise InvalidInput(f"The expression ends too early: {missing}.")
        return self._left.pop()

    def _alternatives(self) -> Term:
        terms = [self._sequence()]
        while self._takes(*_OR):
            terms.append(self._sequence())
        return _joined(terms, _either)

    def _sequence(self) -> Term:
        terms = [self._term()]
        while self._left and self._left[-1] not in (*_OR, ")"):
            self._takes("-a", "-and")
            terms.append(self._term())
        return _joined(terms, _both)

    def _term(self) -> Term:
        word = self._next("a test is missing")
        self._used.add(word)
        if word in ("!", "-not"):
            inner = self._term()
            return lambda item, give: not inner(item, give)
        if word == "(":
            inner = self._alternatives()
            self._next("a `)` is missing")
            return inner
        actions: dict[str, Term] = {
            "-print": self._print,
            "-print0": self._print0,
            "-prune": _prune,
            "-delete": _delete,
        }
        if word in actions:
            return actions[word]
        test = self._test(word)
        return lambda item, _give: test(item)

    def _test(self, word: str) -> Test:
        if word in WITH_A_WORD:
            return WITH_A_WORD[word](self._next(f"{word} needs a value"))
        if word in self.depths:
            if not (number := self._next(f"{word} needs a number")).isdecimal() or number[30:]:
                raise InvalidInput(f"{word} needs a whole number, not {quoted(number)}.")
            self.depths[word] = int(number)
        elif word in _ALONE:
            return _ALONE[word]
        elif word.startswith(("-exec", "-ok")):
            raise InvalidInput(f"{word} is not supported. Use `-print0 | xargs -0`.")
        elif not word.startswith("-") or word in (*_OR, "-a", "-and"):
            raise InvalidInput(
                f"A test must come where {quoted(word)} is. Paths go first, and patterns in quotes."
            )
        elif word not in ("-depth", "-xdev", "-mount"):
            raise InvalidInput(
                f"{quoted(word)} is not supported. `aliquot fs find --help` lists what is."
            )
        return _ALONE["-true"]
