"""The saved login: a team's controller, and this person's key for it."""

import os
import tempfile
from pathlib import Path

from pydantic import Field

from aliquot.client.home import Home
from aliquot.model.errors import InvalidInput
from aliquot.model.fields import Text
from aliquot.model.text import read_text
from aliquot.model.validation import View, parse_json, validated


class Login(View):
    url: Text
    key: Text | None = Field(default=None, repr=False)
    """None under JupyterHub, whose token stands for one."""
    ca_file: Text | None = None


def login_file() -> Path:
    return Home.find(demo=False).config_file.with_name("login.json")


def saved_login() -> Login | None:
    if not os.path.exists(file := login_file()):
        return None
    try:
        return validated(Login, parse_json(read_text(file)))
    except ValueError:
        raise InvalidInput(f"{file} is damaged. Run `aliquot login` or `aliquot logout`.") from None


def save_login(login: Login) -> None:
    file = login_file()
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(dir=file.parent)  # Only its owner can read it.
        with open(descriptor, "w") as opened:
            opened.write(login.model_dump_json(indent=2))
        os.replace(draft, file)
    except OSError as error:
        raise InvalidInput(f"Cannot write {file}: {error.strerror}.") from None


def forget_login() -> bool:
    """Returns whether there was one."""
    existed = os.path.lexists(file := login_file())
    file.unlink(missing_ok=True)
    return existed
