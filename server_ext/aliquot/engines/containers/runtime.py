"""The helper image: the controller's own Python, with Aliquot, and nothing else.

It is made from what is installed here, so it needs no registry, and is always our version. It
brings its own C library and loader, so that it also runs when mounted into a user's image.
"""

import hashlib
import io
import os
import re
import subprocess
import sys
import sysconfig
import tarfile
from collections.abc import Iterator
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import IO

import aliquot
from aliquot.engines.protocol import EngineError

ROOT = "/.aliquot"
STATE = "/state"
REPOSITORY = "localhost/aliquot-helper"
HELPER_MODULE = "aliquot.engines.containers.helper"
DRIVER_FOLDERS = "/usr/lib64", f"/usr/lib/{os.uname().machine}-linux-gnu", "/usr/lib"
"""Where NVIDIA's toolkit may put the driver's libraries."""

_LIBRARY = f"{sys.platlibdir}/python{sysconfig.get_python_version()}{'t' * ('t' in sys.abiflags)}"
_ARCHITECTURES = {"amd64": "x86_64", "arm64": "aarch64"}
_DISTRIBUTIONS = "pydantic", "psutil", "nvidia-ml-py", "platformdirs", "asyncssh", "cffi"
_PACKAGES = "model", "hardware", "gpucap", "storage", "client", "node", "engines"
_UNUSED = re.compile(
    r"__pycache__|(site|dist)-packages|config-.*|idlelib|ensurepip|lib2to3|pydoc_data|tests?|"
    r"turtledemo|_?tkinter(\..*)?|_(test|curses|sqlite|g?dbm|codecs_).*|(readline|nis)\..*"
)
_LOADED_LATE = "dl.so.2", "m.so.6", "pthread.so.0", "resolv.so.2", "rt.so.1"
_NAME_SERVICES = "nss_dns.so.2", "nss_files.so.2"
"""With those, what NVIDIA's library and older C libraries open as they run."""


def python(module: str, *more_libraries: str) -> list[str]:
    libraries = ":".join([f"{ROOT}/lib", *more_libraries])
    loader = f"{ROOT}/lib/ld.so", "--library-path", libraries
    return [*loader, f"{ROOT}/bin/python", "-I", "-S", "-X", "utf8", "-m", module]


def check_architecture(node: str, theirs: str) -> None:
    if _ARCHITECTURES.get(theirs, theirs) != (ours := os.uname().machine):
        raise EngineError(f"{node} has {theirs} processors. Nodes must have {ours}, as this has.")


@cache
def version() -> str:
    """It changes with anything that the image is made of."""
    digest = hashlib.sha256(f"{sys.version}{os.getuid()}:{os.getgid()}".encode())
    for distribution in _distributions():
        digest.update(f"{distribution.name}{distribution.version}".encode())
    for name, path in _own_files():
        digest.update(name.encode() + path.read_bytes())
    return f"{aliquot.__version__}-{digest.hexdigest()[:12]}"


def write_image(target: IO[bytes]) -> None:
    """A root file system, as a tar file."""
    standard = Path(sysconfig.get_path("stdlib"))
    modules = dict(_walk(standard, ""))
    modules |= _walk(Path(sysconfig.get_config_var("DESTSHARED") or standard), "lib-dynload/")
    modules |= _own_files()
    for distribution in _distributions():
        for file in distribution.files or ():
            if not any(_UNUSED.fullmatch(part) or part == ".." for part in file.parts):
                modules[str(file)] = Path(str(file.locate()))
    files = {f"{_LIBRARY}/{name}": path for name, path in modules.items() if path.is_file()}
    files["bin/python"] = Path(sys.executable).resolve()
    binaries = [
        path for name, path in files.items() if name.endswith(".so") and "gpucap" not in name
    ]
    files |= _libraries([files["bin/python"], *binaries])

    with tarfile.open(fileobj=target, mode="w", dereference=True) as archive:
        plugins = f"{_LIBRARY}/aliquot-{aliquot.__version__}.dist-info/entry_points.txt"
        inner = {ROOT / each for name in [*files, plugins] for each in Path(name).parents}
        for folder in sorted({*map(str, inner), STATE, "/etc", f"{ROOT}/{_LIBRARY}/lib-dynload"}):
            archive.addfile(_entry(folder, tarfile.DIRTYPE))
        for name, path in files.items():
            _add(archive, name, path.read_bytes(), int(path.stat().st_mtime))
        _add(archive, plugins, _accelerators().encode(), 0)


def _entry(name: str, kind: bytes) -> tarfile.TarInfo:
    """The user's own, so that Python can write its byte code."""
    entry = tarfile.TarInfo(name.lstrip("/"))
    entry.type, entry.uid, entry.gid = kind, os.getuid(), os.getgid()
    entry.mode = 0o777 if name == STATE else 0o755  # Each account's volume begins as a copy of it.
    return entry


def _add(archive: tarfile.TarFile, name: str, data: bytes, modified: int) -> None:
    entry = _entry(f"{ROOT}/{name}", tarfile.REGTYPE)
    entry.size, entry.mtime = len(data), modified
    archive.addfile(entry, io.BytesIO(data))


def _walk(folder: Path, prefix: str) -> Iterator[tuple[str, Path]]:
    for path in sorted(folder.iterdir()) if folder.is_dir() else ():
        if not _UNUSED.fullmatch(path.name):
            yield from _walk(path, f"{prefix}{path.name}/")
            if path.is_file():
                yield prefix + path.name, path


def _own_files() -> Iterator[tuple[str, Path]]:
    package = Path(aliquot.__file__).parent
    yield "aliquot/__init__.py", package / "__init__.py"
    for name in _PACKAGES:
        yield from _walk(package / name, f"aliquot/{name}/")


def _distributions() -> list[metadata.Distribution]:
    found, names = {}, list(_DISTRIBUTIONS)
    for name in names:
        distribution = metadata.distribution(name)
        if distribution.name not in found:
            found[distribution.name] = distribution
            always = (each for each in distribution.requires or () if ";" not in each)
            names += (re.split(r"[^\w.-]", each)[0] for each in always)
    return list(found.values())


def _accelerators() -> str:
    points = metadata.entry_points(group="aliquot.accelerators")
    lines = (
        f"{each.name} = {each.value}\n" for each in points if each.module.startswith("aliquot.")
    )
    return "[aliquot.accelerators]\n" + "".join(lines)


def _libraries(binaries: list[Path]) -> dict[str, Path]:
    try:
        listing = subprocess.run(["ldd", *binaries], capture_output=True, text=True).stdout
    except FileNotFoundError:
        raise EngineError("Containers need `ldd` and `bash` where the controller runs.") from None
    found = {
        f"lib/{name}": Path(path)
        for name, path in re.findall(r"\t([^/\s]+) => (/.*) \(0x", listing)
    }
    loader = re.search(r"\t(/\S*/ld-linux\S*) ", listing)
    if not (loader and "lib/libc.so.6" in found):
        raise EngineError("Containers need the controller's Python to be one built for glibc.")
    for name in (*_LOADED_LATE, *_NAME_SERVICES):
        if (path := found["lib/libc.so.6"].with_name(f"lib{name}")).exists():
            found[f"lib/lib{name}"] = path
    return found | {"lib/ld.so": Path(loader[1])}
