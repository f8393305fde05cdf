"""Cells on four ranks: two GPUs on each of two nodes."""

import pytest

from tests.support.waiting import eventually


@pytest.fixture(scope="module", autouse=True)
def started(notebook):
    cell = notebook.run("%aliquot start --nodes 2 --gpu 2 --cpu 4 --name four")
    notebook.run("%%distributed\nimport os, time\nfrom pathlib import Path")
    # A kernel's first traceback loads libraries, for longer than a failed cell waits.
    notebook.run("%%distributed\ntry: 1 / 0\nexcept Exception: get_ipython().showtraceback()")
    return cell


def test_each_gpu_has_a_fresh_kernel_with_what_torch_needs(two_boxes, notebook, started):
    assert started.lines[-1] == "Ranks 0-3 are ready."
    notebook.run("%aliquot pull --ranks all env=dict(os.environ) pid=os.getpid()")
    variables = notebook.value("env")
    names = "RANK", "LOCAL_RANK", "NODE_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "OMP_NUM_THREADS"
    assert ["".join(each[name] for name in names) for each in variables] == [
        *("000422", "110422", "201422", "311422")
    ]
    assert len({(each["MASTER_ADDR"], each["MASTER_PORT"]) for each in variables}) == 1
    assert len({*notebook.value("pid"), notebook.manager.provisioner.pid}) == 5
    kind = notebook.run("%%distributed\ntype(get_ipython().kernel).__name__")
    assert kind.lines == ["[0-3] 'IPythonKernel'"]
    assert two_boxes.json("show", "four")["kind"] == "interactive"


def test_output_is_labelled_and_folded_however_late_a_rank_is(notebook):
    code = (
        "time.sleep(rank == 2)\nprint('begin')\nprint('half', rank // 2)\nprint('end')\nrank == 3"
    )
    lines = notebook.run(f"%%distributed\n{code}").lines
    assert [lines[0], *sorted(lines[1:3]), lines[3], *sorted(lines[4:])] == [
        *("[0-3] begin", "[0-1] half 0", "[2-3] half 1", "[0-3] end", "[0-2] False", "[3] True")
    ]


def test_some_ranks_run_a_cell_and_all_keep_their_variables(notebook):
    notebook.run("%%distributed\nkept = 'old'")
    notebook.run("%%distributed --ranks 0,2-3\nkept = 'new'")
    assert sorted(notebook.run("%%distributed\nprint(kept)").lines) == ["[0,2-3] new", "[1] old"]


def test_output_and_progress_show_while_the_cell_runs(two_boxes, notebook):
    cell = notebook.send("""%%distributed --ranks 0-1
import tqdm, tqdm.notebook
print("begun")
with (tqdm.notebook.tqdm if rank else tqdm.tqdm)(total=2, mininterval=0) as bar:
    bar.update()
    while not Path("go").exists():
        time.sleep(0.02)
    bar.update()""")
    cell.until(lambda: "[0-1] begun" in cell.text and cell.text.count(" 1/2 ") == 2)
    (two_boxes.work / "go").touch()
    bars = sorted(line for line in cell.finish().lines if "begun" not in line)
    assert [(bar[:8], " 2/2 " in bar) for bar in bars] == [("[0] 100%", True), ("[1] 100%", True)]


def test_plots_are_shown_and_a_rank_clears_only_its_own_output(notebook):
    cell = notebook.run("""%%distributed --ranks 0-1
if rank:
    print("kept")
else:
    import matplotlib.pyplot as plt
    from IPython.display import clear_output
    for step in range(3):
        clear_output(wait=True)
        print("step", step)
        plt.plot([0, step])
        plt.show()""")
    assert sorted(line for line in cell.lines if "Figure" not in line) == [
        *("[0]", "[0] step 2", "[1] kept")
    ]
    assert sum("image/png" in each.get("data", ()) for each in cell.outputs) == 1


def test_an_error_shows_that_rank_s_traceback_and_fails_the_cell(notebook):
    cell = notebook.fails("%%distributed\ndef invert(x):\n    return 1 / x\n\ninvert(rank - 2)")
    assert "Rank 2:" in cell.lines
    assert "----> 2     return 1 / x" in cell.lines
    assert cell.lines[-1] == "RankError: Rank 2 raised ZeroDivisionError: division by zero"
    assert "aliquot/notebook" not in cell.text
    everywhere = notebook.fails("%%distributed\nunknown")
    assert everywhere.text.count("Traceback") == 1
    assert "Ranks 0-3 raised NameError" in everywhere.text


def test_ranks_that_are_still_at_work_after_a_failure_are_left_to_finish(two_boxes, notebook):
    code = "assert rank\nwhile not Path('saved').exists(): time.sleep(0.02)\nprint('late')"
    assert (
        "Ranks 1-3 are still running, at `while not"
        in notebook.fails(f"%%distributed\n{code}").text
    )
    following = notebook.send("%%distributed\nprint('next')").until_shown("waits for an earlier")
    (two_boxes.work / "saved").touch()
    assert following.finish().lines[1:] == ["[1-3] late", "This cell:", "[0-3] next"]


def test_an_error_that_comes_after_the_cell_has_failed_is_told_by_the_next(two_boxes, notebook):
    code = "assert rank\nwhile not Path('full').exists(): time.sleep(0.02)\nraise OSError('disk')"
    notebook.fails(f"%%distributed --ranks 0-1\n{code}")
    (two_boxes.work / "full").touch()
    eventually(lambda: "busy" not in notebook.run("%aliquot status").text)
    assert "Rank 1 raised OSError: disk" in notebook.run("%%distributed\n1;").lines
    assert notebook.run("%%distributed\n1;").lines == []


