"""Ranks, functions and notebooks in containers that have nothing of Aliquot's."""

import re
import sys
from pathlib import Path

import pytest

from tests.support.notebook import Notebook, notebook_of, outputs_in
from tests.testbeds.docker import IMAGE

pytestmark = pytest.mark.full

EXAMPLE = Path(__file__).parents[2] / "examples/distributed/ddp.ipynb"


def test_the_example_trains_on_both_hosts_and_pulls_the_weights_back(two_nodes):
    where = f"--nodes 2 --image {IMAGE} --env PATH={Path(sys.executable).parent}:/usr/bin:/bin"
    two_nodes.run("papermill", EXAMPLE, "out.ipynb", "-p", "where", where, "-p", "epochs", 8)
    copy = two_nodes.work / "out.ipynb"
    _, _, card, joined, _, _, inspected, trained, _, tested = outputs_in(copy)
    assert re.search(r"cancelled.*main1 +h\d\nsub1 +h\d", card, re.DOTALL)
    assert "[0-1] 2 ranks over gloo" in joined
    assert re.fullmatch(r"\[0-1\] Sum of .*\n\[0\] Last loss.*\n\[1\] Last loss.*\n", inspected)
    assert trained.count(" 8/8 ") == 2
    assert "image/png" in copy.read_text()
    assert float(tested.partition("Test accuracy: ")[2].partition("%")[0]) > 93
    assert {each["node"] for each in two_nodes.json("show", "ranks")["members"]} == {"h1", "h2"}


def test_files_follow_the_ranks_which_restart_in_their_containers(two_nodes):
    module = two_nodes.work / "settings.py"
    module.write_text("SIZE = 1")
    with Notebook(two_nodes) as notebook:
        notebook.run(f"%aliquot start --nodes 2 --image {IMAGE}")
        notebook.run("%%distributed\nimport settings\nopen(f'{rank}.txt', 'w').close()")
        module.write_text("SIZE = 22")
        synced = notebook.run("%aliquot sync").lines
        assert synced == ["Sent settings.py.", "Fetched 0.txt, 1.txt.", "Reloaded settings."]
        notebook.run("double = lambda x: 2 * x\n%aliquot push double")
        assert notebook.run("%%distributed\ndouble(settings.SIZE)").lines == ["[0-1] 44"]

        death = notebook.fails("%%distributed --ranks 1\nimport os\nos._exit(3)")
        assert "RankError: Rank 1 exited with code 3." in death.lines
        notebook.run("%aliquot restart")
        code = "import settings\nif rank: open('last.txt', 'w').close()\nsettings.SIZE"
        assert notebook.run(f"%%distributed\n{code}").lines == ["[0-1] 22"]
        assert notebook.run("%aliquot stop").lines[-1] == "Fetched last.txt."


def test_a_function_and_a_failing_notebook_give_back_what_they_have(two_nodes):
    options = {"image": IMAGE, "workdir": two_nodes.work}
    job = two_nodes.client().call(lambda: __import__("socket").gethostname(), nodes=2, **options)
    (two_nodes.work / "a.ipynb").write_text(notebook_of("n = 1", "print(n)", "1 / n"))
    two_nodes.run("aliquot", "run", "a.ipynb", "-p", "n=0", "--image", IMAGE, code=1)
    (copy,) = two_nodes.work.glob("a.*.ipynb")
    *_, printed, failed = outputs_in(copy)
    assert (printed, "ZeroDivisionError" in failed) == ("0\n", True)
    assert job.results(60) == ["main1", "sub1"]
