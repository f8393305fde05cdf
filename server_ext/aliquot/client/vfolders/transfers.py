"""What goes where, in fsspec's `get`, `put`, `copy` and `mv`."""

import errno
import os
from contextlib import suppress
from glob import has_magic
from typing import Any

from fsspec.callbacks import DEFAULT_CALLBACK
from fsspec.implementations.local import trailing_sep
from fsspec.utils import other_paths

from aliquot.client.vfolders.places import Place
from aliquot.storage.tree import Kind, failure, is_within, join, not_a

_TOPS = "aliquot_tops"
"""An option that fsspec passes on for each file: the sources that were named, or matched."""


def prepared(
    source_fs: Any,
    source: Any,
    target_fs: Any,
    target: Any,
    recursive: bool,
    options: dict[str, Any],
) -> tuple[Any, Any]:
    """The paths to give fsspec. A source that only looks like a pattern is paired here."""
    if not isinstance(target, str | os.PathLike):
        return source, target
    target, maxdepth = os.fspath(target), options.get("maxdepth")
    source = os.fspath(source) if isinstance(source, os.PathLike) else source
    is_literal = isinstance(source, str) and has_magic(source) and source_fs.exists(source)
    if recursive:
        named = [source] if isinstance(source, str) else source
        options[_TOPS] = set(source_fs.expand_path(named, assume_literal=is_literal))
    if not is_literal:
        return source, target
    sources = source_fs.expand_path([source], recursive, maxdepth, assume_literal=True)
    if not recursive or maxdepth is not None:
        sources = [each for each in sources if not source_fs.isdir(each)]
    is_into = (trailing_sep(target) or target_fs.isdir(target)) and not trailing_sep(source)
    target = target_fs._strip_protocol(target)
    return sources, other_paths(sources, target, exists=is_into) if sources else []


def is_below_top(path: str, options: dict[str, Any]) -> bool:
    return _TOPS in options and path not in options[_TOPS]


def copy_one(
    source: Place, target: Place, is_below: bool, callback: Any = DEFAULT_CALLBACK
) -> None:
    """Of a folder, only itself. A link in a folder stays a link, unless it leads to a file."""
    if not is_below:
        source, entry = source.followed()
    elif (entry := source.tree.stat(source.path)).kind is Kind.LINK:
        with suppress(OSError):
            if (led_to := source.followed())[1].kind is Kind.FILE:
                source, entry = led_to
    if entry.kind is Kind.FOLDER:
        target.to_write().make_folder(target.path)
    elif entry.kind is Kind.OTHER:
        raise not_a(Kind.FILE, entry)
    else:
        callback.set_size(entry.size)
        source.copy_to(target, entry, callback.relative_update)


def moves(fs: Any, source: Any, target: Any, maxdepth: int | None) -> list[tuple[str, str]]:
    """A folder goes whole. With a `/` at its end, what it has goes."""
    if isinstance(target, list):
        return list(zip(source, target, strict=True))
    into = fs._strip_protocol(target)
    if isinstance(source, list):
        pairs = [(each, join(into, each.rpartition("/")[2])) for each in fs.expand_path(source)]
    elif not fs.lexists(source):
        found = set(fs.expand_path(source, maxdepth=maxdepth))
        tops = sorted(one for one in found if found.isdisjoint(_above(one)))
        pairs = list(zip(tops, other_paths(tops, into, exists=len(tops) == 1), strict=True))
    elif trailing_sep(str(source)) and fs.isdir(source):
        pairs = [(each, join(into, each.rpartition("/")[2])) for each in fs.ls(source, False)]
    else:
        source, is_into = fs._strip_protocol(source), trailing_sep(str(target)) or fs.isdir(target)
        pairs = [(source, join(into, source.rpartition("/")[2]) if is_into else into)]
    for one, other in pairs:
        if is_within(other, one):
            raise failure(errno.EINVAL, one, "It cannot be moved into itself")
    return pairs


def _above(path: str) -> list[str]:
    return [path[:end] for end, character in enumerate(path) if character == "/"]
