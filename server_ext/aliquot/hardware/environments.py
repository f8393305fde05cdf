"""The conda and virtual environments of this account."""

import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from aliquot.model.errors import InvalidInput, quoted, suggestion

_USUAL_ROOTS = (
    ".conda",
    ".local/share/mamba",
    "anaconda3",
    "mambaforge",
    "micromamba",
    "miniconda3",
    "miniforge3",
)


@dataclass(frozen=True)
class Environment:
    name: str
    prefix: Path

    @property
    def is_conda(self) -> bool:
        return os.path.isdir(self.prefix / "conda-meta")


def _roots_in_use(variables: Mapping[str, str]) -> list[Path]:
    conda, mamba = variables.get("CONDA_EXE"), variables.get("MAMBA_ROOT_PREFIX")
    return [Path(root) for root in (conda and Path(conda).parent.parent, mamba) if root]


def _places(variables: Mapping[str, str]) -> Iterator[Path]:
    """Read conda's own records, since asking `conda` takes seconds and it may not be on PATH."""
    home = Path(variables.get("HOME") or Path.home())
    roots = [home / name for name in _USUAL_ROOTS] + [Path(sys.prefix)]
    if variables.get("CONDA_PREFIX"):
        roots.append(Path(variables["CONDA_PREFIX"]))
    roots += _roots_in_use(variables)

    folders = [root / "envs" for root in roots]
    folders += [Path(part) for part in variables.get("CONDA_ENVS_PATH", "").split(":") if part]
    for folder in folders:
        yield from sorted(folder.glob("*"))
    try:
        registered = (home / ".conda/environments.txt").read_text(errors="replace").splitlines()
    except OSError:
        registered = []
    yield from (Path(line.strip()) for line in registered if line.strip())
    yield from roots


def conda_environments(variables: Mapping[str, str] = os.environ) -> list[Environment]:
    found: dict[Path, Environment] = {}
    for prefix in _places(variables):
        if Environment(prefix.name, prefix).is_conda:
            name = "base" if (prefix / "condabin").is_dir() else prefix.name
            found.setdefault(prefix.resolve(), Environment(name, prefix))
    return list(found.values())


def _likeliest(namesakes: list[Environment], variables: Mapping[str, str]) -> list[Environment]:
    """Those of the conda in use, else those that any conda would know by name, else all."""
    roots = _roots_in_use(variables)
    named = [each for each in namesakes if each.prefix.parent.name == "envs" or each.name == "base"]
    in_use = [each for each in named if {each.prefix, each.prefix.parent.parent} & {*roots}]
    return in_use or named or namesakes


def find_environment(
    reference: str, workdir: Path, variables: Mapping[str, str] = os.environ
) -> Environment:
    """A folder relative to `workdir`, or else a conda environment's name.

    In that order, because many projects call theirs `env`, and conda registers each of those.
    """
    prefix = Path(os.path.normpath(workdir / os.path.expanduser(reference)))
    environment = Environment(prefix.name, prefix)
    if environment.is_conda or os.path.isfile(prefix / "pyvenv.cfg"):
        return environment
    known = conda_environments(variables)
    named = _likeliest([each for each in known if each.name == reference], variables)
    if len(named) == 1:
        return named[0]
    if named:
        folders = " and ".join(str(each.prefix) for each in named)
        raise InvalidInput(
            f"environment: {quoted(reference)} is the name of {folders}. Give the folder instead."
        )
    hint = suggestion(reference, {each.name for each in known}) if known else ""
    raise InvalidInput(
        f"environment: {quoted(reference)} is neither a conda environment's name nor the folder "
        f"of a virtual or conda environment. {hint}".strip()
    )
