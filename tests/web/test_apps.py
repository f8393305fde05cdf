import hashlib
import os
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

import aliquot
from tests.support.apps import Browser
from tests.support.programs import ECHO
from tests.support.site import PLAIN_HTTP
from tests.support.waiting import eventually, in_state, is_gone


@pytest.fixture(scope="module")
def job(team):
    job = team.ann.submit([*ECHO, "0"], gpu=0.25, name="train")
    job.port = int(eventually(job.logs))
    return job


@pytest.fixture
def app(team, job):
    app = team.ann.apps.open(job.id, job.port)
    yield app
    team.ann.apps.close(app.id)


@pytest.fixture(scope="module")
def lab(team):
    """Ann's JupyterLab, under a prefix and attached to the team's server."""
    variables = {"ALIQUOT_URL": team.server.url, "ALIQUOT_TOKEN": team.keys["ann"]}
    opt_in = "--AliquotExtension.apps_on_jupyters_origin=True"
    return team.site.lab(opt_in, base_url="user/ann/", env=variables)


@pytest.fixture(params=["serve", "lab"])
def server(request, team):
    return team.server if request.param == "serve" else request.getfixturevalue("lab")


def test_any_request_and_its_answer_go_through_whole(team, server, app, tmp_path):
    browser = Browser(server, team.ann.apps.ticket(app.id))
    assert (browser.entrance.status_code, browser.entrance.headers["Location"]) == (303, "/")
    content, uri = os.urandom(30 << 20), "/a%20b/%2F//c?token=mine&x=%26"
    seen = browser.http.put(uri, content=content).json()
    assert (seen["method"], seen["uri"], seen["headers"]["Host"]) == ("PUT", uri, browser.host)
    assert seen["digest"] == hashlib.sha256(content).hexdigest()
    assert browser.http.post("/", content=iter([b"a", b"b"])).json()["digest"].startswith("fb8e")
    assert browser.http.head("/").status_code == 405

    with browser.http.stream("GET", "/drip", params={"until": tmp_path / "go"}) as reply:
        lines = reply.iter_lines()
        assert next(lines) == " begun"
        (tmp_path / "go").touch()
        assert list(lines) == ["done"]
    with browser.socket(subprotocols=["a", "b"], origin=f"http://{browser.host}") as line:
        line.send(content[:900_000])
        assert (line.recv(timeout=30) == content[:900_000], line.subprotocol) == (True, "b")


@pytest.mark.parametrize("length", ["Content-Length: 9\r\n", ""])
def test_an_answer_that_comes_before_the_end_of_a_large_upload_arrives(team, server, app, length):
    browser = Browser(server, team.ann.apps.ticket(app.id))
    answer = f"HTTP/1.1 413 No\r\n{length}\r\ntoo large"
    for _ in range(4):  # The answer races with the reset that follows it.
        reply = browser.http.post("/raw", params={"answer": answer}, content=bytes(20 << 20))
        assert (reply.status_code, reply.text) == (413, "too large")


def test_a_connection_is_not_used_again_after_a_server_error(team, server, app):
    browser = Browser(server, team.ann.apps.ticket(app.id))
    assert browser.http.get("/fickle").status_code == 500
    assert browser.http.post("/fickle?key=").text == "answered"


@pytest.mark.parametrize(("method", "status"), [("GET", 200), ("POST", 503)])
def test_only_a_read_is_sent_again_when_the_app_hangs_up(team, server, app, method, status):
    browser = Browser(server, team.ann.apps.ticket(app.id))
    assert browser.http.request(method, f"/fickle?key={os.urandom(8).hex()}").status_code == status


@pytest.mark.parametrize("length", [2, 50])
def test_chunks_count_and_not_a_length_beside_them(team, server, app, length):
    browser = Browser(server, team.ann.apps.ticket(app.id))
    head = f"HTTP/1.1 200 OK\r\nContent-Length: {length}\r\nTransfer-Encoding: chunked\r\n"
    answer = f"{head}Connection: close\r\n\r\n5\r\nwhole\r\n0\r\n\r\n"
    assert browser.http.get("/raw", params={"answer": answer}).text == "whole"


@pytest.mark.parametrize("to", ["mailto:ann@example.org", "vscode:extension/x", "http://["])
def test_a_redirect_arrives_wherever_it_leads(team, server, app, to):
    browser = Browser(server, team.ann.apps.ticket(app.id))
    answer = f"HTTP/1.1 302 Found\r\nLocation: {to}\r\nConnection: close\r\n\r\n"
    request = browser.http.build_request("GET", "/raw", params={"answer": answer})
    with httpx.HTTPTransport(verify=False) as transport:  # A client would read the `Location`.
        reply = transport.handle_request(request)
    assert (reply.status_code, reply.headers["Location"]) == (302, to)


