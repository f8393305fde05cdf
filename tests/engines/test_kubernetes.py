"""The Kubernetes engine's parts that need no cluster."""

import asyncio
import json
import ssl
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import httpx
import pytest

from aliquot.engines.kubernetes import capacity, credentials, names, pods, verdicts
from aliquot.engines.kubernetes.api import Api, Refused
from aliquot.engines.kubernetes.contact import PodContact
from aliquot.engines.kubernetes.credentials import Credentials
from aliquot.engines.kubernetes.gpus import Slots
from aliquot.engines.kubernetes.informer import Informer
from aliquot.engines.kubernetes.template import merged, read_template
from aliquot.engines.protocol import Cause, Disconnected, Ending, EngineError, MemberRef
from aliquot.model.config import ClusterConfig
from aliquot.model.errors import InvalidInput
from aliquot.model.quantities import GiB, MiB


def asking(**requests):
    return {
        "resources": {"requests": {k.replace("gpu", names.GPU): v for k, v in requests.items()}}
    }


def tenant(name, meta=None, **requests):
    meta = {"namespace": "ml", "name": name, **(meta or {})}
    return capacity.tenant_of(
        {"metadata": meta, "spec": {"containers": [asking(**requests)]}}, "us", "ml"
    )


def machine(taints=(), tolerations=(), capacity_of_gpus=4):
    status = {
        "allocatable": {"cpu": "7900m", "memory": "16Gi", names.GPU: "4", "pods": "110"},
        "capacity": {names.GPU: str(capacity_of_gpus)},
        "conditions": [{"type": "Ready", "status": "True"}],
    }
    node = {"metadata": {"name": "n", "uid": "u"}, "spec": {"taints": taints}, "status": status}
    return capacity.machine_of(node, {}, tolerations)


@pytest.mark.parametrize(
    ("text", "number"),
    [("1500m", 1.5), ("2Gi", 2 * GiB), ("1e3", 1000), ("1E", 10**18), ("5k", 5000)],
)
def test_quantities_are_read_as_kubernetes_writes_them(text, number):
    assert capacity.quantity(text) == number


def test_a_pod_asks_for_its_peak_with_sidecars_and_overhead():
    first = [asking(cpu="1") | {"restartPolicy": "Always"}, asking(cpu="4", memory="1Mi")]
    spec = {"initContainers": first, "containers": [asking(cpu="2", memory="5Mi")]}
    assert capacity.requests_of(spec | {"overhead": {"cpu": "100m"}}) == (5100, 5 * MiB, 0)


def test_daemons_shrink_a_node_and_other_pods_take_the_slots_that_are_not_ours():
    labels = {names.INSTALLATION: "us", names.ROLE: "member"}
    tenants = [
        tenant("daemon", {"ownerReferences": [{"kind": "DaemonSet"}]}, cpu="500m", memory="1Gi"),
        tenant("ours", {"labels": labels, "annotations": {names.SLOTS: "3"}}, cpu="2", gpu="1"),
        tenant("copycat", {"labels": labels, "namespace": "other"}, cpu="1", memory="2Gi", gpu="2"),
    ]
    topology = capacity.topology_of("n", machine(), tenants, shares=False)
    assert (len(topology.cpus), topology.memory) == (7, 15 * GiB - capacity.HELPER_MEMORY)
    found = capacity.conditions_of(machine(), topology, tenants, promised={1})
    assert {(use.gpu, use.command) for use in found.foreign} == {
        (f"n/gpu-{n}", "copycat") for n in (0, 2)
    }
    assert (found.foreign_cpu, found.foreign_memory) == (600, 2 * GiB)


@pytest.mark.parametrize("capacity_of_gpus", [4, 5])
def test_a_gpu_that_fails_or_goes_costs_a_free_slot_and_not_one_that_is_held(capacity_of_gpus):
    node = machine(capacity_of_gpus=capacity_of_gpus)
    topology = capacity.topology_of("n", node, [], shares=False)
    found = capacity.conditions_of(node, topology, [], promised={1, 2, 3, 4})
    assert (len(topology.gpus), list(found.faults)) == (capacity_of_gpus, ["n/gpu-0"])


@pytest.mark.parametrize(
    ("toleration", "is_open"),
    [
        ({"key": "team", "value": "a"}, True),
        ({"operator": "Exists"}, True),
        ({"key": "team", "value": "b"}, False),
        ({"key": "team", "operator": "Exists", "effect": "NoExecute"}, False),
    ],
)
def test_a_taint_closes_a_node_unless_it_is_tolerated(toleration, is_open):
    taints = [
        {"key": names.GPU, "effect": "NoSchedule"},
        {"key": "soft", "effect": "PreferNoSchedule"},
        {"key": "team", "value": "a", "effect": "NoSchedule"},
    ]
    assert (machine(taints, [toleration]).closed is None) == is_open


