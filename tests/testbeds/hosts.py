"""Throw-away hosts on this machine: namespaces on one switch, with no way out. Needs root.

A host's cgroups are below ours, which takes cgroup v1. Killing its first process ends all it ran.
"""

import ctypes
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from tests.support.waiting import eventually

PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
SWITCH = "10.77.0.254"

_JOIN = 'while read -r group; do echo $$ >"$group/cgroup.procs"; done <"$0"; exec "$@"'


def run(*command, check=True, **options):
    words, variables = list(map(str, command)), {"PATH": PATH} | options.pop("env", {})
    result = subprocess.run(words, capture_output=True, text=True, env=variables, **options)
    assert not (check and result.returncode), f"{words}: {result.stderr}"
    return result.stdout.strip() if result.returncode == 0 else None


class Lab:
    """`path_before` gives a PATH whose `ssh` is on the switch, and knows the hosts."""

    def __init__(self):
        assert os.getuid() == 0, "The testbeds need root."
        self._undo = ExitStack()
        self.name = f"aliquot-{secrets.token_hex(3)}"
        self.folder = Path(tempfile.mkdtemp(prefix=self.name))
        self.folder.chmod(0o755)
        self._undo.callback(run, "rm", "-rf", "--one-file-system", self.folder)
        self.hosts = {}

    def __enter__(self):
        with self._undo as undo:
            self._namespace(self.name)
            self.switch("link", "add", "switch", "type", "bridge")
            self.switch("address", "add", f"{SWITCH}/24", "dev", "switch")
            self.switch("link", "set", "switch", "up")
            self._set_up_ssh()
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *_exception):
        self._undo.close()

    def switch(self, *words):
        run("ip", "-n", self.name, *words)

    def _namespace(self, name):
        run("ip", "netns", "add", name)
        self._undo.callback(run, "ip", "netns", "delete", name)
        run("ip", "-n", name, "link", "set", "lo", "up")

    def _set_up_ssh(self):
        for key in ("user-key", "host-key"):
            run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.folder / key)
        public = (self.folder / "host-key.pub").read_text()
        (self.folder / "known_hosts").write_text(f"10.77.0.* {public}")
        self.ssh_config = self.folder / "ssh_config"
        self.ssh_config.write_text(
            f"IdentityFile {self.folder}/user-key\nIdentitiesOnly yes\n"
            f"UserKnownHostsFile {self.folder}/known_hosts\n"
        )
        (wrapper := self.folder / "bin/ssh").parent.mkdir()
        ssh = f"nsenter --net=/run/netns/{self.name} {shutil.which('ssh', path=PATH)}"
        wrapper.write_text(f'#!/bin/sh\nexec {ssh} -F {self.ssh_config} "$@"\n')
        wrapper.chmod(0o755)

    def expose(self, port):
        """Let the hosts reach a server of this machine's loopback. Returns the address to use."""

        def listen():
            self._move_this_thread_to_the_switch()
            return socket.create_server((SWITCH, port))

        with ThreadPoolExecutor(1) as thread:
            listener = self._undo.enter_context(thread.submit(listen).result())
        threading.Thread(target=_relay, args=(listener, "127.0.0.1", port), daemon=True).start()
        return f"{SWITCH}:{port}"

    def reach(self, address, port):
        """Let this machine reach a host's server. Returns the address to use."""

        def relay():
            self._move_this_thread_to_the_switch()
            _relay(listener, address, port)

        listener = self._undo.enter_context(socket.create_server(("127.0.0.1", 0)))
        threading.Thread(target=relay, daemon=True).start()
        return f"127.0.0.1:{listener.getsockname()[1]}"

    def _move_this_thread_to_the_switch(self):
        with open(f"/run/netns/{self.name}") as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0

    def path_before(self, path):
        return f"{self.folder}/bin:{path}"

    def boot(self, name):
        host = Host(self, name, f"10.77.0.{len(self.hosts) + 1}")
        self.hosts[name], namespace = host, f"{self.name}-{name}"
        self._namespace(namespace)
        self.switch("link", "add", name, "type", "veth", "peer", "eth0", "netns", namespace)
        self.switch("link", "set", name, "master", "switch", "up")
        run("ip", "-n", namespace, "address", "add", f"{host.address}/24", "dev", "eth0")
        run("ip", "-n", namespace, "link", "set", "eth0", "up")
        with self.ssh_config.open("a") as config:
            config.write(f"Host {name}\nHostName {host.address}\n")
        host.boot(namespace, self._undo)
        return host


