"""Every route of the running servers, tried as everybody. A route without a rule here fails."""

import json
import sys
from contextlib import suppress
from types import SimpleNamespace

import httpx
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

import aliquot
from tests.engines.conformance import ECHO_SERVER
from tests.support import route_table
from tests.support.ports import free_port
from tests.support.site import PLAIN_HTTP, Site
from tests.support.waiting import eventually

PRIVATE = "hush"
"""It is in everything of the owner's that is not for the team's eyes."""

EVERYONE = {"nobody", "stranger", "peer", "lead", "member", "owner", "admin"}
"""`lead` administers the owner's project, and `member` is the token inside the owner's session."""
USERS = EVERYONE - {"nobody"}
PEOPLE = USERS - {"member"}
OWNER = {"owner", "member", "admin"}
OVERSEERS = OWNER | {"lead"}
ADMIN = {"admin"}
IN_THE_PROJECT = USERS - {"stranger"}
READERS = OWNER | {"peer", "lead"}
"""The owner's vfolder is shared with `peer` to read, and with `lead` to write."""
WRITERS = READERS - {"peer"}
GUESTS = OWNER | {"peer"}
"""The owner's app and service are shared with `peer`."""

# Who may, and a request that is sound. With a status, it is the answer to those who may.
RULES = {
    "GET health": (EVERYONE,),
    "GET info": (USERS,),
    "GET openapi.json": (USERS,),
    "GET metrics": (USERS,),
    "GET usage": (USERS,),
    "GET series": (USERS,),
    "GET timeline": (USERS,),
    "GET audit": (ADMIN,),
    "POST shutdown": (ADMIN, None, 409),
    "GET nodes": (USERS,),
    "POST nodes": (ADMIN, {"address": "unix:///absent", "pool": "absent"}, 400),
    "POST nodes/{name}/remove": (ADMIN, None, 400),
    "POST nodes/{name}/drain": (ADMIN, {}),
    "POST nodes/{name}/resume": (ADMIN,),
    "GET telemetry": (USERS,),
    "WEBSOCKET events": (USERS,),
    "WEBSOCKET bundles": (USERS,),
    "POST previews": (USERS, {}),
    "GET sessions": (USERS,),
    "POST sessions": (USERS, {"command": ["true"]}),
    "POST arrays": (USERS, {"command": ["true"], "array": [0]}),
    "POST arrays/{name}/stop": (OVERSEERS,),
    "GET sessions/{id}": (USERS,),
    "GET sessions/{id}/usage": (OWNER,),
    "GET sessions/{id}/series": (OWNER,),
    "POST sessions/{id}/stop": (OVERSEERS,),
    "POST sessions/{id}/restart": (OWNER, {"run": 1}, 409),
    "POST sessions/{id}/keep": (OWNER,),
    "POST sessions/{id}/seen": (OWNER,),
    "POST sessions/{id}/rename": (OWNER, {"name": "train"}),
    "POST sessions/{id}/signal": (OWNER, {"signal": "SIGCONT"}),
    "POST sessions/{id}/edits": (OWNER, {"bundle": "0"}, 400),
    "GET sessions/{id}/history": (OWNER,),
    "GET sessions/{id}/logs": (OWNER,),
    "GET sessions/{id}/result": (OWNER, None, 409),
    "WEBSOCKET sessions/{id}/output": (OWNER,),
    "WEBSOCKET sessions/{id}/outputs": (OWNER,),
    "WEBSOCKET sessions/{id}/exec": (OWNER,),
    "WEBSOCKET sessions/{id}/tunnel/{port}": (OWNER,),
    "GET users": (USERS,),
    "POST users": (ADMIN, {"name": "peer"}, 409),
    "POST users/{name}": (ADMIN, {"quota": {}}),
    "GET projects": (USERS,),
    "POST projects": (ADMIN, {"name": "lab"}, 409),
    "POST projects/{name}": (ADMIN, {"quota": {}}),
    "POST projects/{name}/remove": (ADMIN, None, 409),
    "POST projects/{name}/members": ({"lead", "admin"}, {"user": "peer"}),
    "GET projects/{name}/mlflow": (IN_THE_PROJECT,),
    "POST projects/{name}/mlflow": ({"lead", "admin"}, {"uri": None}),
    "POST projects/{name}/mlflow/start": (IN_THE_PROJECT, {"vfolder": "absent"}, 404),
    "WEBSOCKET projects/{name}/mlflow/tunnel": (IN_THE_PROJECT,),
    "GET keys": (PEOPLE,),
    "POST keys": (PEOPLE, {}),
    "POST keys/{name}/revoke": ({"owner", "admin"},),
    "POST sessions/{id}/sync": (OWNER, {}),
    "GET app-templates": (USERS,),
    "GET apps": (USERS,),
    "POST sessions/{id}/apps": (OWNER, {"port": 1}, 409),
    "POST projects/{name}/mlflow/app": (IN_THE_PROJECT, None, 409),
    "POST apps/{app}/tickets": (GUESTS,),
    "POST apps/{name}/passes": (EVERYONE, {"ticket": "guessed"}, 401),
    "POST apps/{app}/shares": (OWNER, {"party": "peer"}),
    "POST apps/{app}/close": (OWNER,),
    "GET services": (USERS,),
    "POST services": (USERS, {"name": "x", "command": ["true"], "pool": "absent"}, 400),
    "GET services/{service}": (GUESTS,),
    "POST services/{service}": (OWNER, {}),
    "POST services/{service}/scale": (OWNER, {"replicas": 0}),
    "POST services/{service}/shares": (OWNER, {"party": "peer"}),
    "POST services/{service}/remove": (OWNER,),
    "GET volumes": (USERS,),
    "GET vfolders": (USERS,),
    "POST vfolders": (USERS, {"name": "x", "volume": "absent"}, 400),
    "GET vfolders/{vfolder}": (READERS,),
    "POST vfolders/{vfolder}": (OWNER, {}),
    "POST vfolders/{vfolder}/shares": (OWNER, {"party": "peer"}),
    "POST vfolders/{vfolder}/clone": (READERS, {"name": "x", "volume": "absent"}, 400),
    "POST vfolders/{vfolder}/trash": (OWNER, None, 409),
    "POST trash/{trashed}/restore": (OWNER, {}, 409),
    "POST trash/{trashed}/purge": (OWNER,),
    "POST vfolders/{vfolder}/relocate": (OWNER, {"volume": "absent"}, 400),
    "POST vfolders/{vfolder}/stay": (OWNER,),
    "GET cache": (USERS,),
    "POST vfolders/{vfolder}/warm": (READERS, {}, 409),
    "POST vfolders/{vfolder}/unpin": (OWNER, {}),
    "POST vfolders/{vfolder}/evict": (OWNER, {}),
    "GET vfolders/{vfolder}/entry": (READERS,),
    "GET vfolders/{vfolder}/files": (READERS,),
    "GET vfolders/{vfolder}/content": (READERS, None, 409),
    "POST vfolders/{vfolder}/content": (WRITERS, None, 409),
    "POST vfolders/{vfolder}/uploads": (WRITERS, {"path": "x"}),
    "POST vfolders/{vfolder}/uploads/{upload}": (WRITERS, None, 400),
    "POST vfolders/{vfolder}/uploads/{upload}/commit": (WRITERS, {"path": "x", "size": 0}, 404),
    "POST vfolders/{vfolder}/uploads/{upload}/discard": (WRITERS,),
    "POST vfolders/{vfolder}/folders": (WRITERS, {"path": "folder"}),
    "POST vfolders/{vfolder}/links": (WRITERS, {"path": "link", "target": "x"}),
    "POST vfolders/{vfolder}/delete": (WRITERS, {}, 400),
    "POST vfolders/{vfolder}/move": (WRITERS, {"path": "link", "target": "link"}, 409),
    "POST vfolders/{vfolder}/copy": (WRITERS, {"path": "folder", "target": "folder"}, 400),
}