def test_a_rank_that_keeps_printing_hides_no_other(two_boxes, notebook):
    code = "while not Path('heard').exists(): print(time.time()); time.sleep(0.02)"
    cell = notebook.send(
        f"%%distributed --ranks 0-1\nif rank: time.sleep(0.3); print('NaN')\nelse:\n {code}"
    )
    cell.until_shown("[1] NaN")
    (two_boxes.work / "heard").touch()
    cell.finish()


def test_an_interrupt_reaches_every_rank(notebook):
    cell = notebook.send("%%distributed\nbefore = rank\nprint('asleep')\ntime.sleep(1000)")
    cell.until_shown("[0-3] asleep")
    notebook.manager.interrupt_kernel()
    assert cell.finish("error").lines[-1].endswith("Ranks 0-3 raised KeyboardInterrupt")
    assert notebook.run("%%distributed\nbefore == rank").lines == ["[0-3] True"]


def test_a_flood_is_cut_short_in_the_notebook_and_whole_in_the_log(two_boxes, notebook):
    cell = notebook.run("""%%distributed --ranks 1-2
for block in range(300):
    print("\\n".join(f"line {1000 * block + n} of {rank}" for n in range(1000)), flush=True)""")
    assert len(cell.text) < 500_000
    assert cell.message_count < 1000
    for rank in (1, 2):
        own = [line for line in cell.lines if line.startswith((f"[{rank}] ", "[1-2] "))]
        left_out = [int(line.split()[2].replace(",", "")) for line in own if "left out" in line]
        assert (own[0], own[-1]) == (
            f"[{rank}] line 0 of {rank}",
            f"[{rank}] line 299999 of {rank}",
        )
        assert len(own) - len(left_out) + sum(left_out) == 300_000
    assert two_boxes.client().session("four").logs(member="sub1").count(" of 2\n") == 300_000


def test_an_endless_flood_can_be_interrupted(notebook):
    cell = notebook.send("%%distributed --ranks 3\nwhile True: print('x' * 1000, flush=True)")
    cell.until(lambda: len(cell.lines) > 100)
    notebook.manager.interrupt_kernel()
    assert "Rank 3 " in cell.finish("error").text
    assert notebook.run("%%distributed\nprint('calm')").lines[-1] == "[0-3] calm"


def test_variables_functions_and_large_values_go_both_ways(notebook):
    notebook.run("import os\nblob, factor = os.urandom(20 << 20), 3\nscale = lambda x: x * factor")
    notebook.run("%aliquot push scale twice=(factor * {'n': 2}['n'])\n%aliquot push blob --ranks 3")
    notebook.run("%%distributed\nmine = scale(rank) + twice")
    notebook.run("%aliquot pull first=mine\n%aliquot pull mine --ranks 1-3")
    notebook.run("%aliquot pull back=blob --ranks 3")
    assert notebook.value("(first, mine, back == blob)") == (6, [9, 12, 15], True)


@pytest.mark.parametrize(
    ("code", "complaint"),
    [
        ("%aliquot pull absent", "Rank 0 raised NameError: name 'absent' is not defined"),
        ("%aliquot pull g=(n*2for(n)in[1])", "cannot pickle 'generator'"),
        ("import threading\nlock = threading.Lock()\n%aliquot push lock", "lock cannot be sent"),
        ("%%distributed --ranks 4\n1", "there is no rank 4, only 0-3"),
        ("%%distributed --ranks first\n1", "'first' is not a rank"),
        ("%aliquot start", "already has ranks"),
    ],
)
def test_a_mistake_is_one_line(notebook, code, complaint):
    line = notebook.fails(code).lines[-1]
    assert line.startswith("UsageError: ")
    assert complaint in line


def test_sync_gives_existing_objects_the_new_code(two_boxes, notebook):
    source = two_boxes.work / "layers.py"
    source.write_text("class Layer:\n    def size(self): return 1\n")
    notebook.run("%%distributed\nfrom layers import Layer\nlayer = Layer()")
    source.write_text("class Layer:\n    def size(self): return 2\n")
    assert notebook.run("%aliquot sync").lines == ["Reloaded layers."]
    assert notebook.run("%%distributed\nlayer.size()").lines == ["[0-3] 2"]
    source.write_text("class Layer:\n    def size(self): return 3\n")
    notebook.run("%aliquot sync")
    assert notebook.run("%%distributed\nlayer.size()").lines == ["[0-3] 3"]
    assert notebook.run("%aliquot sync").lines == ["No module needs reloading."]


def test_a_mode_sends_every_cell_to_the_ranks(notebook):
    notebook.run("side = 'here'\n%aliquot auto on")
    try:
        assert notebook.run("side = 'there'\nworld_size").lines == ["[0-3] 4"]
        assert notebook.run("%%capture\nprint('hidden')").lines == []
        assert notebook.run("%%local\n%%time\nprint(side)").lines[0] == "here"
        assert "ZeroDivisionError" in notebook.fails("%%local\n1 / 0").text
        inspected = notebook.client.execute("seen = side", silent=True, reply=True)
        assert inspected["content"]["status"] == "ok"
        notebook.run("%aliquot pull far=side")
    finally:
        notebook.run("%aliquot auto off")
    assert notebook.value("(side, seen, far)") == ("here", "here", "there")


def test_loading_the_magics_again_keeps_the_ranks(notebook):
    notebook.run("%reload_ext aliquot")
    assert notebook.run("%%distributed\nworld_size").lines == ["[0-3] 4"]
