"""Sessions on two real Docker engines, through the command line."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest

from tests.support.waiting import eventually, in_state
from tests.testbeds.docker import IMAGE, SMALL_IMAGE

pytestmark = pytest.mark.full

EXAMPLES = Path(__file__).parents[2] / "examples"
IDLE = "echo ready; while :; do sleep 0.1; done"
SERVE = "python3 -m http.server 8000 2>/dev/null & "
FETCH = "import sys, socket; socket.create_connection((sys.argv[1], 8000), 2)"


def run(site, *options, script, image=IMAGE, **more):
    return site.cli("run", "--image", image, *options, "sh", "-c", script, **more)


def detach(site, *options, script=IDLE):
    session = site.client().session(run(site, "-d", *options, script=script).stdout.strip())
    eventually(lambda: session.logs().count("ready") == session.info.requested.members)
    return session


def test_pytorch_trains_across_both_hosts_with_a_bare_torchrun(two_nodes):
    (two_nodes.work / "train.py").write_bytes((EXAMPLES / "distributed/train.py").read_bytes())
    path = f"PATH={Path(sys.executable).parent}:/usr/bin:/bin"
    options = "--nodes", 2, "--image", IMAGE, "--env", path, "--name", "ddp"
    output = two_nodes.cli("run", *options, "--", "torchrun", "train.py").stdout
    reports = sorted(line.split(" ", 1) for line in output.splitlines() if "weights" in line)
    first, second = (json.loads(report) for _, report in reports)
    assert [label for label, _ in reports] == ["[main1]", "[sub1]"]
    assert (first["rank"], second["rank"], first["world_size"]) == (0, 1, 2)
    assert first["weights"] == second["weights"] == pytest.approx([2, -3], abs=0.01)
    assert {member["node"] for member in two_nodes.json("show", "ddp")["members"]} == {"h1", "h2"}
    assert (two_nodes.work / "model.pt").stat().st_size


@pytest.mark.parametrize("where", [["--nodes", 2], ["--members", 2, "--selector", "node=h1"]])
def test_members_reach_each_other_and_no_other_session(two_nodes, where):
    script = f"{SERVE} {IDLE}"
    ours, theirs = (detach(two_nodes, *where, script=script) for _ in range(2))
    alone, other = (detach(two_nodes, "--selector", "node=h1", script=script) for _ in range(2))

    def address(session, host):
        look_up = f"import socket; print(socket.gethostbyname({host!r}))"
        return two_nodes.cli("exec", session.id, "--", "python3", "-c", look_up).stdout.strip()

    def reaches(session, target):
        command = "aliquot", "exec", session.id, "--", "python3", "-c", FETCH, target
        return two_nodes.spawn(*command).wait() == 0

    for session, host in ((ours, "sub1"), (theirs, "sub1"), (other, address(other, "main1"))):
        eventually(lambda session=session, host=host: reaches(session, host))
    assert not reaches(ours, address(theirs, "sub1"))
    assert not reaches(alone, address(theirs, "main1"))
    assert not reaches(alone, address(other, "main1"))


def test_roles_have_their_own_sizes_commands_and_names(two_nodes):
    facts = "$ALIQUOT_CLUSTER_ROLE $ALIQUOT_CLUSTER_IDX $ALIQUOT_CLUSTER_REPLICAS $MASTER_ADDR"
    (two_nodes.work / "job.yaml").write_text(
        f"image: {SMALL_IMAGE}\nname: roles\nmemory: 64MiB\nroles:\n"
        "  server: {command: [sh, -c, 'cat $ALIQUOT_HOSTFILE']}\n"
        f"  worker: {{count: 2, memory: 128MiB, command: [sh, -c, 'echo {facts}']}}\n"
    )
    assert sorted(two_nodes.cli("run", "--file", "job.yaml").stdout.splitlines()) == [
        *(f"[server1] {host} slots=1" for host in ("server1", "worker1", "worker2")),
        *(f"[worker{n}] worker {n} server:1,worker:2 server1" for n in (1, 2)),
    ]
    members = two_nodes.json("show", "roles")["members"]
    assert [member["memory"] >> 20 for member in members] == [64, 128, 128]


def test_the_first_to_fail_stops_the_rest_and_is_named_with_its_last_words(two_nodes):
    script = f'[ "$RANK" = 1 ] && {{ echo "no such dataset" >&2; exit 3; }}; {IDLE}'
    said = run(two_nodes, "--nodes", 2, script=script, code=3).stderr
    assert "sub1: The command exited with code 3.\nno such dataset" in said


def test_no_command_begins_unless_every_member_is_ready(two_nodes, dockers):
    dockers[0]("tag", IMAGE, "localhost/only-on-h1")
    result = run(two_nodes, "--nodes", 2, script="echo begun", image="localhost/only-on-h1", code=1)
    assert (result.stdout, "is not on h2, and cannot be pulled" in result.stderr) == ("", True)


def test_code_goes_along_and_results_come_back_without_overwriting_edits(two_nodes):
    work = two_nodes.work
    files = {
        ".gitignore": "data/\n",
        "data/big": "",
        "lib/a b.py": "code",
        "notes": "old",
        "log": "",
    }
    for name, text in files.items():
        (work / name).parent.mkdir(exist_ok=True)
        (work / name).write_text(text)
    script = (
        'ls -R; mkdir out; echo $RANK > out/rank; echo same > out/same; echo job > "notes"; '
        "echo job > log; trap 'exit 5' TERM; " + IDLE
    )
    options = "--nodes", 2, "--image", IMAGE, "--name", "copy", "sh", "-c", script
    process = two_nodes.spawn("aliquot", "run", *options)
    seen = ""
    while seen.count("ready") < 2:
        seen += process.stdout.readline() or pytest.fail(process.stderr.read())
    assert ("a b.py" in seen, "big" in seen) == (True, False)
    (work / "notes").write_text("edited")
    process.send_signal(signal.SIGINT)
    said = process.communicate()[1]

    session_id = two_nodes.json("show", "copy")["id"]
    expected = {"out/rank": "0\n", "out/rank.sub1": "1\n", "out/same": "same\n", "log": "job\n"}
    expected |= {"notes": "edited", f"notes.{session_id}": "job\n"}
    assert {name: (work / name).read_text() for name in expected} == expected
    assert f"saved as notes.{session_id}, since it has changed here too" in said
    assert sorted(os.listdir(work / "out")) == ["rank", "rank.sub1", "same"]

    two_nodes.cli("cp", "copy:out/rank", "fetched", "--member", "sub1")
    two_nodes.cli("cp", "copy:", "all")
    assert ((work / "fetched").read_text(), (work / "all/notes").read_text()) == ("1\n", "job\n")
    assert "not among its outputs" in two_nodes.cli("cp", "copy:lib", ".", code=2).stderr


def test_a_retry_finds_what_the_attempt_before_it_wrote(two_nodes):
    script = "echo x >> tries; [ $(wc -l < tries) = 3 ]"
    run(two_nodes, "--retries", 2, script=script)
    assert (two_nodes.work / "tries").read_text() == "x\n" * 3


def test_every_member_of_a_retry_finds_the_leader_s_checkpoints_as_they_were(two_nodes):
    script = """
        if [ $ALIQUOT_ATTEMPT$RANK = 10 ]; then
            echo 'echo resumed' > ck; chmod +x ck; touch -d @1000000 ck; ln -s ck last; exit 1
        fi
        [ $ALIQUOT_ATTEMPT = 1 ] && sleep 99
        echo $(./last) $(stat -c %Y ck)
        [ $RANK = 1 ] || echo final > ck
    """
    output = run(two_nodes, "--nodes", 2, "--retries", 1, script=script).stdout
    assert output.count("resumed 1000000") == 2
    assert sorted(os.listdir(two_nodes.work)) == ["ck", "last"]
    assert (os.readlink(two_nodes.work / "last"), (two_nodes.work / "ck").read_text()) == (
        "ck",
        "final\n",
    )


def test_outputs_that_their_owner_may_not_read_are_kept_too(two_nodes):
    run(two_nodes, script="mkdir d; echo x > d/x; chmod 0 d/x d")
    assert (two_nodes.work / "d/x").read_text() == "x\n"


def test_a_sweep_s_outputs_are_fetched_together_and_any_member_can_be_entered(two_nodes):
    array = run(two_nodes, "--array", "3,4", script="echo {array_index} > n").stdout.strip()
    two_nodes.cli("wait", array)
    two_nodes.cli("cp", f"{array}:n", "sweep")
    assert [(two_nodes.work / f"sweep/{n}/n").read_text() for n in "34"] == ["3\n", "4\n"]
    gang = detach(two_nodes, "--members", 2)
    found = two_nodes.cli("exec", "--member", "sub1", gang.id, "--", "uname", "-n").stdout
    assert found == "sub1\n"


def test_a_folder_that_is_too_large_is_refused_with_what_makes_it_so(two_nodes):
    (two_nodes.work / "data").mkdir()
    with (two_nodes.work / "data/set.bin").open("wb") as file:
        file.truncate(300 << 20)
    assert "data/ alone has at least 300 MiB" in run(two_nodes, script="", code=2).stderr


def test_a_member_over_its_memory_is_told_so(two_nodes):
    script = "python3 -c 'x = b\"x\" * (500 << 20)'"
    said = run(two_nodes, "--memory", "64MiB", script=script, code=137).stderr
    assert "(oom). It went over its 64 MiB" in said


@pytest.mark.parametrize("after", ["placed", "a container"])
def test_a_stop_in_the_middle_of_starting_leaves_nothing(two_nodes, dockers, after):
    with two_nodes.client() as client:
        session = client.submit(["sh", "-c", IDLE], image=IMAGE, nodes=2, workdir=two_nodes.work)
        if after == "a container":
            eventually(lambda: any(session.id in name for name in dockers[1].leftovers()))
        assert session.stop().state == "cancelled"
        assert all(node.free_cpu == node.cpu for node in client.nodes())


def test_a_killed_controller_loses_no_member_output_or_file(two_nodes):
    script = "echo ready; until [ -e go ]; do sleep 0.1; done; echo after | tee result; exit 4"
    session = detach(two_nodes, script=script)
    in_state(session, "running")
    two_nodes.kill_controller()
    two_nodes.cli("exec", session.id, "true")
    two_nodes.spawn("aliquot", "exec", session.id, "touch", "go")  # The member's end may end it.
    two_nodes.cli("wait", session.id, code=4)
    assert session.logs() == "ready\nafter\n"
    assert [path.name for path in session.download(two_nodes.work)] == ["go", "result"]


def test_a_kernel_whose_image_lacks_ipykernel_says_so(two_nodes, dockers):
    for docker in dockers:
        made = docker(
            "create", IMAGE, "sh", "-c", "rm -r /usr/lib/python3/dist-packages/ipykernel*"
        )
        docker("start", "--attach", made)
        docker("commit", made, "localhost/bare")
        docker("rm", made)
    spec = {"argv": ["false"], "display_name": "Bare", "language": "python"}
    for image, words in (
        ("localhost/bare", "has no ipykernel"),
        (SMALL_IMAGE, "needs Python and ipykernel"),
    ):
        provisioner = {"provisioner_name": "aliquot", "config": {"image": image}}
        (folder := two_nodes.work / "kernels/bare").mkdir(parents=True, exist_ok=True)
        (folder / "kernel.json").write_text(
            json.dumps(spec | {"metadata": {"kernel_provisioner": provisioner}})
        )
        start = "import jupyter_client as j; j.manager.start_new_kernel(kernel_name='bare')"
        process = two_nodes.spawn(
            sys.executable, "-c", start, env={"JUPYTER_PATH": str(two_nodes.work)}
        )
        assert words in process.communicate()[1]
