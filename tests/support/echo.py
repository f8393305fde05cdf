"""A web server for members: `echo.py PORT [WORD]`. It answers with what it was asked."""

import asyncio
import hashlib
import os
import sys

from tornado import web, websocket

WORD = sys.argv[2] if sys.argv[2:] else ""
state = {"is_well": True}


class Echo(web.RequestHandler):
    async def get(self):
        if "wait" in self.request.arguments:
            await asyncio.sleep(float(self.get_argument("wait")))
        for name in ("Set-Cookie", "Location"):
            for value in self.get_arguments(name):
                self.add_header(name, value)
        request = self.request
        await self.finish(
            {
                "method": request.method,
                "uri": request.uri,
                "headers": dict(request.headers),
                "digest": hashlib.sha256(request.body).hexdigest(),
                "word": WORD,
                "pid": os.getpid(),
                "variables": {name: os.environ.get(name) for name in ("TOLD", "HIDDEN")},
                "gpu": os.environ["CUDA_VISIBLE_DEVICES"],
            }
        )

    post = put = delete = get


class Drip(web.RequestHandler):
    """The rest comes only when a file appears."""

    async def get(self):
        self.write(f"{WORD} begun\n")
        await self.flush()
        while not os.path.exists(self.get_argument("until")):  # noqa: ASYNC110, ASYNC240
            await asyncio.sleep(0.02)
        await self.finish("done\n")


class Health(web.RequestHandler):
    def get(self):
        self.set_status(200 if state["is_well"] else 500)

    def post(self):
        state["is_well"] = False


class Die(web.RequestHandler):
    def post(self):
        os._exit(9)


@web.stream_request_body
class Raw(web.RequestHandler):
    """Sends the answer that it is given, and hangs up on whatever it has not read."""

    def prepare(self):
        stream = self.detach()
        stream.socket.sendall(self.request.query_arguments["answer"][0])
        stream.close()


class Fickle(web.RequestHandler):
    """Hangs up the first time that it sees a `key`, and on a connection that has had a 500."""

    def get(self):
        stream, key = self.request.connection.stream, self.get_argument("key", None)
        if key is None:
            state[stream] = "failed"
            return self.set_status(500)
        if stream in state or (key and key not in state):
            state[key] = "seen"
            return self.detach().close()
        return self.write("answered")

    post = get


class Socket(websocket.WebSocketHandler):
    def select_subprotocol(self, offered):
        return offered[-1] if offered else None

    def on_message(self, message):
        self.write_message(message, binary=isinstance(message, bytes))


async def main():
    routes = [("/drip", Drip), ("/health", Health), ("/die", Die), ("/ws", Socket)]
    routes += [("/raw", Raw), ("/fickle", Fickle), (".*", Echo)]
    server = web.Application(routes).listen(int(sys.argv[1]), "127.0.0.1")
    print(next(iter(server._sockets.values())).getsockname()[1], flush=True)
    await asyncio.Event().wait()


asyncio.run(main())
