"""The node cache beside a local disk, s3fs and rclone, over MinIO. It needs FUSE and PyTorch."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from obstore.store import S3Store

from aliquot.storage.parallel import in_parallel
from benchmarks import cache_reader
from benchmarks.cache_reader import small_name, timed
from tests.support.site import Site
from tests.support.vfolders import succeeded
from tests.support.waiting import eventually
from tests.testbeds.stores import Minio

MIB = 1 << 20
SMALL = 32 << 10
SAMPLE = 5000
"""Of the small files, for the peers that would take many minutes over all."""
MOUNT = "$ALIQUOT_VFOLDERS/data"
URL = "s3://bucket/data"
RCLONE = Path(__file__).parents[1] / "build/rclone/bin/rclone"


def upload(store, count, large):
    keys = {"access_key_id": store.options["key"], "secret_access_key": store.options["secret"]}
    where = {"endpoint": store.options["endpoint_url"], "region": "us-east-1"}
    bucket = S3Store("bucket", prefix="data", **keys, **where, client_options={"allow_http": True})
    in_parallel(lambda number: bucket.put(small_name(number), os.urandom(SMALL)), range(count), 16)
    bucket.put("large", (os.urandom(MIB) for _ in range(large // MIB)))


@contextmanager
def rclone_mount(store, folder):
    (place := folder / "rclone").mkdir()
    variables = {
        "PATH": os.environ["PATH"],
        "HOME": str(folder),
        "RCLONE_S3_PROVIDER": "Minio",
        "RCLONE_S3_ENDPOINT": store.options["endpoint_url"],
        "RCLONE_S3_ACCESS_KEY_ID": store.options["key"],
        "RCLONE_S3_SECRET_ACCESS_KEY": store.options["secret"],
    }
    flags = "--quiet", "--read-only", "--vfs-cache-mode=full", "--use-server-modtime"
    flags += "--dir-cache-time=1h", "--attr-timeout=1h", "--vfs-fast-fingerprint"
    process = subprocess.Popen([RCLONE, "mount", ":s3:bucket/data", place, *flags], env=variables)
    try:
        eventually(place.is_mount)
        yield str(place)
    finally:
        process.terminate()
        process.wait()


class Bench:
    def __init__(self, folder, store, count, large):
        self.folder, self.store, self.count, self.large = folder, store, count, large
        self.sample, self.misses = min(SAMPLE, count), []
        lazy = '[nodes.small]\nsimulate = "machine.json"\n'
        lazy += f'cache = [{{ tier = "disk", capacity = "{large // 2}B" }}]'
        self.site = Site(folder / "site").with_one_gpu(lazy)
        self.client = self.site.start_controller()
        self.client.vfolders.create("data", source=URL, options=store.options)
        self.client.vfolders.get("data", measure=True)

    def run(self, *arguments, node="box", mounts=("data:ro",)):
        command = [sys.executable, cache_reader.__file__, *map(str, arguments)]
        secrets = {"STORE": json.dumps(self.store.options)}
        job = self.client.submit(command, mounts=mounts, secrets=secrets, selector={"node": node})
        return json.loads(succeeded(job).splitlines()[-1])

    def check(self, what, figure, least):
        print(f"{what}: {figure:.2f} (at least {least})")
        self.misses += [what] * (figure < least)

    def warm_up(self):
        os.sync()
        ours = timed(lambda: self.client.cache.warm("data", ["box"]))
        os.sync()
        theirs = timed(lambda: self.store.fs.get(f"{URL}/", str(self.folder / "local"), True))
        os.sync()
        print(f"warm-up {ours:.1f} s, s3fs's get {theirs:.1f} s")
        self.check("warm-up, times s3fs's get", theirs / ours, 5)

    def reads(self):
        def speeds(count, times):
            """Files a second, MiB a second, and the seconds for the whole dataset."""
            return (
                count / times[0],
                self.large / MIB / times[1],
                times[0] * self.count / count + times[1],
            )

        served = self.store.objects_served()
        local, warm = self.run("reads", self.count, 5, self.folder / "local", MOUNT)
        served = self.store.objects_served() - served
        rows = {"local disk": speeds(self.count, local), "warm": speeds(self.count, warm)}
        rows["s3fs"] = speeds(self.sample, *self.run("reads", self.sample, 1, URL, mounts=()))
        with rclone_mount(self.store, self.folder) as place:
            found = self.run("reads", self.sample, 3, place, mounts=())
            rows["rclone, warm"] = speeds(self.sample, *found)
        lazy = self.run("reads", self.sample, 1, MOUNT, node="small")
        rows["lazy, cold"] = speeds(self.sample, *lazy)
        print(f"{'':14} {'files/s':>9} {'MiB/s':>7} {'all, s':>8}")
        for name, (files, speed, total) in rows.items():
            print(f"{name:14} {files:9.0f} {speed:7.0f} {total:8.1f}")
        print(f"objects fetched by the warm session: {served}")
        self.misses += ["objects fetched"] * bool(served)
        self.check("warm, of local speed", rows["local disk"][2] / rows["warm"][2], 0.9)
        self.check("warm, times s3fs", rows["s3fs"][2] / rows["warm"][2], 30)

    def epochs(self):
        self.client.cache.evict("data")
        print(f"{'DataLoader':14} {'epoch, s':>9} {'submission to end, s':>21}")
        for name, place in {"direct": URL, "cold": MOUNT, "warm": MOUNT}.items():
            began = time.perf_counter()
            mounts = ["data/small:ro"] * (place == MOUNT)
            took = self.run("epoch", self.count, place, mounts=mounts)
            print(f"{name:14} {took:9.1f} {time.perf_counter() - began:21.1f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=50_000)
    parser.add_argument("--large", type=int, default=2048, metavar="MIB")
    asked = parser.parse_args()
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    with tempfile.TemporaryDirectory() as folder, Minio(on_disk=True) as store:
        upload(store, asked.files, asked.large * MIB)
        bench = Bench(Path(folder), store, asked.files, asked.large * MIB)
        try:
            bench.warm_up()
            bench.reads()
            bench.epochs()
        finally:
            bench.site.close()
    if bench.misses:
        raise SystemExit(f"Missed: {'; '.join(bench.misses)}.")


if __name__ == "__main__":
    main()
