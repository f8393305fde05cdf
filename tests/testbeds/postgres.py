"""Debian's PostgreSQL, with its data in a temporary folder. Needs root."""

import itertools
import secrets
import shutil
import tempfile
from pathlib import Path

from tests.support.ports import free_port
from tests.testbeds.hosts import run


class Postgres:
    def __enter__(self):
        found = sorted(Path("/usr/lib/postgresql").glob("*/bin"))
        assert found, "Install Debian's `postgresql`, as `make test-all` does."
        self._bin, self._numbers = found[-1], itertools.count()
        self.folder = Path(tempfile.mkdtemp(prefix="aliquot-postgres"))
        self.password = secrets.token_hex(8)
        (self.folder / "password").write_text(self.password)
        for path in (self.folder, self.folder / "password"):
            shutil.chown(path, "postgres")
        self._port = free_port()
        login = "--auth-host=scram-sha-256", "--auth-local=trust", "--pwfile=password"
        self._run("initdb", "--no-sync", "--encoding=UTF8", "-D", "data", *login)
        self.start()
        return self

    def __exit__(self, *_exception):
        self.crash()
        shutil.rmtree(self.folder)

    def start(self):
        options = f"-p {self._port} -k {self.folder} -h 127.0.0.1"
        self._run("pg_ctl", "start", "--wait", "-D", "data", "-l", "log", "-o", options)

    def crash(self):
        self._run("pg_ctl", "stop", "--wait", "-D", "data", "--mode=immediate")

    def new_database(self):
        name = f"aliquot{next(self._numbers)}"
        self._run("createdb", "-h", self.folder, "-p", self._port, name)
        return f"postgresql://postgres:{self.password}@127.0.0.1:{self._port}/{name}"

    def _run(self, program, *arguments):
        run("runuser", "-u", "postgres", "--", self._bin / program, *arguments, cwd=self.folder)
