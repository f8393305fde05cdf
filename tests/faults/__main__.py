"""`python -m tests.faults FIRST LAST` tells the stories of those seeds."""

import gc
import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path

from tests.faults.story import Story


def main(first, last):
    gc.freeze()
    counts, failed = Counter(), []
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        for seed in range(first, last + 1):
            try:
                counts += Story(seed, Path(folder, "home")).run().counts
            except Exception:
                failed.append(seed)
                print(f"Seed {seed}: {traceback.format_exc(limit=-2)}", flush=True)
    print(dict(counts))
    print(f"{len(failed)} of {last - first + 1} failed: {failed}")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