def test_names_that_kubernetes_would_refuse_stay_apart():
    made = [names.dns_label(each) for each in ("a_b", "a-b", "A-b", "x" * 70, "x" * 71)]
    assert (len(set(made)), made[1], max(map(len, made))) == (5, "a-b", 63)


def pod(state, **status):
    container = {"name": "member", "image": "i", "resources": {"limits": {"memory": "1"}}}
    return {
        "metadata": {"name": "p"},
        "spec": {"nodeName": "n", "containers": [container]},
        "status": {"containerStatuses": [container | {"state": state}], **status},
    }


def test_what_only_a_registry_pressure_or_cgroup_v2_would_show_is_understood():
    missing = pod({"waiting": {"reason": "ErrImagePull", "message": "i: not found"}})
    assert verdicts.failure_to_start(missing, ()).code == "image-missing"
    pulling = pod({"waiting": {"reason": "ContainerCreating"}}), [{"reason": "Pulling"}]
    assert verdicts.failure_to_start(*pulling) is None
    assert verdicts.progress_of(*pulling) == "Pulling i on n."
    lost, killed = Ending(Cause.LOST), {"terminated": {"reason": "OOMKilled", "exitCode": 137}}
    assert verdicts.ending_of(pod(killed), lost).cause is Cause.OOM
    evicted = verdicts.ending_of(pod(killed, reason="Evicted", message="Low on disk."), lost)
    assert (evicted.cause, evicted.detail) == (
        Cause.EVICTED,
        "Kubernetes evicted it from n: Low on disk.",
    )


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("spec: [", "not valid YAML"),
        ("- a", "write it as a pod"),
        ("sepc: {}", "'spec'"),
        ("spec: {hostPID: true}", "spec.hostPID"),
        ("spec: {tolerations: {key: a}}", "list of mappings"),
        ("spec: {containers: [{name: main}]}", "`member`"),
        ("spec: {containers: [{name: member, resources: {limits: {cpu: 1}}}]}", "resource cpu"),
        ("spec: {containers: [{name: member, resources: 5}]}", "resources"),
    ],
)
def test_a_bad_template_is_refused_with_its_cause(tmp_path, text, said):
    (tmp_path / "pod.yaml").write_text(text)
    with pytest.raises(InvalidInput, match=said):
        read_template(tmp_path / "pod.yaml")


def test_a_template_saved_on_windows_adds_and_overrides_nothing(tmp_path):
    text = "spec:\r\n  containers:\r\n  - {name: member, image: x, command: [a], tty: true}\r\n"
    (tmp_path / "pod.yaml").write_text(text, "utf-8-sig")
    ours = {"name": "member", "image": "y", "command": ["b"]}
    both = merged(read_template(tmp_path / "pod.yaml"), {"spec": {"containers": [ours]}})
    assert both["spec"]["containers"] == [ours | {"tty": True}]


@pytest.mark.anyio
async def test_a_watch_resumes_after_a_break_and_lists_again_after_an_expiry():
    def item(uid, version):
        return {"metadata": {"uid": uid, "resourceVersion": version}}

    class Server:
        lists = iter([([item("a", "1")], "1"), ([], "2"), ([item("c", "9")], "9")])

        async def request(self, _method, _path):
            items, version = next(self.lists)
            return {"items": items, "metadata": {"resourceVersion": version}}

        async def watch(self, _path, version):
            await versions.put(version)
            if version == "1":
                yield "ADDED", item("b", "2")
                raise Disconnected("It broke.")
            if version == "2":
                raise Refused("lab", 410, "too old")
            await asyncio.Event().wait()

    versions, changes = asyncio.Queue(), []
    informer = Informer(
        Server(), "pods", lambda e: e["metadata"]["uid"], lambda *pair: changes.append(pair)
    )
    task = asyncio.create_task(informer.run(lambda: None))
    assert [await versions.get() for _ in range(3)] == ["1", "2", "9"]
    task.cancel()
    assert changes[:2] == [(None, "a"), (None, "b")]
    assert (set(changes[2:]), informer.problem) == ({("a", None), ("b", None), (None, "c")}, None)


