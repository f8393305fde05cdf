"""A 2 GiB file each way through `aliquot serve`: speed, the controller's memory, and the API."""

import hashlib
import os
import statistics
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

from tests.support.site import Site
from tests.testbeds.stores import Minio, volume

MIB = 1 << 20
SIZE = 2048 * MIB
MOST_GROWTH = 100 * MIB
LONGEST_DELAY = 0.5


@contextmanager
def watching(server):
    """Gives the controller's memory, and how long `info` takes, as they are sampled."""
    process, done, memory, delays = psutil.Process(server.process.pid), threading.Event(), [], []

    def sample_memory():
        while not done.wait(0.005):
            memory.append(process.memory_info().rss)

    def ask():
        while not done.wait(0.05):
            began = time.perf_counter()
            server.http.get("aliquot/api/v1/info").raise_for_status()
            delays.append(time.perf_counter() - began)

    threads = [threading.Thread(target=work) for work in (sample_memory, ask)]
    for thread in threads:
        thread.start()
    try:
        yield memory, delays
    finally:
        done.set()
        for thread in threads:
            thread.join()


def digest(path):
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def spread(delays):
    return f"{statistics.median(delays) * 1e3:.0f} / {max(delays) * 1e3:.0f} ms"


def measure(folder, store, kind, original):
    """Returns whether it met the targets."""
    site = Site(folder / kind).with_one_gpu(volume("s3", store))
    try:
        server, is_met = site.serve(), True
        login = {"ALIQUOT_URL": server.url, "ALIQUOT_TOKEN": server.token}
        view = server.client().vfolders.create("data", volume=kind)
        server.files().pipe("data/first", b"")  # The store's library is loaded by now.
        with watching(server) as (memory, delays):
            time.sleep(2)
        idle, back = max(memory), site.work / "back"
        print(f"{kind:6} {'idle':9} {'':>10} {idle / MIB:>8.0f} MiB {spread(delays):>14}")
        url = "vfolder://data/large"
        for name, paths in {"upload": (original, url), "download": (url, back)}.items():
            with watching(server) as (memory, delays):
                began = time.perf_counter()
                site.cli("fs", "cp", *paths, env=login)
                speed = SIZE / MIB / (time.perf_counter() - began)
            is_met &= max(memory) - idle < MOST_GROWTH and max(delays) < LONGEST_DELAY
            growth = f"{(max(memory) - idle) / MIB:+.0f} MiB"
            print(f"{kind:6} {name:9} {speed:4.0f} MiB/s {growth:>12} {spread(delays):>14}")
        assert digest(back) == digest(original)
        back.unlink()
        server.client().vfolders.purge(server.client().vfolders.remove(view.id).id)
        return is_met
    finally:
        site.close()


def main():
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    with tempfile.TemporaryDirectory() as folder, Minio(on_disk=True) as store:
        with (original := Path(folder, "large")).open("wb") as file:
            for _ in range(SIZE // MIB):
                file.write(os.urandom(MIB))
        print(f"{'volume':16} {'speed':>10} {'memory':>12} {'API: median / worst':>20}")
        verdicts = [measure(Path(folder), store, kind, original) for kind in ("local", "s3")]
    if not all(verdicts):
        raise SystemExit("The controller grew by 100 MiB, or took half a second to answer.")


if __name__ == "__main__":
    main()
