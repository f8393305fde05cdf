"""What Aliquot adds to Jupyter, to a kernel, to a cell and to a training run."""

import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from statistics import quantiles

import httpx
import psutil

import aliquot
from aliquot.model.quantities import MiB
from benchmarks.reporting import in_turns, new_site, seconds, verdict
from tests.support.ports import free_port
from tests.support.site import PLAIN_HTTP, Server, Site
from tests.support.waiting import eventually

_WITHOUT = '--ServerApp.jpserver_extensions={"aliquot.server": False}'
_OUR_API = "aliquot/api/v1/info"
_NO_DELAY = """
from tornado.websocket import WebSocketProtocol13 as Protocol

def write_message(self, *arguments, _write=Protocol.write_message, **options):
    self.set_nodelay(True)
    return _write(self, *arguments, **options)

Protocol.write_message = write_message
"""
"""TCP holds Jupyter's small messages back for 40 ms, which would hide whatever is added."""
_IDLE_SECONDS = 30
_TRAINING = """
import time
import torch

torch.manual_seed(0)
torch.set_num_threads(1)
layers = torch.nn.Linear(256, 512), torch.nn.ReLU(), torch.nn.Linear(512, 10)
model, inputs, labels = torch.nn.Sequential(*layers), torch.randn(256, 256), torch.arange(256) % 10
optimiser, began = torch.optim.SGD(model.parameters(), lr=0.01), time.perf_counter()
for step in range(2500):
    optimiser.zero_grad()
    (loss := torch.nn.functional.cross_entropy(model(inputs), labels)).backward()
    optimiser.step()
    if step % 50 == 0:
        print(loss.item())
print(time.perf_counter() - began)
"""


def _lab(site: Site, *, with_aliquot: bool) -> Server:
    server = site.lab(*[_WITHOUT] * (not with_aliquot), command=("jupyter", "lab"))
    assert server.http.get(_OUR_API).is_success == with_aliquot
    return server


def start_up() -> bool:
    def until(path: str, *arguments: str) -> float:
        port, began = free_port(), time.perf_counter()
        options = f"--port={port}", "--no-browser", "--allow-root", "--IdentityProvider.token="
        process = site.spawn("jupyter", "lab", *options, *arguments, stderr=subprocess.DEVNULL)
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", **PLAIN_HTTP) as http:
            while True:
                with suppress(httpx.ConnectError):
                    http.get(path).raise_for_status()
                    break
                time.sleep(0.02)
        taken = time.perf_counter() - began
        process.terminate()
        process.wait()
        return taken

    with new_site() as site:
        ways = partial(until, "lab"), partial(until, "lab", _WITHOUT), partial(until, _OUR_API)
        ours, plain, whole = in_turns(ways, rounds=9)
    return verdict(
        f"Jupyter's start-up: {ours:.2f} s; without Aliquot {plain:.2f}; {ours - plain:.2f} more "
        f"(under 0.7). The controller answers after {whole:.2f}",
        ours - plain < 0.7,
    )


def idle() -> bool:
    with new_site() as first, new_site() as second:
        servers = _lab(first, with_aliquot=True), _lab(second, with_aliquot=False)
        # So that all that sessions need is there. That includes their supervisor's parent.
        job = first.client().submit(["sh", "-c", "cut -d' ' -f4 /proc/$PPID/stat"])
        spawner = psutil.Process(int(job.wait().logs()))
        ours, plain = processes = [psutil.Process(each.process.pid) for each in servers]
        time.sleep(3)
        before = [sum(each.cpu_times()[:4]) for each in processes]
        time.sleep(_IDLE_SECONDS)
        busy, plain_busy = (
            (sum(each.cpu_times()[:4]) - then) / _IDLE_SECONDS
            for each, then in zip(processes, before, strict=True)
        )
        memory = (ours.memory_info().rss + spawner.memory_info().rss) / MiB
        plain_memory = plain.memory_info().rss / MiB
    return verdict(
        f"Idle: {memory:.0f} MiB and {busy:.2%} of a core; plain Jupyter {plain_memory:.0f} MiB "
        f"and {plain_busy:.2%}; {memory - plain_memory:.0f} MiB more (under 80 MiB and 1%)",
        memory - plain_memory < 80 and busy < 0.01,
    )


def kernels() -> bool:
    def first_result(name: str) -> float:
        began = time.perf_counter()
        with server.kernel(name) as kernel:
            assert kernel.run("6 * 7") == "42"
            taken = time.perf_counter() - began
            kernel.close()
        eventually(lambda: not client.sessions())
        return taken

    names = "aliquot-gpu-0.25", "python3"
    with new_site() as site:
        (site.folder / "user/.jupyter/jupyter_server_config.py").write_text(_NO_DELAY)
        server = site.lab("--demo")
        client = server.client()
        starts = [partial(first_result, each) for each in names]
        # A third of a stock kernel's starts take half a second more, which would flatter ours.
        ours, stock = in_turns(starts, 41, pause=0.3, summary=lambda times: quantiles(times)[0])
        with server.kernel(names[0], "a.ipynb") as one, server.kernel(names[1], "b.ipynb") as other:
            cells = [partial(seconds, partial(each.run, "1")) for each in (one, other)]
            cell, stock_cell = (1000 * each for each in in_turns(cells, rounds=300, pause=0.005))
        server.end()
    first = f"Kernel request to first result: {ours:.2f} s; a stock kernel {stock:.2f}"
    each = f"A cell: {cell:.2f} ms; on a stock kernel {stock_cell:.2f}"
    return all(
        [
            verdict(f"{first}; {ours / stock:.2f} times (at most 1.15)", ours <= 1.15 * stock),
            verdict(f"{each}; {cell - stock_cell:.2f} more (under 2)", cell - stock_cell < 2),
        ]
    )


def training() -> bool:
    def in_a_session(client: aliquot.Client) -> float:
        job = client.submit([sys.executable, "-c", _TRAINING], cpu=1, memory="4GiB")
        return float(job.wait().logs().split()[-1])

    def bare(site: Site) -> float:
        return float(site.run("python", "-c", _TRAINING).stdout.split()[-1])

    with new_site() as site:
        ways = partial(in_a_session, site.start_controller()), partial(bare, site)
        ours, plain = in_turns(ways, rounds=9)
    line = f"A training loop: {ours:.2f} s; bare {plain:.2f}; {ours / plain - 1:+.1%} (within 1%)"
    return verdict(line, ours <= 1.01 * plain)


def main() -> int:
    parts = {each.__name__: each for each in (kernels, training, start_up, idle)}
    verdicts = [parts[name]() for name in sys.argv[1:] or parts]
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