FORWARDERS = {
    "aliquot.server.forwarding.RequestForwarder",
    "aliquot.server.forwarding.SocketForwarder",
    "aliquot.server.passages.ProxyForwarder",
    "aliquot.server.web.gateway.Gateway",
}
"""They lead to the routes above, or to the `proxy` routes that tests/web tries."""
FOR_JUPYTERS_USER = {
    "aliquot.server.kernels.routes.KernelspecsHandler",
    "aliquot.server.login_routes.LoginHandler",
    "aliquot.server.login_routes.LogoutHandler",
    "aliquot.server.sidebar._JobsHandler",
    "aliquot.server.terminals.TerminalsHandler",
    "aliquot.server.sidebar._OutputsHandler",
}
"""So are all of Jupyter's own, but for those that it leaves open:"""
LEFT_OPEN_BY_JUPYTER = {
    "jupyter_server.auth.login.LoginHandler",
    "jupyter_server.auth.login.LegacyLoginHandler",
    "jupyter_server.auth.logout.LogoutHandler",
    "jupyter_server.base.handlers.APIVersionHandler",
    "jupyter_server.base.handlers.FileFindHandler",  # JupyterLab's own scripts and icons.
    "jupyter_server.base.handlers.PublicStaticFileHandler",
}


def recording(site, command):
    return sys.executable, route_table.__file__, site.folder / f"{command}.json", command


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    """The controller is in its administrator's JupyterLab. `serve` is a second way to it."""
    site = Site(tmp_path_factory.mktemp("team")).with_one_gpu("[team]\ntrust_everyone = true")
    lab, port = site.lab(command=recording(site, "lab")), free_port()
    serve = site.start([*recording(site, "serve"), "--port", port], port)
    site.api("POST", "projects", {"name": "lab"})
    keys = {name: site.add_user(name, projects=["lab"]) for name in ("owner", "peer", "lead")}
    keys |= {"stranger": site.add_user("stranger"), "admin": site.add_user("admin", admin=True)}
    site.api("POST", "projects/lab/members", {"user": "lead", "role": "admin"})
    (workdir := site.folder / PRIVATE).mkdir()
    options = {"workdir": workdir, "env": {"A": PRIVATE}, "labels": {PRIVATE: PRIVATE}}
    options |= {"secrets": {PRIVATE: "x"}, "name": "train", "gpu": 1}
    script = f'echo "$ALIQUOT_TOKEN" {PRIVATE}; exec "$0" -c "$1" 127.0.0.1 0'
    with serve.client(keys["owner"]) as owner:
        owner.vfolders.create("data")
        owner.vfolders.share("data", "peer")
        owner.vfolders.share("data", "lead", "rw")
        owner.vfolders.create(PRIVATE)
        serve.files(keys["owner"]).makedirs("data/folder")
        serve.ask("POST", "vfolders/data/links", keys["owner"], {"path": "link", "target": "x"})
        options["mounts"] = ["data", PRIVATE]
        job = owner.submit(["sh", "-c", script, sys.executable, ECHO_SERVER], **options)
        words = eventually(lambda: (text := job.logs()).count("\n") == 2 and text.split())
        yield SimpleNamespace(
            site=site,
            servers={"lab": lab, "serve": serve},
            keys=keys | {"nobody": None, "member": words[0]},
            owner=owner,
            options=options,
            job=job,
            port=words[-1],
        )
    site.close()
    assert "Traceback" not in serve.log.read_text()


