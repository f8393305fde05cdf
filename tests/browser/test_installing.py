"""As a user gets it: in a new environment, away from the checkout."""

import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.driver import Driver
from tests.support.site import Site

pytestmark = pytest.mark.timeout(900)


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def repository(pytestconfig, tmp_path):
    """The working tree as a fresh repository, so that nothing ignored can help the build."""
    root, copy = pytestconfig.rootpath, tmp_path / "repository"
    for name in run(
        "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=root
    ).split("\0"):
        if (root / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(root / name, copy / name)
    author = (
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.invalid",
        "-c",
        "commit.gpgsign=false",
    )
    for step in (["init"], ["add", "."], [*author, "commit", "-m", "Everything"]):
        run("git", *step, cwd=copy)
    return copy


@pytest.fixture(params=["wheel", "git"])
def site(request, repository, tmp_path):
    """A wheel, made by way of the sdist, with uv; and the repository with pip.

    In both, uv brings the declared dependencies, which takes pip minutes.
    """
    env, constraints = tmp_path / "env", ("--constraint", repository / "constraints.txt")
    uv = sys.executable, "-m", "uv"
    run(*uv, "venv", "--python", sys.executable, env)
    install = *uv, "pip", "install", "--python", env, *constraints
    if request.param == "wheel":
        run(sys.executable, "-m", "build", "--installer=uv", "-o", tmp_path / "dist", repository)
        run(*install, *(tmp_path / "dist").glob("*.whl"), cwd=tmp_path)
    else:
        run(*install, "pip", "--requirements", repository / "pyproject.toml", cwd=tmp_path)
        run(
            env / "bin/pip",
            "install",
            "--no-compile",
            *constraints,
            f"git+{repository.as_uri()}",
            cwd=tmp_path,
        )
    shutil.rmtree(repository)
    site = Site(tmp_path / "site", tmp_path / "env/bin")
    yield site
    site.close()


def test_a_plain_install_has_the_sidebar_kernels_the_command_and_the_cap(
    site, open_lab, built_driver
):
    script = "import aliquot; print(aliquot.__file__)"
    assert site.cli("run", "--gpu", "0", "--", "python", "-c", script).stdout.startswith(
        str(site.bin.parent)
    )
    site.cli("shutdown")
    for libraries in ("gpucap/lib/*/*.so", "storage/native/lib/*/*.so.1"):
        assert len(list(site.bin.parent.glob(f"lib/*/site-packages/aliquot/{libraries}"))) == 2
    site.with_driver(Driver(built_driver, site.folder / "driver"))
    assert "gpu_memory: enforced by gpucap" in " ".join(site.cli("doctor").stdout.split())

    lab = open_lab(site.lab(command=("jupyter", "lab")))
    expect(lab.sidebar.locator(".aq-Node")).to_have_count(1)
    lab.launch("No GPU")
    expect(lab.chip).to_have_text("CPU only")
    expect(lab.run("6 * 7")).to_contain_text("42")
