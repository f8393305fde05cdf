"""A plain Python kernel with the magics loaded, and its cells as a front end would keep them."""

import re
from queue import Empty

import nbformat
from jupyter_client import KernelManager
from jupyter_client.connect import port_names

from tests.support.ports import free_port
from tests.support.waiting import PATIENCE


def text_of(outputs):
    def of(output):
        if "text" in output:
            return output["text"]
        lines = output.get("traceback") or [output["data"].get("text/plain", "")]
        return "\n".join(lines) + "\n"

    return re.sub(r"\x1b\[[0-9;]*m", "", "".join(map(of, outputs)))


class Cell:
    def __init__(self, notebook, request):
        self._notebook, self._request = notebook, request
        self.outputs, self.is_idle, self.message_count = [], False, 0
        self._must_clear = False

    def take(self, kind, content):
        self.message_count += 1
        if kind == "status":
            self.is_idle = content["execution_state"] == "idle"
        elif kind == "clear_output":
            self._must_clear = content["wait"]
            self.outputs = self.outputs if content["wait"] else []
        elif kind in ("stream", "display_data", "execute_result", "error"):
            self.outputs = [*([] if self._must_clear else self.outputs), content]
            self._must_clear = False

    @property
    def text(self):
        return text_of(self.outputs)

    @property
    def lines(self):
        return self.text.splitlines()

    def until(self, condition):
        while not condition():
            self._notebook.receive(self)
        return self

    def until_shown(self, text):
        return self.until(lambda: text in self.text)

    def finish(self, status="ok"):
        self.until(lambda: self.is_idle)
        replies = iter(lambda: self._notebook.client.get_shell_msg(timeout=PATIENCE), None)
        own = (each for each in replies if each["parent_header"]["msg_id"] == self._request)
        self.reply = next(own)["content"]
        assert self.reply["status"] == status, self.text
        return self


class Notebook:
    def __init__(self, site, **variables):
        file = str(site.folder / f"kernel-{id(self)}.json")
        ports = {name: free_port() for name in port_names}
        self.manager = KernelManager(connection_file=file, cache_ports=False, **ports)
        self._cells = {}
        self.manager.start_kernel(env=site.variables | variables, cwd=site.work)
        self.client = self.manager.client()
        self.client.start_channels(hb=False)
        self.client.wait_for_ready(PATIENCE)
        self.run("%load_ext aliquot")

    def __enter__(self):
        return self

    def __exit__(self, *_exception):
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)

    def send(self, code):
        request = self.client.execute(code, stop_on_error=False)
        return self._cells.setdefault(request, Cell(self, request))

    def run(self, code):
        return self.send(code).finish()

    def fails(self, code):
        return self.send(code).finish("error")

    def value(self, expression):
        return eval(self.run(f"print(repr({expression}))").text)

    def receive(self, waiting):
        try:
            message = self.client.get_iopub_msg(timeout=PATIENCE)
        except Empty:
            raise AssertionError(f"Nothing more came after: {waiting.text}") from None
        kind, content = message["msg_type"], message["content"]
        if kind == "update_display_data":
            for output in (each for cell in self._cells.values() for each in cell.outputs):
                if output.get("transient") == content["transient"]:
                    output.update(content)
        elif cell := self._cells.get(message["parent_header"].get("msg_id")):
            cell.take(kind, content)


def notebook_of(*sources, kernel="python3", tags=None):
    """A notebook file's text. `tags` are by the cell's place."""
    cells = [
        nbformat.v4.new_code_cell(source, metadata={"tags": (tags or {}).get(place, [])})
        for place, source in enumerate(sources)
    ]
    metadata = {"kernelspec": {"name": kernel, "display_name": kernel, "language": "python"}}
    return nbformat.writes(nbformat.v4.new_notebook(cells=cells, metadata=metadata))


def outputs_in(file):
    """Each code cell's as text, from a file that must be a valid notebook."""
    nbformat.validate(notebook := nbformat.read(file, as_version=4))
    return [text_of(cell.outputs) for cell in notebook.cells if cell.cell_type == "code"]
