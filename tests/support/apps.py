import socket
from urllib.parse import urlsplit

import httpx
from websockets.sync.client import connect

from tests.support.site import PLAIN_HTTP


class Browser:
    """At an app's host name, on a server's port."""

    def __init__(self, server, ticket):
        self.port = urlsplit(server.url).port
        self.host = urlsplit(ticket.origin or f"//{ticket.label}.localhost:{self.port}").netloc
        self.http = httpx.Client(base_url=f"http://127.0.0.1:{self.port}", **PLAIN_HTTP)
        self.http.headers["Host"] = self.host
        if ticket.origin:  # As the proxy in front says.
            self.http.headers["X-Forwarded-Proto"] = urlsplit(ticket.origin).scheme
        self.entrance = self.http.get(ticket.path)
        self.cookie = self.entrance.headers.get("Set-Cookie", "").partition(";")[0]
        self.http.headers["Cookie"] = self.cookie

    def socket(self, **options):
        line = socket.create_connection(("127.0.0.1", self.port))
        headers = {"Cookie": self.cookie}
        return connect(f"ws://{self.host}/ws", sock=line, additional_headers=headers, **options)
