from playwright.sync_api import expect

from tests.support.site import Site, until_file
from tests.support.waiting import eventually


def test_logging_in_from_the_sidebar_keeps_the_key_from_the_browser(site, open_lab, tmp_path):
    team = Site(tmp_path / "team").with_one_gpu("[team]\ntrust_everyone = true")
    try:
        controller = team.serve()
        team.api("POST", "projects", {"name": "vision", "quota": {"gpu": 0.25}})
        key = team.add_user("ann", projects=["default", "vision"])
        controller.client(team.add_user("bob")).submit(
            until_file(tmp_path / "x"), gpu=0.5, name="sweep"
        )
        lab, received = open_lab(server := site.lab()), []
        lab.page.on("response", received.append)
        lab.page.on("websocket", lambda socket: socket.on("framereceived", received.append))

        def log_in(button, key):
            lab.sidebar.get_by_role("button", name=button).click()
            lab.fill("Address", controller.url)
            lab.fill("Key", key)
            lab.answer("Log In")

        log_in("Join a team", "aq_wrong")
        expect(lab.dialog).to_contain_text("That key is not valid")
        lab.screenshot("login")
        lab.fill("Key", f" {key} ")
        lab.answer("Log In")
        expect(lab.row("bob's sweep")).to_contain_text("Running")
        lab.sidebar.get_by_label("Project").select_option("vision")
        lab.launch("A quarter of a GPU")
        expect(lab.run("x = 6 * 7; x")).to_contain_text("42")
        expect(lab.verdict).to_contain_text("Waits. The quota of the project vision is 0.25 GPU")
        assert [(s["owner"], s["project"]) for s in site.json("ps")] == [("ann", "vision")]

        team.cli("key", "revoke", key)
        expect(lab.sidebar.get_by_role("alert")).to_contain_text("That key was revoked")
        log_in("Log in", team.api("POST", "keys", {"user": "ann"})["key"])
        expect(lab.sidebar.get_by_role("alert")).to_have_count(0)
        expect(lab.run("x + 1")).to_contain_text("43")

        answers = [each for each in received if hasattr(each, "url") and "/aliquot/" in each.url]
        texts = [each.text() + str(each.headers) for each in answers]
        texts += [str(each) for each in received if not hasattr(each, "url")]
        assert any("ann" in text for text in texts)
        assert not any("aq_" in text for text in [*texts, server.log.read_text()])
        lab.sidebar.get_by_role("button", name="Log out").click()
        expect(lab.sidebar).to_contain_text("Your own controller")
        expect(lab.row("bob's sweep")).to_have_count(0)
    finally:
        team.close()


def test_an_idle_kernel_is_warned_with_a_keep_button_and_stopped_once_that_is_seen(site, open_lab):
    site.with_one_gpu('[pools.default]\nidle_timeout = "3s"\nidle_grace = "10s"')
    lab = open_lab(site.lab())
    lab.launch("A whole GPU")
    expect(lab.run("6 * 7")).to_contain_text("42")
    (kernel,), waiting = (
        site.client().sessions(),
        site.client().submit(["true"], gpu=1, name="train"),
    )
    warning = lab.page.locator(".Toastify__toast", has_text="It is idle")
    expect(warning).to_be_visible()
    expect(lab.row("Untitled.ipynb").get_by_role("button", name="Keep")).to_be_visible()
    lab.screenshot("idle")
    first = kernel.info.idle
    assert first.seen_at is None  # An open page is not a person.

    warning.get_by_role("button", name="Keep").click()
    eventually(lambda: (idle := kernel.info.idle) and idle.warned_at > first.warned_at)
    expect(warning).to_be_visible()
    assert (kernel.info.idle.seen_at, waiting.state) == (None, "queued")
    lab.sidebar.locator(".aq-Node-name").click()
    assert waiting.wait(60).state == "succeeded"
    expect(
        lab.page.locator(".Toastify__toast", has_text="stopped after being idle")
    ).to_be_visible()
    expect(warning).to_have_count(0)
