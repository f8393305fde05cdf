"""The way from an Airflow task to its session, and back."""

from playwright.sync_api import expect

from tests.support.browser import Lab
from tests.support.site import until_file

RUN = "scheduled__2027-03-04T00:00:00+00:00"


def test_a_link_opens_a_session_which_names_its_task(site, open_lab):
    server = site.with_one_gpu().lab()

    def submit(name, task, **more):
        facts = {
            "dag": "digits",
            "task": task,
            "run": RUN,
            "url": "https://airflow.example/",
        } | more
        labels = {f"airflow.{key}": value for key, value in facts.items()}
        return site.client().submit(until_file("never"), gpu=0.25, name=name, labels=labels)

    linked = submit("sweep[0]", "sweep", map_index="0")
    submit("report", "report", url="javascript:alert(1)")

    class ByLink(Lab):
        def visit(self, server):
            self.page.goto(f"{server.url}lab?token={server.token}&aliquot-session={linked.id}")

    lab = open_lab(server, ByLink)
    expect(lab.page.get_by_label("Output", exact=True)).to_contain_text("pid")
    expect(lab.page.locator("#jupyterlab-splash")).to_have_count(0)
    expect(lab.tab).to_contain_text("digits › sweep[0]")  # noqa: RUF001
    assert "aliquot-session" not in lab.page.url
    expect(lab.row("sweep[0]")).to_contain_text(RUN)
    run = RUN.replace(":", "%3A").replace("+", "%2B")
    expect(lab.row("sweep[0]").get_by_role("link")).to_have_attribute(
        "href", f"https://airflow.example/dags/digits/runs/{run}/tasks/sweep/mapped/0"
    )
    expect(lab.row("report")).to_contain_text("Airflow: digits")
    expect(lab.row("report").get_by_role("link")).to_have_count(0)
    lab.screenshot("airflow")