def test_an_app_gets_its_own_cookies_and_none_of_the_viewers_credentials(team, server, app):
    browser = Browser(server, team.ann.apps.ticket(app.id))
    cookies = f"theme=dark; {browser.cookie}; jupyterhub-session-id=s; username-lab-8888=u"
    sent = {"Cookie": cookies, "Referer": f"{server.url}lab?token={server.token}"}
    sent |= {"Aliquot-Origin": "http://elsewhere", "X-Forwarded-Access-Token": "t"}
    seen = browser.http.get("/", headers=sent).json()["headers"]
    usual = {"Accept", "Accept-Encoding", "User-Agent", "Host"}
    assert {key: seen[key] for key in seen.keys() - usual} == {"Cookie": "theme=dark"}

    for own in ("Bearer the-apps-own", f"token {team.keys['ann']}", f"token {server.token}"):
        seen = browser.http.get("/", headers={"Authorization": own}).json()["headers"]
        assert seen.get("Authorization") == (own if "own" in own else None)
    planted = ["a=1; Domain=localhost; Path=/", "aliquot-app=x"]
    reply = browser.http.get("/", params={"Set-Cookie": planted})
    assert reply.headers.get_list("Set-Cookie") == ["a=1; Path=/"]


def test_an_apps_host_leads_to_none_of_jupyters_routes(team, lab, app):
    browser = Browser(lab, team.ann.apps.ticket(app.id))
    headers = {"Authorization": f"token {lab.token}"}
    for path in ("/user/ann/api/contents", "/user/ann/aliquot/api/v1/info"):
        assert browser.http.get(path, headers=headers).json()["uri"] == path
    assert browser.http.get("/%2e%2e/%2e%2e/%2e%2e/info").status_code == 400
    assert lab.http.get(f"aliquot/api/v1/apps/{app.id}/proxy/").status_code == 401


def test_a_configured_domain_names_each_app_and_https_marks_its_cookie(site):
    server = site.with_one_gpu('[apps]\nurl = "https://*.apps.example.org"').serve()
    client = site.client()
    job = client.submit([*ECHO, "0"])
    app = client.apps.open(job.id, int(eventually(job.logs)))
    browser = Browser(server, client.apps.ticket(app.id))
    assert "; Secure" in browser.entrance.headers["Set-Cookie"]
    assert browser.http.get("/x").json()["headers"]["Host"] == f"{app.id}.apps.example.org"


def test_a_ticket_admits_one_browser_to_one_app_and_no_other_sites_page(team, job, app):
    other = team.ann.apps.open(job.id, "echo")
    ticket = team.ann.apps.ticket(app.id)
    first, second = Browser(team.server, ticket), Browser(team.server, ticket)
    assert (first.http.get("/").status_code, second.entrance.status_code) == (200, 401)
    page = second.http.get("/", headers={"Accept": "text/html"})
    assert (page.status_code, "Open the app again" in page.text) == (401, True)
    assert first.http.get("/", headers={"Host": f"{other.id}.localhost"}).status_code == 401
    misdirected = team.ann.apps.ticket(app.id).model_copy(update={"label": other.id})
    assert Browser(team.server, misdirected).entrance.status_code == 401
    assert team.server.ask("GET", "info", first.cookie.partition("=")[2]).status_code == 401

    foreign = f"http://{other.id}.localhost:{first.port}"
    for origin in (foreign, "null", "http://["):
        assert first.http.post("/", headers={"Origin": origin}).status_code == 403
    with pytest.raises(InvalidStatus, match="403"):
        first.socket(origin=foreign)
    team.ann.apps.close(other.id)


def test_an_app_is_private_until_shared_and_closes_when_that_or_the_key_ends(team, app):
    with pytest.raises(aliquot.NotFound):
        team.bob.apps.ticket(app.id)
    team.ann.apps.share(app.id, "lab")
    assert ([each.id for each in team.bob.apps.list()], team.eve.apps.list()) == ([app.id], [])
    with pytest.raises(aliquot.Forbidden, match="belongs to ann"):
        team.bob.apps.share(app.id, "eve")

    key = team.site.api("POST", "keys", {"user": "ann"})
    revoke = f"keys/{key['id']}/revoke"
    for client, end, status in [
        (team.bob, lambda: team.ann.apps.share(app.id, "lab", False), 404),
        (team.server.client(key["key"]), lambda: team.site.api("POST", revoke), 401),
    ]:
        browser = Browser(team.server, client.apps.ticket(app.id))
        with browser.socket() as line:
            end()
            with pytest.raises(ConnectionClosed):
                line.recv(timeout=30)
        assert browser.http.get("/").status_code == status