def routes_of_the_api(team):
    document = team.servers["serve"].ask("GET", "openapi.json", team.keys["peer"]).json()
    return {
        f"{'WEBSOCKET' if '101' in operation['responses'] else method.upper()} {path[1:]}"
        for path, operations in document["paths"].items()
        for method, operation in operations.items()
    }


def aimed_at_the_owner(team, path):
    """What a route would use up is made for it."""
    session, name = team.job.id, {"nodes": "box", "users": "owner"}.get(path.split("/")[0], "lab")
    if path.endswith("/stop"):
        (waiting,) = team.owner.submit_array([PRIVATE], [0], **team.options)
        session, name = waiting.id, waiting.info.array.id
    if path.endswith("/revoke"):
        name = team.site.api("POST", "keys", {"user": "owner", "label": PRIVATE})["id"]
    if path.startswith("trash/"):  # Its name is taken, so it cannot be restored.
        for _ in range(len(OWNER) + 1):
            with suppress(aliquot.NotFound):
                team.owner.vfolders.remove("old")
            team.owner.vfolders.create("old")
    vfolders = {"vfolder": "owner+data", "trashed": "owner+old", "upload": "none"}
    app = None
    if "{app}" in path:
        app = team.owner.apps.open(team.job.id, int(team.port)).id
        team.owner.apps.share(app, "peer")
    if "{service}" in path and not team.owner.services.list():
        team.owner.services.create("model", [PRIVATE], replicas=0, labels={PRIVATE: PRIVATE})
        team.owner.services.share("model", "peer")
    served = {"app": app, "service": "owner+model"}
    return path.format(id=session, name=name, port=team.port, **vfolders, **served)


def attempt(server, method, path, key, body=None, **options):
    """The status, and all that was said."""
    if method != "WEBSOCKET":
        reply = server.ask(method, path, key, body)
        return reply.status_code, reply.text
    try:
        with server.open(path, key, **options) as socket:
            return 101, socket.recv(timeout=30) if path == "events" else ""
    except InvalidStatus as error:
        return error.response.status_code, bytes(error.response.body).decode()


