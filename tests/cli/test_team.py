import csv
import io
import json

import pytest
import trustme

from aliquot.cli.reports import _cell
from tests.support.ports import free_port
from tests.support.site import Site
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    """`aliquot serve` with TLS."""
    site = Site(tmp_path_factory.mktemp("team"))
    prices = '[pools.default]\nprices = { gpu = 3600, currency = "=1+1" }'
    site.with_one_gpu(f"[team]\ntrust_everyone = true\n{prices}")
    authority, port = trustme.CA(), free_port()
    authority.cert_pem.write_to_path(site.folder / "ca.pem")
    certificate = authority.issue_cert("localhost")
    certificate.private_key_pem.write_to_path(key := site.folder / "key.pem")
    certificate.cert_chain_pems[0].write_to_path(cert := site.folder / "cert.pem")
    with (site.folder / "serve.log").open("w") as log:
        site.spawn(
            "aliquot", "serve", "--port", port, "--certfile", cert, "--keyfile", key, stderr=log
        )
    eventually(site.is_served)
    site.url, site.trust = f"https://localhost:{port}", ("--ca-file", site.folder / "ca.pem")
    yield site
    site.close()


def test_a_person_logs_in_over_tls_and_works_as_themselves(team, site):
    team.cli("user", "add", "zoë@lab.example", "--quota", "gpu=1/2, time-limit=1h")
    key = team.cli("key", "create", "--user", "zoë@lab.example", "--label", "laptop").stdout
    assert "--ca-file" in site.cli("login", team.url, input=key, code=1).stderr
    assert "not valid" in site.cli("login", team.url, *team.trust, input="aq_x\n", code=1).stderr
    assert not (site.home / "login.json").exists()

    assert "as zoë@lab.example" in site.cli("login", team.url, *team.trust, input=key).stderr
    site.cli("login", team.url, input=key)  # The certificate is remembered.
    assert (site.home / "login.json").stat().st_mode & 0o777 == 0o600
    assert "0 of 0.5 GPU, runs of 1h" in site.cli("whoami").stdout
    assert site.cli("run", "--gpu", "0.5", "--", "pwd").stdout == f"{site.work}\n"
    assert [each["owner"] for each in site.json("ps", "--all")] == ["zoë@lab.example"]
    assert "Only an administrator" in site.cli("shutdown", code=1).stderr
    assert not site.is_served()

    text = site.cli("usage", "--csv", text=False).stdout.decode("utf-8")
    assert text.startswith("\ufeffmonth,project,user,")
    (row,) = csv.DictReader(io.StringIO(text))
    assert (row["user"], row["currency"], row["simulated"]) == ("zoë@lab.example", "'=1+1", "true")
    assert float(row["cost"]) == pytest.approx(3600 * float(row["gpu_hours"]), abs=0.01)
    assert "simulated" in site.cli("usage", "--by", "project").stdout

    site.cli("logout")
    assert site.json("whoami")["url"].startswith("unix://")


def test_a_saved_key_goes_to_no_other_controller_and_a_damaged_login_says_so(team, site):
    saved = {"url": "https://elsewhere.example/", "key": team.add_user("careful")}
    (site.home / "login.json").write_text(json.dumps(saved))
    variables = {"ALIQUOT_URL": team.url, "SSL_CERT_FILE": str(team.trust[1])}
    assert "Run `aliquot login`" in site.cli("ps", env=variables, code=1).stderr
    site.cli("ps", env=variables | {"ALIQUOT_TOKEN": saved["key"]})
    (site.home / "login.json").write_text("{")
    assert "login.json is damaged" in site.cli("ps", code=2).stderr
    site.cli("logout")


@pytest.mark.parametrize(
    ("command", "code", "words"),
    [
        ("user add Default", 1, "There is a project 'default' already"),
        ("serve --port 0 --certfile /dev/null", 2, "a certificate and its key"),
        ("serve --port 0 --keyfile /dev/null", 2, "needs --certfile"),
        ("user add =x", 2, "name: must be"),
        ("user add x --project absent", 2, "no project 'absent'"),
        ("user add x --quota gpus=1", 2, "Did you mean 'gpu'"),
        ("user add x --quota gpu", 2, "has no value"),
        ("user add x --quota memory=lots", 2, "not a size"),
        ("user add x --unix root", 2, "as root"),
        ("user add x --unix 1234:0", 2, "as root"),
        ("user add x --unix 1234:1234 --groups 5,0", 2, "as root"),
        ("user add x --unix 1234", 2, "its uid and gid"),
        ("user add x --unix absent-account", 2, "has no account"),
        ("user set absent --admin", 2, "no user 'absent'"),
        ("project add x --pools bigg", 2, "no pool named"),
        ("project rm default", 2, "stays"),
        ("key create --expires-in soon", 2, "not a time"),
        ("key revoke 123", 2, "None of your keys"),
        ("usage --month 2027-13", 2, "such as 2027-03"),
        ("usage --by week", 2, "'month'"),
        ("db move", 2, "First add `[database]`"),
    ],
)
def test_bad_input_names_its_cause_and_changes_nothing(team, command, code, words):
    before = team.api("GET", "users"), team.api("GET", "projects")
    assert words in team.cli(*command.split(), code=code).stderr
    assert (team.api("GET", "users"), team.api("GET", "projects")) == before


def test_two_users_cannot_share_a_unix_account_and_the_owner_stays_in_charge(team):
    assert team.json("user", "add", "one", "--unix", "4321:100", "--groups", "7")["unix"][
        "groups"
    ] == [7]
    assert (
        "one has that account" in team.cli("user", "add", "two", "--unix", "4321:5", code=2).stderr
    )
    assert team.json("user", "set", "one", "--unix", "none")["unix"] is None
    owner = team.json("whoami")["user"]["name"]
    assert "stays an administrator" in team.cli("user", "disable", owner, code=2).stderr


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", " =1", "a;=1"])
def test_no_text_in_a_csv_is_a_formula(text):
    assert not any(part.lstrip().startswith(tuple("=+-@")) for part in _cell(text).split(";"))
    assert _cell(text).replace("'", "") == text
