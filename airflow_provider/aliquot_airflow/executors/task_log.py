"""A session's output as its task's log, in the scheduler's log folder."""

import json
from datetime import UTC, datetime
from pathlib import Path

_LOGGER = "aliquot"


def as_record(text: str, level: str = "info") -> str:
    """Airflow's worker prints records already."""
    if text.startswith('{"'):
        return text
    now = datetime.now(UTC).isoformat()
    return json.dumps({"timestamp": now, "level": level, "event": text, "logger": _LOGGER})


class TaskLog:
    """A try that defers has several sessions, and they share the file."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def write(self, text: str, level: str = "info") -> None:
        with self._path.open("a", encoding="utf-8") as file:
            file.write(as_record(text, level) + "\n")

    def begin(self, session_id: str) -> None:
        """It is read from its start, so what an earlier scheduler copied of it goes."""
        heading = f"The task runs as Aliquot session {session_id}."
        with self._path.open("r+b") as file:
            for line in file:
                if heading.encode() in line:
                    file.truncate(file.tell() - len(line))
                    break
        self.write(heading)
