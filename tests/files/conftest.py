import os
import shlex
from subprocess import CompletedProcess

import pytest

from aliquot.cli.files import commands


@pytest.fixture
def fs(capfdbinary, monkeypatch, tmp_path):
    """Runs `aliquot fs` in this process, in the test's folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LC_ALL", "C.UTF-8")

    def run(line, code=None):
        capfdbinary.readouterr()
        name, *words = shlex.split(line)
        status = commands.run(name, words)
        out, err = map(os.fsdecode, capfdbinary.readouterr())
        assert code in (None, status), err
        return CompletedProcess(line, status, out, err)

    return run
