"""`cp`: what goes where."""

import errno
import os
import stat
import threading
from contextlib import suppress
from dataclasses import dataclass

from aliquot.cli.files.copier import Copier, Rules, Shared
from aliquot.cli.files.modes import current_umask
from aliquot.cli.files.operands import VFOLDER, Operand, operands_of
from aliquot.cli.files.running import Run, Work
from aliquot.cli.progress import metered
from aliquot.client.vfolders.places import Place
from aliquot.client.vfolders.tree import ApiTree
from aliquot.model.errors import InvalidInput
from aliquot.storage.copying import LARGE_AT_ONCE, measure
from aliquot.storage.entries import Kind
from aliquot.storage.tree import parent_of


@dataclass(frozen=True)
class _Target:
    place: Place
    text: str
    is_folder: bool

    def of(self, source: Operand) -> "_Target":
        """`FOLDER/.` is what a folder has."""
        if not self.is_folder or source.name in ("", ".", ".."):
            return self
        return _Target(self.place.below(source.name), os.path.join(self.text, source.name), False)


def copy_each(
    paths: list[str], is_into: bool, is_onto: bool, rules: Rules, threads: int | None
) -> int:
    if len(paths) < 2:
        raise InvalidInput(f"Give a target too, as in `aliquot fs cp FILE {VFOLDER}data/`.")
    *sources, last = operands = operands_of(paths)
    threads = threads or min(each.threads for each in operands)
    with Run(threads, counts=False) as run, run.trying(last.text):
        target = _target(last, is_into or len(sources) > 1, is_onto, sources[0], rules)
        _copy(run, _without_clashes(run, sources, target), target, rules)
    return run.code


def _target(
    operand: Operand, must_be_folder: bool, is_onto: bool, first: Operand, rules: Rules
) -> _Target:
    if not operand.text:
        raise OSError(errno.ENOENT, os.strerror(errno.ENOENT))
    place, has_slash = operand.as_place(), operand.text.endswith("/")
    try:
        led_to, entry = place.followed()
        is_folder = entry.kind is Kind.FOLDER
        if has_slash and not is_folder:
            raise OSError(errno.ENOTDIR, os.strerror(errno.ENOTDIR))
        place = led_to if is_folder else place
    except FileNotFoundError:
        if operand.place is None and os.path.islink(operand.text) and _is_plain(first):
            raise OSError(errno.ENOENT, "It is a link that leads nowhere") from None
        # In a vfolder or a store, folders come to be as they are written to.
        is_folder = has_slash and operand.place is not None
        if operand.place is None and (
            parent_of(place.path) or (has_slash and not _is_folder(first))
        ):
            raise
    if must_be_folder and not is_folder:
        hint = ". End it with / to make one" * (operand.place is not None)
        raise OSError(errno.ENOTDIR, f"It is not a folder{hint}")
    if not (is_folder or rules.follows or operand.place) and not _is_plain(first):
        place = operand.as_place(follow=False)  # A link replaces a link, not what that leads to.
    return _Target(place, operand.text, is_folder and not is_onto)


def _is_folder(operand: Operand) -> bool:
    with suppress(OSError):
        return operand.item(follow=True).is_folder
    return False


def _is_plain(operand: Operand) -> bool:
    with suppress(OSError):
        return operand.item().entry().kind is Kind.FILE
    return False


def _without_clashes(run: Run, sources: list[Operand], target: _Target) -> list[Operand]:
    """Two folders of one name merge. Of two files, the second would undo the first."""
    first: dict[str, Operand] = {}
    kept = []
    for source in sources:
        other = first.setdefault(target.of(source).text, source)
        if other is source or _is_folder(source):
            kept.append(source)
        elif other.text != source.text:
            run.fail(source.text, OSError(errno.EEXIST, f"It would replace {other.text!r}'s copy"))
    return kept


def _source(operand: Operand, rules: Rules) -> Place:
    follows = rules.follows or operand.text.endswith("/")
    place = operand.as_place(follow=follows)
    return place.followed()[0] if follows else place


def _file_behind(link: Operand) -> Place | None:
    with suppress(OSError):
        place, entry = link.as_place().followed()
        return place if entry.kind is Kind.FILE else None
    return None


def _size(sources: list[Operand], rules: Rules) -> int:
    total = 0
    for operand in sources:
        with suppress(OSError):  # Copying will say what is wrong.
            place = _source(operand, rules)
            top = place.tree.stat(place.path)
            total += measure(place.tree, top).size if rules.is_recursive else top.size
    return total


def _copy(run: Run, sources: list[Operand], target: _Target, rules: Rules) -> None:
    def advance(size: int) -> None:
        if run.stopped.is_set():
            raise InterruptedError
        meter.advance(size)

    shared = Shared(rules, advance, threading.Semaphore(LARGE_AT_ONCE), current_umask())

    def plan(operand: Operand) -> Work | None:
        top = operand.item(follow=rules.follows)
        if top.is_folder and not rules.is_recursive:
            raise OSError(errno.EISDIR, "It is a folder. Add -R to copy all of it")
        source, there = _source(operand, rules), target.of(operand)
        if top.format == stat.S_IFLNK and (file := _file_behind(operand)):
            file.check_apart_from(there.place)  # The link would replace what it leads to.
        are_near = isinstance(source.tree, ApiTree) and isinstance(there.place.tree, ApiTree)
        if are_near and rules.is_plain:  # Nothing need leave the controller.
            source.copy_to(there.place, top.entry())
            return None
        source.check_apart_from(there.place)
        return top, Copier(source, there.place, there.text, shared)

    with metered("Copying", _size(sources, rules)) as meter:
        run.change(sources, plan)
