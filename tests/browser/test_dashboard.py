"""The dashboard, over a team with a past, in a JupyterLab that has a `base_url` prefix."""

import random
import re
import time
from contextlib import closing, contextmanager
from dataclasses import replace
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from aliquot.db.database import Database
from aliquot.db.series_store import Figures, SeriesStore, Slot
from aliquot.db.store import Store
from aliquot.model.quantities import GiB
from aliquot.model.resources import Resources
from tests.driver import Driver
from tests.support.accessibility import serious_violations
from tests.support.browser import DASHBOARD, DashboardLab, chromium
from tests.support.records import queued, ran
from tests.support.site import Site, pid_of
from tests.support.waiting import eventually, in_state

VIEWS = "Nodes", "Over time", "Queue", "Timeline", "Storage", "Usage", "Team"
HTML = "<img src=x onerror=alert(1)>"
SLEEP = ["sleep", "3600"]
CONFIGURATION = """
[team]
trust_everyone = true
[nodes.workstation]
[nodes.trial]
simulate = "demo"
[volumes.nas]
url = "{nas}"
cache = true
"""
PAST = [  # Name, owner, project, GPUs, and from and until how many minutes ago.
    ("pretrain", "ann", "vision", 2, 55, 22),
    ("tokenise", "bob", "speech", 0.25, 48, 40),
    ("sweep-1", "bob", "speech", 0.5, 37, 12),
    ("sweep-2", "bob", "speech", 0.5, 30, 6),
    ("evaluate", "ann", "vision", 1, 20, 3),
]
HAS_PAINT = """canvas => canvas.getContext('2d')
    .getImageData(0, 0, canvas.width, canvas.height).data.some(value => value > 0)"""


@contextmanager
def opened(browser, server):
    lab = DashboardLab(browser, server)
    lab.page.locator(".jp-LauncherCard", has_text="Aliquot Dashboard").click()
    with closing(lab.page):
        yield lab
    assert [error for error in lab.errors if "jupyterlab-aliquot" in error] == []


def make_up_a_past(site):
    site.cli("ps")
    site.cli("shutdown")
    now, noise, sums = int(time.time()) // 10 * 10, random.Random(0), {}
    with closing(Database(next(site.state().glob("*.db")))) as database:
        for name, owner, project, gpus, since, until in PAST:
            start, end = now - 60 * since, now - 60 * until
            size = Resources(gpu=int(1000 * gpus), cpu=4000, memory=16 * GiB)
            ran(
                Store(database),
                replace(queued(name, owner, project), created_at=start - 90),
                start,
                end,
                size,
            )
            for slot in (Slot(10, each) for each in range(start, end, 10)):
                busy = noise.uniform(0.55, 0.7)
                used = Figures(3 * busy, 5 * GiB, gpus * busy, gpus * 14 * GiB).times(slot.step)
                sums[slot] = used.plus(sums.get(slot, Figures()))
        SeriesStore(database).save([], sums)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def team(tmp_path_factory, built_driver, browser):
    with closing(Site(tmp_path_factory.mktemp("dashboard"))) as site:
        (nas := site.folder / "nas").mkdir()
        driver = Driver(built_driver, site.folder / "driver", gpus=2)
        driver.set(0, busy=84)
        make_up_a_past(site.with_driver(driver, CONFIGURATION.format(nas=nas)))
        server = site.lab(base_url="user/admin/")
        for name, gpus in (("vision", 8), ("speech", 6)):
            site.api("POST", "projects", {"name": name, "quota": {"gpu": gpus}})
        keys = {"ann": site.add_user("ann", projects=["vision"])}
        keys["bob"] = site.add_user("bob", projects=["speech"])
        with server.client(keys["ann"]) as ann, server.client(keys["bob"]) as bob:
            real, trial = ({"selector": {"node": name}} for name in ("workstation", "trial"))
            pid_of(site.hold(15 * 1024, gpu=0.5, name="finetune", time_limit="1h", **real))
            for job in (
                ann.submit(
                    SLEEP, name="segment", gpu=2, cpu=8, memory="64GiB", time_limit="2h", **trial
                ),
                bob.submit(
                    SLEEP, name="decode", gpu=0.5, cpu=4, memory="8GiB", time_limit="30m", **trial
                ),
            ):
                in_state(job, "running")
            ann.submit(SLEEP, name="large", gpu=4, **trial)
            ann.vfolders.create("images", volume="nas", quota="8MiB")
            server.files(keys["ann"]).pipe("images/shard", bytes(3 << 20))
            ann.cache.warm("images", ["trial"])
            with opened(browser, server) as lab:
                lab.page.evaluate("jupyterapp.shell.collapseLeft()")
                yield SimpleNamespace(site=site, server=server, lab=lab, bob=bob, keys=keys)


