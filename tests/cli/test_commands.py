import json
import os
import signal

import pytest

from aliquot.cli.options import options_of
from tests.support.site import pid_of, until_file
from tests.support.waiting import eventually, in_state, is_gone

pytestmark = pytest.mark.usefixtures("client")


@pytest.fixture
def cli(shared_site):
    return shared_site.cli


def test_run_streams_each_output_untouched_and_exits_with_the_code(cli):
    script = "printf '\\377out'; echo err >&2; exit 3"
    result = cli("run", "--gpu", "1/4", "--", "sh", "-c", script, code=3, text=False)
    assert (result.stdout, result.stderr) == (b"\xffout", b"err\n")


def test_the_commands_own_options_need_no_dashes_before_them(cli):
    assert cli("run", "--gpu", "0", "echo", "--gpu", "-h").stdout == "--gpu -h\n"


def test_a_missing_program_fails_with_its_own_text_and_frees_its_grant(cli, client):
    result = cli("run", "--gpu", "1", "--retries", "3", "pyhton", code=127)
    assert result.stderr == "aliquot: Cannot run 'pyhton': No such file or directory.\n"
    assert client.nodes()[0].gpus[0].free == 1


def test_run_says_why_it_waits_then_follows_every_attempt(shared_site, client, tmp_path):
    client.submit(until_file(tmp_path / "done"), gpu=1, name="hog")
    script = "echo $ALIQUOT_ATTEMPT; [ $ALIQUOT_ATTEMPT = 2 ]"
    run = shared_site.spawn("aliquot", "run", "--gpu", "0.5", "--retries", "1", "sh", "-c", script)
    assert (
        "waits in place 1. Needs 0.5 GPU, and none is free. Wait for `hog`" in run.stderr.readline()
    )
    (tmp_path / "done").touch()
    assert (run.stdout.read(), run.wait()) == ("1\n2\n", 0)
    assert "Attempt 1 failed; trying again. The command exited with code 1." in run.stderr.read()


def test_ctrl_c_stops_the_session_and_a_hang_up_does_not(shared_site, client, tmp_path):
    def start(name):
        arguments = ("run", "--name", name, *until_file(tmp_path / "never"))
        run = shared_site.spawn("aliquot", *arguments)
        return run, int(run.stdout.readline().split()[1])

    (interrupted, first), (hung_up, second) = start("interrupted"), start("hung-up")
    hung_up.send_signal(signal.SIGHUP)
    interrupted.send_signal(signal.SIGINT)
    assert (interrupted.wait(), hung_up.wait()) == (130, -signal.SIGHUP)
    assert (client.session("interrupted").state, is_gone(first)) == ("cancelled", True)
    assert (client.session("hung-up").state, is_gone(second)) == ("running", False)


def test_a_detached_session_from_ps_to_wait(cli, shared_site, tmp_path):
    options = (
        "--name",
        "train",
        "--gpu",
        "25%",
        "--cpu",
        "2",
        "--memory",
        "4G",
        "--label",
        "run=7",
    )
    job = cli("run", "--detach", *options, *until_file(tmp_path / "done", "exit 5")).stdout.strip()
    eventually(lambda: cli("logs", job[:6]).stdout)

    (session,) = shared_site.json("ps")
    assert session == shared_site.json("show", "train")
    expected = {
        "id": job,
        "kind": "batch",
        "project": "default",
        "pool": "default",
        "state": "running",
    }
    expected |= {
        "reason": None,
        "message": None,
        "exit_code": None,
        "attempt": 1,
        "labels": {"run": "7"},
    }
    assert session.items() >= expected.items()
    (member,) = session["members"]
    assert (
        member.items()
        >= {
            "host": "main1",
            "node": "box",
            "cpus": [0, 1],
            "numa_nodes": [0],
            "memory": 2**32,
        }.items()
    )
    assert (
        member["gpus"][0].items()
        >= {"index": 0, "share": 0.25, "memory": 10 * 2**30, "numa_node": 0}.items()
    )

    assert "box GPU 0 (simulated)" in cli("ps").stdout
    assert "cpu: not enforced; the hardware is simulated" in cli("show", job).stdout
    assert "train (0.25)" in cli("nodes").stdout
    cli("wait", "--timeout", "1s", job, code=124)
    (tmp_path / "done").touch()
    assert "exited with code 5" in cli("wait", job, code=5).stderr
    assert shared_site.json("ps") == []
    assert shared_site.json("ps", "--all")[-1]["members"] == session["members"]


