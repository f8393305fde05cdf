"""The sidebar over a busy queue."""

from playwright.sync_api import expect

from tests.support.site import until_file


def test_the_queue_says_why_and_when_and_a_node_can_be_drained(site, open_lab):
    server = site.lab("--demo")
    lab, client, forever = open_lab(server), server.client(), until_file(site.work / "never")
    client.submit(forever, gpu=4, name="pretrain", time_limit="5h")
    client.submit(forever, gpu=3, name="finetune", time_limit="2h")
    client.submit(forever, gpu=4, name="ablation", priority=1, time_limit="1h")
    expect(lab.row("ablation")).to_contain_text("1st in queue · 4 GPU · priority 1")
    expect(lab.row("ablation")).to_contain_text("Ask for 1 GPU, or wait for finetune on demo-2.")
    expect(lab.row("ablation")).to_contain_text("Should start by")

    client.submit_array(forever, range(14), gpu=1, name="sweep", time_limit="3h")
    expect(lab.row("sweep-0")).to_contain_text("It would fit, but ablation is ahead of it")
    expect(lab.sidebar).to_contain_text("10 of 15 waiting")
    expect(lab.sidebar.locator(".aq-Verdict")).to_contain_text("Waits, 16th in queue.")

    lab.page.evaluate("void jupyterapp.commands.execute('aliquot:drain')")
    dialog = lab.page.locator(".jp-Dialog")
    dialog.get_by_role("button", name="OK").click()
    dialog.get_by_role("textbox").fill("new driver")
    dialog.get_by_role("button", name="Drain").click()
    expect(lab.sidebar).to_contain_text("It takes no new sessions: new driver")
    lab.screenshot("queue")
    lab.page.evaluate("jupyterapp.commands.execute('aliquot:resume', {name: 'demo-1'})")
    expect(lab.sidebar.locator(".aq-mod-drained")).to_have_count(0)
