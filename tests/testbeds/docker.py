"""Real Docker engines and Podman on throw-away hosts. `make test-all` installs what they need."""

import re
import resource
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support.waiting import eventually
from tests.testbeds.hosts import PATH, run

IMAGE = "localhost/aliquot-test"
"""Debian, with Python and ipykernel."""
SMALL_IMAGE = "localhost/aliquot-busybox"
"""Nothing but BusyBox: no C library, no /tmp, no /etc."""
OUR_PYTHON = sorted({sys.prefix, sys.base_prefix} - {"/usr"})
"""Folders that, if shared, let a member use the packages that are installed here."""

ROOT_FILES = Path(__file__).parents[2] / "build/test-image.tar"


def busybox_root(root):
    run("install", "-D", "/bin/busybox", root / "bin/busybox")
    run("chroot", root, "/bin/busybox", "--install", "-s", "/bin")
    return root


class Docker:
    runtime = None

    def __init__(self, host, *options, path=PATH):
        self.host, self.name, self._options, self._path = host, host.name, options, path
        self.socket = host.folder / "docker.sock"
        self.data = host.folder / "data"
        self.data.mkdir(exist_ok=True)

    def __call__(self, *words, **options):
        return run("docker", "-H", f"unix://{self.socket}", *words, **options)

    def start(self):
        sockets = "-H", "unix:///run/docker.sock", "-H", f"unix://{self.socket}"
        command = "dockerd", "--data-root", self.data, *sockets, *self._options
        self.host.daemon("dockerd", *command, env={"PATH": self._path})
        eventually(lambda: self("info", check=False))
        return self

    def stop(self):
        self.host.run("sh", "-c", "kill $(cat /run/docker.pid)")
        eventually(lambda: self.host.run("test", "-e", "/run/docker.pid", check=False) is None)

    def load_images(self, *, small_only=False):
        root = busybox_root(self.host.folder / "busybox")
        run("tar", "-C", root, "-cf", f"{root}.tar", ".")
        self._import(f"{root}.tar", SMALL_IMAGE)
        if not small_only:
            assert ROOT_FILES.exists(), "Run `make build/test-image.tar`."
            self._import(ROOT_FILES, IMAGE)
        return self

    def load_programs(self, *names):
        """Returns an image of BusyBox and these programs of this machine."""
        root, image = self.host.folder / "-".join(names), f"localhost/aliquot-{'-'.join(names)}"
        if root.exists():  # A worker may come back to a module.
            return image
        shutil.copytree(self.host.folder / "busybox", root, symlinks=True)
        programs = [shutil.which(name, path=PATH) for name in names]
        assert all(programs), f"The tests need {names}."
        run("cp", *programs, root / "bin")
        libraries = re.findall(r"(/\S+) \(0x", run("ldd", *programs, sys.executable))
        run("cp", "--parents", "--dereference", *set(libraries), root)
        run("tar", "-C", root, "-cf", f"{root}.tar", ".")
        self._import(f"{root}.tar", image)
        return image

    def _import(self, file, name):
        self("import", file, name)

    def leftovers(self):
        """Members' containers and folders, and sessions' networks."""
        folders = [
            *self.data.glob("volumes/*/_data/members/*"),
            *self.data.glob("volumes/*/_data/copies/*"),
        ]
        found = self("ps", "-a", "--filter", "label=aliquot.member", "--format", "{{.Names}}")
        networks = self(
            "network", "ls", "--filter", "label=aliquot.session", "--format", "{{.Name}}"
        )
        holders = self("ps", "-a", "--filter", "name=-network$", "--format", "{{.Names}}")
        return [*found.split(), *holders.split(), *networks.split(), *map(str, folders)]


class Podman(Docker):
    def start(self):
        # Without the right to raise them, a container must not ask for more than we have.
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        (config := self.host.folder / "containers.conf").write_text(
            f'[containers]\ndefault_ulimits = ["nofile={files}:{files}", "nproc=4096:4096"]\n'
            '[network]\nnetwork_backend = "netavark"\n'
            '[engine]\nruntime = "runc"\ncgroup_manager = "cgroupfs"\nevents_logger = "file"\n'
        )
        self._podman = "podman", "--root", self.data, "--storage-driver", "overlay"
        self._variables = {"CONTAINERS_CONF": str(config)}
        service = "system", "service", "--time", "0", f"unix://{self.socket}"
        self.host.daemon("podman", *self._podman, *service, env=self._variables)
        eventually(self.socket.exists)
        return self

    def _import(self, file, name):
        self.host.run(*self._podman, "import", "-q", file, name, env=self._variables)


def two_engines(lab):
    """Each has runc under a further name, `second`, for a pool to choose."""
    hosts = [lab.boot(name) for name in ("h1", "h2")]
    engines = [Docker(host, "--add-runtime", "second=/usr/sbin/runc") for host in hosts]
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda docker: docker.start().load_images(), engines))
