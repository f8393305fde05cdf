"""One member's supervisor. It does what a container runtime would, and needs no controller.

It is given three files: its job as JSON, a listening socket, and one for its own errors.
While that socket accepts, the member may have processes; once it does not, the status file is
final. A connection sends one request:

    ping     nothing: that it could be sent is the answer
    watch    get a byte whenever the status changes, or with `logs` the log too
    signal   signal the command's process group
    stop     end the whole tree, by force after `grace` seconds
    exec     run a command on the three files sent along, and get its exit code
"""

import json
import os
import selectors
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from aliquot.node import linux, memory_limit, mounts, status_file
from aliquot.node.launch import LaunchError, confine, launch
from aliquot.node.log_files import STDERR, STDOUT, LogWriter

_MEMORY_INTERVAL = 0.25
_KILL_INTERVAL = 0.05
_LEFTOVER_GRACE = 2.0
_SHUTDOWN_SKEW = 1.0
_CHUNK = 1 << 16
_MAX_REQUEST = 1 << 18


class Supervisor:
    def __init__(self, job: dict[str, Any], listener: socket.socket) -> None:
        self._job = job
        self._listener = listener
        self._status: dict[str, Any] = job["status"]
        self._log = LogWriter(job["log_folder"], job["log_limit"])
        self._memory = None
        if job["memory"] and job["in_container"]:
            self._memory = memory_limit.of_container(job["memory"])
        elif job["memory"]:
            self._memory = memory_limit.create(job["id"], job["memory"], job["cgroups"])
        self._pipes: dict[int, int] = {}
        self._watchers: dict[socket.socket, bool] = {}
        self._execs: dict[socket.socket, subprocess.Popen[bytes]] = {}
        self._deadline: float | None = None
        self._memory_due: float | None = None
        self._kill_due: float | None = None
        self._is_terminated = False
        self._ssh_server: subprocess.Popen[bytes] | None = None

    def run(self) -> None:
        self._selector = selectors.DefaultSelector()
        # Older gVisors cannot. A container's orphans then go to its first process, and end with it.
        with suppress(*[OSError] * self._job["in_container"]):
            linux.adopt_orphans()
        self._catch_signals()
        self._on_readable(self._listener, self._accept)
        try:
            self._start()
        except LaunchError as error:
            self._log.write(STDERR, f"aliquot: {error}\n".encode(errors="replace"))
            self._status.update(cause="start-failed", exit_code=error.exit_code, detail=str(error))
        else:
            while self._reap():
                for key, _ in self._selector.select(self._run_timers()):
                    key.data()
        self._finish()

    def _start(self) -> None:
        job = self._job
        if job["claim"] is not None:
            # It stays open, and so locked, while we live. By our id others know whose use is ours.
            with suppress(OSError):
                os.write(job["claim"], f"{os.getpid()}\n".encode())
        limits = confine(job) | mounts.arrange(job)
        if self._memory:
            limits["memory"] = True, self._memory.description
            self._memory_due = time.monotonic()
        if job["time_limit"] is not None:
            limits["time"] = True, "the member's supervisor"
            self._deadline = time.monotonic() + job["time_limit"]
        self._publish(
            state=status_file.LAUNCHING,
            pid=os.getpid(),
            cgroup=self._memory and self._memory.cgroup,
            limits=self._status["limits"] | limits,
        )

        if job["ssh"]:
            self._open_ssh_port()
        self._main = self._launch_logged(job["command"], os.open(os.devnull, os.O_RDONLY))
        with suppress(OSError):  # It runs, even if a full disk keeps us from saying so.
            self._publish(state=status_file.RUNNING)

    def _launch_logged(self, command: list[str], stdin: int) -> "subprocess.Popen[bytes]":
        files = [stdin]
        for stream in (STDOUT, STDERR):
            read_end, write_end = os.pipe()
            os.set_blocking(read_end, False)
            self._pipes[read_end] = stream
            self._on_readable(read_end, partial(self._copy_output, read_end))
            files.append(write_end)
        try:
            return launch(command, self._job, files, self._memory)
        finally:
            for file in files:
                os.close(file)

    def _finish(self) -> None:
        for pipe in list(self._pipes):
            while self._copy_output(pipe):
                pass
        if self._memory:
            if self._status["exit_code"] and self._memory.exceeded():
                self._status["cause"] = "oom"
            self._memory.remove()
        if (self._status["cause"], self._status["exit_code"]) == ("exited", 128 + signal.SIGTERM):
            # At a shutdown everything gets SIGTERM, and the command may have been ahead of us.
            time.sleep(_SHUTDOWN_SKEW)
            self._status["cause"] = "lost" if self._is_terminated else "exited"
        if self._job["in_container"]:
            is_full = status_file.release_ballast(self._job["folder"])
            if is_full and self._status["cause"] == "exited" and self._status["exit_code"]:
                self._status["cause"] = "disk-full"
        while os.path.isdir(self._job["folder"]):
            try:
                return self._publish(state=status_file.ENDED, ended_at=time.time())
            except OSError:
                time.sleep(1)  # The exit status exists nowhere else, so wait for disk space.
        return None

    # The process tree

    def _reap(self) -> bool:
        """Collect exited children. Orphans come to us, so no children means no processes."""
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if pid == 0:
                return True
            code = os.waitstatus_to_exitcode(status)
            code = 128 - code if code < 0 else code
            if pid == self._main.pid and self._main.returncode is None:
                self._main.returncode = self._status["exit_code"] = code
                self._end("exited", _LEFTOVER_GRACE)
            if self._ssh_server and pid == self._ssh_server.pid:
                self._ssh_server.returncode, self._ssh_server = code, None
                self._open_ssh_port()
            for connection, process in self._execs.items():
                if pid == process.pid and process.returncode is None:
                    process.returncode = code
                    _send(connection, json.dumps({"exit_code": code}).encode())

    def _end(self, cause: str, grace: float) -> None:
        due = time.monotonic() + grace
        if self._kill_due is None:
            self._status["cause"] = cause
            self._kill_due = due
            tree = linux.descendants(os.getpid())
            linux.signal_all(tree, signal.SIGTERM if grace else signal.SIGKILL)
            linux.signal_all(tree, signal.SIGCONT)  # A stopped process would not see it.
        elif cause != "exited":
            # After a stop, a launcher that exits first must not cut its workers' grace short.
            self._kill_due = min(self._kill_due, due)

    def _run_timers(self) -> float | None:
        """Do what is due, and return the time until the next thing is."""
        now = time.monotonic()
        if self._deadline is not None and now >= self._deadline:
            self._deadline = None
            self._end("time-limit", self._job["stop_grace"])
        if self._memory and self._memory_due is not None and now >= self._memory_due:
            self._memory_due = now + _MEMORY_INTERVAL
            if self._memory.exceeded():
                self._end("oom", 0)
        if self._kill_due is not None and now >= self._kill_due:
            self._kill_due = now + _KILL_INTERVAL  # Again and again: they may be forking.
            linux.signal_all(linux.descendants(os.getpid()), signal.SIGKILL)
        dues = [
            due for due in (self._deadline, self._memory_due, self._kill_due) if due is not None
        ]
        return min(max(0.0, min(dues) - now), 3600) if dues else None

    def _catch_signals(self) -> None:
        # Ignored and blocked signals are inherited, and a kernel must be able to get SIGINT.
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGCHLD):
            signal.signal(number, lambda *_: None)
        signal.signal(signal.SIGTERM, self._on_termination)
        read_end, write_end = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(write_end, warn_on_full_buffer=False)
        self._on_readable(read_end, partial(os.read, read_end, _CHUNK))

    def _on_termination(self, *_signal: object) -> None:
        self._is_terminated = True
        self._end("lost", self._job["stop_grace"])

    # SSH from the other members

    def _open_ssh_port(self) -> None:
        """The server starts with the first connection, so that most members never pay for it."""
        try:
            listener = socket.create_server(("", self._job["ssh"]["port"]))
        except OSError as error:
            self._log.write(STDERR, f"aliquot: Cannot listen for SSH: {error}\n".encode())
        else:
            self._on_readable(listener, partial(self._serve_ssh, listener))

    def _serve_ssh(self, listener: socket.socket) -> None:
        self._selector.unregister(listener)
        if self._kill_due is not None:
            return listener.close()
        try:
            self._ssh_server = self._launch_logged(self._job["ssh"]["command"], listener.detach())
        except LaunchError as error:
            self._log.write(STDERR, f"aliquot: {error}\n".encode(errors="replace"))
        return None

    # Output and status

    def _copy_output(self, pipe: int) -> bool:
        try:
            data = os.read(pipe, _CHUNK)
        except BlockingIOError:
            return False
        if not data:
            self._selector.unregister(pipe)
            del self._pipes[pipe]
            return False
        self._log.write(self._pipes[pipe], data)
        for connection, wants_logs in self._watchers.items():
            if wants_logs:
                _send(connection, b".")
        return True

    def _publish(self, **changes: object) -> None:
        self._status.update(changes)
        status_file.write_status(self._job["folder"], self._status)
        for connection in self._watchers:
            _send(connection, b".")

    # Requests

    def _on_readable(self, file: int | socket.socket, callback: Callable[[], object]) -> None:
        self._selector.register(file, selectors.EVENT_READ, callback)

    def _accept(self) -> None:
        with suppress(OSError):
            connection, _ = self._listener.accept()
            connection.setblocking(False)
            self._on_readable(connection, partial(self._receive, connection))

    def _receive(self, connection: socket.socket) -> None:
        try:
            data, files, _, _ = socket.recv_fds(connection, _MAX_REQUEST, 3)
        except OSError:
            data, files = b"", []
        if not data:
            return self._disconnect(connection)

        request = json.loads(data)
        if request["op"] == "watch":
            self._watchers[connection] = request["logs"]
            _send(connection, b".")  # Covers whatever changed before we heard of this watcher.
        elif request["op"] == "signal":
            _signal_group(self._main, request["signal"])
        elif request["op"] == "stop":
            self._end("stopped", request["grace"])
        elif request["op"] == "exec":
            self._exec(connection, request, files)
        for file in files:
            os.close(file)
        return None

    def _exec(self, connection: socket.socket, request: dict[str, Any], files: list[int]) -> None:
        try:
            self._execs[connection] = launch(
                request["command"], self._job, files, self._memory, request["terminal"]
            )
        except LaunchError as error:
            with suppress(OSError):
                os.write(files[2], f"aliquot: {error}\n".encode(errors="replace"))
            _send(connection, json.dumps({"exit_code": error.exit_code}).encode())

    def _disconnect(self, connection: socket.socket) -> None:
        self._selector.unregister(connection)
        self._watchers.pop(connection, None)
        process = self._execs.pop(connection, None)
        if process and process.returncode is None:
            _signal_group(process, signal.SIGHUP)
            process.returncode = 0  # We do the reaping; Popen must not try to.
        connection.close()


def _signal_group(process: "subprocess.Popen[bytes]", number: int) -> None:
    if process.returncode is None:  # Not yet reaped, so the id cannot be someone else's.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, number)


def _send(connection: socket.socket, data: bytes) -> None:
    with suppress(OSError):  # A watcher that does not read has a byte waiting already.
        connection.send(data)


def take_over(
    streams: Sequence[int], adapt: Callable[[dict[str, Any]], None], detaches: bool = False
) -> int:
    """Make this process a supervisor, or with `detaches` a child of it. Returns its exit code."""
    try:
        for number in (signal.SIGCHLD, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        job_file, listening, errors = streams
        with open(os.devnull) as nothing:
            for stream, file in enumerate((nothing.fileno(), errors, errors)):
                os.dup2(file, stream)
        os.close(errors)
        with open(job_file, "rb") as source:
            job = json.load(source)
        adapt(job)
        listener = socket.socket(fileno=listening)
        listener.setblocking(False)
        made = Supervisor(job, listener)  # To make a cgroup in its scope, it must be alone there.
        if not detaches or os.fork() == 0:
            made.run()
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
        return 1
    return 0
