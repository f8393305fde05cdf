"""Stand-ins for NVIDIA's driver libraries, and the made-up machines behind them."""

import os
import shutil
import subprocess
import sysconfig
from pathlib import Path

from aliquot.model.quantities import GiB, MiB

HERE = Path(__file__).parent
HEADERS = Path(sysconfig.get_path("purelib"), "nvidia/cu13/include")
CONTEXT_BYTES = 512 * MiB
_PROCESS_TABLE_BYTES = 256 * (8 + 16 * 8)


def compile_c(source, target, *options, compiler=("cc",)):
    flags = ["-std=gnu11", "-D_GNU_SOURCE", "-O2", "-g", "-Wall", "-Wextra", "-Werror"]
    command = [*compiler, *flags, "-isystem", HEADERS, source, "-o", target, *options]
    subprocess.run([*command, "-ldl", "-lpthread"], check=True)
    return target


def build(folder, *options, compiler=("cc",)):
    for source, name in (("cuda.c", "libcuda.so.1"), ("nvml.c", "libnvidia-ml.so.1")):
        shared = ["-shared", "-fPIC", "-Wl,-Bsymbolic", f"-Wl,-soname,{name}", *options]
        compile_c(HERE / source, folder / name, *shared, compiler=compiler)
    compile_c(
        HERE / "hold.c", folder / "hold", folder / "libcuda.so.1", *options, compiler=compiler
    )
    for script in HERE.glob("nvidia-*"):
        shutil.copy(script, folder)
    return folder


def uuid_of(index, prefix="GPU"):
    return f"{prefix}-{index:08x}-aaaa-bbbb-cccc-0123456789ef"


class Driver:
    """A copy of the libraries, with a machine of its own. `machine.h` describes the folder."""

    def __init__(self, built, folder, gpus=1):
        self.folder = Path(shutil.copytree(built, folder))
        (self.folder / "use").write_bytes(bytes(_PROCESS_TABLE_BYTES))
        (self.folder / "use").chmod(0o666)
        self.set(None, count=gpus)
        for index in range(gpus):
            self.add(index)

    def add(self, index, prefix="GPU", **facts):
        usual = {"uuid": uuid_of(index, prefix), "name": "NVIDIA A100-SXM4-40GB", "pid_offset": 0}
        self.set(index, **usual | {"memory": 40 * GiB, "reserved": 600 * MiB} | facts)

    def set(self, index, **facts):
        """For a device, or with None for the machine. A fact that is None becomes unsupported."""
        folder = self.folder if index is None else self.folder / f"gpu{index}"
        folder.mkdir(exist_ok=True)
        for name, value in facts.items():
            (folder / "draft").write_text(str(value))
            (folder / "draft").replace(folder / name)
            if value is None:
                (folder / name).unlink()

    def variables(self, others=os.environ):
        search_path = filter(None, [str(self.folder), others.get("LD_LIBRARY_PATH")])
        return {"LD_LIBRARY_PATH": ":".join(search_path), "PATH": f"{self.folder}:{others['PATH']}"}
