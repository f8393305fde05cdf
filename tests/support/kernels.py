"""A notebook's kernel, through Jupyter's own REST and WebSocket API."""

import json
import uuid
from contextlib import ExitStack

from websockets.sync.client import connect


class Kernel:
    def __init__(self, server, document):
        self.server, self.document, self.id = server, document, document["kernel"]["id"]
        self._client_id = uuid.uuid4().hex
        self._open = ExitStack()
        self.connect()

    def connect(self):
        self._open.close()
        url = f"{self.server.url.replace('http', 'ws')}api/kernels/{self.id}/channels"
        headers = {"Authorization": f"token {self.server.token}"}
        options = {
            "additional_headers": headers,
            "proxy": None,
            "open_timeout": 60,
            "max_size": None,
        }
        self.socket = self._open.enter_context(
            connect(f"{url}?session_id={self._client_id}", **options)
        )

    def __enter__(self):
        return self

    def __exit__(self, *_exception):
        self._open.close()

    def post(self, action):
        return self.server.http.post(f"api/kernels/{self.id}/{action}")

    def close(self):
        return self.server.http.delete(f"api/sessions/{self.document['id']}")

    def send(self, code, subshell=None):
        content = {"code": code, "silent": False, "stop_on_error": False}
        return self._request("shell", "execute_request", content, subshell_id=subshell)

    def new_subshell(self):
        self._request("control", "create_subshell_request", {})
        while "subshell_id" not in (content := json.loads(self.socket.recv(60))["content"]):
            pass
        return content["subshell_id"]

    def _request(self, channel, kind, content, **more):
        header = {"msg_id": uuid.uuid4().hex, "msg_type": kind, "version": "5.3"}
        header |= {"session": self._client_id, "username": "", **more}
        message = {"header": header, "parent_header": {}, "metadata": {}, "channel": channel}
        self.socket.send(json.dumps(message | {"content": content}))
        return header["msg_id"]

    def outputs(self, request):
        """Yields what the request prints, gives or raises, until the kernel is idle."""
        while True:
            message = json.loads(self.socket.recv(timeout=60))
            content = message["content"]
            if message["parent_header"].get("msg_id") != request or message["channel"] != "iopub":
                continue
            if content.get("execution_state") == "idle":
                return
            yield (
                content.get("text")
                or content.get("ename")
                or content.get("data", {}).get("text/plain", "")
            )

    def result(self, request):
        return "".join(self.outputs(request)).strip()

    def run(self, code):
        return self.result(self.send(code))

    def until_status(self, state):
        while json.loads(self.socket.recv(timeout=60))["content"].get("execution_state") != state:
            pass
