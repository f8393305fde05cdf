"""The mode in which every cell goes to the ranks."""

import re
from typing import Any

_STAYS = re.compile(
    r"\s*(\w+\s*=\s*)?%(aliquot|%distributed|%submit|%local|\w*load_ext +aliquot)\b"
)


class Auto:
    """An input transformer."""

    has_side_effects = True
    """So that IPython does not use it to ask whether input is complete."""

    def __init__(self, shell: Any) -> None:
        self.is_on = False
        self._shell = shell
        self._depth = 0
        self.source = ""
        """Of the cell that runs, as the user wrote it."""

    def __call__(self, lines: list[str]) -> list[str]:
        if lines[:1] and lines[0].strip() == "%%local":
            return lines[1:]
        is_ours = any(_STAYS.match(line) for line in lines)
        if self.is_on and not is_ours and "".join(lines).strip() and self._is_users_cell():
            return ["%%distributed\n", *lines]
        return lines

    def pre_run_cell(self, info: Any) -> None:
        self.source = self.source if self._depth else info.raw_cell
        self._depth += 1

    def post_run_cell(self, _result: object) -> None:
        self._depth = max(0, self._depth - 1)

    def _is_users_cell(self) -> bool:
        """And not a magic's body, or what a front end runs to fill its variable inspector."""
        if self._depth or not hasattr(self._shell, "kernel"):
            return not self._depth
        request = self._shell.kernel.get_parent("shell")
        content = request.get("content", {})
        is_cell = request.get("header", {}).get("msg_type") == "execute_request"
        return is_cell and not content.get("silent") and content.get("store_history", True)
