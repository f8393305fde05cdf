"""Runs a function or a cell on each of the member's ranks, and leaves their outcomes as its result.

Each frame of that has the `rank`, the `time` and, pickled, the value; or a `failure` as text, and
the exception if there is one. A rank that was stopped has none. Results are stored, so this stays.
"""

from __future__ import annotations

import ast
import asyncio
import fcntl
import inspect
import linecache
import os
import re
import signal
import subprocess
import sys
import time
import traceback
from contextlib import suppress
from types import ModuleType
from typing import Any

from . import parcel, pickling, world
from .frames import OUTCOMES, frame

_AS_RANK = "--rank"
_CELL = "<cell>"
_RAISED = 113
"""A rank's exit code once it has recorded an exception."""
_LINGER = 2
"""A failed rank's exit makes the others' collectives fail too. Its own error must be seen as first,
on clocks that differ, and theirs should be recorded if they fail by themselves."""


def main() -> None:
    if sys.argv[1:] == [_AS_RANK]:
        sys.exit(_be_a_rank())
    ranks = world.own_ranks(parcel.settings()["per_member"])
    _record({"world_size": int(ranks[min(ranks)]["WORLD_SIZE"])})
    command = [sys.executable, parcel.path(), _AS_RANK]
    processes = {rank: subprocess.Popen(command, env=each) for rank, each in ranks.items()}
    # Whoever stops the member signals the ranks too, and they may want to save their work first.
    is_stopped: list[bool] = []
    signal.signal(signal.SIGTERM, lambda *_: is_stopped.append(True))
    signal.signal(signal.SIGINT, lambda *_: None)
    by_pid = {process.pid: rank for rank, process in processes.items()}
    while by_pid:
        pid, status = os.wait()
        rank, code = by_pid.pop(pid), os.waitstatus_to_exitcode(status)
        if code and not is_stopped:
            if code != _RAISED:
                print(death := f"Rank {rank} {world.how_it_ended(code)}.", file=sys.stderr)
                _record({"rank": rank, "failure": death})
            sys.exit(1 if code == _RAISED else code if code > 0 else 128 - code)
    sys.exit(128 + signal.SIGTERM if is_stopped else 0)


def _be_a_rank() -> int:
    settings, names = parcel.settings(), world.names()
    sys.path[1:1] = [os.getcwd(), *settings["path"]]
    del sys.argv[1:]
    sys.modules["__main__"] = module = ModuleType("__main__")
    try:
        sent = pickling.loads(parcel.content(), vars(module))
        if "cell" in settings:
            vars(module).update(names | sent)
            value = _run_cell(settings["cell"], module)
        else:
            function, arguments, keywords = sent
            value = _awaited(function(*arguments, **keywords))
    except BaseException as error:
        if not (isinstance(error, SystemExit) and not error.code):
            _record_error(names["rank"], error)
            time.sleep(_LINGER * (names["world_size"] > 1))
            sys.stdout.flush()
            os._exit(_RAISED)  # Its threads, or a collective, could keep it from ending.
        value = None
    try:
        _record({"rank": names["rank"]}, pickling.dumps(value))
    except Exception as error:
        problem = f"Rank {names['rank']} finished, but its value cannot be kept: {error}"
        print(problem, file=sys.stderr)
        _record({"rank": names["rank"], "failure": problem})
    return 0


def _run_cell(source: str, module: ModuleType) -> object:
    """Gives the value of its last expression."""
    if re.search(r"\b(get_ipython|display)\(", source):  # Its magics have become such calls.
        with suppress(ImportError):
            _start_ipython(module)
    linecache.cache[_CELL] = len(source), None, source.splitlines(keepends=True), _CELL
    tree, flags = ast.parse(source, _CELL), ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    if tree.body and isinstance(last := tree.body[-1], ast.Expr):
        keeping = ast.Assign([ast.Name("__value__", ast.Store())], last.value)
        tree.body[-1] = ast.copy_location(keeping, last)
    code = compile(ast.fix_missing_locations(tree), _CELL, "exec", flags, dont_inherit=True)
    _awaited(eval(code, vars(module)))
    return vars(module).get("__value__")


def _start_ipython(module: ModuleType) -> None:
    from IPython.core.interactiveshell import InteractiveShell

    class Shell(InteractiveShell):
        def enable_gui(self, gui: object = None) -> None:
            """`%matplotlib` asks for this."""

    Shell.instance(user_module=module)


def _awaited(value: Any) -> object:
    return asyncio.run(value) if inspect.iscoroutine(value) else value


def _record_error(rank: int, error: BaseException) -> None:
    stack = error.__traceback__
    while stack and stack.tb_frame.f_globals.get("__package__") == __package__:
        stack = stack.tb_next
    text = "".join(traceback.format_exception(type(error), error, stack))
    sys.stderr.write(report := f"Rank {rank} raised:\n{text}")
    body = b""
    with suppress(Exception):  # Its traceback must then do.
        body = pickling.dumps(error)
    _record({"rank": rank, "failure": report.rstrip()}, body)


def _record(header: dict[str, object], body: bytes = b"") -> None:
    with open(os.environ["ALIQUOT_RESULT"], "ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(b"" if file.seek(0, os.SEEK_END) else OUTCOMES)
        file.write(frame(header | {"time": time.time()}, body))
