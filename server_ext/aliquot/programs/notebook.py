"""Runs a notebook. Its arguments are the parameters, each as `NAME=VALUE`.

The executed copy is saved as it goes, so however the member ends, little is missing from it.
"""

from __future__ import annotations

import asyncio
import json
import os
import re
import signal
import sys
import time
from collections.abc import Mapping, Sequence
from string import Template
from typing import Any

from . import parcel
from .channel import Message
from .kernel import Died, Kernel, ipykernel
from .parameters import Cell, inject, source_of, tags_of

_SAVE_INTERVAL = 2
_QUICK = 0.05
_BUSY_PART = 20
"""A large notebook is saved more rarely: for at most one part in so many of the time."""
_LONGEST_STREAM = 1 << 20
_CUT = "\n[The middle of this output is only in the session's log.]\n"
_FALLBACK = "`aliquot result` will have the executed copy."
_GRANT = re.compile(r"ALIQUOT_|NVIDIA_|\w+_VISIBLE_DEVICES$|LD_PRELOAD$")
"""Variables that a kernelspec must leave as the session has them."""
_REDRAWN = re.compile(r"(?m)^[^\n]*\r(?=[^\n])")


class Outputs:
    """Puts a kernel's messages into the cell that runs."""

    def __init__(self) -> None:
        self.current: list[dict[str, Any]] = []
        self._by_id: dict[str, list[dict[str, Any]]] = {}
        self._must_clear = False
        self.has_changed = True

    def begin(self, cell: Cell) -> None:
        self.current, self._must_clear, self.has_changed = cell["outputs"], False, True

    def take(self, message: Message) -> None:
        kind, content = message["type"], message["content"]
        name = (content.pop("transient", None) or {}).get("display_id")
        self.has_changed = True
        if kind == "update_display_data":
            for output in self._by_id.get(name or "", ()):
                output.update(data=content["data"], metadata=content["metadata"])
        elif kind == "clear_output":
            self._must_clear = content["wait"]
            if not content["wait"]:
                self.current.clear()
        elif kind in ("stream", "display_data", "execute_result", "error"):
            if self._must_clear:
                self.current.clear()
            self._must_clear = False
            self._add({"output_type": kind, **content}, name)

    def _add(self, output: dict[str, Any], name: str | None) -> None:
        if output["output_type"] == "stream":
            file = sys.stderr if output["name"] == "stderr" else sys.stdout
            file.buffer.write(output["text"].encode(errors="replace"))
            file.flush()
            if self.current and self.current[-1].get("name") == output["name"]:
                output["text"] = self.current.pop()["text"] + output["text"]
            if len(text := output["text"]) > 2 * _LONGEST_STREAM:
                output["text"] = text[: _LONGEST_STREAM // 2] + _CUT + text[-_LONGEST_STREAM // 2 :]
        elif name:
            self._by_id.setdefault(name, []).append(output)
        self.current.append(output)


class Run:
    def __init__(self, notebook: dict[str, Any], settings: Mapping[str, Any]) -> None:
        self._notebook, self._settings = notebook, settings
        self._outputs = Outputs()
        self._is_stopped, self._next_save = False, 0.0
        self._cells = [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]
        for cell in self._cells:
            cell.update(outputs=[], execution_count=None)
        notebook["metadata"].pop("widgets", None)
        self._copies = [os.environ["ALIQUOT_RESULT"]]
        if settings["output"] and os.environ["PET_NODE_RANK"] == "0":
            name = settings["output"].replace("{id}", os.environ["ALIQUOT_SESSION_ID"])
            self._copies.append(os.path.abspath(name))

    async def execute(self) -> int:
        kernel, loop = Kernel(self._outputs.take), asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, self._on_stop)
        saving = asyncio.create_task(self._keep_saving())
        try:
            command, variables = self._kernelspec()
            await kernel.start(command, {**os.environ, **variables})
            loop.add_signal_handler(signal.SIGINT, kernel.interrupt)
            code = await self._run_cells(kernel)
            self._save()
            await kernel.stop()
        except Died as death:
            code = 1
            if not self._is_stopped:
                self._fail("KernelDied", f"The kernel {death}")
        finally:
            saving.cancel()
            self._save()
        return 128 + signal.SIGTERM if self._is_stopped else code

    def _on_stop(self) -> None:
        """The kernel has the signal too, and may use the session's grace to save its work."""
        self._is_stopped = True
        self._fail("Stopped", "The session was stopped in this cell.")
        self._save()

    async def _run_cells(self, kernel: Kernel) -> int:
        cells = (cell for cell in self._cells if "skip-execution" not in tags_of(cell))
        for count, cell in enumerate((cell for cell in cells if source_of(cell).strip()), 1):
            if self._is_stopped:
                break
            self._outputs.begin(cell)
            cell["execution_count"] = count
            self._save_if_cheap()
            reply = await kernel.run(source_of(cell), is_kept=True)
            if _asks_to_end(reply):
                break
            if reply["status"] != "ok" and "raises-exception" not in tags_of(cell):
                summary = f"{reply.get('ename')}: {reply.get('evalue')}"
                lines = "\n".join(reply.get("traceback") or [summary])
                print(re.sub(r"\x1b\[[0-9;]*m", "", lines), file=sys.stderr)
                print(f"Cell {count} failed: {summary}", file=sys.stderr)
                return 1
        return 0

    def _kernelspec(self) -> tuple[Sequence[str], Mapping[str, str]]:
        from jupyter_client.kernelspec import KernelSpecManager, NoSuchKernel

        name = self._settings["kernel"]
        if name is None:
            return ipykernel(prefers_parcel=False), {}
        try:
            spec = KernelSpecManager().get_kernel_spec(name)
        except NoSuchKernel:
            if not self._settings["is_python"]:
                raise Died(f"{name!r} is not installed where the session runs.") from None
            print(
                f"There is no kernel {name!r} here, so {sys.executable} runs it.", file=sys.stderr
            )
            return ipykernel(prefers_parcel=False), {}
        variables = {
            name: Template(text).safe_substitute(os.environ)
            for name, text in spec.env.items()
            if not _GRANT.match(name)
        }
        program, *rest = (part.replace("{resource_dir}", spec.resource_dir) for part in spec.argv)
        return [sys.executable if program in ("python", "python3") else program, *rest], variables

    def _fail(self, name: str, text: str) -> None:
        print(text, file=sys.stderr)
        error = {"output_type": "error", "ename": name, "evalue": text, "traceback": [text]}
        self._outputs.current.append(error)

    async def _keep_saving(self) -> None:
        while True:
            await asyncio.sleep(_SAVE_INTERVAL)
            self._save_if_cheap()

    def _save_if_cheap(self) -> None:
        if self._outputs.has_changed and time.monotonic() >= self._next_save:
            began = time.monotonic()
            self._save()
            took = time.monotonic() - began
            self._next_save = began + _BUSY_PART * took * (took > _QUICK)

    def _save(self) -> None:
        self._outputs.has_changed = False
        for output in (each for cell in self._cells for each in cell["outputs"]):
            if "\r" in output.get("text", ""):
                output["text"] = _REDRAWN.sub("", output["text"])
        text = json.dumps(self._notebook, indent=1, ensure_ascii=False, sort_keys=True) + "\n"
        for path in list(self._copies):
            draft = os.path.join(os.path.dirname(path), f".aliquot-draft-{os.getpid()}")
            try:
                os.makedirs(os.path.dirname(path), exist_ok=True)
                with open(draft, "w", encoding="utf-8", errors="replace") as file:
                    file.write(text)
                os.replace(draft, path)
            except OSError as error:
                if path == self._copies[0]:
                    raise
                print(f"Cannot write {path}: {error.strerror}. {_FALLBACK}", file=sys.stderr)
                self._copies.remove(path)


def _asks_to_end(reply: Message) -> bool:
    """By `exit()` or `sys.exit(0)`."""
    is_exit = reply.get("ename") == "SystemExit" and reply.get("evalue") in ("", "0", "None")
    return is_exit or any(each.get("source") == "ask_exit" for each in reply.get("payload", ()))


def main() -> None:
    notebook = json.loads(parcel.content())
    if values := dict(argument.split("=", 1) for argument in sys.argv[1:]):
        inject(notebook, values)
    sys.exit(asyncio.run(Run(notebook, parcel.settings()).execute()))
