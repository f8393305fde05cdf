"""JupyterLab here, with kernels and jobs in containers on other hosts."""

import pytest
from playwright.sync_api import expect

from tests.support.waiting import eventually
from tests.testbeds.docker import IMAGE

pytestmark = pytest.mark.full


@pytest.fixture
def page(site, lab, dockers, open_lab):
    """The hosts' GPUs are simulated."""
    site.with_hosts(lab, "h1", "h2", each='simulate = "demo"')
    yield open_lab(site.lab())
    for session in site.client().sessions():
        session.stop()
    eventually(lambda: not dockers[0].leftovers() + dockers[1].leftovers())


def test_a_notebook_runs_on_another_host_with_its_files(site, page):
    (site.work / "beside.py").write_text("WORD = 'first'")
    expect(page.verdict).to_contain_text("needs an image")
    page.sidebar.get_by_label("Image").fill(IMAGE)
    expect(page.verdict).to_contain_text("Starts now")
    page.launch()
    facts = "import os, beside; print(os.uname().nodename, beside.WORD); x = 1"
    expect(page.run(facts)).to_contain_text("main1 first")

    (site.work / "beside.py").write_text("WORD = 'second'")
    again = "import importlib; importlib.reload(beside).WORD"
    expect(page.run(again)).to_contain_text("second")
    page.run("open('model.pt', 'w').write('weights')")
    eventually((site.work / "model.pt").exists)

    (session,) = site.client().sessions()
    listening = site.cli("exec", session.id, "--", "cat", "/proc/net/tcp").stdout.splitlines()
    addresses = {row[1][:8] for row in map(str.split, listening) if row[3] == "0A"}
    assert addresses <= {"0100007F", "0B00007F"}  # Loopback, and Docker's name server on it.

    sleeping = page.run("print('asleep', flush=True); import time; time.sleep(999)")
    expect(sleeping).to_contain_text("asleep")
    page.command("notebook:interrupt-kernel")
    expect(sleeping).to_contain_text("KeyboardInterrupt")
    page.command("notebook:restart-kernel")
    page.answer("Confirm Kernel Restart")
    eventually(lambda: session.info.run == 2 and not session.info.phase)
    expect(page.run("'x' in dir(), open('model.pt').read()")).to_contain_text("(False, 'weights')")


def test_a_job_on_two_nodes_is_launched_shown_and_fetched_from_the_sidebar(site, page):
    script = "echo hello from $(uname -n); echo $RANK > rank$RANK; sleep 999"
    (site.work / "train.sh").write_text(script)
    page.sidebar.get_by_role("heading", name="New notebook").click()
    page.sidebar.get_by_role("heading", name="New job").click()
    form = page.sidebar.get_by_role("form", name="New job")
    fields = {"GPU share": "4", "Image": IMAGE, "Nodes": "2", "Command": "sh train.sh"}
    for label, text in fields.items():
        form.get_by_label(label).fill(text)
    expect(form.get_by_role("status")).to_contain_text("Starts now")
    form.get_by_role("button", name="Submit").click()

    output = page.page.get_by_label("Output", exact=True)
    expect(output).to_contain_text("hello from main1")
    page.page.get_by_role("combobox", name="Member").select_option("sub1")
    expect(output).to_contain_text("hello from sub1")
    expect(page.sidebar.get_by_label("Members on h2")).to_contain_text("train.sh: sub1")
    expect(page.row("train.sh")).to_contain_text("main1 on h1")
    page.screenshot("two-nodes")

    site.client().session("train.sh").stop()
    page.row("train.sh").get_by_role("button", name="Fetch outputs").click()
    expect(page.toast("Fetched 2 new files")).to_be_visible()
    assert (site.work / "rank1").read_text() == "1\n"

    (site.work / "train.sh").write_text("echo edited since")
    page.tab.get_by_role("button", name="Run again…").click()
    expect(page.dialog).to_contain_text("Its uploaded folder cannot be reused.")
    page.answer("Run")
    expect(page.tab.get_by_label("Output")).to_have_text("edited since")
