"""A session's tab, and the ways to a job: a file, a preset, and running one again."""

import json
import re
from types import SimpleNamespace

import nbformat
import pytest
from playwright.sync_api import expect

from tests.support.accessibility import serious_violations
from tests.support.browser import Lab, chromium
from tests.support.site import Site, until_file
from tests.support.waiting import eventually, in_state

HTML = "<img src=x onerror=alert(1)>"
TRAINING = """
import itertools, math, time
for step in itertools.count():
    if step % 10 == 0:
        batch = b"x" * int((80 + 40 * math.sin(step / 15)) * 2**20)
    print(f"step {step}: loss {2 / (1 + step / 20):.4f}")
    if step % 25 == 24:
        print(f"Saved checkpoint-{step}.pt")
    time.sleep(0.3)
"""
FAILS_ONCE = """
echo "needle (1) of $ALIQUOT_CLUSTER_HOST with ${TOKEN-nothing}"; seq 100000
printf '\\033[31m<b>NEEDLE (1)\\n'
test -e tried && { until test -e seen; do sleep 0.1; done; exit; }
test $ALIQUOT_CLUSTER_HOST = main1 && touch tried && exit 3; sleep 999
"""


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """Advice takes half a minute of measurements, so `train.py` runs from the start."""
    site = Site(tmp_path_factory.mktemp("tabs"))
    try:
        server = site.lab("--demo", base_url="user/me/")
        client = site.client(demo=True)
        (site.work / "train.py").write_text(TRAINING)
        size = {"gpu": 1, "nodes": 2, "cpu": 4, "memory": "1GiB", "time_limit": "2h"}
        training = client.submit(
            [site.bin / "python", "train.py"], workdir=site.work, secrets={"WANDB_KEY": "x"}, **size
        )
        with chromium() as browser:
            lab = Lab(browser, server)
            yield SimpleNamespace(site=site, lab=lab, client=client, training=training)
    finally:
        site.close()


@pytest.fixture
def lab(shared, tmp_path):
    lab = shared.lab
    lab.command("aliquot:show-sidebar")
    yield lab
    lab.page.screenshot(path=tmp_path / "last.png")  # To look at after a failure.
    if lab.dialog.count():
        lab.page.keyboard.press("Escape")
    lab.command("application:close-all")
    lab.command("apputils:dismiss-notification")
    assert [error for error in lab.errors if "jupyterlab-aliquot" in error] == []


def test_a_tab_shows_a_session_as_text_searches_its_logs_and_runs_it_again(shared, lab):
    work, secrets = shared.site.work, {"TOKEN": "hunter2"}
    options = {"members": 2, "retries": 1, "labels": {HTML: HTML}, "secrets": secrets}
    job = shared.client.submit(["sh", "-c", FAILS_ONCE], name=HTML, workdir=work, **options)
    lab.row(HTML).get_by_role("button", name=HTML, exact=True).click()
    tab = lab.tab
    expect(tab.get_by_role("heading", level=2)).to_have_text(HTML)
    expect(lab.page.locator(".lm-TabBar-tab.jp-mod-current")).to_have_text(HTML)
    (work / "seen").touch()
    expect(lab.toast(f"{HTML} has succeeded.")).to_be_visible()
    history = tab.get_by_role("region", name="History")
    expect(history).to_contain_text(re.compile("Succeeded · attempt 2.*exited with code 3"))
    expect(tab.get_by_role("region", name="Members")).to_contain_text("sub1 on demo-")

    tab.get_by_role("tab", name="Overview").press("ArrowLeft")
    expect(tab.get_by_role("tabpanel")).to_contain_text(f"SecretsTOKENLabels{HTML}={HTML}")
    expect(tab).not_to_contain_text("hunter2")
    expect(lab.page.locator("img[src=x]")).to_have_count(0)

    lab.page.keyboard.press("ArrowLeft")
    output = tab.get_by_label("Output")
    expect(output).to_contain_text("<b>NEEDLE")
    expect(output).not_to_contain_text("of main1")  # That is before the last 256 KiB.
    tab.get_by_label("Attempt").select_option("1")
    tab.get_by_label("Search the logs").fill("needle (1)")
    expect(output).to_have_text("needle (1) of main1 with hunter2 <b>NEEDLE (1)")
    expect(output.locator("mark")).to_have_text(["needle (1)", "NEEDLE (1)"])
    tab.get_by_label("Lines around").select_option("3")
    expect(output).to_contain_text("hunter2 1 2 3 99998 99999 100000 <b>")
    tab.get_by_label("Search the logs").fill("7")
    expect(tab.get_by_role("status")).to_contain_text("40951 lines match. Only the last")
    tab.get_by_label("Attempt").select_option("2")
    tab.get_by_label("Member").select_option("sub1")
    tab.get_by_label("Search the logs").fill(" of ")
    expect(output).to_contain_text("of sub1")

    def is_saved():
        spaces = (shared.site.folder / "user/.jupyter/lab/workspaces").glob("*")
        return any(each.read_text().count(f"aliquot-sessions:{job.id}") > 2 for each in spaces)

    eventually(is_saved)
    lab.page.reload()
    expect(tab.get_by_label("Output")).to_contain_text("<b>NEEDLE")

    tab.get_by_role("button", name="Run again…").click()
    expect(lab.dialog).to_contain_text(f"Run {HTML} Again")
    expect(lab.dialog).to_contain_text("Secrets cannot be reused. Enter TOKEN again")
    lab.fill("TOKEN", "swordfish")
    lab.answer("Run")
    expect(tab).not_to_contain_text(job.id)
    again = shared.client.session(HTML).wait(60)
    assert again.logs(member="main1").startswith("needle (1) of main1 with swordfish")
    expect(lab.page.locator("img[src=x]")).to_have_count(0)


