"""Templates and services in containers on other hosts."""

import pytest

import aliquot
from tests.support.waiting import in_state
from tests.testbeds.docker import IMAGE, SMALL_IMAGE

pytestmark = pytest.mark.full

TEMPLATE = """
[apps.templates.files]
command = ["httpd", "-f", "-p", "127.0.0.1:{port}", "-h", "/bin"]
"""


def test_a_template_needs_only_busybox_and_a_service_spans_hosts(site, lab, dockers):
    client = site.with_hosts(lab, "h1", "h2", more=TEMPLATE).start_controller()
    server, caller = site.serve(), {"folder": site.work}
    job = client.submit(["sleep", "999"], image=SMALL_IMAGE, caller=caller)
    in_state(job, "running")
    app = client.apps.open(job.id, "files")
    assert server.http.get(f"aliquot/api/v1/apps/{app.id}/proxy/sh").content[:4] == b"\x7fELF"
    assert client.apps.open(job.id, "files").port == app.port
    with pytest.raises(aliquot.Conflict, match="Install it in its image"):
        client.apps.open(job.id, "tensorboard")
    client.apps.close(app.id)
    assert "httpd" not in site.cli("exec", job.id, "--", "ps").stdout
    job.stop()

    (site.work / "weights").write_text("first")
    command = ["python3", "-m", "http.server", "8000"]
    options = {"image": IMAGE, "port": 8000, "health": "/weights", "caller": caller}
    client.services.create("files", command, selector={"node": "h1"}, **options)
    client.services.wait("files")
    (site.work / "weights").write_text("second")
    client.services.update("files", selector={"node": "h2"})  # It keeps the folder that it had.
    replica = client.session(client.services.wait("files").sessions[-1].session_id)
    answer = client.services.request("files", "weights").text
    assert (answer, replica.info.members[0].node) == ("first", "h2")
    client.services.remove("files")
    for session in client.sessions():
        session.wait()
