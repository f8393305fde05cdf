"""Modes as chmod takes them: `644`, `g+rwX,o-w`, `go=u`."""

import os
import re
import stat
from dataclasses import dataclass
from functools import reduce
from operator import or_

from aliquot.model.errors import InvalidInput, quoted

_ALL = 0o7777
_SET_ID = stat.S_ISUID | stat.S_ISGID
_WHO = {"u": 0o4700, "g": 0o2070, "o": 0o1007, "a": _ALL}
_RIGHTS = {"r": 0o444, "w": 0o222, "x": 0o111, "X": 0, "s": _SET_ID, "t": stat.S_ISVTX}
_SHIFTS = {"u": 6, "g": 3, "o": 0}
_CLAUSE = re.compile(r"([ugoa]*)((?:[-+=](?:[ugo]|[rwxXst]*))*)([-+=][0-7]+)?")


@dataclass(frozen=True)
class _Step:
    operator: str
    who: int
    """With nobody named, it is everyone but for the umask."""
    bits: int
    named: int
    """A folder keeps its set-id bits unless they are among these."""
    letters: str = ""


@dataclass(frozen=True)
class ModeChange:
    steps: tuple[_Step, ...]

    @classmethod
    def exactly(cls, mode: int) -> "ModeChange":
        return cls((_Step("=", _ALL, mode, _ALL),))

    @classmethod
    def parse(cls, text: str) -> "ModeChange":
        invalid = InvalidInput(f"{quoted(text)} is not a mode. Write one like 644 or g+rwX,o-w.")
        if re.fullmatch("[0-7]+", text):
            bits = int(text, 8)
            steps = [_Step("=", _ALL, bits, bits if len(text) < 5 else _ALL)]
        else:
            steps = []
            for clause in map(_CLAUSE.fullmatch, text.split(",")):
                if not clause or not (clause[2] or clause[3]) or (clause[1] and clause[3]):
                    raise invalid
                who = _union(_WHO, clause[1])
                for operator, letters in re.findall(r"([-+=])(\w*)", clause[2]):
                    bits = _union(_RIGHTS, letters)
                    steps.append(_Step(operator, who, bits, bits & (who or _ALL), letters))
                if octal := clause[3]:
                    steps.append(_Step(octal[0], _ALL, int(octal[1:], 8), _ALL))
        if any(step.bits > _ALL for step in steps):
            raise invalid
        return cls(tuple(steps))

    @property
    def of_any_file(self) -> int | None:
        """The result, if the old mode of a file does not matter. That saves asking for it."""
        last = self.steps[-1]
        return last.bits if (last.operator, last.who, last.letters) == ("=", _ALL, "") else None

    def apply(self, mode: int, is_folder: bool, umask: int) -> int:
        for step in self.steps:
            bits, kept = step.bits, _SET_ID & ~step.named if is_folder else 0
            if step.letters in _SHIFTS:
                bits = (mode >> _SHIFTS[step.letters] & 0o7) * 0o111
            elif "X" in step.letters and (is_folder or mode & 0o111):
                bits |= 0o111
            bits &= (step.who or ~umask) & ~kept
            if step.operator == "=":
                mode = mode & (kept | (~step.who if step.who else 0)) | bits
            else:
                mode = mode | bits if step.operator == "+" else mode & ~bits
        return mode


def _union(table: dict[str, int], letters: str) -> int:
    return reduce(or_, (table.get(letter, 0) for letter in letters), 0)


def current_umask() -> int:
    """Call it before any thread makes a file."""
    os.umask(umask := os.umask(0o077))
    return umask
