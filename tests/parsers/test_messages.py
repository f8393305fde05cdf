"""What comes over a connection gives a value or a refusal, and nothing else."""

import json

import h11
import httpx
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from aliquot.control.apps.entry import Entry
from aliquot.control.apps.headers import Translation
from aliquot.model import http
from aliquot.model.frames import Output, Stream
from aliquot.model.requests import ExecRequest, SessionRequest, TerminalSize
from aliquot.model.validation import validated, validated_json
from aliquot.notebook.kernelspecs import KernelConfig
from aliquot.programs import frames
from aliquot.server.api.routing import ROUTES
from aliquot.server.jobs import Job
from tests.support.inputs import altered, damaged, many, parsed, texts, values, words

MODELS = {route.takes(part) for route in ROUTES for part in ("body", "query")} - {None}
MODELS |= {ExecRequest, TerminalSize, Job, KernelConfig}
SESSION = {
    "command": ["python", "train.py"],
    "gpu": "1/4",
    "mounts": ["data:ro"],
    "env": {"MLFLOW_TRACKING_URI": "http://mlflow.lab"},
    "mlflow": {"experiment": "sweep"},
    "roles": {"worker": {"count": 2, "memory": "4GiB", "command": ["work"]}},
    "caller": {"host_id": "h", "variables": {"A": "b"}},
    "start_at": "2027-03-01T22:00:00Z",
}
"""Sound, so that the checks which come after those of single fields are reached."""


@pytest.mark.parametrize("model", sorted(MODELS, key=repr), ids=lambda model: model.__name__)
def test_a_request(model):
    keys = st.sampled_from(list(model.model_fields)) | words("x")

    @settings(many, max_examples=many.max_examples // 8)
    @given(st.dictionaries(keys, values("a", "2h", "1GiB", "count"), max_size=4))
    def check(data):
        assert isinstance(parsed(validated, model, data), model | None)

    check()


@many
@given(altered(SESSION, "gpu").map(json.dumps) | damaged(json.dumps(SESSION), *"[]{}:,"))
@example(json.dumps(SESSION | {"roles": {"worker": {"cuont": 1}}}))
@example(json.dumps(SESSION | {"roles": {"[key]": {"cuont": 1}}}))
@example(json.dumps(SESSION | {"caller": {"host_id": "h", "[key]": 1}}))
@example(json.dumps({"[key]": 1}))
def test_a_sessions_request_that_is_taken_can_be_sent_on(text):
    if request := parsed(validated_json, SessionRequest, text):
        again = validated_json(SessionRequest, request.model_dump_json())
        assert (again.resources(), again.layout()) == (request.resources(), request.layout())


@many
@given(st.sampled_from(Stream), st.binary(), st.integers(0, 2**64 - 1))
def test_a_piece_of_output_reads_back(stream, data, cursor):
    assert Output.unpack(Output(stream, data, cursor).pack()) == Output(stream, data, cursor)


@many
@given(
    st.lists(st.tuples(st.dictionaries(st.text(), words("a")), st.binary()), max_size=4),
    st.integers(1, 40),
)
def test_frames_read_back_however_they_are_cut(messages, size):
    data, reader = b"".join(frames.frame(*each) for each in messages), frames.Reader()
    pieces = (data[start : start + size] for start in range(0, len(data), size))
    assert [message for piece in pieces for message in reader.feed(piece)] == messages


_NAMES = words(
    *("Origin", "Referer", "Cookie", "Set-Cookie", "Location", "Upgrade", "Authorization"),
    *("Transfer-Encoding", http.BROWSER_ORIGIN, http.APPS_AUTHORIZATION, http.ON_JUPYTERS_ORIGIN),
)
_VALUES = texts("http://localhost", ":80", "/", "[", ";", "=", "domain=", "\xff", most=3)


@many
@given(st.lists(st.tuples(_NAMES, _VALUES), max_size=4))
@example([("Cookie", "a=b;")])
@example([("Cookie", ";")])
@example([("Set-Cookie", "a=b ; domain=c")])
def test_headers_that_pass_the_check_can_be_sent_on_in_either_direction(headers):
    if parsed(lambda: http.check_headers(headers) or True):
        headers = http.without(http.end_to_end(headers), {"content-length"})
        translation = Translation(headers, 80, keep_host=False)
        for passed in (parsed(translation.request, {}) or [], translation.answer(headers)):
            assert h11.Response(status_code=200, headers=http.encoded(passed))


@many
@given(texts("/", ".", "%2e", "%2F", "%5c", "?", "#", "a"))
def test_a_target_that_passes_the_check_stays_below_its_route(target):
    if parsed(lambda: http.check_target(target) or True):
        assert httpx.URL(f"http://localhost/route/{target}").raw_path.startswith(b"/route")


@many
@given(texts("aqa_", ".", "W10", "="))
def test_a_made_up_pass_is_refused(shown):
    sent = shown.encode(errors="surrogateescape").decode("latin-1")  # As a header is read.
    assert parsed(Entry(b"secret").holder, sent, "app") is None
