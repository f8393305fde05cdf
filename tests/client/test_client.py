import asyncio
import multiprocessing
import subprocess
import sys
from datetime import timedelta
from fractions import Fraction

import pytest

import aliquot
from tests.support.site import until_file
from tests.support.waiting import eventually, in_state


def test_submit_wait_and_read(client):
    job = client.submit(["sh", "-c", "echo é; exit 3"], gpu=Fraction(1, 3), memory="1GiB")
    assert job.wait(timeout=60) is job
    assert (job.state, job.reason, job.exit_code, job.logs()) == ("failed", "exit-code", 3, "é\n")
    assert job.info.notes == ["gpu: 1/3 was rounded down to 0.333."]
    assert job.info.members[0].gpus[0].share == 0.333
    assert [entry.state for entry in job.history()] == [
        "queued",
        "starting",
        "running",
        "stopping",
        "failed",
    ]
    assert job.id in [session.id for session in client.sessions(all=True)]
    assert client.sessions() == []


def test_a_waiting_session_says_why_and_starts_by_itself(client, tmp_path):
    holder = client.submit(until_file(tmp_path / "done"), gpu=0.75, name="holder")
    assert client.preview(gpu=0.25).starts_now
    preview = client.preview(gpu=0.5)
    waiter = client.submit(["echo", "my turn"], gpu=0.5)
    assert (waiter.state, waiter.reason, waiter.info.position) == ("queued", "insufficient-gpu", 1)
    assert (preview.starts_now, preview.message) == (False, waiter.message)
    with pytest.raises(aliquot.WaitTimeout, match=r"still queued.*`holder`"):
        waiter.wait(timeout=0.1)

    (tmp_path / "done").touch()
    assert "".join(waiter.follow_logs()) == "my turn\n"
    assert (holder.state, waiter.wait().state) == ("succeeded", "succeeded")
    assert client.nodes()[0].gpus[0].free == 1


def test_stop_works_queued_and_running(client, tmp_path):
    running, queued = (client.submit(until_file(tmp_path / "never"), gpu=1) for _ in range(2))
    in_state(running, "running")
    assert (queued.stop().state, queued.info.members) == ("cancelled", [])
    assert (running.stop().state, running.reason) == ("cancelled", "stopped")
    assert running.stop().state == "cancelled"


def test_each_attempt_has_its_own_log(client):
    job = client.submit(
        ["sh", "-c", "echo try $ALIQUOT_ATTEMPT; [ $ALIQUOT_ATTEMPT = 3 ]"], retries=5
    ).wait()
    assert (job.state, job.info.attempt) == ("succeeded", 3)
    assert (job.logs(attempt=1), job.logs()) == ("try 1\n", "try 3\n")
    with pytest.raises(aliquot.NotFound, match="no attempt 4"):
        job.logs(attempt=4)


def test_a_time_limit_ends_it(client):
    job = client.submit(["sleep", "999"], time_limit=timedelta(seconds=1)).wait()
    assert (job.state, job.reason) == ("failed", "time-limit")


def test_an_idempotency_key_makes_one_session(client):
    first, again = (client.submit(["true"], idempotency_key="nightly-1") for _ in range(2))
    assert first.id == again.id
    with pytest.raises(aliquot.Conflict, match=first.id):
        client.submit(["false"], idempotency_key="nightly-1")


def test_a_session_is_found_by_prefix_or_name(client, tmp_path):
    ended = client.submit(["true"], name="a/b ..").wait()
    assert client.session(ended.id[:8]).id == client.session("a/b ..").id == ended.id
    live = client.submit(until_file(tmp_path / "never"), name="a/b ..")
    assert client.session("a/b ..").id == live.id
    client.submit(until_file(tmp_path / "never"), name="a/b ..")
    with pytest.raises(aliquot.InvalidInput, match="several sessions"):
        client.session("a/b ..")
    for absent in ("..", "%", "", "zzz"):
        with pytest.raises(aliquot.NotFound):
            client.session(absent)


def test_an_empty_name_is_said_to_be_that(client):
    for method in (client.apps.close, client.apps.ticket, client.drain, client.remove_node):
        with pytest.raises(aliquot.NotFound, match="cannot be empty"):
            method("")


