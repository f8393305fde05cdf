"""A real Airflow in a site: its commands, its services, and what its database says."""

import json
import shutil
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import httpx
import psutil
import sqlalchemy

from tests.support.ports import free_port
from tests.support.site import PLAIN_HTTP
from tests.support.waiting import eventually

EXECUTOR = "aliquot_airflow.executors.AliquotExecutor"
FINISHED = "success", "failed", "skipped", "upstream_failed"


class Airflow:
    def __init__(self, site, database=None):
        self.site, self.home = site, site.folder / "airflow"
        self.dags, self.port, self._services = self.home / "dags", free_port(), {}
        self.dags.mkdir(parents=True)
        database = database or f"sqlite:///{self.home}/airflow.db"
        self._engine = sqlalchemy.create_engine(database, isolation_level="AUTOCOMMIT")
        self.variables = {"AIRFLOW_HOME": str(self.home)}
        if "psycopg" in database:  # It would want asyncpg.
            self.configure(database__sql_alchemy_conn_async=database)
        self.configure(
            database__sql_alchemy_conn=database,
            core__load_examples=False,
            core__dags_are_paused_at_creation=False,
            core__simple_auth_manager_all_admins=True,
            core__test_connection="Enabled",
            api__base_url=f"http://127.0.0.1:{self.port}/",
            logging__colored_console_log=False,
        )

    def configure(self, **settings):
        self.variables |= {f"AIRFLOW__{name.upper()}": str(v) for name, v in settings.items()}

    def add_dags(self, *paths):
        for path in paths:
            shutil.copy(path, self.dags)

    def cli(self, *arguments, env=None, **options):
        result = self.site.run("airflow", *arguments, env=self.variables | (env or {}), **options)
        (self.home / "command.log").write_text(result.stdout + result.stderr)
        return result

    def start(self, name, *arguments):
        with (self.home / f"{name}.log").open("a") as log:
            options = {"env": self.variables, "stdout": log, "stderr": log, "cwd": self.home}
            self._services[name] = self.site.spawn("airflow", name, *arguments, **options)

    def kill(self, name):
        """With all that it has started."""
        with suppress(psutil.NoSuchProcess):
            top = psutil.Process(self._services.pop(name).pid)
            for process in [top, *top.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()

    def close(self):
        for name in list(self._services):
            self.kill(name)
        self._engine.dispose()
        for log in self.home.glob("*.log"):
            print(f"--- {log.name}\n{log.read_text()[-4000:]}")  # Shown if the test has failed.

    def ask(self, method, path, **options):
        """Its REST API."""
        url = f"http://127.0.0.1:{self.port}"
        with httpx.Client(base_url=url, **PLAIN_HTTP) as http:
            token = http.get("auth/token").json()["access_token"]
            headers = {"Authorization": f"Bearer {token}"}
            reply = http.request(method, f"api/v2/{path}", headers=headers, **options)
        assert reply.is_success, reply.text
        return reply.json()

    def answers(self):
        with suppress(httpx.TransportError):
            # Its first request builds the routes, which may take longer than tasks keep trying.
            url = f"http://127.0.0.1:{self.port}/execution/health"
            return httpx.get(url, **PLAIN_HTTP).is_success

    def said(self, name):
        return (self.home / f"{name}.log").read_text()

    def sql(self, statement, **values):
        with self._engine.connect() as connection:
            result = connection.execute(sqlalchemy.text(statement), values)
            return result.all() if result.returns_rows else None

    def task(self, dag, task, index=-1):
        return Task(self, dag, task, index)


class Task:
    """In the one run of its DAG."""

    def __init__(self, airflow, dag, task, index):
        self._airflow, self.dag, self.id = airflow, dag, task
        self._values = {"dag": dag, "task": task, "index": index}

    def _select(self, columns, table, more="", **values):
        where = f"dag_id = :dag and task_id = :task and map_index = :index {more}"
        query = f"select {columns} from {table} where {where}"
        return next(iter(self._airflow.sql(query, **self._values, **values)), None)

    @property
    def row(self):
        return self._select("*", "task_instance") or SimpleNamespace(state=None, try_number=0)

    def reaches(self, state, tries=1, timeout=150):
        def is_there():
            row = self.row
            assert row.state == state or row.state not in FINISHED or row.try_number < tries, (
                f"{self.id} is {row.state}:\n{self.log(row.try_number)}"
            )
            time.sleep(0.1)
            return row.state == state and row.try_number >= tries and row

        row = eventually(is_there, timeout)
        assert row.try_number == tries, self.log(row.try_number - 1)
        return row

    def _ask(self, method, more="", **options):
        path = f"dags/{self.dag}/dagRuns/{self.row.run_id}/taskInstances/{self.id}{more}"
        return self._airflow.ask(method, path, **options)

    def mark(self, state):
        self._ask("PATCH", json={"new_state": state})

    def clear(self):
        which = {"dag_run_id": self.row.run_id, "task_ids": [self.id], "only_failed": False}
        path = f"dags/{self.dag}/clearTaskInstances"
        self._airflow.ask("POST", path, json=which | {"dry_run": False})

    def links(self):
        return self._ask("GET", "/links")["extra_links"]

    def shown_log(self):
        """As the API server gives it to the browser."""
        content = self._ask("GET", f"/logs/{self.row.try_number}")["content"]
        return "\n".join(each["event"] for each in content)

    def xcom(self, key="return_value"):
        row = self._select("cast(value as text)", "xcom", "and key = :key", key=key)
        return row and json.loads(row[0])

    def log(self, try_number=1):
        """As its files have it, the triggerer's included."""
        name = f"dag_id={self.dag}/run_id=*/task_id={self.id}/attempt={try_number}.log*"
        lines = (line for path in self._logs(name) for line in path.read_text().splitlines(True))
        records = (json.loads(line) for line in lines if line.endswith("\n"))
        return "\n".join(
            " ".join([each["event"], *(e["exc_value"] for e in each.get("error_detail") or ())])
            for each in records
        )

    def _logs(self, name):
        return sorted(Path(self._airflow.home, "logs").glob(name))
