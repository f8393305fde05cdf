"""The commands that let OpenSSH, and whatever is built on it, reach a member."""

import os
import shlex
import shutil
import signal
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from aliquot.cli.calling import call
from aliquot.cli.sessions import Id
from aliquot.cli.terminal import say
from aliquot.model.errors import InvalidInput
from aliquot.model.ssh import SSH_SERVER

if TYPE_CHECKING:
    from aliquot.client.api import Api

_DOMAIN = ".aliquot"


def _settings() -> dict[str, str]:
    from aliquot.client.home import DEMO_VARIABLE, HOME_VARIABLE

    # An editor is not started from this shell, and so has neither its PATH nor its variables.
    variables = []
    if home := os.environ.get(HOME_VARIABLE):
        variables.append(f"{HOME_VARIABLE}={os.path.abspath(os.path.expanduser(home))}")
    if demo := os.environ.get(DEMO_VARIABLE):
        variables.append(f"{DEMO_VARIABLE}={demo}")
    proxy = ["env", *variables] * bool(variables) + [sys.executable, "-P", "-m", "aliquot"]
    return {
        "ProxyCommand": shlex.join(proxy).replace("%", "%%") + " ssh-proxy %h",
        # The controller vouches for the member, whose host key is new for each connection.
        "StrictHostKeyChecking": "no",
        "UserKnownHostsFile": os.devnull,
        "LogLevel": "ERROR",
        # This traffic also keeps a session from counting as idle while someone is connected.
        "ServerAliveInterval": "15",
        "ServerAliveCountMax": "20",
    }


def ssh(
    reference: Id,
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[SSH OPTIONS] [COMMAND]...")
    ] = None,
    member: Annotated[str | None, typer.Option(metavar="HOST", help="In sub1, say.")] = None,
) -> None:
    """Open a shell in a session with ssh, under its limits. What follows the ID goes to ssh."""
    from aliquot.cli.ssh_hosts import when_running

    if (program := shutil.which("ssh")) is None:
        raise InvalidInput("There is no `ssh` on PATH. Install OpenSSH, or use `aliquot exec`.")

    async def find(api: "Api") -> tuple[str, str]:
        return await when_running(api, await api.session(reference), member)

    session_id, host = call(find)
    options = [f"-o{name}={value}" for name, value in _settings().items()]
    # Python ignores these, and ssh would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(program, ["ssh", *options, f"{host}.{session_id}{_DOMAIN}", *(arguments or ())])


def ssh_config() -> None:
    """Print what ~/.ssh/config needs, so that ssh, scp, rsync and editors reach ID.aliquot."""
    print(f"\nHost *{_DOMAIN}")  # It may be appended to a file whose last line has no end.
    for name, value in _settings().items():
        print(f"  {name} {value}")
    if os.environ.get("ALIQUOT_URL"):
        say("This has neither ALIQUOT_URL nor a key. Programs without them need `aliquot login`.")


def ssh_proxy(host: Annotated[str, typer.Argument(metavar="[MEMBER.]ID.aliquot")]) -> None:
    """Be an SSH server on the standard streams: the ProxyCommand of `aliquot ssh-config`."""
    from aliquot.cli.attach import attach
    from aliquot.cli.ssh_hosts import named_by, when_running

    if os.isatty(0):
        raise InvalidInput("This is for ssh to run. Use `aliquot ssh`, or `aliquot ssh-config`.")
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C is meant for ssh. Go without a word.

    async def connect(api: "Api") -> int:
        session_id, member = await when_running(
            api, *await named_by(api, host.removesuffix(_DOMAIN))
        )
        return await attach(api, session_id, list(SSH_SERVER), member)

    raise typer.Exit(call(connect))
