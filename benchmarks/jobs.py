"""Submit to start, and a burst of trivial jobs, beside Slurm. It needs root."""

import json
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import aliquot
from benchmarks.reporting import in_turns, new_site, verdict
from tests.testbeds.hosts import Lab
from tests.testbeds.slurm import Slurm

_JOBS = 100
_NOW = "date +%s.%N"
_EIGHT_CPUS = {"numa_nodes": [{"id": 0, "cpus": list(range(8)), "memory": 4 << 30}], "gpus": []}
_QUIETLY = "sbatch --quiet --output /dev/null --chdir /"
_UNTIL_DRAINED = 'while [ -n "$(squeue -h)" ]; do sleep 0.05; done'


def _our_start(client: aliquot.Client) -> float:
    """Here and for Slurm, the command itself says when it began."""
    asked = time.time()
    return float(client.submit(_NOW.split(), cpu=1).wait().logs()) - asked


def _our_burst(client: aliquot.Client) -> list[aliquot.Session]:
    return [client.submit(["true"], cpu=1) for _ in range(_JOBS)]


def _our_array(client: aliquot.Client) -> list[aliquot.Session]:
    return client.submit_array(["true"], range(_JOBS), cpu=1)


def _our_span(
    client: aliquot.Client, submit: Callable[[aliquot.Client], list[aliquot.Session]]
) -> float:
    """Until the queue is seen to be empty, just as for Slurm."""
    began = time.perf_counter()
    jobs = submit(client)
    while client.sessions():
        time.sleep(0.05)
    taken = time.perf_counter() - began
    assert {job.refresh().state for job in jobs} == {"succeeded"}
    return taken


def _span(slurm: Slurm, script: str) -> float:
    """From just before the script until the time that it prints."""
    began, ended = map(float, slurm.bash(f"{_NOW}; {script}").split())
    return ended - began


def _starts(client: aliquot.Client, slurm: Slurm, output: Path) -> bool:
    batch = f"sbatch --quiet --output {output} --wrap '{_NOW}'; {_UNTIL_DRAINED}; cat {output}"
    peers = (partial(_span, slurm, script) for script in (f"srun {_NOW}", batch))
    ours, srun, sbatch = in_turns([partial(_our_start, client), *peers], rounds=20, pause=0.2)
    return verdict(
        f"Submit to start: {ours * 1000:.0f} ms; srun {srun * 1000:.0f}, sbatch "
        f"{sbatch * 1000:.0f}; {ours / srun:.2f} times srun (at most 2)",
        ours <= 2 * srun,
    )


def _bursts(client: aliquot.Client, slurm: Slurm) -> bool:
    submissions = {
        "one by one": (_our_burst, f"for _ in {{1..{_JOBS}}}; do {_QUIETLY} --wrap true; done"),
        "as an array": (_our_array, f"{_QUIETLY} --array 1-{_JOBS} --wrap true"),
    }
    verdicts = []
    for how, (work, script) in submissions.items():
        peer = partial(_span, slurm, f"{script}; {_UNTIL_DRAINED}; {_NOW}")
        ours, theirs = in_turns([partial(_our_span, client, work), peer], rounds=3, pause=1)
        line = f"{_JOBS} jobs on 16 slots, {how}: {ours:.2f} s; Slurm {theirs:.2f}"
        line += f"; {theirs / ours:.2f} times as fast (at least 2)"
        verdicts.append(verdict(line, theirs >= 2 * ours))
    return all(verdicts)


def main() -> int:
    with Lab() as lab, new_site() as site:
        (site.home / "machine.json").write_text(json.dumps(_EIGHT_CPUS))
        site.configure("".join(f'[nodes.{name}]\nsimulate = "machine.json"\n' for name in "ab"))
        client, slurm = site.start_controller(), Slurm(lab)
        return int(not all([_starts(client, slurm, lab.folder / "out"), _bursts(client, slurm)]))


if __name__ == "__main__":
    sys.exit(main())
