"""The magics' widgets."""

import re

from playwright.sync_api import expect

from aliquot.programs.widgets import VIEW
from tests.support.site import until_file
from tests.support.waiting import eventually

JOB = """%%submit --gpu 0.5 --name sweep
import os, time
print("epoch 1: loss 0.52")
while not os.path.exists("finish"): time.sleep(0.05)
print("epoch 2: loss 0.31")"""
CELL = """%%distributed
from tqdm.auto import trange
print(f"{world_size} ranks")
for step in trange(100): pass"""


def test_the_card_goes_from_waiting_to_done_and_the_form_starts_ranks(site, open_lab):
    lab = open_lab(site.with_one_gpu().lab())
    holder = site.client().submit(until_file(site.work / "never"), gpu=1, name="holder")
    with lab.new_notebook():
        lab.command("notebook:create-new", kernelName="python3")
    expect(lab.notebook.locator(".jp-Notebook-ExecutionIndicator")).to_have_attribute(
        "data-status", "idle"
    )
    lab.run("%load_ext aliquot")
    card, gpus = lab.run(JOB), lab.run("%aliquot gpus")
    expect(card).to_contain_text("It waits in place 1. Needs 0.5 GPU")
    expect(card.get_by_role("button", name="Stop")).to_be_visible()
    expect(gpus).to_contain_text("holder (1)")

    holder.stop()
    for text in ("running", "box GPU 0", "of memory", "epoch 1"):
        expect(card).to_contain_text(text)
    expect(gpus).to_contain_text("0.5 of 1 GPUs free")
    lab.page.evaluate("jupyterapp.shell.currentWidget.context.save()")
    saved = (site.work / "Untitled.ipynb").read_text()
    assert ("sweep" in saved, "running" in saved, VIEW in saved) == (True, True, False)

    form = lab.run("%aliquot form")
    form.get_by_label("GPUs").fill("3")
    expect(form).to_contain_text("Ask for at most 1 GPU")
    form.get_by_label("GPUs").fill("")
    form.get_by_label("Members").fill("2")
    expect(form).to_contain_text("%aliquot start --members 2")
    form.get_by_role("button", name="Start ranks").click()
    expect(form).to_contain_text("Submitted Untitled-ranks")
    expect(lab.run(CELL)).to_contain_text("[0-1] 2 ranks")
    expect(form).to_contain_text(re.compile(r"\[0\] idle.*\[1\] idle", re.DOTALL))
    lab.page.set_viewport_size({"width": 1200, "height": 1120})
    lab.notebook.locator(".jp-CodeCell").first.scroll_into_view_if_needed()
    lab.screenshot("views")

    (site.work / "finish").touch()
    expect(card).to_contain_text("succeeded")
    expect(card).to_contain_text("epoch 2")
    expect(card.get_by_role("button")).to_have_count(0)

    expect(
        lab.run("import aliquot.notebook.views.card as c; c._TO_CONFIRM = 600; 7")
    ).to_contain_text("7")
    form.get_by_role("button", name="Stop").click()
    form.get_by_role("button", name="Click again to stop it").click()
    expect(form).to_contain_text("cancelled")
    eventually(lambda: not site.client().sessions())
