"""A whole installation in a temporary folder: real commands and real servers, cleaned up after."""

import json
import os
import secrets
import shutil
import signal
import ssl
import subprocess
import sys
from contextlib import aclosing, suppress
from pathlib import Path

import httpx
from websockets.sync.client import connect

import aliquot
from aliquot.client import background_loop
from aliquot.client.api import Api
from aliquot.client.connection import Connection
from aliquot.client.destination import Destination
from aliquot.client.home import Home
from aliquot.client.vfolders.filesystem import VfolderFileSystem
from aliquot.engines.process.member_folder import MemberFolder
from tests.driver import CONTEXT_BYTES
from tests.support.kernels import Kernel
from tests.support.ports import free_port
from tests.support.waiting import eventually, is_gone
from tests.testbeds.docker import OUR_PYTHON

BIN = Path(sys.executable).parent
IPYKERNEL = ["python", "-m", "ipykernel_launcher", "-f", "{connection_file}"]
PLAIN_HTTP = {"timeout": 60, "trust_env": False, "verify": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}
"""It trusts no certificate. Loading the usual ones takes longer than ten requests."""
ONE_GPU = {
    "numa_nodes": [{"id": 0, "cpus": [0, 1, 2, 3], "memory": 16 * 2**30}],
    "gpus": [{"uuid": "", "index": 0, "model": "Test A100", "memory": 40 * 2**30, "numa_node": 0}],
}


def until_file(path, then="exit 0"):
    """A command that runs until a test creates `path`."""
    pause = "if [ $((n += 1)) -lt 25 ]; then sleep 0.02; else sleep 0.15; fi"  # Each costs a fork.
    script = f'echo "pid $$"; n=0; until [ -e "$1" ]; do {pause}; done; {then}'
    return ["sh", "-c", script, "-", str(path)]


def pid_of(session):
    """The process id that an `until_file` or `hold` command printed."""
    word, number = eventually(session.logs).split()[:2]
    assert word == "pid", session.logs()
    return int(number)


