"""Ranks, their notebook and their controller, each failing in turn."""

import os
import signal

import pytest

from tests.support.notebook import Notebook
from tests.support.site import until_file
from tests.support.waiting import eventually, is_gone

JOIN = """%%distributed
import os, torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.ones(1)
dist.all_reduce(total)
total.item()"""


@pytest.fixture
def own(shared_site, client):
    with Notebook(shared_site) as notebook:
        yield notebook


@pytest.fixture
def apart(site):
    """With a controller that it has started itself, and may lose."""
    with Notebook(site.with_one_gpu()) as notebook:
        yield notebook


def pids_of(notebook):
    notebook.run("%aliquot pull --ranks all \"pids=__import__('os').getpid()\"")
    return notebook.value("pids")


@pytest.mark.full
def test_a_rank_that_raises_or_is_killed_before_an_all_reduce_hangs_nothing(
    shared_site, client, own
):
    own.run("%aliquot start --members 2 --gpu 0.5 --share-devices")
    assert own.run(JOIN).lines[-1] == "[0-1] 2.0"
    before, pids = shared_site.json("show", "ranks"), pids_of(own)
    rival = client.submit(["true"], gpu=1)

    cell = own.fails("%%distributed\nassert rank == 0, 'bad batch'\ndist.all_reduce(total)")
    assert cell.lines[-3:-1] == [
        "RankError: Rank 1 raised AssertionError: bad batch",
        "Rank 0 is waiting in all_reduce, at `dist.all_reduce(total)`.",
    ]
    assert cell.lines[-1].startswith("`%aliquot restart`")
    assert own.fails("%%distributed\n1").text.startswith("UsageError: Rank 0 is waiting in all_")
    own.run("%aliquot pull saved=total.item() --ranks 1")
    assert own.value("saved") == 2

    assert own.run("%aliquot restart").lines == ["Ranks 0-1 have been restarted."]
    assert all(map(is_gone, pids))
    assert own.run(JOIN).lines[-1] == "[0-1] 2.0"

    own.run(
        "%%distributed\nmodel = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))"
    )
    cell = own.fails("%%distributed\nloss = model(total).sum()\nassert rank\nloss.backward()")
    assert "Rank 1 is waiting in backward, at `loss.backward()`." in cell.lines
    assert "`%aliquot pull NAME --ranks 0` can save" in own.fails("%%distributed\n1").text
    own.run("%%distributed --ranks 0\nloss.backward()")
    eventually(lambda: "busy" not in own.run("%aliquot status").text)

    victim = pids_of(own)[1]
    cell = own.send("%%distributed\nprint('go')\nwhile rank: pass\ndist.all_reduce(total)")
    cell.until_shown("[0-1] go")
    os.kill(victim, signal.SIGKILL)
    assert "RankError: Rank 1 was ended by SIGKILL." in cell.finish("error").lines
    assert cell.lines[-1].startswith("`%aliquot restart`")
    own.run("%aliquot restart")
    after = shared_site.json("show", "ranks")
    assert (after["attempt"], after["run"], after["members"]) == (1, 3, before["members"])
    assert rival.state == "queued"


def test_a_member_that_goes_over_its_memory_is_named_and_restarts_on_its_grant(shared_site, own):
    own.run("%aliquot start --members 2 --memory 300MiB")
    cell = own.fails(
        "%%distributed\nimport time\nif rank: hog = b'x' * (600 << 20); time.sleep(99)"
    )
    assert "Rank 1 " in cell.text
    assert eventually(lambda: "over its 300 MiB of memory" in own.run("%aliquot status").text)
    assert own.run("%%distributed --ranks 0\n'alive'").lines == ["[0] 'alive'"]
    own.run("%aliquot restart")
    assert own.run("%%distributed\n'time' in dir()").lines == ["[0-1] False"]
    assert shared_site.json("show", "ranks")["attempt"] == 1


@pytest.mark.parametrize("how", ["crash", "shutdown"])
def test_the_ranks_end_with_the_notebook_s_kernel(client, own, how):
    own.run(f"%aliquot start --gpu 1 --grace {'5s' if how == 'crash' else '1h'}")
    (pid,), session = pids_of(own), client.session("ranks")
    if how == "crash":
        own.send("%%distributed\nprint('busy')\nwhile True: pass").until_shown("busy")
        os.kill(own.manager.provisioner.pid, signal.SIGKILL)
    else:
        own.client.shutdown()
    assert session.wait(60).reason == {"crash": "client-lost", "shutdown": "stopped"}[how]
    assert is_gone(pid)
    assert client.nodes()[0].gpus[0].free == 1


def test_a_controller_that_is_killed_loses_no_output_and_runs_nothing_twice(site, apart):
    apart.run("%aliquot start")
    cell = apart.send("""%%distributed
import pathlib, time
runs = globals().get("runs", 0) + 1
count = 0
while not pathlib.Path("enough").exists():
    print(count := count + 1)
    time.sleep(0.02)""")
    cell.until_shown("[0] 3\n")
    site.kill_controller()
    eventually(site.is_served)  # The notebook starts another.
    (site.work / "enough").touch()
    cell.finish()
    apart.run("%aliquot pull runs count")
    runs, count = apart.value("(runs, count)")
    assert runs == 1
    assert [line for line in cell.lines if "Warning" not in line] == [
        f"[0] {number + 1}" for number in range(count)
    ]


def test_a_start_says_why_it_waits_and_an_interrupt_leaves_the_queue(shared_site, client, own):
    holder = client.submit(until_file(shared_site.work / "never"), gpu=1, name="holder")
    cell = own.send("%aliquot start --gpu 0.5").until_shown("It waits in place 1. Needs 0.5 GPU")
    own.manager.interrupt_kernel()
    assert "is cancelled" in cell.finish("error").text
    assert [each.name for each in client.sessions()] == ["holder"]

    cell = own.send("%aliquot start --gpu 0.5 --auto").until_shown("It waits")
    holder.stop()
    assert "Rank 0 is ready." in cell.finish().lines
    own.run("file = open('unflushed', 'w'); file.write('kept')")
    own.run("%aliquot stop")
    assert (shared_site.work / "unflushed").read_text() == "kept"
    assert "cancelled" in cell.lines[0]
    assert client.sessions() == []

    own.run("%aliquot start")
    cell = own.send("%%distributed\nprint('busy')\nwhile True: pass").until_shown("busy")
    client.session("ranks").stop()
    assert "Rank 0 ended with the session. Stopped by" in cell.finish("error").text
    assert "The ranks have ended" in own.fails("%%distributed\n1").text


def test_ranks_that_cannot_start_say_why_and_hold_nothing(shared_site, client, own):
    shared_site.run("python", "-m", "venv", "--without-pip", "bare")
    assert "has no ipykernel" in own.fails("%aliquot start --environment ./bare").text
    eventually(lambda: not client.sessions())


def test_idle_ranks_are_reclaimed_but_not_during_a_quiet_cell(site):
    pool = (
        '[pools.default]\nidle_timeout = "5s"\nidle_unseen_grace = "1s"\nidle_reclaim = "always"\n'
    )
    with Notebook(site.with_one_gpu(pool)) as notebook:
        notebook.run("%aliquot start")
        session = site.client().session("ranks")
        notebook.run("%%distributed\nimport time\ntime.sleep(9)")
        assert "found-idle" not in [entry.event for entry in session.history()]
        assert session.wait(60).reason == "idle"
