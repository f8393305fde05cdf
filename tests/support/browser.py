"""JupyterLab in Chromium, as a user works it."""

import os
import re
import shutil
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from tests.support.waiting import eventually

DASHBOARD = "#aliquot-dashboard"

_BROWSERS = ("chromium", "chromium-browser", "google-chrome")
_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-gpu"]
_ANOTHER_NOTEBOOK_IS_IN_FRONT = """id => {
    const front = jupyterapp.shell.currentWidget;
    return front?.sessionContext?.session && front.id !== id;
}"""

expect.set_options(timeout=60_000)


@contextmanager
def chromium():
    program = next(filter(None, map(shutil.which, _BROWSERS)), None)
    assert program, f"The browser tests need one of {_BROWSERS} on PATH."
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_QUIET)
        yield browser
        browser.close()


class Lab:
    def __init__(self, browser, server, scale=1):
        size = {"width": 1200, "height": 860}
        self.page = browser.new_page(viewport=size, device_scale_factor=scale)
        self.page.set_default_timeout(60_000)
        self.errors = []
        self.page.on("pageerror", lambda error: self.errors.append(error.stack))
        self.sidebar = self.page.locator("#aliquot-sidebar")
        self.dialog = self.page.locator(".jp-Dialog")
        self.tab = self.page.locator(".aq-SessionTab:visible")
        self.verdict = self.sidebar.get_by_role("status")
        self.visit(server)

    def visit(self, server):
        self.enter(server)
        self.page.wait_for_function("window.jupyterapp !== undefined")
        expect(self.page.locator(".jp-LauncherCard").first).to_be_visible()
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)

    def enter(self, server):
        self.page.goto(f"{server.url}lab?token={server.token}")

    @property
    def notebook(self):
        """The one in front."""
        front = self.page.wait_for_function("jupyterapp.shell.currentWidget?.id")
        return self.page.locator(f"#{front.json_value()}")

    @property
    def chip(self):
        return self.notebook.locator(".aq-Chip")

    def command(self, name, **arguments):
        self.page.evaluate(
            "([id, args]) => void jupyterapp.commands.execute(id, args)", [name, arguments]
        )

    def show_below(self, path):
        """Put an open notebook under the one in front, which stays in front."""
        script = """path => {
            const { shell } = jupyterapp, front = shell.currentWidget;
            const other = [...shell.widgets('main')].find(each => each.context?.path === path);
            shell.add(other, 'main', { mode: 'split-bottom', ref: front.id, activate: false });
        }"""
        self.page.evaluate(script, path)

    def launch(self, preset=None):
        """Click Launch, and wait for the new notebook to be in front."""
        if preset:
            self.sidebar.get_by_role("button", name=preset).click()
        with self.new_notebook():
            self.sidebar.get_by_role("button", name="Launch", exact=True).click()

    @contextmanager
    def new_notebook(self):
        before = self.page.evaluate("jupyterapp.shell.currentWidget?.id")
        yield
        self.page.wait_for_function(
            _ANOTHER_NOTEBOOK_IS_IN_FRONT,
            arg=before,
        )

    def close_notebook(self):
        """Saving would not rule out the question: JupyterLab may change a new one afterwards."""
        self.page.evaluate("jupyterapp.shell.currentWidget.context.model.dirty = true")
        self.command("application:close")
        self.answer("Discard")

    def run(self, code):
        """Run code in the last cell, and return that cell's output area."""
        cells = self.notebook.locator(".jp-CodeCell")
        expect(cells.last).to_be_visible()
        cell = cells.nth((count := cells.count()) - 1)
        cell.locator(".cm-content").click()
        self.page.keyboard.insert_text(code)
        self.page.keyboard.press("Shift+Enter")
        expect(cells.nth(count)).to_be_attached()
        return cell.locator(".jp-OutputArea")

    def row(self, name):
        title = self.page.locator(".aq-Session-name", has_text=re.compile(f"^{re.escape(name)}$"))
        return self.sidebar.locator(".aq-Session").filter(has=title).first

    def toast(self, text):
        return self.page.locator(".Toastify__toast", has_text=text)

    def fill(self, label, text):
        # A dialog takes the focus only once the browser is idle, which may be amid the typing.
        expect(self.dialog.locator(":focus")).to_have_count(1)
        self.dialog.get_by_label(label).fill(text)

    def answer(self, label):
        self.dialog.get_by_role("button", name=label).click()

    def opened_by(self, button):
        """An app's page. If it takes longer than a browser allows, it needs a second click."""
        context, ready = self.page.context, self.page.locator(".jp-toast-button", has_text="Open")
        before = context.pages
        button.click()

        def new_page():
            if ready.count():
                ready.click()
                expect(ready).to_have_count(0)
            return next((each for each in context.pages if each not in before), None)

        page = eventually(new_page, 180)
        page.wait_for_url(re.compile(r"\.localhost:\d+/(?!\.aliquot)"))
        return page

    def theme(self, name):
        self.command("apputils:change-theme", theme=name)
        expect(self.page.locator("body")).to_have_attribute("data-jp-theme-name", name)
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)

    def screenshot(self, name):
        """`make screenshots` makes the documentation's pictures this way."""
        if folder := os.environ.get("ALIQUOT_SCREENSHOTS"):
            self.page.mouse.move(700, 15)
            self.page.screenshot(path=Path(folder, f"{name}.png"), animations="disabled")


class DashboardLab(Lab):
    @property
    def board(self):
        return self.page.locator(DASHBOARD)

    def view(self, title):
        self.board.get_by_role("tab", name=title).click()
        panel = self.board.get_by_role("tabpanel", name=title)
        expect(panel).to_be_visible()
        expect(panel.get_by_text("Asking the controller")).to_have_count(0)
        return panel

    def rows(self, table, text=None):
        return self.board.get_by_role("table", name=table).locator("tbody tr", has_text=text)

    def press(self, name):
        self.board.get_by_role("button", name=name, exact=True).click()

    def submit(self, button, **fields):
        for label, text in fields.items():
            self.fill(label.replace("_", " "), text)
        self.answer(button)
