import os
import shlex
from subprocess import CompletedProcess

import pytest
import typer

from aliquot.cli.fs import app
from aliquot.model.errors import InvalidInput

COMMAND = typer.main.get_command(app)


@pytest.fixture
def fs(capfdbinary, monkeypatch, tmp_path):
    """Runs `aliquot fs` in this process, in the test's folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LC_ALL", "C.UTF-8")

    def run(line, code=None):
        capfdbinary.readouterr()
        try:
            COMMAND(shlex.split(line), "aliquot fs")
        except SystemExit as end:
            status, refusal = end.code, ""
        except InvalidInput as error:
            status, refusal = 2, error.message
        out, err = map(os.fsdecode, capfdbinary.readouterr())
        assert code in (None, status), err + refusal
        return CompletedProcess(line, status, out, err + refusal)

    return run