def test_jupyters_own_origin_is_by_opt_in_and_for_ones_own_unshared_apps(team, lab, app):
    path = f"aliquot/apps/{app.id}/page"
    query = {"token": lab.token, "Location": "/next", "Set-Cookie": "_xsrf=planted"}
    reply = lab.http.get(path, params=query, headers={"Cookie": "_xsrf=x; other=y"})
    assert reply.headers["Location"] == f"/user/ann/aliquot/apps/{app.id}/next"
    assert "planted" not in reply.headers.get("Set-Cookie", "")
    assert (lab.token in reply.text, "Cookie" in reply.json()["headers"]) == (False, False)
    assert httpx.get(lab.url + path, **PLAIN_HTTP).status_code == 401
    assert team.server.http.get(path).status_code == 404

    bobs = team.bob.submit([*ECHO, "0"])
    shared = team.bob.apps.open(bobs.id, int(eventually(bobs.logs)))
    team.bob.apps.share(shared.id, "ann")
    assert lab.http.get(f"aliquot/apps/{shared.id}/").status_code == 403
    bobs.stop()
    assert team.bob.apps.list() == []


def test_a_template_runs_on_the_share_outlasts_the_controller_and_is_revived(team, job):
    app = team.ann.apps.open(job.id, "echo", {"word": "it's $HOME; {port}"})
    assert team.ann.apps.open(job.id, "echo", app.parameters) == app
    browser = Browser(team.server, team.ann.apps.ticket(app.id))
    seen = browser.http.post("/", headers={"Origin": f"http://{browser.host}"}).json()
    assert (seen["word"], seen["gpu"]) == ("it's $HOME; {port}", job.info.members[0].gpus[0].uuid)
    assert seen["headers"]["X-Proof"] == seen["variables"]["HIDDEN"] != "{token}"
    assert seen["headers"]["Origin"] == f"http://localhost:{app.port}"

    team.server.end(9)
    team.server = team.site.serve(port=browser.port)
    assert browser.http.get("/").json()["pid"] == seen["pid"]

    os.kill(seen["pid"], 9)
    eventually(lambda: is_gone(seen["pid"]))
    assert "does not answer" in browser.http.get("/").text
    team.ann.apps.ticket(app.id)
    revived = browser.http.get("/").json()["pid"]
    team.ann.apps.close(app.id)
    with suppress(OSError):  # It may not be a zombie yet, but it has given up its memory.
        assert Path(f"/proc/{revived}/environ").read_bytes() == b""
    assert browser.http.get("/").status_code == 404
    in_state(job, "running")


@pytest.mark.parametrize(
    ("what", "parameters", "said"),
    [
        ("crash", {}, "ended before it answered. It said:\nno such logdir"),
        ("absent", {}, "train has no `no-such-program`. Install it in its environment"),
        ("tensorbored", {}, "Did you mean 'tensorboard'"),
        ("echo", {"wort": "x"}, "Did you mean 'word'"),
        (70000, {}, "port: "),
    ],
)
def test_an_app_that_cannot_open_says_why_and_leaves_nothing(team, job, what, parameters, said):
    with pytest.raises(aliquot.AliquotError, match=said):
        team.ann.apps.open(job.id, what, parameters)
    assert team.ann.apps.list() == []


def test_a_port_must_be_the_members_own(team, job):
    with pytest.raises(aliquot.Conflict, match="does not listen"):
        team.ann.apps.open(job.id, urlsplit(team.server.url).port)


def test_the_command_line_forwards_an_app_and_a_bare_port(team, job):
    login = {"ALIQUOT_URL": team.server.url, "ALIQUOT_TOKEN": team.keys["ann"]}
    opening = team.site.spawn("aliquot", "app", "open", "train", job.port, env=login)
    forwarding = team.site.spawn("aliquot", "forward", "train", job.port, env=login)
    link = urlsplit(opening.stdout.readline().strip())
    with httpx.Client(headers={"Host": link.netloc}, follow_redirects=True, **PLAIN_HTTP) as http:
        assert (
            http.get(f"http://127.0.0.1:{link.port}{link.path}?{link.query}").json()["uri"] == "/"
        )
        assert http.get(f"http://{forwarding.stdout.readline().strip()}/x").json()["uri"] == "/x"
    assert "Name a template" in team.site.cli("app", "open", "-d", "train", code=2).stderr
    (listed,) = team.site.json("app", "ls", env=login)
    team.site.cli("app", "close", listed["id"], env=login)
