"""`aliquot fs` beside GNU's tools, on a slow file system and a local disk; and its memory."""

import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, nullcontext
from pathlib import Path

from tests.support.waiting import eventually

MIB = 1 << 20
ALIQUOT = [Path(sys.executable).with_name("aliquot"), "fs"]
RUNS = 3
TARGETS = {"chmod -R": 20, "find": 4, "du": 4}
MOST_MEMORY = 200 * MIB
MILLION = 1_000_000


def fill(top, folders, files):
    """So many files in each of so many folders, which are grouped in tens."""
    for number in range(folders):
        (folder := top / f"part-{number // 10:03}" / f"class-{number:04}").mkdir(parents=True)
        for index in range(files):
            os.close(os.open(f"{folder}/image-{index:07}.jpg", os.O_CREAT | os.O_WRONLY, 0o644))


def build(folder):
    source, program = Path(__file__).with_name("slow_disk.c"), folder / "slow_disk"
    flags = subprocess.check_output(["pkg-config", "--cflags", "--libs", "fuse3"], text=True)
    subprocess.run(["cc", "-O2", source, "-o", program, *shlex.split(flags)], check=True)
    return program


@contextmanager
def slowed(program, folder):
    """Mounted afresh, so that the kernel has cached nothing of it."""
    (point := program.with_name("slow")).mkdir(exist_ok=True)
    server = subprocess.Popen([program, folder, point])
    try:
        eventually(point.is_mount)
        yield point
    finally:
        server.terminate()
        server.wait()


def timed(command, place):
    """Gives the seconds that the whole process took, and its lines in order."""
    with place() as folder, tempfile.TemporaryFile() as output:
        began = time.perf_counter()
        subprocess.run(command, cwd=folder, stdout=output, check=True)
        seconds = time.perf_counter() - began
        output.seek(0)
        return seconds, sorted(output)


def compare(name, place, data, gnu_runs):
    """Gives the median times of GNU's and ours. Both must have one result."""
    times, results = ([], []), []
    for run in range(RUNS):
        for program, taken in zip(([], ALIQUOT), times, strict=True):
            if program or run < gnu_runs:
                mode = ["750"] * (name == "chmod -R")
                subprocess.run(["chmod", "-R", "755", data / "set"], check=True)
                seconds, lines = timed([*program, *name.split(), *mode, "set"], place)
                changed = subprocess.check_output(["find", data, "-perm", "750"]).count(b"\n")
                taken.append(seconds)
                results.append((lines, changed))
    assert all(result == results[0] for result in results), f"{name} gives another result."
    return times


def speeds(folder):
    program, data, is_met = build(folder), folder / "data", True
    fill(data / "set", 1000, 100)
    os.sync()
    places = {"1 ms": lambda: slowed(program, data), "local": lambda: nullcontext(data)}
    print(f"{'100,000 files':16} {'GNU':>9} {'aliquot fs':>10} {'(range)':>14} {'ratio':>7}")
    for where, place in places.items():
        for name, target in TARGETS.items():
            takes_minutes = (where, name) == ("1 ms", "chmod -R")
            theirs, ours = compare(name, place, data, 1 if takes_minutes else RUNS)
            gnu, own = statistics.median(theirs), statistics.median(ours)
            is_met &= where == "local" or gnu / own >= target
            spread = f"({min(ours):.2f} to {max(ours):.2f})"
            print(f"{where:6} {name:9} {gnu:7.2f} s {own:8.2f} s {spread:>14} {gnu / own:7.2f}")
    return is_met


def peak_memory(words, folder):
    """A child's peak starts at its parent's size, so a small process stands between."""
    report = "import resource, subprocess, sys\n"
    report += "subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)\n"
    report += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    command = [sys.executable, "-c", report, *ALIQUOT, *words]
    return int(subprocess.check_output(command, cwd=folder)) << 10


def memory(folder):
    is_met = True
    for shape, folders in {"in 1,000 folders": 1000, "in one folder": 1}.items():
        fill(folder / "set", folders, MILLION // folders)
        print(f"A million files {shape}")
        copying = ["cp -R set copy"] * (folders == 1)  # It takes minutes, so only the harder case.
        for line in (
            "find set",
            "du -a set",
            "ls -lR set",
            "chmod -R g+w set",
            *copying,
            "rm -r set",
        ):
            began = time.perf_counter()
            peak = peak_memory(line.split(), folder)
            print(f"  {line:18} {peak / MIB:4.0f} MiB {time.perf_counter() - began:6.1f} s")
            is_met &= peak < MOST_MEMORY
    return is_met


def main():
    parts = {"speeds": speeds, "memory": memory}
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as folder:
        verdicts = [parts[name](Path(folder)) for name in sys.argv[1:] or parts]
    if not all(verdicts):
        raise SystemExit("A ratio is below its target, or a command took 200 MiB.")


if __name__ == "__main__":
    main()
