"""What runs inside a rank's kernel, beside the user's cells."""

from __future__ import annotations

import importlib
import json
import linecache
import os
import socket
import sys
import threading
import time
import traceback
from contextlib import suppress
from typing import Any

from IPython.core.getipython import get_ipython

from . import pickling, world

_COLLECTIVES = (
    "distributed/distributed_c10d.py",
    "distributed/rendezvous.py",
    "parallel/distributed.py",
)
_AUTOGRAD = "torch/autograd/graph.py", "torch/autograd/__init__.py"

_shell: Any = get_ipython()
_reloaded_at = time.time()
_earlier_objects: dict[Any, Any] = {}


def begin(descriptor: int) -> None:
    _shell.push(world.names())
    _shell.kernel.log.setLevel("WARNING")  # Or it makes debug records for every cell, unseen.
    os.set_inheritable(descriptor, False)
    line = socket.socket(fileno=descriptor)
    threading.Thread(target=_say_where, args=(line,), name="aliquot", daemon=True).start()


def push() -> None:
    _shell.push(pickling.loads(_shell.kernel.get_parent("shell")["buffers"][0]))


def pull(expressions: dict[str, str]) -> None:
    _answer({name: _shell.ev(expression) for name, expression in expressions.items()})


def reload() -> None:
    """Modules of the working folder that have changed. Existing objects get the new code."""
    from IPython.extensions.autoreload import superreload

    global _reloaded_at
    began, folder, names = time.time(), os.path.join(os.getcwd(), ""), []
    importlib.invalidate_caches()
    linecache.checkcache()
    for name, module in list(sys.modules.items()):
        file = str(getattr(module, "__dict__", {}).get("__file__"))
        is_own = file.startswith(folder) and file.endswith(".py") and "-packages/" not in file
        if is_own and os.path.exists(file) and os.stat(file).st_ctime >= _reloaded_at:
            with suppress(OSError, AttributeError):  # It is valid for a whole second's edits.
                os.remove(module.__cached__)
            superreload(module, importlib.reload, _earlier_objects)
            names.append(name)
    _reloaded_at = began
    _answer(names)


def _answer(value: object) -> None:
    kernel = _shell.kernel
    parent, buffers = kernel.get_parent("shell"), [pickling.dumps(value)]
    kernel.session.send(kernel.iopub_socket, "aliquot_value", {}, parent=parent, buffers=buffers)


def _say_where(line: socket.socket) -> None:
    """A collective lets go of the interpreter's lock, so this thread can answer meanwhile."""
    while line.recv(1):
        innermost = sys._current_frames()[threading.main_thread().ident or 0]
        stack = [each for each, _ in traceback.walk_stack(innermost)]
        cells = (each for each in stack if each.f_globals is _shell.user_global_ns)
        lines = (linecache.getline(each.f_code.co_filename, each.f_lineno) for each in cells)
        file, function = innermost.f_code.co_filename, innermost.f_code.co_name
        collective = file.endswith(_COLLECTIVES) and function
        if file.endswith(_AUTOGRAD):  # That is where DistributedDataParallel waits for gradients.
            collective = "backward"
        where = {"line": next(lines, "").strip()[:200], "collective": collective}
        line.sendall(json.dumps(where).encode() + b"\n")
        del innermost, stack, cells, lines  # They would keep the cell's tensors alive.
