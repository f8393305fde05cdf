"""An empty cell on four ranks, beside ipyparallel's `%%px` on four engines, from one notebook."""

import sys
import tempfile
import time
from pathlib import Path
from statistics import median, quantiles

from tests.support.notebook import Notebook
from tests.support.site import Site

_PEERS_FOLDER = Path(__file__).parents[1] / "build/ipyparallel"
_RANKS = 4
_WARM_UP, _ROUNDS = 20, 300
_PAUSE = 0.05
"""So that neither is slowed by what the other does afterwards."""
_CELLS = {"%%distributed": "%%distributed\npass", "%%px": "%%px\npass", "local": "pass"}
_PEER = f"""
import ipyparallel
cluster = ipyparallel.Cluster(n={_RANKS})
cluster.start_and_connect_sync()[:].activate()
"""


def _timed(notebook: Notebook, code: str) -> float:
    time.sleep(_PAUSE)
    began = time.perf_counter()
    notebook.run(code)
    return (time.perf_counter() - began) * 1000


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        site = Site(Path(folder))
        try:
            with Notebook(site, PYTHONPATH=str(_PEERS_FOLDER)) as notebook:
                notebook.run(f"%aliquot start --members {_RANKS}")
                notebook.run(_PEER)
                try:
                    rounds = [
                        [_timed(notebook, code) for code in _CELLS.values()]
                        for _ in range(_WARM_UP + _ROUNDS)
                    ]
                finally:
                    notebook.run("cluster.stop_cluster_sync()")
        finally:
            site.close()
    times = dict(zip(_CELLS, zip(*rounds[_WARM_UP:], strict=True), strict=True))
    for name, each in times.items():
        print(
            f"{name}: median {median(each):.1f} ms, 95th percentile {quantiles(each, n=20)[-1]:.1f}"
        )
    ratio = median(times["%%distributed"]) / median(times["%%px"])
    print(f"Ratio {ratio:.2f}")
    return int(ratio > 1)


if __name__ == "__main__":
    sys.exit(main())
