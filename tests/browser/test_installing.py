"""As a user gets it: in a new environment, away from the checkout."""

import os
import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.driver import Driver
from tests.support.browser import Lab
from tests.support.notebook import outputs_in
from tests.support.site import Site

pytestmark = pytest.mark.timeout(900)

UV = sys.executable, "-m", "uv"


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


def with_uv(env, repository, *what):
    """It brings the declared dependencies, which takes pip minutes."""
    options = "--python", env, "--constraint", repository / "constraints.txt"
    run(*UV, "pip", "install", *options, *what, cwd=env)


def from_a_wheel(env, repository, site):
    """One that is made by way of the sdist."""
    run(*UV, "venv", "--python", sys.executable, env)
    run(sys.executable, "-m", "build", "--installer=uv", "-o", site.folder / "dist", repository)
    with_uv(env, repository, *(site.folder / "dist").glob("*.whl"))
    shutil.rmtree(repository)


def as_binder_does(env, repository, site):
    """Its `postBuild` is also how a user installs from a clone."""
    run("micromamba", "create", "--yes", "-p", env, "-f", repository / "binder/environment.yml")
    with_uv(env, repository, "--requirements", repository / "pyproject.toml")
    jupyter = {"JUPYTER_CONFIG_DIR": f"{site.variables['HOME']}/.jupyter"}
    variables = os.environ | jupyter | {"PATH": site.variables["PATH"]}
    run(repository / "binder/postBuild", cwd=repository, env=variables)
    site.work = repository


@pytest.fixture
def site(request, repository, tmp_path):
    site = Site(tmp_path / "site", tmp_path / "env/bin")
    request.param(tmp_path / "env", repository, site)
    yield site
    site.close()


@pytest.mark.parametrize("site", [from_a_wheel], indirect=True)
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


class Tour(Lab):
    def visit(self, server):
        """It opens with the notebook, and no launcher."""
        self.enter(server)
        expect(self.page.get_by_role("heading", name="Aliquot in five minutes")).to_be_visible()


@pytest.mark.full
@pytest.mark.parametrize("site", [as_binder_does], indirect=True)
def test_binder_opens_the_demo_with_the_tour_and_the_tour_runs(site, open_lab):
    lab = open_lab(site.lab(command=(site.work / "binder/start", "jupyter-lab")), Tour)
    expect(lab.sidebar.locator(".aq-Node")).to_have_count(2)
    expect(lab.sidebar).to_be_visible()
    run_all = """async () => {
        const { sessionContext, context } = jupyterapp.shell.currentWidget;
        await sessionContext.ready;
        await jupyterapp.commands.execute('notebook:run-all-cells');
        await context.save();
    }"""
    lab.page.evaluate(run_all)
    shown = "".join(outputs_in(site.work / "binder/tour.ipynb"))
    for text in (
        "explore has 10 GiB of GPU 0 on demo-1",
        "finetune has 20 GiB of GPU 0 on demo-1",
        "big is queued.",
        "big succeeded.\nmain1 ran\nsub1 ran",
        "Rank 3 of 4 found",
        "Pi is about 3.14",
        "WRITTEN BY THE NOTEBOOK",
    ):
        assert text in shown
    assert site.json("--demo", "ps") == []
