"""Help, completion, mistakes, `%%submit`, and the views where there is no front end."""

import pytest

from aliquot.notebook.views.saving import LIVE
from aliquot.programs.widgets import VIEW
from tests.support.notebook import Notebook, notebook_of


@pytest.mark.parametrize(
    ("code", "complaint"),
    [
        ("%aliquot strat", "has no command 'strat'. Did you mean 'start'?"),
        ("%aliquot --gpu 1", "give a command first"),
        ("%aliquot start --gpus 2", "has no option '--gpus'. Did you mean '--gpu'?"),
        ("%aliquot start --gpu", "--gpu: expected one argument"),
        ("%aliquot start --nodes two", "invalid int value: 'two'"),
        ("%aliquot start --gpu lots", "gpu: "),
        ("%aliquot start --gpu 99", "No node has 99 GPU"),
        ("%aliquot start --name 'open", "a quote is not closed"),
        ("%aliquot start --ranks-per-member 0", "ranks_per_member: 0 is not from 1"),
        ("%aliquot status absent", "No session has the id or name 'absent'"),
        ("%aliquot auto", "There are no ranks"),
        ("%aliquot push", "required: NAME"),
        (
            "speed = 1\n%aliquot push sped",
            "There is no variable 'sped' here. Did you mean 'speed'?",
        ),
        ("%%distributed\n1", "There are no ranks"),
        ("%%submit\nprint(", "syntax error"),
        ("%%submit --as 1st\n1", "'1st' is not a variable's name"),
    ],
)
def test_a_mistake_is_one_line_and_submits_nothing(two_boxes, notebook, code, complaint):
    before = len(two_boxes.client().sessions(all=True))
    (line,) = notebook.fails(code).lines
    assert line.startswith("UsageError: ")
    assert complaint in line
    assert len(two_boxes.client().sessions(all=True)) == before


def test_help_lists_commands_and_options(notebook):
    assert "  restart  Start all ranks afresh" in notebook.run("%aliquot").text
    assert "--gpu AMOUNT" in notebook.run("%aliquot start --help").text
    for question, answer in (
        ("%aliquot?", "pull "),
        ("%%distributed?", "--ranks"),
        ("%%submit?", "--as"),
    ):
        assert answer in notebook.run(question).reply["payload"][0]["data"]["text/plain"]


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("%aliquot st", {"start", "status", "stop"}),
        ("%aliquot start --gpu-m", {"--gpu-memory", "--gpu-model"}),
        ("%aliquot push learn", {"learning_rate"}),
        ("%aliquot auto of", {"off"}),
        ("%%distributed --r", {"--ranks"}),
        ("%%submit --gpu 1 --ret", {"--retries"}),
    ],
)
def test_completion(notebook, typed, offered):
    notebook.run("learning_rate = 1")
    assert (
        set(notebook.client.complete(typed, reply=True, timeout=60)["content"]["matches"])
        == offered
    )


def test_a_submitted_cell_has_its_variables_and_outlives_the_notebook(two_boxes):
    source = (
        "while not os.path.exists('proceed'): time.sleep(0.02)\n!echo shell\n(rate, size, rank)"
    )
    with Notebook(two_boxes) as notebook:
        notebook.run("import os, time\nrate, data, other = 0.1, [1, 2], 3")
        refusal = notebook.fails(f"%%submit rate\nprint(other, data, rate)\n{source}")
        assert "add `data other` to the %%submit line" in refusal.text
        cell = notebook.run(f"%%submit --gpu 2 --name sweep --as job rate size=len(data)\n{source}")
        assert cell.text.startswith("sweep (")
        session = two_boxes.client().session(notebook.value("job.id"))
    (two_boxes.work / "proceed").touch()
    assert session.results(60) == [(0.1, 2, 0), (0.1, 2, 1)]
    assert session.logs().split() == ["shell", "shell"]


@pytest.mark.parametrize(
    "cell",
    ["lr = lr + 1", "lr *= 2", "def f(lr): pass\nf(lr)", "%time y = lr", "def f(): return lr"],
)
def test_a_cell_that_would_miss_a_variable_is_refused(notebook, cell):
    assert (
        "add `lr` to"
        in notebook.fails(f"lr = 1\nget_ipython().run_cell_magic('submit', '', {cell!r})").text
    )


def test_a_submitted_cell_can_do_what_cells_usually_do(notebook):
    notebook.run("import multiprocessing, xml.dom.minidom\nn = 5\ndef square(x): return x * x")
    notebook.run("""%%submit --as job square label='n'
%matplotlib inline
display(xml.dom.minidom.Node)
with multiprocessing.Pool(1) as pool:
    squares = pool.map(square, [n for n in range(3)])
label, squares""")
    assert notebook.value("job.result(60)") == ("n", [0, 1, 4])


def test_a_card_reads_as_text_and_ends_without_its_widget(two_boxes, notebook):
    wait = "while not __import__('os').path.exists('finish'): __import__('time').sleep(0.02)"
    cell = notebook.run(f"%%submit --gpu 0.25 --name '<b>$x$'\nprint('working')\n{wait}\n1 / 0")
    (card,) = cell.until_shown("running").outputs
    assert (VIEW in card["data"], card["metadata"]) == (True, {LIVE: True})
    assert "<b>&lt;b&gt;<span>$</span>x" in card["data"]["text/html"]
    (two_boxes.work / "finish").touch()
    cell.until_shown("failed after")
    assert card["data"].keys() == {"text/plain", "text/html"}
    assert cell.lines[-1] == "ZeroDivisionError: division by zero"
    assert "main1   a GPU 0 (simulated)" in cell.lines


def test_all_of_it_works_in_a_terminal(two_boxes):
    steps = "start --gpu 0.5", "gpus", "form", "pull world_size"
    code = "%load_ext aliquot\n" + "\n".join(f"%aliquot {step}" for step in steps)
    code += "\nget_ipython().run_cell_magic('distributed', '', 'print(6 * 7)')\n%aliquot status"
    said = two_boxes.run("ipython", "--colors=nocolor", "-c", code).stdout
    for text in (
        "Rank 0 is ready.",
        "7.5 of 8 GPUs free",
        "use: %aliquot start --gpu 1",
        "[0] 42",
        "[0] idle",
    ):
        assert text in said
    assert two_boxes.client().session("ranks").wait(60).reason == "stopped"


def test_ranks_start_from_a_kernel_that_is_itself_a_session(two_boxes):
    (two_boxes.work / "nested.ipynb").write_text(
        notebook_of(
            "%load_ext aliquot\n%aliquot start --gpu 1",
            "%%distributed\n!echo $CUDA_VISIBLE_DEVICES",
        )
    )
    two_boxes.run("jupyter", "execute", "--kernel_name=aliquot-cpu", "--inplace", "nested.ipynb")
    ranks = two_boxes.client().session("ranks").wait(60)
    assert (
        f"[0] {ranks.info.members[0].gpus[0].uuid}" in (two_boxes.work / "nested.ipynb").read_text()
    )
