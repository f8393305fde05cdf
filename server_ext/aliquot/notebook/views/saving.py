"""Saving a notebook without our widgets.

A widget ends with its kernel. Opened after that, JupyterLab shows an error in its place, although
the same output has the view as HTML.
"""

from contextlib import suppress
from typing import Any

from aliquot.programs.widgets import VIEW

LIVE = "aliquot_live"
"""In an output's metadata, it marks such a widget."""


def leave_out_widgets(model: dict[str, Any], **_more: object) -> None:
    """A Jupyter server's pre-save hook. Judging what is not a notebook is left to the server."""
    with suppress(AttributeError, KeyError, TypeError):
        for cell in model["content"]["cells"]:
            for output in cell.get("outputs", ()):
                if output.get("metadata", {}).pop(LIVE, None):
                    output["data"].pop(VIEW, None)
