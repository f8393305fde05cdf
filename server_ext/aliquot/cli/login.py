"""`aliquot login`, `logout` and `whoami`."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from aliquot.cli.calling import call
from aliquot.cli.terminal import AsJson, print_json, print_table, say
from aliquot.model.errors import InvalidInput

if TYPE_CHECKING:
    from aliquot.client.api import Api


def login(
    url: Annotated[str, typer.Argument(metavar="URL", help="As `aliquot serve` prints it.")],
    ca_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A certificate to trust for it.")
    ] = None,
) -> None:
    """Use a team's controller from now on. The key is asked for, or read from standard input."""
    import asyncio
    import getpass

    from aliquot.client.destination import Destination
    from aliquot.client.logging_in import log_in
    from aliquot.client.login import Login

    wanted = Login(url=url, ca_file=str(ca_file.absolute()) if ca_file else None)
    if Destination.of(wanted).token is None:
        key = getpass.getpass("Key: ") if sys.stdin.isatty() else sys.stdin.readline()
        if not (key := key.strip().removeprefix("\ufeff")):
            raise InvalidInput("There is no key. An administrator makes one: `aliquot key create`.")
        wanted = wanted.model_copy(update={"key": key})
    for note in asyncio.run(log_in(wanted)):
        say(note)


def logout() -> None:
    """Forget the saved login. Its key stays valid until it expires or is revoked."""
    from aliquot.client.login import forget_login

    say("Logged out." if forget_login() else "There is no saved login.")
    if os.environ.get("ALIQUOT_URL"):
        say("ALIQUOT_URL is set, so commands still use that controller.")


def whoami(as_json: AsJson = False) -> None:
    """Show which controller is used, as whom, and with which quotas."""
    from aliquot.cli import team_tables
    from aliquot.client.team_api import TeamApi

    async def show(api: "Api") -> None:
        team, info = TeamApi(api.connection), await api.info()
        user = next(each for each in await team.users() if each.name == info.user)
        projects = [each for each in await team.projects() if each.name in info.projects]
        if as_json:
            return print_json({"url": api.connection.url, "user": user, "projects": projects})
        rows = [("controller", api.connection.url), *team_tables.user_details(user)]
        rows += [(f"project {each.name}", team_tables.quota_text(each)) for each in projects]
        print_table(rows)
        for warning in info.warnings:
            say(warning)
        return None

    call(show)