def test_every_route_of_the_api_has_a_rule(team):
    assert routes_of_the_api(team) == RULES.keys()


@pytest.mark.parametrize("through", ["serve", "lab"])
def test_every_route_of_the_api_keeps_its_rule_and_its_owners_secrets(team, through):
    wrong = []
    for route in sorted(routes_of_the_api(team)):
        (method, pattern), (allowed, body, status) = route.split(), (*RULES[route], None, None)[:3]
        path = aimed_at_the_owner(team, pattern)
        for who in sorted(EVERYONE, key=allowed.__contains__):
            if pattern.endswith(("{app}/close", "{service}/remove")):
                path = aimed_at_the_owner(team, pattern)
            got, said = attempt(team.servers[through], method, path, team.keys[who], body)
            if who in allowed:
                is_right = got == status if status else got < 300
            else:
                is_right = got == 401 if who == "nobody" else got in (403, 404)
            if not is_right or (who not in OWNER and PRIVATE in said):
                wrong.append((route, who, got, said[:200]))
            if who not in allowed and pattern.endswith("/stop"):
                assert team.owner.sessions()[-1].state == "queued"
    assert wrong == []
    assert team.job.state == "running"


@pytest.mark.parametrize("command", ["serve", "lab"])
def test_no_key_of_aliquots_opens_any_other_route_of_the_server(team, command):
    server, wrong = team.servers[command], []
    routes = json.loads((team.site.folder / f"{command}.json").read_text())
    ours = {each["handler"] for each in routes if each["handler"].startswith("aliquot.")}
    if command == "serve":
        assert {each["handler"] for each in routes} == {
            *FORWARDERS,
            "aliquot.server.headless.NothingElse",
        }
    else:
        assert ours == FORWARDERS | FOR_JUPYTERS_USER
        assert any(each["path"].endswith("/channels") for each in routes)

    def status(method, path, key):
        if method == "WEBSOCKET":
            return attempt(server, method, path[1:], key, prefix="")[0]
        headers = {"Authorization": f"token {key}"} if key else {}
        with httpx.Client(base_url=server.url, headers=headers, **PLAIN_HTTP) as http:
            reply = http.request(method, path, content=b"{}", follow_redirects=True)
        return 401 if reply.url.path == "/login" else reply.status_code

    for route in routes:
        for method in () if route["handler"] in LEFT_OPEN_BY_JUPYTER else route["methods"]:
            for who in ("nobody", "stranger", "peer", "owner", "admin"):
                if (got := status(method, route["path"], team.keys[who])) not in (
                    302,
                    401,
                    403,
                    404,
                ):
                    wrong.append((route["handler"], method, route["path"], who, got))
    assert wrong == []
    if command == "lab":  # The same probe does get through with Jupyter's own login.
        assert status("GET", "/api/contents", server.token) == 200


@pytest.mark.parametrize("who", ["stranger", "peer", "lead"])
def test_others_see_the_queue_and_nothing_private_in_events_lists_and_errors(team, who):
    server, key = team.servers["serve"], team.keys[who]
    options = team.options | {"gpu": 0, "name": "crash", "members": 2}
    failed = team.owner.submit(["sh", "-c", f"echo {PRIVATE}; exit 3"], **options).wait()
    missing = team.owner.submit([PRIVATE], name="typo").wait()
    assert (PRIVATE in failed.message, PRIVATE in missing.message) == (True, True)
    waiting = team.owner.submit([PRIVATE], **team.options)

    said = []
    with server.open("events?after=0&telemetry=true", key) as events:
        while not said or json.loads(said[-1])["type"] != "telemetry":
            said.append(events.recv(timeout=30))
    assert {failed.id, waiting.id} <= {json.loads(e).get("session", {}).get("id") for e in said}
    for method, path, body in [
        ("GET", "sessions?everyone=true&all=true", None),
        ("GET", f"sessions/{failed.id[:9]}", None),
        ("GET", "sessions/crash", None),
        ("GET", "timeline", None),
        ("GET", f"sessions/{failed.id}/usage", None),
        ("GET", f"sessions/{missing.id}/usage", None),
        ("POST", "sessions", {"command": ["true"], "after": [failed.id]}),
        ("POST", "previews", {"gpu": 1}),
    ]:
        said.append(server.ask(method, path, key, body).text)
    assert [text for text in said if PRIVATE in text] == []

    with server.client(key) as client:
        seen = {each.id: each.info for each in client.sessions(everyone=True)}
        assert (seen[waiting.id].position, seen[team.job.id].members[0].gpus[0].share) == (1, 1)
        assert "owner's `train`" in client.preview(gpu=1).message
        assert waiting.id not in {each.id for each in client.sessions()}
    assert attempt(server, "WEBSOCKET", f"events?session={waiting.id}&hold=true", key)[0] == 403
    assert server.ask("POST", "previews", key, {"replaces": team.job.id}).status_code == 403
    waiting.stop()


