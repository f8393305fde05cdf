"""Functions as sessions, and any session's result."""

import atexit
import os
import signal
import sys
import threading
import time

import pytest

import aliquot
from tests.support.site import until_file
from tests.support.waiting import eventually


@pytest.fixture(autouse=True)
def _in_a_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def test_each_rank_gives_its_value(client):
    offset = 10

    def work(a, *, b):
        return a + b + offset, os.environ["RANK"], os.environ["WORLD_SIZE"]

    job = client.call(work, 1, kwargs={"b": 2}, members=2, ranks_per_member=2, gpu=0)
    assert job.results(60) == [(13, str(rank), "4") for rank in range(4)]
    assert (job.name, client.session(job.id).result()) == ("work", (13, "0", "4"))


def test_a_function_of_a_local_module_and_a_large_argument(client, tmp_path, monkeypatch):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/mirror.py").write_text("async def flip(data):\n    return data[::-1]\n")
    monkeypatch.syspath_prepend(tmp_path / "lib")
    data = os.urandom(10 << 20)
    assert client.call(__import__("mirror").flip, data).result(60) == data[::-1]


def test_the_first_exception_is_raised_with_its_traceback_and_stops_the_rest(client, tmp_path):
    def work():
        if (rank := os.environ["RANK"]) == "0":
            atexit.register((tmp_path / "recorded").touch)
            return "done"
        while rank == "2" or not (tmp_path / "recorded").exists():
            time.sleep(0.1)
        raise KeyError("missing")

    job = client.call(work, members=3)
    with pytest.raises(KeyError, match="missing") as raised:
        job.result(60)
    assert "Rank 1 raised:\nTraceback" in raised.value.__notes__[0]
    assert 'raise KeyError("missing")' in raised.value.__notes__[0]
    done, failed, stopped = job.results(return_exceptions=True)
    assert (done, type(failed), type(stopped)) == ("done", KeyError, aliquot.SessionFailed)
    assert (job.state, job.exit_code) == ("failed", 1)


def _awkward():
    class Awkward(Exception):
        def __init__(self, one, other):
            super().__init__(f"{one} and {other}")

    def work():
        raise Awkward("this", "that")

    return work


@pytest.mark.parametrize(
    ("function", "options", "complaint"),
    [
        (_awkward(), {}, "Awkward: this and that"),
        (lambda: sys.exit(3), {}, "SystemExit: 3"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), {}, "Rank 0 was ended by SIGKILL"),
        (lambda: threading.Lock(), {}, "finished, but its value cannot be kept"),
        (lambda: time.sleep(1000), {"time_limit": "1s"}, "reached its time limit"),
    ],
)
def test_an_end_without_a_value_says_what_it_was(client, function, options, complaint):
    with pytest.raises(aliquot.SessionFailed, match=complaint):
        client.call(function, **options).result(60)


def test_what_cannot_be_sent_is_refused_by_name(client):
    with pytest.raises(aliquot.InvalidInput, match="Argument 2 cannot be sent"):
        client.call(print, 1, threading.Lock())
    with pytest.raises(aliquot.InvalidInput, match="If it is the function's, write kwargs"):
        client.call(print, lr=1)
    with pytest.raises(aliquot.InvalidInput, match="is not a function"):
        client.call("train.py")


def test_a_command_s_json_is_its_result_also_if_it_ends_without_a_controller(site):
    client, flag = site.start_controller(), site.work / "flag"
    job = client.submit(until_file(flag, """echo '{"loss": 0.5}' >"$ALIQUOT_RESULT"; rm "$1" """))
    with pytest.raises(aliquot.WaitTimeout):
        job.result(0.1)
    assert "Its result comes when it ends" in site.cli("result", job.id, code=1).stderr
    site.kill_controller()
    flag.touch()
    eventually(lambda: not flag.exists())
    site.cli("wait", job.id)
    assert job.result() == {"loss": 0.5}
    assert site.cli("result", job.id).stdout == '{"loss": 0.5}\n'
    assert client.submit(["true"]).result(60) is None


def test_an_administrator_does_not_unpickle_someone_else_s_result(site):
    server = site.with_one_gpu("[team]\ntrust_everyone = true").serve()
    job = server.client(site.add_user("ada")).call(lambda: 1)
    assert job.result(60) == 1
    with pytest.raises(aliquot.Forbidden, match="would run their code"):
        server.client().session(job.id).result()


@pytest.mark.anyio
async def test_the_asynchronous_client_calls_too(shared_site):
    async with aliquot.AsyncClient(shared_site.server.url, shared_site.server.token) as client:
        assert await (await client.call(pow, 2, 5)).result(60) == 32
