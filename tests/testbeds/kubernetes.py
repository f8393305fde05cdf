"""Real Kubernetes on throw-away hosts: a control plane on `h1`, and kubelets on `h1` and `h2`.

It has no name server, and its network enforces no policy. `make test-all` installs what it needs.
"""

import hashlib
import json
import os
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from pathlib import Path

from tests.driver import Driver, uuid_of
from tests.support.waiting import eventually
from tests.testbeds.docker import IMAGE, OUR_PYTHON, ROOT_FILES, SMALL_IMAGE, busybox_root
from tests.testbeds.hosts import PATH, run

NAMESPACE = "aliquot-sessions"
MANIFESTS = Path(__file__).parents[2] / "examples/kubernetes"

PROGRAMS = Path(__file__).parents[2] / "build/kubernetes/bin"
_PAUSE = "#!/bin/sh\nexec /bin/tini-static -s -- /bin/sleep 2147483647\n"
_KUBELETS_SETTINGS = "vm/overcommit_memory", "kernel/panic", "kernel/panic_on_oops"


class Kubernetes:
    """Calling it runs kubectl as an administrator. `kubeconfig` has only the shipped role."""

    def __init__(self, lab, built_driver=None):
        """Given the stand-in driver, `h2` has two GPUs."""
        assert PROGRAMS.exists(), "Run `make testbeds`."
        self.lab, self.folder = lab, lab.folder
        self.hosts = [lab.boot(name) for name in ("h1", "h2")]
        self.driver = built_driver and Driver(built_driver, lab.folder / "driver", gpus=2)
        self._certificate, self._key = lab.folder / "tls.crt", lab.folder / "tls.key"
        self._variables = {"PATH": f"{PROGRAMS}:{PATH}", "HOME": str(lab.folder)}
        self.server = f"https://{lab.reach(self.hosts[0].address, 6443)}"
        self._start()
        self("apply", "-n", "", "-f", MANIFESTS / "rights.yaml")
        self.allow("privileged")
        token = self("create", "token", "aliquot", "-n", "aliquot", "--duration=24h")
        self.kubeconfig = self._write_kubeconfig("kubeconfig", self.server, {"token": token})
        self.until("get", "serviceaccount", "default")

    def __call__(self, *words, **options):
        kubectl = "kubectl", "--kubeconfig", self.admin, "-n", NAMESPACE
        return run(*kubectl, *words, env=self._variables, **options)

    def until(self, *words):
        return eventually(lambda: self(*words, check=False), 180)

    def apply(self, version, kind, name, namespace=NAMESPACE, **rest):
        manifest = {"apiVersion": version, "kind": kind, "metadata": {"name": name}, **rest}
        self("apply", "-n", namespace, "-f", "-", input=json.dumps(manifest))

    def objects(self, kind, *options):
        return json.loads(self("get", kind, "-o", "json", *options))["items"]

    def allow(self, level, namespace=NAMESPACE):
        label = f"pod-security.kubernetes.io/enforce={level}"
        self("label", "--overwrite", "namespace", namespace, label)

    def table(self, more=""):
        """For `aliquot.toml`, with this Python shared."""
        keys = f'kubeconfig = "{self.kubeconfig}"\nshared = {OUR_PYTHON}\n{more}'
        return f'[clusters.lab]\nengine = "kubernetes"\nnamespace = "{NAMESPACE}"\n{keys}\n'

    def leftovers(self):
        """All of sessions' that is in the cluster or on its nodes."""
        selector = "aliquot/installation,aliquot/role!=helper"
        found = self("get", "pods,secrets,networkpolicies", "-l", selector, "-o", "name").split()
        for host in self.hosts:
            top = host.folder / "layers/var/lib/aliquot"
            for state in (*top.glob("*/own"), *top.glob("*/accounts/*")):
                found += map(str, [*state.glob("members/*"), *state.glob("copies/*")])
        return found

    def start_api_server(self):
        certificate, key = self._certificate, self._key
        options = {
            "etcd-servers": "http://127.0.0.1:2379",
            "advertise-address": self.hosts[0].address,
            "authorization-mode": "RBAC",
            "service-cluster-ip-range": "10.79.0.0/24",
            "service-account-issuer": "https://h1",
            "kubelet-preferred-address-types": "InternalIP",
        }
        for name in ("tls-cert-file", "client-ca-file", "kubelet-client-certificate"):
            options[name] = certificate
        for name in (
            "tls-private-key-file",
            "kubelet-client-key",
            "service-account-signing-key-file",
        ):
            options[name] = key
        options["service-account-key-file"] = certificate
        self._daemon(self.hosts[0], "kube-apiserver", options)

    def kill_api_server(self):
        self.hosts[0].run("sh", "-c", "kill -9 $(cat /run/kube-apiserver.pid)")

    def _daemon(self, host, program, options):
        words = [f"--{name}={value}" for name, value in options.items()]
        noting = "sh", "-c", 'echo $$ > /run/$0.pid; exec "$0" "$@"'
        host.daemon(program, *noting, program, *words, env=self._variables)

    def _start(self):
        first, names = self.hosts[0], "subjectAltName=IP:10.77.0.1,IP:10.79.0.1,IP:127.0.0.1"
        # One identity is the authority, the server and the administrator.
        subject = "-subj", "/O=system:masters/CN=admin", "-addext", names
        files = "-keyout", self._key, "-out", self._certificate
        run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, *files)
        admin = {"client-certificate": str(self._certificate), "client-key": str(self._key)}
        self.admin = self._write_kubeconfig("admin", self.server, admin)
        inside = {
            "kubeconfig": self._write_kubeconfig("inside", f"https://{first.address}:6443", admin)
        }
        self._daemon(first, "etcd", {"data-dir": "/run/etcd"})
        self.start_api_server()
        images = self._images()
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda number: self._prepare_node(number, images), (1, 2)))
        self.until("get", "--raw", "/readyz")
        alone = inside | {"leader-elect": "false"}
        self._daemon(first, "kube-scheduler", alone)
        keys = {"service-account-private-key-file": self._key, "root-ca-file": self._certificate}
        self._daemon(first, "kube-controller-manager", alone | keys)
        for host in self.hosts:
            own = {"config": host.folder / "kubelet.json", "root-dir": host.folder / "kubelet"}
            self._daemon(host, "kubelet", inside | own | {"node-ip": host.address})
            self._daemon(host, "kube-proxy", inside | {"conntrack-max-per-core": 0})
        if self.driver:
            plugin = Path(__file__).parents[1] / "driver/device_plugin.py"
            self.hosts[1].daemon("plugin", sys.executable, plugin, uuid_of(0), uuid_of(1))
            self.until("get", "node", "h2", "-o", r"jsonpath={.status.allocatable.nvidia\.com/gpu}")
        self.until("wait", "--for=condition=Ready", "node/h1", "node/h2")
        eventually(lambda: not any(node["spec"].get("taints") for node in self.objects("nodes")))

    def _write_kubeconfig(self, name, server, user):
        cluster = {"server": server, "certificate-authority": str(self._certificate)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": "lab", "user": user}],
        }
        (self.folder / name).write_text(json.dumps(config))
        return self.folder / name

    def _images(self):
        root = busybox_root(self.folder / "busybox")
        run("cp", "/usr/bin/tini-static", root / "bin")
        (root / "bin/pause").write_text(_PAUSE)
        (root / "bin/pause").chmod(0o755)
        run("tar", "-C", root, "-cf", small := self.folder / "busybox.tar", ".")
        return [self._image(small, SMALL_IMAGE, "busybox:1.37"), self._image(ROOT_FILES, IMAGE)]

    def _image(self, layer, *names):
        """A root file system, as `docker save` would write it."""
        with layer.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        config = {
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine],
            "os": "linux",
            "config": {"Env": ["PATH=/usr/local/bin:/usr/bin:/bin"], "Cmd": ["/bin/pause"]},
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}"]},
        }
        tags = [name if ":" in name else f"{name}:latest" for name in names]
        manifest = [{"Config": "config.json", "RepoTags": tags, "Layers": ["layer.tar"]}]
        with tarfile.open(path := self.folder / f"{digest}.tar", "w", dereference=True) as archive:
            for name, content in (("config.json", config), ("manifest.json", manifest)):
                entry, data = tarfile.TarInfo(name), json.dumps(content).encode()
                entry.size = len(data)
                archive.addfile(entry, BytesIO(data))
            archive.add(layer, "layer.tar")
        return path

    def _prepare_node(self, number, images):
        host, other = self.hosts[number - 1], 3 - number
        addresses = {"subnet": f"10.78.{number}.0/24", "routes": [{"dst": "10.76.0.0/14"}]}
        bridge = {"type": "bridge", "isGateway": True, "ipam": addresses | {"type": "host-local"}}
        (host.folder / "cni").mkdir()
        network = {"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]}
        (host.folder / "cni/10.conflist").write_text(json.dumps(network))
        host.run("ip", "route", "add", f"10.78.{other}.0/24", "via", f"10.77.0.{other}")
        host.run("ip", "route", "add", "10.79.0.0/24", "dev", "eth0")

        has_gpus = self.driver and number == 2
        runtime = self.driver.folder / "nvidia-container-runtime" if has_gpus else "runc"
        (host.folder / "containerd.toml").write_text(
            f'version = 2\nroot = "{host.folder}/containerd"\n'
            f'[plugins."io.containerd.grpc.v1.cri"]\nsandbox_image = "{SMALL_IMAGE}:latest"\n'
            "restrict_oom_score_adj = true\n"  # Root may lack CAP_SYS_RESOURCE.
            f'cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "{host.folder}/cni" }}\n'
            '[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]\n'
            f'runtime_type = "io.containerd.runc.v2"\noptions = {{ BinaryName = "{runtime}" }}\n'
        )
        kubelet = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
            "failCgroupV1": False,
            "failSwapOn": False,
            "oomScoreAdj": 0,
            "imageGCHighThresholdPercent": 100,  # They could not be pulled again.
            "evictionHard": {"memory.available": "100Mi"},
            "nodeStatusUpdateFrequency": "2s",
            "authentication": {"x509": {"clientCAFile": str(self._certificate)}},
        }
        (host.folder / "kubelet.json").write_text(json.dumps(kubelet))
        for name in _KUBELETS_SETTINGS:  # It insists on writing them, so it gets copies.
            (copy := host.folder / Path(name).name).write_text(Path("/proc/sys", name).read_text())
            host.run("mount", "--bind", copy, f"/proc/sys/{name}")
        self._daemon(host, "containerd", {"config": host.folder / "containerd.toml"})
        eventually(lambda: host.run("ctr", "version", check=False))
        for image in images:
            host.run("ctr", "-n", "k8s.io", "images", "import", image)
