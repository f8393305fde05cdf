"""The deployment of examples/team, under a real JupyterHub whose users are Unix accounts."""

import configparser
import json
import secrets
import shlex
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from playwright.sync_api import expect

import aliquot
from tests.support.accounts import FIRST_UID, with_people
from tests.support.browser import Lab
from tests.support.ports import free_port
from tests.support.site import BIN, ONE_GPU, PLAIN_HTTP, Site
from tests.support.waiting import eventually, kill_descendants

pytestmark = pytest.mark.full

EXAMPLE = Path(__file__).parents[2] / "examples/team"
PASSWORD = "open sesame"
FOR_THE_TEST = """
c.JupyterHub.bind_url = "http://127.0.0.1:{public}"
c.JupyterHub.hub_port = {api}
c.ConfigurableHTTPProxy.api_url = "http://127.0.0.1:{proxy}"
c.JupyterHub.authenticator_class = "dummy"
c.DummyAuthenticator.password = "{password}"
c.JupyterHub.load_groups = {{"vision": {{"users": ["ann"]}}, "speech": {{"users": ["bob"]}}}}
c.JupyterHub.services.append({{"name": "test", "api_token": "{token}"}})
c.JupyterHub.load_roles.append({{"name": "admin", "services": ["test"]}})
c.Spawner.pre_spawn_hook = lambda spawner: setattr(
    spawner, "port", {{"ann": {ann}, "bob": {bob}}}[spawner.user.name]
)
c.Spawner.http_timeout = 120
c.Spawner.env_keep = ["PATH", "LANG", "LD_LIBRARY_PATH"]
c.Spawner.args = [
    "--LabApp.expose_app_in_browser=True",
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
]
"""


class HubLab(Lab):
    def enter(self, server):
        self.page.goto(server.url)
        self.page.fill("[name=username]", server.user)
        self.page.fill("[name=password]", PASSWORD)
        self.page.click("#login_submit")
        self.page.wait_for_url(f"**/user/{server.user}/lab**", timeout=120_000)

    def call(self, path, method="POST"):
        """What the page could ask its own server for, whatever buttons it shows."""
        script = """async ([path, method]) => {
            const { baseUrl, token } = jupyterapp.serviceManager.serverSettings;
            const headers = { Authorization: `token ${token}` };
            return (await fetch(`${baseUrl}aliquot/api/v1/${path}`, { method, headers })).status;
        }"""
        return self.page.evaluate(script, [path, method])


@pytest.fixture
def hub(tmp_path):
    site = with_people(Site(tmp_path / "site"), tmp_path, "ann", "bob")
    ports = {name: free_port() for name in ("public", "api", "proxy", "service", "ann", "bob")}
    token = secrets.token_hex(16)

    def installed(name):
        text = (EXAMPLE / name).read_text().replace("/srv/aliquot", str(site.home))
        text = text.replace("8765", str(ports["service"])).replace("8081", str(ports["api"]))
        return text.replace("/opt/aliquot/bin", str(BIN))

    (site.home / "hub-token").write_text(secrets.token_hex(32) + "\n")
    (site.home / "machine.json").write_text(json.dumps(ONE_GPU))
    site.configure(installed("aliquot.toml") + '[nodes.box]\nsimulate = "machine.json"\n')
    (site.work / "jupyterhub_config.py").write_text(
        installed("jupyterhub_config.py")
        + FOR_THE_TEST.format(**ports, password=PASSWORD, token=token)
    )
    for home in (tmp_path / "homes").iterdir():
        site.run("/bin/cp", "-r", site.folder / "user/.jupyter", home)
        site.run("/bin/chown", "-R", home.name, home)
    unit = configparser.ConfigParser()
    unit.read_string(installed("aliquot.service"))
    site.start(shlex.split(unit["Service"]["ExecStart"]), ports["service"], "services/aliquot/")
    with (log := tmp_path / "hub.log").open("w") as file:
        process = site.spawn("jupyterhub", stdout=file, stderr=file)
    url = f"http://127.0.0.1:{ports['public']}/"
    api = httpx.Client(
        base_url=f"{url}hub/api/", headers={"Authorization": f"token {token}"}, **PLAIN_HTTP
    )

    def answers():
        assert process.poll() is None, log.read_text()
        with suppress(httpx.TransportError):
            return api.get(f"{url}services/aliquot/aliquot/api/v1/health").is_success

    try:
        eventually(answers)
        yield SimpleNamespace(site=site, url=url, api=api)
    finally:
        kill_descendants(process.pid)
        site.close()
        print(log.read_text()[-8000:], *(each.read_text() for each in site.folder.glob("*.log")))


