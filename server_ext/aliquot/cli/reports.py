"""`aliquot usage` and `aliquot audit`."""

import csv
import io
import json
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from aliquot.cli.team import ask
from aliquot.cli.terminal import AsJson, print_json, print_table, say
from aliquot.model.errors import InvalidInput

if TYPE_CHECKING:
    from aliquot.model.team_views import UsageRow

AsCsv = Annotated[bool, typer.Option("--csv", help="Print CSV, for a spreadsheet.")]
Whose = Annotated[str | None, typer.Option(metavar="NAME", help="Only this one's.")]

_GROUPINGS = "month", "project", "user", "pool"
_FIGURES = {
    "GPU-HOURS": "gpu_hours",
    "MEASURED": "gpu_hours_measured",
    "USED": "gpu_hours_used",
    "CPU-HOURS": "cpu_hours",
    "KWH": "energy_kwh",
}


def _month(description: str) -> object:
    return typer.Option(metavar="YYYY-MM", help=description)


def usage(
    month: Annotated[str | None, _month("Only this month.")] = None,
    since: Annotated[str | None, _month("The first month.")] = None,
    until: Annotated[str | None, _month("The last month.")] = None,
    by: Annotated[str, typer.Option(metavar="WHAT,...", help="Also: pool.")] = "month,project,user",
    user: Whose = None,
    project: Whose = None,
    as_csv: AsCsv = False,
    as_json: AsJson = False,
) -> None:
    """Show GPU-hours granted and really used, energy and cost."""
    from aliquot.model.team_views import UsageRow

    if month and (since or until):
        raise InvalidInput("Give either --month, or --since and --until.")
    narrowing = {"since": since or month, "until": until or month, "user": user, "project": project}
    rows = ask(lambda api: api.usage(by.replace(" ", ""), **narrowing))
    if as_json:
        print_json(rows)
    elif as_csv:
        _print_csv([list(UsageRow.model_fields), *(list(dict(row).values()) for row in rows)])
    elif rows:
        groupings = [name for name in _GROUPINGS if getattr(rows[0], name) is not None]
        header = [*map(str.upper, groupings), "SESSIONS", *_FIGURES, "COST", ""]
        print_table([header, *(_usage_row(row, groupings) for row in rows)])
    else:
        say("Nothing was used in that period.")


def _usage_row(row: "UsageRow", groupings: Sequence[str]) -> list[object]:
    figures = (getattr(row, name) for name in _FIGURES.values())
    return [
        *(getattr(row, name) for name in groupings),
        row.sessions,
        *("-" if figure is None else f"{figure:.2f}" for figure in figures),
        "-" if row.cost is None else f"{row.cost:.2f} {row.currency or ''}",
        "simulated" * row.simulated,
    ]


def audit(
    user: Whose = None,
    limit: Annotated[int, typer.Option(metavar="N", help="How many of the latest.")] = 100,
    before: Annotated[int | None, typer.Option(metavar="ID", help="Only older entries.")] = None,
    as_csv: AsCsv = False,
    as_json: AsJson = False,
) -> None:
    """Show who changed what, who opened others' sessions, and who was refused."""
    from aliquot.client.wording import clock

    entries = ask(lambda api: api.audit(user=user, limit=limit, before=before))
    if as_json:
        return print_json(entries)
    header = "id", "time", "user", "credential", "action", "target", "outcome", "detail"
    rows = [
        (
            *(each.id, each.time.isoformat() if as_csv else clock(each.time), each.user),
            *(each.credential, each.action, each.target, "done" if each.allowed else "refused"),
            json.dumps(each.detail, ensure_ascii=False) if each.detail else None,
        )
        for each in entries
    ]
    return (
        _print_csv([header, *rows]) if as_csv else print_table([[*map(str.upper, header)], *rows])
    )


def _print_csv(rows: Sequence[Sequence[object]]) -> None:
    text = io.StringIO()
    csv.writer(text).writerows([_cell(value) for value in row] for row in rows)
    # Without the mark, Excel takes UTF-8 for the machine's old code page.
    sys.stdout.buffer.write(
        text.getvalue().encode("ascii" if text.getvalue().isascii() else "utf-8-sig")
    )


def _cell(value: object) -> object:
    """A spreadsheet runs text that looks like a formula, also after a `;` if it splits on those."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.6f}"
    if isinstance(value, str):
        parts = value.split(";")
        return ";".join("'" * part.lstrip().startswith(tuple("=+-@")) + part for part in parts)
    return value
