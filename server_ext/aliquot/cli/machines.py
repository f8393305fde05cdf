"""The commands about hardware and set-up."""

import os
from pathlib import Path
from typing import Annotated

import typer

from aliquot.cli.calling import call
from aliquot.cli.terminal import AsJson, print_json, print_table, say


def nodes(as_json: AsJson = False) -> None:
    """List the nodes: what is free, and who holds the rest."""
    from aliquot.cli.describing import NODE_HEADER, node_rows

    found = call(lambda api: api.nodes())
    if as_json:
        return print_json(found)
    for note in dict.fromkeys(note for node in found for note in node.notes):
        say(f"{', '.join(node.name for node in found if note in node.notes)}: {note}")
    return print_table([NODE_HEADER, *(row for node in found for row in node_rows(node))])


def probe(
    sysroot: Annotated[Path, typer.Option(metavar="DIR", help="A copy of /sys and /proc.")] = Path(
        "/"
    ),
    as_json: AsJson = False,
) -> None:
    """Describe this machine. Needs no controller."""
    from aliquot.cli.describing import link_rows, machine_rows
    from aliquot.hardware.machine import Machine, machine_view

    topology = Machine(sysroot).topology
    if sysroot == Path("/") and "ALIQUOT_SESSION_ID" in os.environ:
        say(
            "This is inside a session, which sees only its own CPUs, and its share as a GPU's size."
        )
    if as_json:
        return print_json(machine_view(topology))
    for note in topology.notes:
        say(note)
    print_table(machine_rows(topology))
    if topology.links:
        print()
        print_table(link_rows(topology))
    return None


def doctor(as_json: AsJson = False) -> None:
    """Check the set-up, and try each limit on a real process and GPU. Starts no controller."""
    from aliquot.cli.checks import run_checks

    findings = run_checks()
    if as_json:
        print_json(findings)
    else:
        print_table((finding.status, finding.check, finding.detail) for finding in findings)
    raise typer.Exit(int(any(finding.status == "error" for finding in findings)))
