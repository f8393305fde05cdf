"""The sidebar over stand-in GPUs: real use, foreign use, warnings and faults."""

import re

from playwright.sync_api import expect

from tests.driver import uuid_of
from tests.support.site import pid_of

OVERSTEP = """import subprocess
greedy = subprocess.Popen(["env", "-u", "LD_PRELOAD", "hold", "13824"])"""


def test_the_bars_show_what_is_really_used_and_by_whom(gpu_site, open_lab):
    driver = gpu_site.driver
    driver.set(None, count=4)
    for index, busy in enumerate([84, 97, 0, 0]):
        driver.add(index, busy=busy, milliwatts=60_000 + 3000 * busy, degrees=40 + busy // 3)
    stray = gpu_site.hold_outside(
        26 * 1024, "0", "pretrain.py", env={"CUDA_VISIBLE_DEVICES": uuid_of(1)}
    )
    lab = open_lab(gpu_site.lab())
    bars = lab.sidebar.locator(".aq-Gpu")
    expect(lab.sidebar.locator(".aq-Gpu-note")).to_contain_text(
        f"hold pretrain.py (process {stray.pid}): 26 GiB"
    )
    expect(bars.nth(1)).to_have_attribute(
        "aria-label", re.compile("0.35 free, 26 GiB in use, 97% busy, 351 W")
    )

    pid_of(gpu_site.hold(15 * 1024, gpu=0.5, name="finetune"))
    expect(bars.first.locator(".aq-Gpu-meter > span")).to_have_attribute("style", "width: 75%;")
    expect(lab.row("finetune")).to_contain_text("GPU 84%, 15 GiB · CPU 0%")

    driver.set(3, error=15)
    expect(lab.sidebar.get_by_text("Out of service: it has fallen off the bus.")).to_be_visible()

    lab.launch("A quarter of a GPU")
    lab.run(OVERSTEP)
    warning = lab.page.locator(
        ".jp-toast-message", has_text="Untitled.ipynb: It uses 14 GiB of GPU"
    )
    expect(warning).to_be_visible()
    expect(lab.row("Untitled.ipynb")).to_contain_text("or it will be stopped")
    expect(lab.chip).to_have_class(re.compile("aq-mod-warned"))
    lab.screenshot("real-use")
    lab.run("greedy.kill()")
    expect(warning).to_have_count(0)
