"""Running the controller in this process, whenever the state's lock is free.

It gets a thread and an event loop of its own, and answers on a Unix socket in the state folder.
So its database and its plugins cannot stall Jupyter, and everything reaches it the same way,
whichever process it is in.
"""

import asyncio
import gc
import logging
import os
import resource
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Literal

from aliquot.client import starting
from aliquot.client.home import Home
from aliquot.model.errors import AliquotError, Unavailable

log = logging.getLogger("aliquot")

Mode = Literal["embedded", "foreground", "background"]

_OPEN_FILES = 32_768
_SWITCH_INTERVAL = 0.0005
"""While we are busy, the thread that forwards to us waits this long after each system call."""


def _allow_open_files() -> None:
    """A member takes one, and a WebSocket up to four. The usual limit is 1,024 or 4,096."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _OPEN_FILES:
        most = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))


class Host:
    def __init__(self, home: Home, mode: Mode, on_shutdown: Callable[[], None]) -> None:
        """`on_shutdown` is called, on the controller's thread, when it asks this process to end."""
        self.home = home
        self.mode: Mode = mode
        self.on_shutdown = on_shutdown
        self._turn = threading.Lock()
        self._thread: threading.Thread | None = None
        self._stop: Callable[[], object] = lambda: None
        self._is_closed = False
        self._left_unfinished = False

    def ensure(self) -> bool:
        """Start the controller unless someone has. Returns whether it runs here. Blocks."""
        with self._turn:
            if self._thread and self._thread.is_alive():
                return True
            if self._is_closed:
                raise Unavailable("This Jupyter server is shutting down.")
            lock = self.home.try_lock()
            if lock is None:
                return False
            ready: Future[None] = Future()
            self._thread = threading.Thread(
                target=self._run, args=(lock, ready), name="aliquot-controller", daemon=True
            )
            self._thread.start()
            if error := ready.exception():
                self._thread.join()
                raise error
            return True

    def close(self, *, hand_over: bool = False) -> None:
        """Stop the controller; with `hand_over`, move it to the background if it has work."""
        with self._turn:
            self._is_closed = True
            if self._thread is None or not self._thread.is_alive():
                return
            self._stop()
            self._thread.join()
        if hand_over and self._left_unfinished:
            try:
                if starting.start_in_background(self.home):
                    log.info(
                        "Sessions are unfinished, so the controller goes on in the background."
                    )
            except AliquotError as error:
                log.error("The queue waits until Aliquot is next started: %s", error)

    def _run(self, lock: int, ready: Future[None]) -> None:
        try:
            _allow_open_files()
            asyncio.run(self._serve(ready))
        except BaseException as error:
            if not isinstance(error, AliquotError) or ready.done():
                log.exception("The controller failed.")
                error = Unavailable(f"The controller failed: {error!r}.")
            if not ready.done():
                ready.set_exception(error)
        finally:
            os.close(lock)

    async def _serve(self, ready: Future[None]) -> None:
        # Imported here, on this thread, so that Jupyter does not wait for it to start.
        from aliquot.control.controller import Controller
        from aliquot.server.api.application import serving

        if self.mode != "embedded":  # The process is ours.
            gc.freeze()  # A full collection stalls every request.
            sys.setswitchinterval(_SWITCH_INTERVAL)
        loop, stopping = asyncio.get_running_loop(), asyncio.Event()
        self._stop = lambda: loop.call_soon_threadsafe(stopping.set)

        def start_afresh() -> None:
            log.error("The database was lost. The controller starts again once it answers.")
            stopping.set()

        async with (
            Controller.running(self.home, start_afresh) as controller,
            serving(controller, self),
        ):
            ready.set_result(None)
            await stopping.wait()
        self._left_unfinished = controller.has_work