def test_the_dashboard_shows_who_holds_what_and_what_was_used(team):
    lab = team.lab
    nodes = lab.view("Nodes")
    expect(lab.board.get_by_label("The cluster now")).to_contain_text("GPUs granted3 of 6")
    trial, real = (nodes.get_by_role("region", name=f"Node {n}") for n in ("trial", "workstation"))
    (member,) = team.bob.session("decode").info.members
    domain = trial.get_by_role("group", name=f"NUMA node {member.numa_nodes[0]}")
    expect(domain.get_by_role("img", name="bob's decode holds 0.5")).to_be_visible()
    expect(domain.get_by_title("bob's decode has reserved 4")).to_be_visible()
    expect(real).to_contain_text("Uses GPU 84%, 15 GiB")
    expect(trial).to_contain_text("Uses CPU")
    expect(trial).not_to_contain_text("Uses GPU")
    lab.screenshot("dashboard-nodes")

    chart = lab.view("Over time").get_by_role("img", name="GPUs. Granted")
    expect(chart).to_have_attribute("aria-label", re.compile(r"Granted: last 3 GPUs.* Used: last"))
    eventually(lambda: chart.evaluate(HAS_PAINT))
    lab.screenshot("dashboard-over-time")

    lab.view("Queue")
    expect(lab.rows("Waiting sessions")).to_contain_text([re.compile(r"^1large.*4 GPU.*by \w")])

    timeline = lab.view("Timeline")
    expect(lab.rows("Timeline").filter(has_not_text=HTML)).to_have_count(len(PAST) + 3)
    lab.screenshot("dashboard-timeline")
    timeline.get_by_role("searchbox").fill("PRETR")
    expect(lab.rows("Timeline")).to_contain_text(["pretrainann2succeeded33 min"])

    lab.view("Storage")
    expect(lab.rows("Vfolders", "images")).to_contain_text("3 MiB of 8 MiB")
    expect(lab.rows("Cached data")).to_contain_text(["ann+imagestrialwarm"])

    lab.view("Usage").get_by_label("Months").select_option(label="The last 12 months")
    expect(lab.rows("Usage by user").first).to_contain_text("ann21.4")  # 2 sessions, 83 minutes.
    expect(lab.rows("Usage by project", "speech (simulated)")).to_contain_text(
        "\N{EN DASH}\N{EN DASH}"
    )

    lab.board.get_by_role("tab", name="Usage").press("ArrowRight")
    expect(lab.rows("Projects", "speech")).to_contain_text("0.5 of 6")


def test_a_session_named_with_html_shows_as_text(team):
    lab, size = team.lab, {"name": HTML, "selector": {"node": "workstation"}}
    running = team.bob.submit(SLEEP, gpu=1, **size)
    waiting = team.bob.submit(SLEEP, gpu=2, **size)
    for title in ("Nodes", "Timeline", "Queue"):
        expect(lab.view(title).get_by_role("button", name=HTML, exact=True)).to_have_text(HTML)
        expect(lab.board.locator("img")).to_have_count(0)
    lab.press(f"Cancel {HTML}")
    assert waiting.wait(60).state == "cancelled"
    running.stop()


@pytest.mark.parametrize(("theme", "width"), [("Dark", 1200), ("Light", 480)])
def test_no_view_overflows_or_has_a_serious_fault_of_accessibility(team, theme, width):
    lab = team.lab
    lab.theme(f"JupyterLab {theme}")
    lab.page.set_viewport_size({"width": width, "height": 860})
    for title in VIEWS:
        lab.view(title)
        assert serious_violations(lab.page, DASHBOARD) == [], title
        content = lab.board.locator(".aq-Dashboard")
        eventually(lambda it=content: it.evaluate("it => it.scrollWidth <= it.clientWidth"))
    lab.page.set_viewport_size({"width": 1200, "height": 860})


