"""Real processes and Docker hosts under faults. `python -m tests.faults.soak N` runs N sessions."""

import random
import re
import struct
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

import aliquot
from aliquot.client.home import Home, private_folder
from tests.faults.descriptors import KEPT_FOR_A_NODE, descriptors_of
from tests.support.site import Site
from tests.support.waiting import eventually
from tests.testbeds.docker import SMALL_IMAGE, two_engines
from tests.testbeds.hosts import Lab, run

_AT_ONCE = 24
_LONGEST_SESSION = 150
_CONFIGURATION = """
[controller]
node_grace = "8s"
stop_grace = "1s"
[nodes.here]
simulate = "demo"
"""
_SCRIPT = """
echo $ALIQUOT_MEMBER_ID >> {starts}
{first}
sleep {seconds}
echo done
exit {code}
"""
_EXPECTED_IN_LOG = re.compile(r"aliquot\.|sqlite3\.|sqlalchemy\.exc\.|OSError: \[Errno 28\]")


class Soak(ExitStack):
    def __init__(self, folder, lab, dockers, seed=0):
        super().__init__()
        self.site, self._lab, self._dockers = Site(folder), lab, dockers
        self._chance, self.counts, self._codes = random.Random(seed), Counter(), {}
        self._shared, self._offset, self.log = folder / "shared", folder / "offset", folder / "log"
        self._pids = []

    def __enter__(self):
        site = self.site
        self._shared.mkdir(mode=0o777)
        self._offset.write_bytes(struct.pack("d", 0))
        node = f'engine = "docker"\nshared = ["{self._shared}"]'
        hosts = (f'[nodes.{d.name}]\n{node}\naddress = "ssh://{d.name}"\n' for d in self._dockers)
        site.with_hosts(self._lab).configure(_CONFIGURATION + "".join(hosts))
        site.state().mkdir(mode=0o700, parents=True)
        run("mount", "-t", "tmpfs", "-o", "size=200m,mode=700", "tmpfs", site.state())
        self.callback(run, "umount", "--lazy", site.state())
        self.callback(site.close)
        self._start_controller()
        self.client = aliquot.Client(Home(site.home).url, patience=_LONGEST_SESSION)
        self.client.vfolders.create("data")
        return self

    def run(self, count, pause):
        """Faults follow one another, `pause` seconds apart."""
        for node in ("here", *(each.name for each in self._dockers)):  # Opens all that stays open.
            self._live(random.Random(0), selector={"node": node}, mounts=["data"])
        before = self._resources()
        with ThreadPoolExecutor(_AT_ONCE) as pool, ExitStack() as on_failure:
            on_failure.callback(pool.shutdown, wait=False, cancel_futures=True)
            chances = [random.Random(self._chance.random()) for _ in range(count)]
            lives = [pool.submit(self._live, each) for each in chances]
            faults = [self._kill_members, self._partition, self._fill_disk, self._jump]
            while (done := sum(each.done() for each in lives)) < count:
                # The last controller must live long enough to show what it leaks.
                choice = [
                    *faults,
                    self._kill_members,
                    *[self._kill_controller] * (done < 0.7 * count),
                ]
                for fault in self._chance.sample(choice, len(choice)):
                    if not (done and all(each.done() for each in lives)):  # A first round is whole.
                        time.sleep(pause)
                        fault()
            ended = [each.result() for each in lives]
        self._check_sessions(ended)
        self._check_leaks(before)
        self.counts.update(f"{each.state} ({each.reason})" for each in ended)
        self.counts["attempts"] = sum(each.attempt for each in ended)
        self.counts["in containers"] = sum(each.image is not None for each in ended)
        return self.counts

    def _live(self, chance, **options):
        """One session, from its submission to its end."""
        pick, node = chance.choice, options.get("selector", {}).get("node")
        in_image = node != "here" if node else chance.random() < 0.15
        options = {
            "image": SMALL_IMAGE if in_image else None,
            "gpu": 0 if in_image else pick([0.1, 0.25, 0.25]),
            "members": 1 if node else pick([1] * 9 + [2]),
            "retries": pick([0, 1]),
            "mounts": pick([[]] * 9 + [["data"]]),
            "workdir": self._shared,
        } | options
        code = pick([0] * 9 + [3])
        first = "echo x > $ALIQUOT_VFOLDERS/data/$ALIQUOT_MEMBER_ID" * bool(options["mounts"])
        seconds, starts = pick([0, 0, 0.5, 3]), self._shared / "starts"
        script = _SCRIPT.format(starts=starts, first=first, seconds=seconds, code=code)
        session = self.client.submit(["sh", "-c", script], **options)
        self._codes[session.id] = code
        if not node and chance.random() < 0.05:
            time.sleep(chance.random())
            session.stop(wait=False)
        return session.wait(_LONGEST_SESSION).info

    # Faults

    def _start_controller(self):
        script = Path(__file__).with_name("skewed.py")
        with self.log.open("a") as log:
            command = "python", "-P", script, self._offset, "serve", "--background"
            self._controller = self.site.spawn(*command, stdout=log, stderr=log)
        self._pids.append(self._controller.pid)
        eventually(self.site.is_served)

    def _kill_controller(self):
        self.counts["killed controllers"] += 1
        self._controller.kill()
        self._controller.wait()
        time.sleep(self._chance.choice([0, 2]))
        self._start_controller()

    def _members(self):
        """The processes of this installation's sessions, in containers too."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("ALIQUOT_SESSION_ID") in self._codes:
                    found.append(process)
        return found

    def _kill_members(self):
        shells = []
        for process in self._members():
            with suppress(psutil.Error):
                if "aliquot.node." in " ".join((supervisor := process.parent()).cmdline()):
                    shells.append((process, supervisor))
        for pair in self._chance.sample(shells, min(3, len(shells))):
            with suppress(psutil.Error):
                pair[which := self._chance.randrange(2)].kill()
                self.counts[("killed members", "killed supervisors")[which]] += 1

    def _partition(self):
        self.counts["partitions"] += 1
        (host := self._chance.choice(self._dockers).host).set_connected(False)
        try:
            time.sleep(self._chance.choice([2, 5, 12]))
        finally:
            host.set_connected(True)

    def _fill_disk(self):
        self.counts["full disks"] += 1
        run("sh", "-c", 'cat /dev/zero > "$0"', filler := self.site.state() / "filler", check=False)
        time.sleep(2)
        filler.unlink()

    def _jump(self):
        self.counts["clock jumps"] += 1
        with self._offset.open("r+b") as file:
            file.write(struct.pack("d", self._chance.choice([-86400, -300, 0, 300, 86400])))

    # Checks

    def _check_sessions(self, ended):
        stored = {each.id: each.info for each in self.client.sessions(all=True, limit=100_000)}
        assert stored.keys() == self._codes.keys(), "a session was lost, or made twice"
        assert sum(each.state == "succeeded" for each in ended) > len(ended) / 4, "hardly any ran"
        starts = Counter((self._shared / "starts").read_text().split())
        assert not [member for member, times in starts.items() if times > 1], "started twice"
        written = {Path(name).name for name in self.site.files().ls("data", detail=False)}
        for each in ended:
            assert (stored[each.id].state, stored[each.id].attempt) == (each.state, each.attempt)
            members = {f"{each.id}-{each.attempt}-{member.host}" for member in each.members}
            if each.state == "succeeded":
                assert (self._codes[each.id], members - starts.keys()) == (0, set()), each
                assert not each.mounts or members <= written, f"{each.id} lost what it wrote"
            elif each.reason == "exit-code":
                assert each.exit_code in (self._codes[each.id] or 137, 137), each

    def _spawner_and_supervisors(self):
        """How many descriptors each has. Their errors go to a file of the state folder."""
        found = []
        for pid in psutil.pids():
            with suppress(OSError):
                if Path(f"/proc/{pid}/fd/2").readlink().is_relative_to(self.site.state()):
                    found.append(len(list(Path(f"/proc/{pid}/fd").iterdir())))
        return found

    def _mounts(self):
        """This machine's, less those of the testbeds and tests that run beside us."""
        rows = Path(f"/proc/{self._controller.pid}/mounts").read_text().splitlines()
        return [
            point
            for point in (row.split()[1] for row in rows)
            if Path(point).is_relative_to(self.site.folder)
            or not re.search("^/run/netns|/pytest-of-", point)
        ]

    def _resources(self):
        """What must not grow."""
        controller = psutil.Process(self._controller.pid)
        to_docker, others = descriptors_of(controller.pid)
        found = {
            "descriptors": len(others),
            "surplus connections": max(0, to_docker - KEPT_FOR_A_NODE * len(self._dockers)),
            "children": len(controller.children(recursive=True)),
            "sockets": sum(
                len(list(private_folder().glob(f"docker-{pid}-*"))) for pid in self._pids
            ),
            "mounts": len(self._mounts()),
        }
        helpers = self._spawner_and_supervisors()
        found["spawners and supervisors"] = len(helpers)
        found["their descriptors"] = sum(helpers)
        for docker in self._dockers:
            found[f"containers of {docker.name}"] = len(docker("ps", "-aq").split())
            found[f"mounts of {docker.name}"] = docker.host.run("cat", "/proc/mounts").count("\n")
        return found

    def _check_leaks(self, before):
        def leaks():
            nodes, state = self.client.nodes(), self.site.state()
            grown = {k: (before[k], n) for k, n in self._resources().items() if n > before[k]}
            return [
                *(node.name for node in nodes if node.unreachable or node.free_cpu < node.cpu),
                *(gpu for node in nodes for gpu in node.gpus if gpu.free < 1),
                *self._members(),
                *(found for docker in self._dockers for found in docker.leftovers()),
                *(
                    path
                    for name in ("process/members", "secrets")
                    for path in state.glob(f"{name}/*")
                ),
                *grown.items(),
            ]

        with suppress(AssertionError):
            eventually(lambda: not leaks(), timeout=90)
        assert not (found := leaks()), (found, descriptors_of(self._controller.pid))
        raised = re.findall(
            r"(?m)^(?:[\w.]+(?:Error|Exception)|aliquot\.\S+)\b.*", self.log.read_text()
        )
        assert not (odd := {line for line in raised if not _EXPECTED_IN_LOG.match(line)}), odd


def main(count, seed=0):
    with Lab() as lab, tempfile.TemporaryDirectory() as folder:
        began = time.monotonic()
        with Soak(Path(folder), lab, two_engines(lab), seed) as soak:
            try:
                counts = soak.run(count, pause=1.5)
            except BaseException:
                print(soak.log.read_text()[-20_000:], soak.client.sessions(), soak.counts)
                raise
        print(f"Nothing was lost in {time.monotonic() - began:.0f} s: {dict(counts)}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
