"""From no server to a run's page in MLflow, by the sidebar alone."""

from playwright.sync_api import expect


def test_one_click_starts_a_server_and_a_job_links_to_its_run(site, open_lab):
    lab = open_lab(site.with_one_gpu().lab())
    lab.sidebar.get_by_role("heading", name="MLflow").click()
    lab.sidebar.get_by_role("button", name="Start MLflow for default").click()
    expect(lab.sidebar.get_by_role("button", name="Open MLflow for default")).to_be_visible()

    lab.sidebar.get_by_role("heading", name="New notebook").click()
    lab.sidebar.get_by_role("heading", name="New job").click()
    form = lab.sidebar.get_by_role("form", name="New job")
    form.get_by_label("Command").fill("sleep 600")
    form.get_by_label("MLflow experiment").fill("digits")
    form.get_by_role("button", name="Submit").click()
    link = lab.row("sleep").get_by_role("link", name="digits")
    expect(link).to_be_visible()
    lab.screenshot("mlflow")

    page = lab.opened_by(link)
    session = site.client().session("sleep")
    assert page.url.endswith(f"/runs/{session.info.mlflow.run_id}")
    expect(page.get_by_text(session.id).first).to_be_visible()

    lab.page.route("**/.aliquot/here", lambda route: route.abort())  # As from another machine.
    link.click()
    expect(lab.dialog).to_contain_text("aliquot app open aq-")