def test_two_users_see_each_others_use_and_can_neither_open_nor_stop_it(hub, open_lab):
    labs = {}
    for uid, (name, preset) in enumerate(
        [("ann", "Half a GPU"), ("bob", "A quarter of a GPU")], FIRST_UID
    ):
        lab = labs[name] = open_lab(SimpleNamespace(url=hub.url, user=name), HubLab)
        expect(lab.sidebar.locator(".aq-Account")).to_contain_text(f"{name} on ")
        lab.launch(preset)
        code = "import os; os.getuid(), os.path.basename(os.getcwd())"
        expect(lab.run(code)).to_contain_text(f"({uid}, '{name}')")

    sessions = {each["owner"]: each for each in hub.site.json("ps", "--everyone")}
    assert {name: each["project"] for name, each in sessions.items()} == {
        "ann": "vision",
        "bob": "speech",
    }
    for name, other, share in (("ann", "bob", 0.25), ("bob", "ann", 0.5)):
        lab, theirs = labs[name], sessions[other]["id"]
        bar = lab.sidebar.get_by_role("img", name=f"{other}'s Untitled.ipynb holds {share}")
        expect(bar).to_contain_text(other)
        row = lab.row(f"{other}'s Untitled.ipynb")
        expect(row).to_contain_text("Running")
        expect(row.get_by_role("button")).to_have_count(0)
        expect(lab.row("Untitled.ipynb").get_by_role("button", name="Stop")).to_be_visible()
        assert lab.call(f"sessions/{sessions[name]['id']}/logs", "GET") == 200
        assert (
            lab.call(f"sessions/{theirs}/logs", "GET"),
            lab.call(f"sessions/{theirs}/stop"),
        ) == (403, 403)
    labs["ann"].screenshot("team")

    # Nor from inside a kernel, through the machine that they share.
    path = f"/run/aliquot/{sessions['ann']['id']}-1-main1/files/kernel.json"
    assert "curve_secretkey" in json.loads(Path(path).read_text())
    expect(labs["bob"].run(f"open({path!r})")).to_contain_text("PermissionError")
    expect(labs["bob"].run("[name for name in os.environ if 'API_TOKEN' in name]")).to_have_text(
        "[3]:[]"
    )
    assert {each["state"] for each in hub.site.json("ps", "--everyone")} == {"running"}


def test_users_groups_and_administrators_follow_the_hub(hub):
    service = f"{hub.url}services/aliquot/"

    def token_of(name, **body):
        return hub.api.post(f"users/{name}/tokens", json=body).raise_for_status().json()["token"]

    def info(token):
        headers = {"Authorization": f"token {token}"}
        return httpx.get(f"{service}aliquot/api/v1/info", headers=headers, **PLAIN_HTTP)

    assert info(token_of("ann")).json()["projects"] == {"vision": "member"}
    hub.api.request("DELETE", "groups/vision/users", json={"users": ["ann"]}).raise_for_status()
    hub.api.patch("users/ann", json={"admin": True}).raise_for_status()
    found = info(token_of("ann")).json()
    assert (found["projects"], found["admin"]) == ({"default": "member"}, True)

    for group in ("Vision Lab", "ann"):
        hub.api.post(f"groups/{group}", json={"users": ["ann"]}).raise_for_status()
    assert info(token_of("ann")).json()["projects"].keys() == {"Vision-Lab", "ann-group"}

    hub.api.post("users/root").raise_for_status()
    assert "the controller's account" in info(token_of("root")).text
    assert "lacks the scope" in info(token_of("bob", scopes=["read:users!user"])).text
    assert info("0" * 32).status_code == 401

    with aliquot.Client(service, token_of("bob")) as bob:
        assert bob.submit(["id", "-un"]).wait().logs() == "bob\n"
    keys = {name: hub.site.api("POST", "keys", {"user": name})["key"] for name in ("ann", "bob")}
    hub.api.delete("users/bob").raise_for_status()
    assert (info(keys["ann"]).status_code, info(keys["bob"]).status_code) == (200, 401)
