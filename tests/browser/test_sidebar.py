import re
import signal

from playwright.sync_api import expect

from tests.support.ports import free_port
from tests.support.site import until_file
from tests.support.waiting import eventually, in_state


def test_the_form_says_what_will_happen_and_launches_any_size(site, open_lab):
    site.install_kernel("flavoured", env={"FLAVOUR": "mint"})
    lab = open_lab(site.with_one_gpu().lab(base_url="user/me/"))
    launch = lab.sidebar.get_by_role("button", name="Launch", exact=True)
    expect(lab.sidebar).to_contain_text("Nothing is running.")

    for typed, answer in [("lots", "'lots' is not a number"), ("3", "Ask for at most 1 GPU")]:
        lab.sidebar.get_by_label("GPU share").fill(typed)
        expect(lab.verdict).to_contain_text(answer)
        expect(launch).to_be_disabled()

    lab.sidebar.get_by_label("GPU share").fill("1/3")
    lab.sidebar.get_by_label("CPUs").fill("2")
    lab.sidebar.get_by_label("Environment").select_option(label="Flavoured")
    lab.sidebar.get_by_label("Memory").fill("1GiB")
    expect(lab.verdict).to_contain_text(
        "0.333 of GPU 0 on box. gpu: 1/3 was rounded down to 0.333."
    )
    with lab.new_notebook():
        lab.page.keyboard.press("Enter")
    expect(lab.chip).to_have_text("0.333 GPU, 2 CPU, 1 GiB")
    code = "import os; print(os.environ['FLAVOUR'], os.environ['OMP_NUM_THREADS'])"
    expect(lab.run(code)).to_have_text("mint 2")

    lab.run("hoard = b'x' * 2**31; import time; time.sleep(60)")
    expect(
        lab.page.get_by_text("Untitled.ipynb: It went over its 1 GiB of memory.")
    ).to_be_visible()


def test_launcher_cards_and_changing_the_size(site, open_lab):
    lab = open_lab(site.with_one_gpu().lab())
    cards = lab.page.locator(".jp-LauncherCard[data-category=Notebook]")
    expect(cards).to_have_count(6)
    expect(cards.filter(has_text="Any Size")).to_be_visible()
    expect(lab.verdict).to_contain_text("Starts now.")
    lab.screenshot("launcher")
    with lab.new_notebook():
        cards.filter(has_text="(0.5 GPU)").click()
    expect(lab.run("x = 41; x")).to_contain_text("41")

    def ask_for_a_whole_gpu():
        lab.chip.click()
        expect(lab.dialog.get_by_label("GPU share")).to_have_value("0.5")
        lab.dialog.get_by_role("button", name="A whole GPU").click()
        expect(lab.dialog.get_by_role("status")).to_have_text("Starts now. It gets GPU 0 on box.")
        lab.answer("Change")
        expect(lab.dialog).to_contain_text("All variables will be lost.")

    ask_for_a_whole_gpu()
    lab.answer("Cancel")
    expect(lab.run("x + 1")).to_contain_text("42")

    ask_for_a_whole_gpu()
    lab.answer("Restart")
    expect(lab.chip).to_have_text("1 GPU")
    expect(lab.run("'x' in dir()")).to_contain_text("False")
    assert [each.info.requested.gpu for each in site.client().sessions()] == [1]


def test_a_waiting_notebook_blocks_no_other_and_can_shrink_or_leave(site, open_lab):
    lab = open_lab(site.with_one_gpu().lab())
    client = site.client()
    client.submit(until_file(site.work / "never"), gpu=0.75)
    for place in ("1st", "2nd", "3rd"):
        lab.launch("A whole GPU")
        expect(lab.chip).to_have_text(f"{place} in queue · 1 GPU")

    lab.close_notebook()
    in_state(client.session("Untitled2.ipynb"), "cancelled")

    lab.launch("No GPU")
    expect(lab.run("6 * 7")).to_contain_text("42")

    lab.row("Untitled.ipynb").get_by_role("button", name="Stop").click()
    lab.row("Untitled1.ipynb").get_by_role("button", name="Open").click()
    lab.page.wait_for_function("jupyterapp.shell.currentWidget.context.path === 'Untitled1.ipynb'")
    expect(lab.chip).to_have_text("1st in queue · 1 GPU")
    assert client.session("Untitled.ipynb").state == "cancelled"

    held = lab.run("6 * 8")
    lab.chip.click()
    lab.fill("GPU share", "lots")
    expect(lab.dialog.get_by_role("button", name="Change")).to_be_disabled()
    lab.dialog.get_by_role("button", name="A quarter of a GPU").click()
    lab.answer("Change")  # It has no variables yet, so there is nothing to ask.
    expect(lab.chip).to_have_text("0.25 GPU")
    expect(held).to_contain_text("48")


