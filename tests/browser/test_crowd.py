"""The sidebar and the dashboard over 200 nodes and 5,000 sessions."""

from playwright.sync_api import expect

from tests.support import crowd
from tests.support.browser import DashboardLab
from tests.support.waiting import eventually


class WatchedLab(DashboardLab):
    """It notes all that the extension sends, and its clock can be put forward."""

    def enter(self, server):
        self.sent, self._measured = [], []
        self.page.clock.install()
        self.page.on("request", self._note)
        self.page.on("websocket", self._watch)
        super().enter(server)

    def _note(self, request):
        if "/aliquot/" in request.url:
            self.sent.append(request.url)

    def _watch(self, socket):
        if "/aliquot/" in socket.url:
            self._note(socket)
            socket.on("framesent", self.sent.append)
            socket.on("framereceived", self._hear)

    def _hear(self, frame):
        if frame.startswith('{"type":"telemetry"') and '"node":"gpu000"' in frame:
            self._measured.append(frame)

    def let_time_pass(self):
        """An hour for the page's timers, and then two rounds of measurements."""
        self.page.clock.fast_forward("01:00:00")
        goal = len(self._measured) + 2
        eventually(lambda: self.page.evaluate("true") and len(self._measured) >= goal)


def test_a_crowd_is_shown_a_page_at_a_time(site, open_lab):
    """It is slow to gather, so both look at the same one."""
    server = crowd.with_many_nodes(site).lab()
    crowd.submit_sweeps(site)
    lab = open_lab(server, WatchedLab)
    the_sidebar_draws_one_page_and_asks_nothing_while_nothing_changes(site, lab)
    the_dashboard_is_paged_and_searched(lab)


def the_sidebar_draws_one_page_and_asks_nothing_while_nothing_changes(site, lab):
    sidebar, names = lab.sidebar, lab.sidebar.locator(".aq-Node-name")
    expect(sidebar).to_contain_text("200 nodes · 1560 of 1600 GPUs free")
    expect(sidebar).to_contain_text("of 4980 waiting")
    for section in ("New job", "Cache", "MLflow"):
        sidebar.get_by_role("heading", name=section).click()
    expect(lab.verdict).to_contain_text(["Starts now.", "Starts now."])
    expect(sidebar).to_contain_text("no server")
    assert sidebar.locator("*").count() < 2000

    lab.let_time_pass()
    lab.sent.clear()
    lab.let_time_pass()
    assert lab.sent == []

    sidebar.get_by_role("button", name="Next page of nodes").click()
    expect(names.first).to_have_text("gpu004")
    sidebar.get_by_label("Filter nodes").fill("GPU199")
    expect(names).to_have_text(["gpu199"])
    sidebar.get_by_label("Filter sessions").fill("sweep4-999")
    expect(sidebar.locator(".aq-Session-name")).to_have_text(["sweep4-999"])
    assert lab.sent == []

    # Behind another sidebar it does not even ask when something changes.
    lab.command("filebrowser:activate")
    expect(sidebar).to_be_hidden()
    site.api("POST", "nodes/gpu199/drain", {})
    expect(sidebar).to_contain_text("1552 of 1600 GPUs free · 1 drained")
    lab.let_time_pass()
    assert lab.sent == []
    with lab.page.expect_request("**/previews*"):
        lab.command("aliquot:show-sidebar")
    assert lab.sent != []


def the_dashboard_is_paged_and_searched(lab):
    lab.command("aliquot:dashboard")
    expect(lab.board.get_by_label("The cluster now")).to_contain_text("4,980 waiting")
    nodes = lab.view("Nodes")
    lab.press("Next")
    expect(nodes.get_by_role("navigation")).to_contain_text("13\N{EN DASH}24 of 200")
    nodes.get_by_role("searchbox").fill("gpu199")
    expect(nodes.get_by_role("heading", level=2)).to_have_text(["gpu199"])
    queue = lab.view("Queue")
    expect(lab.rows("Waiting sessions")).to_have_count(25)
    queue.get_by_role("searchbox").fill("sweep3")
    expect(queue.get_by_role("navigation")).to_contain_text("1\N{EN DASH}25 of 996")