def test_a_member_inherits_our_folder_and_variables_as_secrets(
    client, shared_site, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MY_TOKEN", "inherited-hunter2")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7")
    script = 'echo "$PWD ${#MY_TOKEN} ${#KEY} $MODE [$CUDA_VISIBLE_DEVICES]"; sleep 999'
    job = client.submit(
        ["sh", "-c", script], env={"MODE": "fast"}, secrets={"KEY": "given-hunter2"}
    )
    assert eventually(job.logs) == f"{tmp_path} 17 13 fast []\n"
    assert (job.info.env, job.info.secrets) == ({"MODE": "fast"}, ["KEY"])
    assert "hunter2" not in job.info.model_dump_json() + str(job.history())

    def files_with_secrets():
        files = (file for file in shared_site.folder.rglob("*") if file.is_file())
        return [
            (file.parent.name, file.stat().st_mode & 0o777)
            for file in files
            if b"hunter2" in file.read_bytes()
        ]

    assert files_with_secrets() == [("secrets", 0o600)]
    job.stop()
    assert files_with_secrets() == []


def test_what_a_member_is_told(client):
    job = client.submit(["env", "-0"], gpu=0.5, cpu=2, env={"MKL_NUM_THREADS": "1"}).wait()
    told = dict(pair.split("=", 1) for pair in job.logs().split("\0") if pair)
    cluster = {"MODE": "single-node", "SIZE": "1", "HOST": "main1", "HOSTS": "main1"}
    cluster |= {"REPLICAS": "main:1", "ROLE": "main", "IDX": "1"}
    for prefix in ("ALIQUOT", "BACKENDAI"):
        assert told[f"{prefix}_SESSION_ID"] == job.id
        assert {name: told[f"{prefix}_CLUSTER_{name}"] for name in cluster} == cluster
    assert told["BACKENDAI_KERNEL_ID"] == told["ALIQUOT_MEMBER_ID"]
    assert told["CUDA_VISIBLE_DEVICES"] == job.info.members[0].gpus[0].uuid
    assert (told["OMP_NUM_THREADS"], told["MKL_NUM_THREADS"]) == ("2", "1")
    assert (told["PET_NNODES"], told["PET_NPROC_PER_NODE"]) == ("1", "1")
    assert "ALIQUOT_HOME" not in told


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"gpu": 2}, "at most 1 GPU"),
        ({"gpus": 1}, "Did you mean 'gpu'"),
        ({"pool": "defualt"}, "Did you mean 'default'"),
        ({"project": "other"}, "no project 'other'"),
        ({"workdir": "absent"}, "is not a folder"),
        ({"environment": "absent"}, "neither a conda environment"),
        ({"env": {"BIG": "x" * 2**21}}, "at most 128 KiB"),
        ({"env": {f"V{n}": "x" * 2**16 for n in range(32)}}, "over 1 MiB"),
    ],
)
def test_a_refused_request_leaves_nothing(client, shared_site, options, complaint):
    before = len(client.sessions(all=True))
    with pytest.raises(aliquot.InvalidInput, match=complaint):
        client.submit(["true"], **options)
    assert len(client.sessions(all=True)) == before
    assert list((shared_site.state() / "secrets").iterdir()) == []


def test_the_async_client_mirrors_it(client, shared_site):
    async def use():
        async with aliquot.AsyncClient(shared_site.server.url, shared_site.server.token) as remote:
            jobs = await asyncio.gather(
                *(remote.submit(["echo", str(n)], gpu=0.5) for n in range(5))
            )
            return [await (await job.wait()).logs() for job in jobs]

    assert asyncio.run(use()) == [f"{n}\n" for n in range(5)]
    for blocking, other in (
        (aliquot.Client, aliquot.AsyncClient),
        (aliquot.Session, aliquot.AsyncSession),
    ):
        assert {n for n in dir(blocking) if n[0] != "_"} == {n for n in dir(other) if n[0] != "_"}


def test_the_blocking_client_works_inside_an_event_loop_and_after_a_fork(client):
    async def in_a_notebook():
        return client.nodes()[0].name

    assert asyncio.run(in_a_notebook()) == "box"
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(len(client.nodes()) + 6)
    )
    child.start()
    child.join()
    assert child.exitcode == 7


@pytest.mark.parametrize(
    ("url", "complaint"),
    [("gpu1:8765", "not an address"), ("http://127.0.0.1/?token=x", "must not hold a key")],
)
def test_a_bad_url_is_refused(url, complaint):
    with pytest.raises(aliquot.InvalidInput, match=complaint):
        aliquot.Client(url)


@pytest.mark.parametrize(
    "code",
    [
        "import aliquot; aliquot.Client, aliquot.AliquotError",
        "from aliquot.cli import main; main.application()(['--help'], standalone_mode=False)",
    ],
)
def test_the_client_and_the_help_load_no_jupyter_or_server_code(code):
    listing = f"{code}; import sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", listing], text=True).split()
    heavy = ("jupyter", "tornado", "sqlalchemy", "aliquot.server", "aliquot.control")
    assert [name for name in loaded if name.startswith(heavy)] == []
