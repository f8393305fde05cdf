"""Compiling the library. The wheel's build runs this file without importing the package."""

import subprocess
import sys
from pathlib import Path

_HERE = Path(__file__).parent
_FLAGS = "-std=gnu11", "-D_GNU_SOURCE", "-O2", "-Wall", "-Wextra", "-shared", "-fPIC", "-s"


def compile_for_wheel() -> None:
    """With Zig, and for the same systems as gpucap."""
    for architecture in ("x86_64", "aarch64"):
        (target := _HERE / "lib" / architecture / "libbatches.so.1").parent.mkdir(
            parents=True, exist_ok=True
        )
        # Running programs have the old file mapped, so it is replaced and not written over.
        draft, system = target.with_suffix(".new"), f"{architecture}-linux-gnu.2.17"
        compiler = sys.executable, "-m", "ziglang", "cc", "-target", system
        subprocess.run([*compiler, *_FLAGS, _HERE / "batches.c", "-o", draft], check=True)
        draft.replace(target)


if __name__ == "__main__":
    compile_for_wheel()