class Server:
    def __init__(self, process, url, token, log):
        self.process, self.url, self.token, self.log = process, url, token, log
        self.http = httpx.Client(base_url=url, **PLAIN_HTTP)
        if token:
            self.http.headers["Authorization"] = f"token {token}"

    def client(self, key=None):
        return aliquot.Client(self.url, key or self.token)

    def files(self, key=None):
        return VfolderFileSystem(self.url, key or self.token)

    def ask(self, method, path, key, body=None):
        """A request of Aliquot's API, with someone's key or with none."""
        headers = {"Authorization": f"token {key}"} if key else {}
        url = f"{self.url}aliquot/api/v1/{path}"
        return httpx.request(method, url, json=body, headers=headers, **PLAIN_HTTP)

    def open(self, path, key, prefix="aliquot/api/v1/"):
        headers = {"Authorization": f"token {key}"} if key else {}
        url = self.url.replace("http", "ws", 1) + prefix + path
        patient = {"open_timeout": 60, "ping_interval": None, "max_size": None}
        return connect(url, additional_headers=headers, proxy=None, **patient)

    def kernelspec(self, **size):
        return self.http.post("aliquot/jupyter/kernelspecs", json=size).json()

    def kernel(self, name, path="notebook.ipynb"):
        body = {"path": path, "name": Path(path).name, "type": "notebook", "kernel": {"name": name}}
        return Kernel(self, self.http.post("api/sessions", json=body).raise_for_status().json())

    def end(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.process.wait(timeout=60)


class Site:
    def __init__(self, folder, bin_folder=BIN):
        self.folder, self.bin = folder, bin_folder
        self.home, self.work = folder / "aliquot", folder / "work"
        self.kernels = folder / "user/.local/share/jupyter/kernels"
        for made in (self.home, self.work, self.kernels):
            made.mkdir(parents=True)
        settings = folder / "user/.jupyter/lab/user-settings/@jupyterlab/apputils-extension"
        settings.mkdir(parents=True)
        (settings / "notification.jupyterlab-settings").write_text('{"fetchNews": "false"}')
        inherited = ("LANG", "LD_LIBRARY_PATH", "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
        self.variables = {name: os.environ[name] for name in inherited if name in os.environ} | {
            "PATH": f"{bin_folder}:{os.environ['PATH']}",
            "HOME": str(folder / "user"),
            "ALIQUOT_HOME": str(self.home),
            "AWS_EC2_METADATA_DISABLED": "true",
            "MLFLOW_DISABLE_TELEMETRY": "true",
        }
        self.launcher = []
        """Goes before every command."""
        self._processes = []

    def configure(self, text):
        (self.home / "aliquot.toml").write_text(text)

    def with_one_gpu(self, more=""):
        (self.home / "machine.json").write_text(json.dumps(ONE_GPU))
        self.configure(f'[nodes.box]\nsimulate = "machine.json"\n{more}')
        return self

    def with_database(self, location):
        """After the rest of the configuration. A SQLite file is the default, and ignored."""
        if isinstance(location, str):
            with (self.home / "aliquot.toml").open("a") as file:
                file.write(f'\n[database]\nurl = "{location}"\n')
        return self

    def with_driver(self, driver, more=""):
        """This machine, with the stand-in's GPUs. `more` begins in the `controller` table."""
        self.driver = driver
        self.variables |= driver.variables(self.variables)
        self.configure(f'[controller]\nclaims_folder = "{driver.folder}/claims"\n{more}')
        return self

    def with_hosts(self, lab, *names, more="", each=""):
        """Hosts of a testbed as its nodes, with this Python shared. `more` comes first."""
        self.variables["PATH"] = lab.path_before(self.variables["PATH"])
        node = f'engine = "docker"\nshared = {OUR_PYTHON}\n{each}'
        nodes = "".join(f'[nodes.{name}]\n{node}\naddress = "ssh://{name}"\n' for name in names)
        self.configure(f"{more}\n{nodes}")
        return self

    def hold(self, mebibytes, *before, **options):
        """A session that takes `mebibytes`, its context included. `before` wraps its command."""
        command = [*before, "hold", str(mebibytes - (CONTEXT_BYTES >> 20))]
        return self.client().submit(command, env=self.driver.variables(), **options)

    def hold_outside(self, mebibytes, *more, **options):
        """A program that Aliquot did not start. It has `mebibytes`, its context included."""
        size = mebibytes - (CONTEXT_BYTES >> 20)
        process = self.spawn(self.driver.folder / "hold", size, *more, **options)
        assert process.stdout.readline() == f"pid {process.pid}\n"
        return process

    def install_kernel(self, name, argv=IPYKERNEL, **more):
        spec = {"argv": argv, "display_name": name.title(), "language": "python"}
        (self.kernels / name).mkdir()
        (self.kernels / name / "kernel.json").write_text(json.dumps(spec | more))

    def spawn(self, program, *arguments, env=None, **options):
        defaults = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
        }
        process = subprocess.Popen(
            [*self.launcher, self.bin / program, *map(str, arguments)],
            env=self.variables | (env or {}),
            **defaults | {"cwd": self.work, "text": True} | options,
        )
        self._processes.append(process)
        return process

    def run(self, program, *arguments, code=0, input=None, **options):
        process = self.spawn(program, *arguments, stdin=subprocess.PIPE, **options)
        stdout, stderr = process.communicate(input, timeout=150)
        assert process.returncode == code, f"{stdout}\n{stderr}"
        return subprocess.CompletedProcess(arguments, code, stdout, stderr)

    def cli(self, *arguments, **options):
        result = self.run("aliquot", *arguments, **options)
        assert "Traceback" not in str(result.stderr)
        return result

    def json(self, *arguments, **options):
        return json.loads(self.cli(*arguments, "--json", **options).stdout)

    def state(self, demo=False):
        return Home(self.home, demo).state

    def client(self, demo=False):
        """A client of the controller that runs now; it never starts one."""
        return aliquot.Client(Home(self.home, demo).url)

    def files(self):
        """`vfolder://`, likewise."""
        return VfolderFileSystem(Home(self.home).url)

    def start_controller(self):
        """A controller answers before a node that is slow to connect does, so wait for both."""
        self.cli("ps")
        client = self.client()
        eventually(lambda: all("being connected" not in str(n.unreachable) for n in client.nodes()))
        return client

    def controller_pid(self, demo=False):
        return Home(self.home, demo).controller_pid()

    def kill_controller(self):
        pid = self.controller_pid()
        os.kill(pid, signal.SIGKILL)
        eventually(lambda: is_gone(pid))

    def is_served(self, demo=False):
        return Home(self.home, demo).is_served()

    def serve(self, *arguments, port=None):
        port = port or free_port()
        server = self.start(["aliquot", "serve", "--port", port, *arguments], port)
        eventually(lambda: server.http.get("aliquot/api/v1/health").is_success)
        if self.launcher:  # It may be another account's, to whose controller we are nobody.
            server.token = self.cli("key", "create").stdout.strip()
        else:
            server.token = self.api("POST", "keys", {}, demo="--demo" in arguments)["key"]
        server.http.headers["Authorization"] = f"token {server.token}"
        return server

    def api(self, method, path, body=None, demo=False):
        """A request as the controller's own account."""

        async def ask():
            async with aclosing(Api(Connection(Destination(Home(self.home, demo).url)))) as api:
                reply = await api.connection.request(method, path, body)
                return reply.json() if reply.content else None

        return background_loop.run(ask())

    def add_user(self, name, **fields):
        """Returns a key of theirs."""
        self.api("POST", "users", {"name": name, **fields})
        return self.api("POST", "keys", {"user": name})["key"]

    def lab(
        self, *arguments, command=("aliquot", "lab"), port=None, base_url="", env=None, token=None
    ):
        port, token = port or free_port(), token or secrets.token_hex(16)
        options = [
            *(f"--port={port}", "--ServerApp.port_retries=0", "--no-browser", "--allow-root"),
            f"--ServerApp.base_url=/{base_url}",
            "--KernelManager.shutdown_wait_time=60",  # So that a slow exit is not a killed one.
            "--LabApp.expose_app_in_browser=True",
            "--LabApp.news_url=None",
            "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
            "--LabApp.extension_manager=readonly",
            "--LanguageServerManager.autodetect=False",
        ]
        # An installed Aliquot needs no Node.js, and JupyterLab spends a second on asking one.
        if not (node := self.folder / "no-node/node").exists():
            node.parent.mkdir()
            node.symlink_to(shutil.which("false"))
        path = f"{node.parent}:{self.variables['PATH']}"
        env = {"JUPYTER_TOKEN": token, "PATH": path} | (env or {})
        return self.start([*command, *arguments, *options], port, base_url, token, env)

    def close(self):
        for process in self._processes:
            process.kill()
            process.wait()
            for pipe in (process.stdin, process.stdout, process.stderr):
                if pipe:
                    pipe.close()
        for demo in (False, True):
            if pid := self.controller_pid(demo):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        for member in map(MemberFolder, list(self.home.glob("*state/process/members/*"))):
            member.tell(op="stop", grace=0)
            eventually(lambda member=member: not member.is_supervised())

    def start(self, command, port, base_url="", token=None, env=None):
        log = self.folder / f"server-{len(self._processes)}.log"
        # Jupyter logs in its signal handler, which fails if it interrupts a buffered write.
        env = {"PYTHONUNBUFFERED": "1"} | (env or {})
        with log.open("w") as file:
            process = self.spawn(*command, env=env, stdout=file, stderr=file)
        server = Server(process, f"http://127.0.0.1:{port}/{base_url}", token, log)
        route = "info" if token else "health"  # Without one, `info` would be a failed login.

        def answers():
            assert process.poll() is None, log.read_text()
            with suppress(httpx.TransportError):
                return server.http.get(f"aliquot/api/v1/{route}") is not None

        eventually(answers)
        return server
