"""What a program needs that attends to sessions for others: following, finding again, patience."""

import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import aliquot
from aliquot.client.following import LineSplitter
from tests.support.ports import free_port
from tests.support.site import until_file


def test_following_gives_the_wait_and_every_attempts_lines(client, tmp_path):
    holder = client.submit(until_file(tmp_path / "gate"), gpu=1, name="holder")
    script = 'printf "try $ALIQUOT_ATTEMPT" >&2; [ $ALIQUOT_ATTEMPT = 2 ]'
    lines = client.submit(["sh", "-c", script], gpu=1, retries=1).follow()
    source, text = next(lines)
    assert (source, "waits in place 1" in text, "holder" in text) == ("aliquot", True, True)
    holder.stop()
    rest = [line for line in lines if "started on" not in line.text and "waits" not in line.text]
    assert [line.source for line in rest] == ["stderr", "aliquot", "stderr"]
    assert [line.text[:16] for line in rest] == ["try 1", "Attempt 1 failed", "try 2"]


def test_a_redrawn_line_shows_now_and_then_and_as_it_ends():
    splitter = LineSplitter()
    assert splitter.feed(b"one\r\n\r10%\r20%", now=100) == ["one", "20%"]
    assert splitter.feed(b"\r30%", now=101) == []
    assert splitter.feed(b"\r40%", now=140) == ["40%"]
    assert splitter.feed(b"\r100%\n\xc3", now=141) == ["100%"]
    assert (splitter.feed(b"\xa9", now=142), splitter.finish()) == ([], ["é"])
    assert splitter.feed(b"x" * 100_000, now=143) == ["x" * 100_000]


def test_a_session_with_a_grace_lives_only_while_it_is_followed(client, tmp_path):
    followed = client.submit(until_file(tmp_path / "gate"), grace="1s")
    lines = followed.follow()
    next(lines)
    left = client.submit(until_file(tmp_path / "gate"), grace="1s")
    assert left.wait(60).reason == "client-lost"
    assert (left.info.ended_at - left.info.created_at).total_seconds() >= 10  # Time to connect.
    assert followed.state == "running"
    lines.close()
    assert followed.wait(60).reason == "client-lost"


def test_a_session_is_found_by_its_key_and_only_by_its_owner(client, shared_site):
    session = client.submit(["true"], idempotency_key="a key/1").wait()
    assert client.submitted("a key/1").id == session.id
    assert (client.submitted("another"), client.submitted("")) == (None, None)
    assert shared_site.server.client(shared_site.add_user("bob")).submitted("a key/1") is None


def test_an_input_goes_in_and_a_result_comes_out_of_a_failure(client):
    script = 'cp "$0" "$ALIQUOT_RESULT"; exit 1'
    session = client.submit(["sh", "-c", script, "{input}"], input=b"\0\xff").wait()
    assert session.result_file() == b"\0\xff"
    assert client.submit(["true"]).wait().result_file() is None
    with pytest.raises(aliquot.InvalidInput, match="must be bytes"):
        client.submit(["true"], input="text")


def test_a_caller_stands_for_this_processs_folder_and_variables(client, tmp_path, monkeypatch):
    monkeypatch.setenv("OURS", "ours")
    command = ["sh", "-c", 'echo "$PWD $OURS $THEIRS"']
    caller = {"folder": tmp_path, "variables": {"THEIRS": "theirs", "PATH": os.defpath}}
    assert client.submit(command, caller=caller).wait().logs() == f"{tmp_path}  theirs\n"
    (folder,) = client.submit(command, caller={}).wait().logs().split()
    assert folder != os.getcwd()
    with pytest.raises(aliquot.InvalidInput, match="Did you mean 'folder'"):
        client.submit(command, caller={"foldr": "."})


def test_options_are_checked_with_no_controller():
    aliquot.check(gpu=64, nodes=2)
    with pytest.raises(aliquot.InvalidInput, match="Did you mean 'memory'"):
        aliquot.check(memroy=None)
    with pytest.raises(aliquot.InvalidInput, match="either gpu or gpu_memory"):
        aliquot.check(["python"], gpu=1, gpu_memory="1GiB")


def test_a_patient_client_outwaits_a_proxy_whose_controller_is_away():
    statuses = [502, 503, 200, 404]

    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(statuses.pop(0))
            self.end_headers()
            self.wfile.write(b"[]")

    with HTTPServer(("127.0.0.1", 0), Proxy) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        client = aliquot.Client(f"http://127.0.0.1:{server.server_port}", patience=60)
        assert client.nodes() == []
        with pytest.raises(aliquot.Unavailable, match="Check the address"):
            client.nodes()  # Waiting would not mend that.
        server.shutdown()
    with pytest.raises(aliquot.Unavailable, match="Cannot reach"):
        aliquot.Client(f"http://127.0.0.1:{free_port()}", patience=1).nodes()
