"""An address gives a value or a refusal, and nothing else. None is contacted."""

from urllib.parse import urlsplit

import httpx
from hypothesis import example, given
from hypothesis import strategies as st
from websockets.uri import parse_uri as parse_socket_uri

from aliquot.client.destination import is_exposed, normal_url
from aliquot.control.access import Principal
from aliquot.control.vfolders.sources import admitted
from aliquot.db.postgres import name_of
from aliquot.model import mlflow
from aliquot.model.requests import NodeRequest
from aliquot.model.validation import validated
from aliquot.model.vfolder_requests import VfolderRequest
from tests.support.inputs import many, parsed, texts

_REST = texts("host", "user:word@", "@", ":", "80", "99999", "[", "]", "::1", "/", "?a=b", "#", "%")


def urls(*schemes):
    return st.tuples(st.sampled_from([*schemes, ""]), _REST).map("".join)


@many
@given(urls("http://", "https://h", "ftp://"))
@example("http://a\0b")
@example("http://host/#x")
@example("http://:word@host")
@example("http://999.1.1.1")
@example("http://\u00e9..b")
def test_a_controllers_url_is_one_that_both_libraries_take(text):
    if url := parsed(normal_url, text):
        assert normal_url(url) == url
        assert httpx.URL(url + "info").path.endswith("/info")
        assert parse_socket_uri("ws" + url.removeprefix("http") + "events").secure or url[4] == ":"
        assert not (is_exposed(url) and url.startswith("https"))


@many
@given(urls("http://", "https://h", "aliquot://", "sqlite://"))
@example("http://999.1.1.1")
@example("http://\u00e9..b")
def test_a_tracking_uri_is_stored_without_its_login(text):
    if (found := parsed(mlflow.parse_uri, text)) and not mlflow.host_project(found[0]):
        assert httpx.URL(found[0]).userinfo == b""
        assert mlflow.is_loopback(mlflow.through_port(found[0], 5000))


@many
@given(urls("s3://", "sftp://", "file://", "/", "~", "zip::s3://"), st.booleans())
def test_a_vfolders_source(text, is_admin):
    request = parsed(validated, VfolderRequest, {"name": "data", "source": text})
    found = request and parsed(admitted, Principal("ann", "", is_admin), request.source, {})
    assert found is None or is_admin


@many
@given(urls("ssh://", "ssh://h", "unix:///"))
@example("ssh://host:99999")
@example("ssh://[:]")
@example("unix:///[")
def test_a_nodes_address_is_one_that_can_be_taken_apart(text):
    if request := parsed(validated, NodeRequest, {"address": text}):
        parts = urlsplit(request.address)
        assert parts.scheme == "unix" or (parts.hostname and (parts.port or 0) < 2**16)


@many
@given(_REST)
def test_a_databases_url_is_named_without_its_password(rest):
    assert "hush" not in (parsed(name_of, f"postgresql://user:hush@{rest}") or "")