def test_a_batch_session_appears_by_itself_with_its_logs_as_text(site, open_lab):
    lab = open_lab(site.with_one_gpu().lab())
    name = "<img src=x onerror=alert(1)>"
    then = r"printf '\033[31m<b>10%%\r100%%\n'; sleep 999"
    job = site.client().submit(until_file(site.work / "go", then), gpu=0.5, name=name)
    expect(lab.row(name)).to_contain_text("Running · 0.5 GPU · box GPU 0 (simulated)")
    expect(lab.sidebar.locator("img")).to_have_count(0)

    lab.row(name).get_by_role("button", name="Logs").click()
    output = lab.page.get_by_label("Output", exact=True)
    expect(output).to_contain_text("pid")
    (site.work / "go").touch()
    expect(output).to_contain_text("100%")
    expect(output).not_to_contain_text("10%")

    lab.row(name).get_by_role("button", name="Stop").click()
    lab.answer("Stop")
    in_state(job, "cancelled")
    expect(lab.sidebar.get_by_role("list", name="Recently ended")).to_contain_text("Stopped by")
    expect(lab.sidebar.locator(".aq-Gpu-share:not(.aq-mod-proposed)")).to_have_count(0)


def test_the_sidebar_and_the_notebook_come_back_after_a_crash(site, open_lab):
    port = free_port()
    server = site.with_one_gpu().lab(port=port)
    lab = open_lab(server)
    lab.launch()
    expect(lab.run("x = 41; x")).to_contain_text("41")

    server.end(signal.SIGKILL)
    expect(lab.sidebar.get_by_role("alert")).to_contain_text("The Jupyter server does not answer.")
    site.lab(port=port, token=server.token)
    expect(lab.sidebar.get_by_role("alert")).to_have_count(0)
    expect(lab.row("Untitled.ipynb")).to_contain_text("Running")
    if lab.dialog.count():  # JupyterLab's own word that the server was away.
        lab.page.keyboard.press("Escape")
    expect(lab.run("x + 1")).to_contain_text("42")


def test_errors_reach_the_person(site, open_lab):
    site.install_kernel("broken", ["python", "-c", "import torchh"])
    site.configure("[pols.default]")
    lab = open_lab(site.lab(command=("jupyter", "lab")))
    expect(lab.sidebar.get_by_role("alert")).to_contain_text("Did you mean 'pools'?")

    site.with_one_gpu()
    lab.sidebar.get_by_label("Environment").select_option(label="Broken")
    lab.sidebar.get_by_role("button", name="Launch", exact=True).click()
    expect(lab.dialog).to_contain_text("No module named 'torchh'")
    eventually(lambda: site.client().nodes()[0].gpus[0].free == 1)


def test_a_kernel_that_dies_before_its_notebook_listens_says_why(site, open_lab):
    """JupyterLab renames a new session, twice, before it attends to the session's kernel."""
    site.install_kernel("broken", ["python", "-c", "import torchh"])
    lab = open_lab(site.with_one_gpu().lab())
    renamings = []
    lab.page.route("**/api/sessions/*", lambda route: renamings.append(route), times=1)
    lab.sidebar.get_by_label("Environment").select_option(label="Broken")
    with lab.page.expect_console_message(lambda said: said.text.startswith("Kernel: dead")):
        lab.sidebar.get_by_role("button", name="Launch", exact=True).click()
    [held] = renamings
    assert held.request.method == "PATCH"
    held.continue_()

    expect(lab.dialog).to_contain_text("No module named 'torchh'")
    lab.answer("Ok")
    expect(lab.dialog).to_have_count(0)


def test_the_example_runs_in_jupyterlab(site, open_lab, pytestconfig):
    example = pytestconfig.rootpath / "examples/digits.ipynb"
    (site.work / example.name).write_bytes(example.read_bytes())
    lab = open_lab(site.lab("--demo"))
    with lab.new_notebook():
        lab.command("docmanager:open", path=example.name)
    expect(lab.chip).to_have_text("0.25 GPU")
    lab.command("notebook:run-all-cells")
    expect(lab.notebook).to_contain_text(re.compile(r"Test accuracy: 9[5-9]"))
