"""Terminals, real apps and services, from the sidebar of a JupyterLab under a prefix."""

import re
import sys

import pytest
from playwright.sync_api import expect

from tests.support.accessibility import serious_violations
from tests.support.programs import ECHO
from tests.support.waiting import eventually, in_state
from tests.testbeds.docker import IMAGE

WRITE_EVENTS = """
import time
from tensorboard.summary import Writer
writer = Writer("runs/first")
for step in range(20):
    writer.add_scalar("telling-loss", 1 / (step + 1), step)
writer.close()
print("written")
time.sleep(999)
"""
FIRST_CLICK_RUNS_OUT = """() => {
    window.clicks = 0;
    Object.defineProperty(navigator.userActivation, 'isActive', { get: () => ++clicks > 1 });
}"""


def open_app(lab, session, title, **fields):
    """Its page, in a new tab."""
    lab.row(session).get_by_role("button", name=f"Apps: {session}").click()
    expect(lab.dialog.locator(":focus")).to_have_count(1)
    lab.dialog.get_by_label("App").select_option(label=title)
    for label, text in fields.items():
        lab.dialog.get_by_label(label, exact=True).fill(text)
    assert serious_violations(lab.page, ".jp-Dialog") == []
    if title == "TensorBoard":
        lab.screenshot("apps")
    return lab.opened_by(lab.dialog.get_by_role("button", name="Open"))


def type_in_terminal(lab, session, line):
    lab.row(session).get_by_role("button", name=f"Terminal: {session}").click()
    expect(lab.page.get_by_role("tab", name=f"{session} · main1")).to_be_visible()
    lab.page.locator(".jp-Terminal").click()
    lab.page.keyboard.type(f"{line}\n")


def test_tensorboard_mlflow_and_jupyterlab_open_on_host_names_of_their_own(site, open_lab):
    server = site.with_one_gpu().lab(base_url="user/ann/")
    lab = open_lab(server)
    job = site.client().submit(
        [sys.executable, "-c", WRITE_EVENTS], name="train", workdir=site.work
    )
    eventually(job.logs)

    board = open_app(lab, "train", "TensorBoard", Logdir="runs")
    assert re.match(r"http://aq-[0-9a-f]+\.localhost:\d+/(\?|#|$)", board.url)
    expect(board.get_by_text("telling-loss").first).to_be_visible()
    reach = "url => fetch(url, {credentials: 'include'}).then(r => r.status, () => 'blocked')"
    assert board.evaluate(reach, f"{server.url}api/contents") == "blocked"
    assert board.evaluate("[document.cookie, document.referrer, window.opener]") == ["", "", None]
    board.close()

    mlflow = open_app(lab, "train", "MLflow")
    create = """() => fetch('ajax-api/2.0/mlflow/experiments/create', {method: 'POST',
        headers: {'Content-Type': 'application/json'}, body: '{"name": "by-proxy"}'})"""
    mlflow.evaluate(create)
    mlflow.reload()
    expect(mlflow.get_by_text("by-proxy").first).to_be_visible()
    mlflow.close()

    inner = site.client().apps.open(job.id, "jupyterlab")
    probes = []
    lab.page.on("request", lambda it: it.url.endswith("/.aliquot/here") and probes.append(it))
    lab.page.evaluate(FIRST_CLICK_RUNS_OUT)
    page = lab.opened_by(lab.sidebar.get_by_role("button", name="Open JupyterLab of train"))
    assert (lab.page.evaluate("clicks") > 1, len(probes)) == (True, 1)
    expect(page.locator(".jp-DirListing-item", has_text="runs")).to_be_attached()
    assert "/lab/workspaces/aliquot-app" in page.url
    assert lab.page.request.get(f"http://127.0.0.1:{inner.port}/api/contents").status == 403
    page.close()

    lab.page.route("**/.aliquot/here", lambda route: route.abort())  # As from another machine.
    lab.sidebar.get_by_role("button", name="Open JupyterLab of train").click()
    expect(lab.dialog).to_contain_text(f"aliquot app open {inner.id}")
    lab.answer("Ok")

    site.client().services.create("model", [*ECHO, "{port}"], gpu=0.25)
    served = lab.sidebar.get_by_role("list", name="Apps and services")
    expect(served).to_contain_text("Ready · 1 of 1 ready")
    served.get_by_role("button", name="Scale model").click()
    lab.fill("Replicas", "2")
    lab.answer("Scale")
    expect(served).to_contain_text("2 of 2 ready")
    assert serious_violations(lab.page, "#aliquot-sidebar") == []
    served.scroll_into_view_if_needed()
    job.stop()
    expect(served.get_by_role("listitem")).to_have_count(1)


@pytest.mark.full
def test_a_terminal_and_a_port_reach_a_container_on_another_host(site, lab, dockers, open_lab):
    page = open_lab(site.with_hosts(lab, "h2", each='simulate = "demo"').lab(base_url="a/b/"))
    (site.work / "hello.txt").write_text("from the container")
    command = ["python3", "-m", "http.server", "8000", "--bind", "127.0.0.1"]
    options = {"image": IMAGE, "gpu": 0.25, "caller": {"folder": site.work}}
    job = site.client().submit(command, name="far", **options)
    uuid = in_state(job, "running").members[0].gpus[0].uuid

    type_in_terminal(page, "far", 'echo "$(uname -n) $CUDA_VISIBLE_DEVICES $((6*7))" > typed.txt')
    typed = ["exec", job.id, "--", "sh", "-c", "cat typed.txt || true"]
    assert eventually(lambda: site.cli(*typed).stdout) == f"main1 {uuid} 42\n"

    files = open_app(page, "far", "A port that it listens on", Port="8000")
    files.get_by_role("link", name="hello.txt").click()
    expect(files.locator("body")).to_have_text("from the container")
    job.stop()
    eventually(lambda: not dockers[1].leftovers())
