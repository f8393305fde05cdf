"""Hooks for schemathesis. They aim its requests at what the test has made, and at nothing else.

`ALIQUOT_FUZZ_FACTS` names a JSON file that says what that is.
"""

import json
import os
import re
import zlib
from collections import Counter
from pathlib import Path

import httpx
import schemathesis

from tests.support.site import PLAIN_HTTP

FACTS = json.loads(Path(os.environ["ALIQUOT_FUZZ_FACTS"]).read_text())
_PATHS = "path", "target", "mounts", "vfolder", "health"
_VARIABLES = "env", "secrets", "variables"
_COUNTS = "members", "nodes", "count", "replicas", "retries"
_HIGHEST_COUNT = 4096


def _confined(value):
    """No path made of it leads out of the folder that it is relative to."""
    if isinstance(value, list):
        return list(map(_confined, value))
    if isinstance(value, str):
        return re.sub(r"(\.|%2e){2,}|^(/|~|%2f)+|://", "_", value, flags=re.IGNORECASE)
    return value


def _harmless(value, key=None):
    if key in FACTS["pinned"] and not isinstance(value, bool | None):  # An app is `shared` too.
        return FACTS["pinned"][key]
    if key == "health" and isinstance(value, str):
        return "/" * value.startswith("/") + _confined(value)
    if key in _PATHS:
        return _confined(value)
    if key in _VARIABLES and isinstance(value, dict):
        return {f"FUZZ_{name}": each for name, each in value.items()}
    if key in _COUNTS and not isinstance(value, dict | list | bool | None):
        return _few(value)
    if isinstance(value, dict):
        return {name: _harmless(each, name) for name, each in value.items()}
    return value[:3] if key == "array" and isinstance(value, list) else value


def _few(value):
    try:
        return 2 if 2 < float(value) <= _HIGHEST_COUNT else value
    except (ValueError, OverflowError):
        return value


def _sometimes(value, one_in):
    """The same for the same value, so that a run repeats."""
    return zlib.crc32(ascii(value).encode()) % one_in == 0


def _with_real_names(fields):
    """A name that nothing has would be refused before anything else is looked at."""
    return {
        key: FACTS["names"][key]
        if key in FACTS["names"] and isinstance(value, str) and not _sometimes([value, *fields], 3)
        else value
        for key, value in fields.items()
    }


def _nearly_sound(drawn, sound, salt):
    """Of thirty fields drawn at random one is always wrong, and would hide what the rest do."""
    return sound | {key: each for key, each in drawn.items() if _sometimes([key, salt], len(drawn))}


_sent = Counter()


@schemathesis.hook
def before_call(context, case, kwargs):
    _sent[case.operation.label] += 1
    number = _sent[case.operation.label]
    for name, value in dict(case.path_parameters or {}).items():
        real = FACTS["paths"][case.path][name]
        made_up = _confined(f"no{value}")  # schemathesis would reuse names from answers.
        case.path_parameters[name] = real if number % 8 or name == "port" else made_up
    case.query = _harmless(_with_real_names(case.query or {}))
    if isinstance(case.body, dict):
        body = _with_real_names(case.body)
        if number % 3 and (sound := FACTS["sound"].get(case.path)):
            named = {"name": f"{sound['name']}{number}"} if "name" in sound else {}
            body = _nearly_sound(body, sound | named, number)
        case.body = _harmless(body)
        if case.path.endswith("/mlflow/start"):  # Its command is the `python` of that folder.
            case.body["environment"] = FACTS["pinned"]["environment"]
    elif case.media_type == "application/json" and isinstance(case.body, str | bytes):
        case.body = "text"  # It might be sent as it is, and be an object that we have not seen.

    # The administrator's key would end the server.
    key = FACTS["user_key" if case.path == "/shutdown" else "admin_key"]
    case.headers["Authorization"] = f"token {key}"
    if "101" in case.operation.definition.raw["responses"]:
        # The controller takes the handshake. The server in front then refuses ours, as incomplete.
        case.headers["Upgrade"] = "websocket"


@schemathesis.hook
def after_call(context, case, response):
    with open(FACTS["answers"], "a") as file:
        said = response.content[:200].decode(errors="replace")
        print(json.dumps([case.operation.label, response.status_code, said]), file=file)
    if case.path == "/services" and response.status_code == 201:
        # Its replicas would be started again and again, beside those of hundreds of others.
        url = f"{response.request.url.partition('?')[0]}/{response.json()['id']}/remove"
        httpx.post(url, headers={"Authorization": case.headers["Authorization"]}, **PLAIN_HTTP)
