"""Trying a login, and keeping it only if it works."""

from contextlib import aclosing, suppress

from aliquot.client.api import Api
from aliquot.client.connection import Connection
from aliquot.client.destination import Destination, find_destination, is_exposed, normal_url
from aliquot.client.login import Login, save_login, saved_login
from aliquot.model.errors import InvalidInput


async def log_in(login: Login) -> list[str]:
    """Returns what to tell the person."""
    login = login.model_copy(update={"url": normal_url(login.url)})
    with suppress(InvalidInput):
        if (before := saved_login()) and before.url == login.url and not login.ca_file:
            login = login.model_copy(update={"ca_file": before.ca_file})
    async with aclosing(Api(Connection(Destination.of(login)))) as api:
        info = await api.info()
    save_login(login)
    notes = [f"Logged in to {login.url} as {info.user}."]
    if is_exposed(login.url):
        notes.append("Without https, the key and your work cross the network unencrypted.")
    if (used := find_destination()).url != login.url:
        notes.append(f"But ALIQUOT_URL or ALIQUOT_DEMO is set, so {used.url} is used instead.")
    return notes