def test_an_administrator_manages_nodes_users_projects_and_quotas(team):
    lab, site = team.lab, team.site

    def named(route, name):
        return next((each for each in site.api("GET", route) if each["name"] == name), None)

    trial = lab.view("Nodes").get_by_role("region", name="Node trial")
    lab.press("Drain trial")
    lab.submit("Drain", reason="new fans")
    expect(trial).to_contain_text("It takes no new sessions: new fans")
    lab.press("Resume trial")
    expect(trial).not_to_contain_text("drained")
    lab.press("Add a node…")
    lab.submit("Add", Address="gpu2")
    expect(lab.dialog.get_by_role("alert")).to_contain_text("must be like ssh://gpu2")
    lab.answer("Cancel")

    lab.view("Team")
    lab.press("Add a project…")
    lab.submit("Add", Name="robots", Most_GPUs="plenty", Most_memory="1.5GiB")
    expect(lab.dialog.get_by_role("alert")).to_contain_text("'plenty' is not a number")
    assert serious_violations(lab.page, ".aq-AdministrationForm") == []
    lab.submit("Add", Most_GPUs="3/2")
    expect(lab.rows("Projects", "robots")).to_contain_text("0 of 1.5")
    lab.press("Edit robots")
    lab.submit("Save", Most_GPUs="", Longest_run="2h30m", Pools="default")
    expect(lab.rows("Projects", "robots")).to_contain_text(
        "pools: default · runs of up to 2 h 30 min"
    )
    quota = named("projects", "robots")["quota"]
    assert (quota["gpu"], quota["memory"]) == (None, 1.5 * GiB)

    lab.press("Add a user…")
    lab.submit("Add", Name="cy", Most_running="2")
    lab.press("Members robots")
    lab.dialog.get_by_label("Role").select_option("admin")
    lab.submit("Save", User="cy")
    expect(lab.rows("Users", "robots (administrator)")).to_contain_text("0 of 2")
    lab.screenshot("dashboard-team")
    lab.press("New key cy")
    lab.answer("Make")
    key = lab.dialog.get_by_label("shown only this once").input_value()
    lab.answer("Done")
    assert team.server.ask("GET", "info", key).json()["projects"]["robots"] == "admin"
    lab.press("Edit cy")
    lab.dialog.get_by_label("Login").select_option("disabled")
    lab.answer("Save")
    lab.answer("Disable")
    expect(lab.rows("Users", "cy")).to_contain_text("disabled")
    assert team.server.ask("GET", "info", key).status_code == 401
    lab.press("Remove robots")
    lab.answer("Remove")
    expect(lab.rows("Projects", "robots")).to_have_count(0)


def test_a_user_sees_the_outlines_of_others_and_nothing_to_administer(team):
    lab, controller = team.lab, team.site.serve()
    lab.command("aliquot:log-in")
    lab.submit("Log In", Address=controller.url, Key=team.keys["bob"])
    expect(lab.view("Team").get_by_role("heading", name="Your projects")).to_be_visible()
    expect(lab.board.get_by_role("tabpanel").get_by_role("button")).to_have_text(["New key"])
    lab.view("Queue")
    expect(lab.rows("Waiting sessions")).to_contain_text(["Not enough GPU is free."])
    expect(lab.rows("Waiting sessions").get_by_role("button")).to_have_text(["large"])
    expect(lab.view("Nodes").get_by_role("button", name=re.compile("Drain|Add"))).to_have_count(0)
    lab.command("aliquot:log-out")


@pytest.mark.full
def test_a_docker_host_is_added_and_removed(site, lab, dockers, browser):
    with opened(browser, site.with_hosts(lab, "h1").lab()) as page:
        page.press("Add a node…")
        page.submit("Add", Address="ssh://h2", Labels="rack=a")
        card = page.board.get_by_role("region", name="Node h2")
        expect(card).to_contain_text("docker engine · rack=a")
        page.press("Remove h2")
        page.answer("Remove")
        expect(card).to_have_count(0)