@pytest.fixture
async def refusing(monkeypatch):
    """An API server that gives its `answer` to everything."""

    def log_in():
        server.logins += 1
        tls, settings = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), SimpleNamespace(auth_settings=dict)
        return Credentials("https://lab.invalid", "ml", tls, None, None, settings)

    async def send(_client, _request, **_options):
        status, text = server.answer
        return httpx.Response(status, json={"message": text})

    monkeypatch.setattr(httpx.AsyncClient, "send", send)
    server = SimpleNamespace(api=Api("lab", log_in), logins=0)
    yield server
    await server.api.close()


@pytest.mark.anyio
async def test_a_race_for_a_quota_is_not_taken_for_an_object_that_exists(refusing):
    refusing.answer = 409, 'secrets "s" already exists'
    assert await refusing.api.create("secrets", {}) is None
    refusing.answer = 409, 'Operation cannot be fulfilled on resourcequotas "q"'
    with pytest.raises(Disconnected):
        await refusing.api.create("secrets", {})


@pytest.mark.anyio
async def test_a_login_program_that_gave_no_token_is_run_again(refusing):
    refusing.answer = 403, 'User "system:anonymous" cannot get resource "pods"'
    for _ in range(2):
        with pytest.raises(Disconnected):
            await refusing.api.get("pods", "p")
    assert refusing.logins == 2


@pytest.mark.anyio
async def test_a_right_that_stays_denied_is_a_refusal(refusing, monkeypatch):
    refusing.answer = 403, 'User "aliquot" cannot create resource "secrets"'
    with pytest.raises(Disconnected):
        await refusing.api.create("secrets", {})
    monkeypatch.setattr("aliquot.engines.kubernetes.api._READING_ROLES", 0)
    with pytest.raises(Refused, match="secrets"):
        await refusing.api.create("secrets", {})


@pytest.mark.parametrize(
    ("no_proxy", "used"), [("localhost", "http://proxy.invalid"), ("lab.invalid", None)]
)
def test_only_the_hosts_of_no_proxy_are_reached_directly(tmp_path, monkeypatch, no_proxy, used):
    cluster = {"server": "https://lab.invalid", "proxy-url": "http://proxy.invalid"}
    kubeconfig = {
        "current-context": "lab",
        "contexts": [{"name": "lab", "context": {"cluster": "lab"}}],
        "clusters": [{"name": "lab", "cluster": cluster}],
    }
    (tmp_path / "config").write_text(json.dumps(kubeconfig))
    monkeypatch.setenv("no_proxy", no_proxy)
    assert credentials.load(ClusterConfig(kubeconfig="config"), tmp_path).proxy == used


def test_a_container_that_a_webhook_puts_first_is_not_taken_for_the_member():
    found = pod({"terminated": {"reason": "OOMKilled", "exitCode": 137}})
    found["metadata"]["labels"] = {names.ROLE: "member"}
    found["spec"]["containers"].insert(0, {"name": "proxy"})
    assert verdicts.has_ended(found)
    assert verdicts.ending_of(found, Ending(Cause.LOST)).cause is Cause.OOM


@pytest.mark.anyio
async def test_a_pod_that_its_kubelet_keeps_failing_to_start_is_given_up_in_its_words(monkeypatch):
    waiting = pod({"waiting": {"reason": "ContainerCreating"}})
    waiting["metadata"]["uid"] = "u"
    warning = {"type": "Warning", "reason": "FailedMount", "message": "PVC is not bound"}
    api = AsyncMock(**{"get.return_value": waiting, "find.return_value": [warning]})
    monkeypatch.setattr(pods, "_LOOK_EVERY", 0.01)
    with pytest.raises(EngineError, match="PVC is not bound") as raised:
        await asyncio.wait_for(pods.Pods(api).ensure(waiting, patience=0), 10)
    assert raised.value.code == "mount-failed"
    later = {"type": "Normal", "reason": "Pulled", "lastTimestamp": "2030"}
    assert verdicts.complaint_about(waiting, [later, warning]) is None


@pytest.mark.anyio
async def test_a_holder_is_released_on_a_node_that_had_no_gpu_when_it_was_connected_to():
    cluster = Mock(config=ClusterConfig(shares=True), pods=AsyncMock())
    manifests, slots = Mock(**{"machine.allocatable.gpus": 0}), Mock(Slots)
    await PodContact("n", cluster, manifests, slots, Mock()).remove(MemberRef("s", 1, "main1", "n"))
    slots.release_unused.assert_awaited_once()


def test_a_date_in_a_template_is_text(tmp_path):
    (tmp_path / "pod.yaml").write_text("metadata: {labels: {since: 2030-01-02}}")
    assert read_template(tmp_path / "pod.yaml")["metadata"] == {"labels": {"since": "2030-01-02"}}
