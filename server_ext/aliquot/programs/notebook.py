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
from typing import Any

from . import parcel
from .channel import Message
from .kernel import Died, Kernel, ipykernel
from .parameters import Cell, inject, source_of, tags_of

_SAVE_INTERVAL = 2
_BUSY_PART = 20
"""A large notebook is saved more rarely: for at most one part in so many of the time."""
_LONGEST_STREAM = 1 << 20
_CUT = "\n[The middle of this output is only in the session's log.]\n"
_FALLBACK = "`aliquot result` will have the executed copy."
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
        self._cells = [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]
        for cell in self._cells:
            cell.update(outputs=[], execution_count=None)
        notebook["metadata"].pop("widgets", None)
        self._copies = [os.environ["ALIQUOT_RESULT"]]
        if os.environ["PET_NODE_RANK"] == "0":
            name = settings["output"].replace("{id}", os.environ["ALIQUOT_SESSION_ID"])
            self._copies.append(os.path.abspath(name))

    async def execute(self) -> int:
        saving = asyncio.create_task(self._keep_saving())
        running = asyncio.create_task(self._run_cells())
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, running.cancel)
        try:
            return await running
        except asyncio.CancelledError:
            self._fail("Stopped", "The session was stopped in this cell.")
            return 128 + signal.SIGTERM
        except Died as death:
            self._fail("KernelDied", f"The kernel {death}")
            return 1
        finally:
            saving.cancel()
            self._save()

    async def _run_cells(self) -> int:
        kernel, (command, variables) = Kernel(self._outputs.take), self._kernelspec()
        await kernel.start(command, {**variables, **os.environ})
        cells = (cell for cell in self._cells if "skip-execution" not in tags_of(cell))
        code = 0
        for count, cell in enumerate((cell for cell in cells if source_of(cell).strip()), 1):
            self._outputs.begin(cell)
            cell["execution_count"] = count
            reply = await kernel.run(source_of(cell), is_kept=True)
            if reply["status"] != "ok" and "raises-exception" not in tags_of(cell):
                summary = f"{reply.get('ename')}: {reply.get('evalue')}"
                lines = "\n".join(reply.get("traceback") or [summary])
                print(re.sub(r"\x1b\[[0-9;]*m", "", lines), file=sys.stderr)
                print(f"Cell {count} failed: {summary}", file=sys.stderr)
                code = 1
                break
        self._save()
        await kernel.stop()
        return code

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
        program, *rest = (part.replace("{resource_dir}", spec.resource_dir) for part in spec.argv)
        return [sys.executable if program in ("python", "python3") else program, *rest], spec.env

    def _fail(self, name: str, text: str) -> None:
        print(text, file=sys.stderr)
        error = {"output_type": "error", "ename": name, "evalue": text, "traceback": [text]}
        self._outputs.current.append(error)

    async def _keep_saving(self) -> None:
        while True:
            began = time.monotonic()
            if self._outputs.has_changed:
                self._save()
            await asyncio.sleep(max(_SAVE_INTERVAL, _BUSY_PART * (time.monotonic() - began)))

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


def main() -> None:
    notebook = json.loads(parcel.content())
    if values := dict(argument.split("=", 1) for argument in sys.argv[1:]):
        inject(notebook, values)
    sys.exit(asyncio.run(Run(notebook, parcel.settings()).execute()))