def test_why_and_stop(cli, shared_site, client, tmp_path):
    first, second = (
        client.submit(until_file(tmp_path / "never"), gpu=1, name=n) for n in ("one", "two")
    )
    assert cli("why", "two").stdout.startswith(
        "two: queued, in place 1 (insufficient-gpu). Needs 1 GPU"
    )
    assert [entry["event"] for entry in shared_site.json("why", "two")["history"]] == [
        "submitted",
        "waiting",
    ]
    pid = pid_of(first)
    cli("stop", "one", "two")
    assert (first.state, second.state, second.info.members) == ("cancelled", "cancelled", [])
    assert is_gone(pid)
    cli("wait", "two", code=1)


def test_logs_follow_until_the_end(shared_site, client, tmp_path):
    job = client.submit(until_file(tmp_path / "done", "echo bye"))
    logs = shared_site.spawn("aliquot", "logs", "-f", job.id)
    assert logs.stdout.readline().startswith("pid")
    (tmp_path / "done").touch()
    assert (logs.stdout.read(), logs.wait()) == ("bye\n", 0)


def test_exec_with_pipes_and_with_a_terminal(cli, shared_site, client, tmp_path):
    job = client.submit(until_file(tmp_path / "never"))
    in_state(job, "running")
    big = "x" * 3_000_000
    result = cli(
        "exec", job.id, "--", "sh", "-c", "cat; echo $ALIQUOT_SESSION_ID; exit 4", input=big, code=4
    )
    assert result.stdout == f"{big}{job.id}\n"
    assert "Cannot run 'absent'" in cli("exec", job.id, "absent", code=127).stderr

    ours, theirs = os.openpty()
    script = "test -t 0 && read word && echo got-$word"
    shell = shared_site.spawn(
        "aliquot", "exec", job.id, "--", "sh", "-c", script, stdin=theirs, stdout=theirs
    )
    os.write(ours, b"typed\n")
    assert shell.wait() == 0
    assert b"got-typed" in os.read(ours, 1000)
    os.close(ours)
    os.close(theirs)

    job.stop()
    assert "is cancelled, not running" in cli("exec", job.id, "true", code=1).stderr


def test_a_killed_exec_hangs_up_on_a_command_that_reads_nothing(shared_site, client, tmp_path):
    job = client.submit(until_file(tmp_path / "never"))
    in_state(job, "running")
    command = ("sh", "-c", "sleep 1; echo $$; exec sleep 999")  # By then every buffer is full.
    with open("/dev/zero") as endless:
        attached = shared_site.spawn("aliquot", "exec", job.id, "--", *command, stdin=endless)
    pid = int(attached.stdout.readline())
    attached.kill()
    eventually(lambda: is_gone(pid))


def test_a_command_cannot_steer_the_terminal_that_shows_it(cli, client):
    job = client.submit(["true", "\x1b]0;title\x07"], env={"A": "\x1b[2J"})
    assert "\x1b" not in cli("show", job.id).stdout + cli("show", job.id, "--json").stdout


def test_any_name_can_be_listed_in_any_locale(cli, client):
    client.submit(["true"], name="Zoë 👩\u200d🔬").wait()
    assert "Zoë 👩\u200d🔬" in cli("ps", "--all", env={"PYTHONIOENCODING": "utf-8"}).stdout
    assert "Zo\\xeb" in cli("ps", "--all", env={"PYTHONIOENCODING": "ascii"}).stdout