def test_a_file_runs_from_the_file_browser_with_a_saved_preset(shared, lab):
    work = shared.site.work
    cells = [nbformat.v4.new_code_cell(code) for code in ("lr = 1", "print('lr is', lr)")]
    kernelspec = {"name": "aliquot-gpu-0.5", "display_name": "Half"}
    notebook = nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernelspec})
    nbformat.write(notebook, work / "sweep.ipynb")
    (work / "notes.txt").touch()

    form = lab.sidebar.locator("form").first
    form.get_by_label("GPU share").fill("0.75")
    form.get_by_label("Memory").fill("8GiB")
    form.get_by_role("button", name="Save as preset…").click()
    lab.fill("Name", "finetune")
    lab.answer("Save")
    expect(form.get_by_role("button", name="finetune", pressed=True)).to_be_visible()
    saved = shared.site.folder / "user/.jupyter/serverconfig/aliquot.json"
    preset = {"name": "finetune", "size": {"gpu": "0.75", "memory": "8GiB"}}
    assert json.loads(saved.read_text()) == {"presets": [preset]}
    lab.page.reload()
    expect(form.get_by_role("button", name="finetune", pressed=False)).to_be_visible()

    lab.command("filebrowser:activate")
    item = lab.page.get_by_role("menuitem", name="Run on Aliquot…")
    files = lab.page.locator("#filebrowser .jp-DirListing-itemText")
    files.get_by_text("notes.txt").click(button="right")
    expect(lab.page.get_by_role("menuitem", name="Rename")).to_be_visible()
    expect(item).to_be_hidden()
    lab.page.keyboard.press("Escape")
    files.get_by_text("sweep.ipynb").click(button="right")
    item.click()
    expect(lab.dialog.get_by_label("GPU share")).to_have_value("0.5")
    lab.fill("Parameters", "rl=0.1")
    lab.answer("finetune")
    lab.answer("Run")
    expect(lab.dialog).to_contain_text("has no parameter 'rl'")
    lab.answer("Close")
    expect(lab.dialog.get_by_label("Memory")).to_have_value("8GiB")
    lab.fill("Parameters", "lr=0.1")
    expect(lab.dialog.get_by_role("status")).to_contain_text("Starts now.")
    lab.screenshot("run-file")
    lab.answer("Run")
    expect(lab.tab.get_by_label("Output")).to_have_text("lr is 0.1")
    job = shared.client.session("sweep.ipynb").wait(60)
    assert job.info.requested.summary == "0.75 GPU, 8 GiB"
    assert "lr is 0.1" in (work / f"sweep.{job.id}.ipynb").read_text()

    lab.command("aliquot:show-sidebar")
    form.get_by_role("button", name="finetune").click()
    form.get_by_role("button", name="Remove preset").click()
    expect(form.get_by_role("button", name="finetune")).to_have_count(0)
    assert json.loads(saved.read_text()) == {"presets": []}