def test_lists_have_only_what_is_the_callers_to_see(team):
    def listed(who, path, field):
        return {
            each[field] for each in team.servers["serve"].ask("GET", path, team.keys[who]).json()
        }

    team.servers["serve"].ask("POST", "keys", team.keys["peer"], {})
    assert listed("peer", "users", "name") == listed("peer", "keys", "user") == {"peer"}
    assert listed("stranger", "projects", "name") == {"default"}
    assert (
        "owner" in listed("peer", "usage", "user"),
        "owner" in listed("stranger", "usage", "user"),
    ) == (True, False)


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("keys", {"user": "owner"}, 403),
        ("sessions", {"command": ["true"], "start_at": "9999-12-31T23:59:59-23:00"}, 400),
        ("sessions", {"command": ["true"], "project": "lab"}, 400),
        *(
            ("sessions", {"command": ["true"], key: "x"}, 400)
            for key in ("owner", "account", "privileged", "network", "volumes")
        ),
        ("sessions", {"command": ["true"], "env": {"ALIQUOT_TOKEN": "x"}}, 400),
    ],
)
def test_a_user_cannot_choose_anothers_identity_or_privileges(team, path, body, status):
    assert (
        team.servers["serve"].ask("POST", path, team.keys["stranger"], body).status_code == status
    )


@pytest.mark.parametrize("ending", ["revoked", "expired", "disabled"])
def test_an_open_connection_ends_with_its_key(team, ending):
    site, server = team.site, team.servers["serve"]
    site.api("POST", "users", {"name": ending})
    key = site.api(
        "POST", "keys", {"user": ending, "expires_in": 8 if ending == "expired" else 999}
    )
    with server.open("events", key["key"]) as events:
        if ending == "revoked":
            site.api("POST", f"keys/{key['id']}/revoke")
        elif ending == "disabled":
            site.api("POST", f"users/{ending}", {"disabled": True})
        with pytest.raises(ConnectionClosed):
            list(events)
    reply = server.ask("GET", "info", key["key"])
    assert (reply.status_code, ending in reply.text) == (401, True)


def test_a_members_token_is_no_administrator_and_ends_with_its_attempt(team, tmp_path):
    script = (
        "aliquot whoami --json; aliquot key create; aliquot user add eve; "
        "env -u ALIQUOT_TOKEN aliquot ps; "
        f'[ "$ALIQUOT_ATTEMPT" = 1 ] && echo "$ALIQUOT_TOKEN" > {tmp_path}/first && exit 1; '
        f"ALIQUOT_TOKEN=$(cat {tmp_path}/first) aliquot ps"
    )
    with team.servers["serve"].client(team.keys["admin"]) as admin:
        logs = admin.submit(["sh", "-c", script], retries=1).wait().logs()
    assert '"name": "admin"' in logs
    assert logs.count("can neither make keys nor administer") == 2
    assert ("Run `aliquot login`" in logs, "ended with its attempt" in logs) == (True, True)


def test_the_audit_log_has_changes_refusals_and_an_administrators_look(team):
    server, path = team.servers["serve"], f"sessions/{team.job.id}/logs"
    for who in ("owner", "peer", "admin"):
        server.ask("GET", path, team.keys[who])
    server.ask("POST", "users/peer", team.keys["admin"], {"quota": {"gpu": 2}})
    entries = team.site.json("audit", "--limit", 3)
    assert [(e["user"], e["action"], e["target"], e["allowed"]) for e in entries] == [
        ("peer", "logs", team.job.id, False),
        ("admin", "logs", team.job.id, True),
        ("admin", "change_user", "peer", True),
    ]
    assert (entries[2]["detail"], entries[2]["credential"][:4]) == ({"quota": {"gpu": 2}}, "key:")


def test_no_key_is_stored_or_logged(team):
    files = [*team.site.home.rglob("*"), *team.site.folder.glob("server-*.log")]
    everything = b"".join(file.read_bytes() for file in files if file.is_file())
    assert b"stranger" in everything
    secrets = [key.rpartition("_")[2] for who, key in team.keys.items() if who in PEOPLE]
    assert [secret for secret in secrets if secret.encode() in everything] == []