def test_a_closed_pipe_ends_the_command_and_not_the_session(shared_site, client):
    run = shared_site.spawn(
        "aliquot", "run", "--name", "chatty", "sh", "-c", "while sleep 0.01; do echo y; done"
    )
    run.stdout.readline()
    run.stdout.close()
    assert run.stderr.read().endswith("` ends it.\n")
    assert client.session("chatty").state == "running"


def test_a_secret_comes_from_the_environment(cli):
    script = 'echo "${#TOKEN}"'
    result = cli(
        "run", "--name", "keyed", "--secret", "TOKEN", "sh", "-c", script, env={"TOKEN": "hunter2"}
    )
    shown = cli("show", "keyed", "--json").stdout
    assert (result.stdout, json.loads(shown)["secrets"]) == ("7\n", ["TOKEN"])
    assert "hunter2" not in shown


def test_a_file_gives_the_options_and_flags_win(shared_site, tmp_path):
    text = (
        "name: filed\ngpu-memory: 20GiB\ncpu: 1\nenv:\n  V: 1.10\n  B: no\ncommand: [sleep, 0.10]\n"
    )
    (tmp_path / "s.yaml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    session = shared_site.json("run", "--detach", "--file", tmp_path / "s.yaml", "--gpu", "0.1")
    assert (session["name"], session["command"]) == ("filed", ["sleep", "0.10"])
    assert session["env"] == {"V": "1.10", "B": "no"}
    assert session["requested"]["summary"] == "0.1 GPU, 1 CPU"


def test_flags_add_to_a_files_lists_and_one_that_is_left_out_undoes_nothing(tmp_path):
    text = "nodes: 2\npreemptible: true\nafter: [a]\nmounts: [data]\nlabels: {a: x, b: x}"
    (tmp_path / "s.yaml").write_text(text)
    flags = {"members": 3, "nodes": None, "preemptible": False, "after": (), "priority": 0}
    flags |= {"mount": ("out",), "label": ("b=y",), "resend": False, "detach": True}
    assert options_of(flags, tmp_path / "s.yaml", "detach") == {
        "members": 3,
        "preemptible": "true",
        "after": ["a"],
        "priority": 0,
        "mounts": ["data", "out"],
        "labels": {"a": "x", "b": "y"},
        "resend": False,
    }


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("gpu: 1\ngpu: 2", "line 2: 'gpu' is given twice"),
        ("env:\n\tA: b", "Indent with spaces"),
        ("- gpu", "one set of options"),
        ("comand: [true]", "Did you mean 'command'"),
        ("command: python train.py", "must be a list"),
    ],
)
def test_a_bad_file_is_refused(cli, tmp_path, text, complaint):
    (tmp_path / "s.yaml").write_text(text)
    assert complaint in cli("run", "--file", tmp_path / "s.yaml", code=2).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run --gpu -1 true", "gpu: '-1' is negative. Use an amount such as 0.25"),
        ("run --gpu nan true", "gpu: 'nan' is not a number. Use an amount such as 0.25"),
        ("run --gpu lots true", "gpu: 'lots' is not a number. Use an amount such as 0.25"),
        ("run --gpu 0.0001 true", "gpu: '0.0001' is finer than a thousandth. Use 0.001."),
        ("run --gpu 9 true", "No node has 9 GPU. Ask for at most 1 GPU, which box has."),
        ("run --gpu 1 --gpu-model A1000 true", "No node has a GPU of the model 'A1000'. "),
        ("run --memory 1T true", "No node has 1 TiB of memory. Ask for at most 16 GiB of memory"),
        ("run --secret UNSET true", "--secret 'UNSET': no such variable is set."),
        ("run --gpu 1", "There is no command."),
        ("run --file absent.yaml", "Cannot read absent.yaml"),
        ("show nobody", "No session has the id or name 'nobody'."),
        ("probe --sysroot absent", "absent has no CPUs."),
    ],
)
def test_bad_input_exits_2_with_one_message(cli, client, arguments, message):
    before = len(client.sessions(all=True))
    result = cli(*arguments.split(), code=2)
    assert result.stderr.startswith(f"aliquot: {message}")
    assert (result.stderr.count("\n"), result.stdout) == (1, "")
    assert len(client.sessions(all=True)) == before