def test_a_start_after_waiting_and_a_jobs_end_are_told_once(shared, lab):
    client, work = shared.client, shared.site.work
    lab.page.evaluate("""() => {
        document.hasFocus = () => false;
        window.onDesktop = [];
        window.Notification = class {
            static permission = 'granted';
            constructor(title, { body }) { onDesktop.push(body); }
        };
    }""")
    blocker = client.submit(until_file(work / "never"), gpu=3, nodes=2, name="blocker")
    in_state(blocker, "running")
    client.submit(until_file(work / "end", "exit 7"), gpu=2, name="patient")
    expect(lab.row("patient")).to_contain_text("1st in queue")
    blocker.stop()
    expect(lab.toast("patient has started on demo-")).to_be_visible()
    (work / "end").touch()
    failure = "patient has failed. The command exited with code 7."
    lab.toast(failure).get_by_role("button", name="Show").click()
    expect(lab.tab.get_by_label("Output")).to_contain_text("pid")

    client.submit_array(["test", "{array_index}", "!=", "2"], range(4), array_limit=2, name="grid")
    summary = "The array grid has ended: 3 succeeded, 1 failed."
    expect(lab.toast(summary)).to_be_visible()
    told = [
        text for text in lab.page.evaluate("onDesktop") if re.search("blocker|patient|grid", text)
    ]
    assert told[1:] == [failure, summary]


def test_a_wasteful_job_gets_advice_and_every_view_is_accessible(shared, lab):
    tab, page, training = lab.tab, lab.page, shared.training
    lab.command("aliquot:show-session", id=training.id)
    expect(
        tab.get_by_role("img", name=re.compile("main1: last .* MiB.*Granted, 1 GiB"))
    ).to_be_visible()
    expect(tab.get_by_role("region", name="Members")).to_contain_text("Uses nowCPU")

    def scan_each_view(**pictures):
        for view, sign in [("Specification", "WANDB_KEY"), ("Logs", "loss"), ("Overview", "peak")]:
            tab.get_by_role("tab", name=view).click()
            expect(tab).to_contain_text(sign)
            if view == "Logs":
                tab.get_by_label("Search the logs").fill("checkpoint")
                tab.get_by_label("Lines around").select_option("3")
                expect(tab.locator("mark").first).to_be_attached()
            assert serious_violations(page, ".aq-SessionTab") == []
            if view in pictures:
                lab.screenshot(pictures[view])
        assert serious_violations(page, "#aliquot-sidebar") == []
        for command in ("run-again", "run-file"):
            lab.command(f"aliquot:{command}", id=training.id, path="train.py")
            expect(lab.dialog.get_by_role("status")).to_contain_text("Starts now.")
            assert serious_violations(page, ".jp-Dialog") == []
            lab.answer("Cancel")

    for section in ("New job", "Cache", "MLflow"):
        lab.sidebar.get_by_role("heading", name=section).click()
    lab.sidebar.evaluate("sidebar => sidebar.scrollTo(0, 0)")
    lab.theme("JupyterLab Dark")
    scan_each_view(Logs="session-logs")
    lab.theme("JupyterLab Light")

    def is_measured_enough():
        series = shared.site.api("GET", f"sessions/{training.id}/series", demo=True)
        return all(each["step"] * len(each["points"]) > 40 for each in series["members"])

    eventually(is_measured_enough)
    tab.get_by_role("button", name="Stop").click()
    lab.answer("Stop")
    expect(tab.get_by_role("note")).to_contain_text("Next time, ask for --cpu 1 --memory 512MiB")
    scan_each_view(Overview="session")
    tab.get_by_role("button", name="Run again with that…").click()
    expect(lab.dialog.get_by_label("Memory")).to_have_value("512MiB")
    expect(lab.dialog.get_by_label("Nodes")).to_have_value("2")