class Host:
    def __init__(self, lab, name, address):
        self.lab, self.name, self.address = lab, name, address
        self.folder = lab.folder / name
        self.folder.mkdir()
        self._groups = self.folder / "cgroups"

    def boot(self, namespace, undo):
        self._groups.write_text("".join(f"{each}\n" for each in _new_cgroups(namespace, undo)))
        unshare = "unshare", "--mount", "--uts", "--ipc", "--cgroup", "--pid", "--fork"
        boot = (
            "--mount-proc",
            "bash",
            Path(__file__).with_name("boot.sh"),
            self.folder,
            self.address,
        )
        outer = self._spawn("boot", "nsenter", f"--net=/run/netns/{namespace}", *unshare, *boot)
        eventually(lambda: (self.folder / "booted").exists() or outer.poll() is not None)
        assert outer.poll() is None, (self.folder / "boot.log").read_text()
        (self._init,) = psutil.Process(outer.pid).children()
        undo.callback(outer.wait)
        undo.callback(self._init.kill)
        options = (
            f"AuthorizedKeysFile={self.lab.folder}/user-key.pub",
            "StrictModes=no",
            "UsePAM=yes",
        )
        key = self.lab.folder / "host-key"
        sshd = "/usr/sbin/sshd", "-D", "-e", "-f", "/dev/null", "-h", key
        self.daemon("sshd", *sshd, *(f"-o{option}" for option in options))
        eventually(lambda: self.run("ss", "-Hltn", "sport = :22"))

    def _spawn(self, name, *command, env=None):
        with (self.folder / f"{name}.log").open("a") as log:
            return subprocess.Popen(
                ["sh", "-c", _JOIN, self._groups, *command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={"PATH": PATH} | (env or {}),
                start_new_session=True,
            )

    @property
    def _enter(self):
        return "nsenter", "-t", str(self._init.pid), "-m", "-u", "-i", "-n", "-p", "-C"

    def run(self, *command, **options):
        return run(*self._enter, *command, **options)

    def daemon(self, name, *command, env=None):
        self._spawn(name, *self._enter, "setsid", "-f", *command, env=env).wait()

    def set_connected(self, is_connected):
        """Its packets vanish, and nobody is told."""
        self.lab.switch(
            "link", "set", self.name, *["master", "switch"] * is_connected or ["nomaster"]
        )


def _relay(listener, address, port):
    def copy(source, target):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_WR)

    with suppress(OSError):
        while outer := listener.accept()[0]:
            try:
                inner = socket.create_connection((address, port))
            except OSError:
                outer.close()
                continue
            for ends in ((outer, inner), (inner, outer)):
                ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                threading.Thread(target=copy, args=ends, daemon=True).start()


def _new_cgroups(name, undo):
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        top = Path("/sys/fs/cgroup", controllers.removeprefix("name=") or "unified")
        assert top.is_dir(), "The testbeds need cgroup v1."
        group = top / path.lstrip("/") / name
        group.mkdir()
        undo.callback(eventually, lambda group=group: _remove_cgroup(group))
        for file in ("cpuset.cpus", "cpuset.mems") if controllers == "cpuset" else ():
            (group / file).write_text((group.parent / file).read_text())
        yield group


def _remove_cgroup(group):
    for folder, _, _ in os.walk(group, topdown=False):
        with suppress(OSError):
            os.rmdir(folder)
    return not group.exists()
