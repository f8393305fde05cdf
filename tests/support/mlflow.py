"""A real tracking server, asked through its REST API."""

from types import SimpleNamespace

import httpx

from tests.support.ports import free_port
from tests.support.site import PLAIN_HTTP
from tests.support.waiting import eventually

ADMIN = "admin", "a password for tests"


def _run(found):
    info, data = found["info"], found.get("data", {})
    values = {
        part: {each["key"]: each["value"] for each in data.get(part, ())}
        for part in ("tags", "params", "metrics")
    }
    return SimpleNamespace(id=info["run_id"], name=info["run_name"], **info, **values)


class Tracking:
    def __init__(self, uri, login=None):
        self.uri = uri
        self._http = httpx.Client(base_url=f"{uri}/api/2.0/mlflow/", auth=login, **PLAIN_HTTP)
        self._http.headers["Connection"] = "close"  # Servers and controllers come and go.

    @classmethod
    def of(cls, client, project=None):
        """A hosted server, while the client is open."""
        return cls(client.mlflow.tracking_uri(project))

    @classmethod
    def with_logins(cls, site, *arguments, **more_variables):
        """A server as a team would have it: on its own, and with MLflow's passwords."""
        (folder := site.folder / "mlflow").mkdir()
        port, variables = free_port(), {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        variables |= {"MLFLOW_FLASK_SERVER_SECRET_KEY": "k" * 32}
        variables |= {
            "MLFLOW_AUTH_ADMIN_USERNAME": ADMIN[0],
            "MLFLOW_AUTH_ADMIN_PASSWORD": ADMIN[1],
        }
        variables |= more_variables
        # Killing it outright, as a site does, would leave its worker behind.
        command = "setpriv", "--pdeathsig", "TERM", site.bin / "mlflow", "server", *arguments
        command += "--workers", 1, "--port", port, "--app-name", "basic-auth"
        with (log := site.folder / "server-mlflow.log").open("w") as file:
            options = {"env": variables, "cwd": folder, "stdout": file, "stderr": file}
            process = site.spawn("/usr/bin/timeout", 600, *command, **options)
        eventually(lambda: "Uvicorn running" in log.read_text() or process.poll() is not None, 120)
        assert process.poll() is None, log.read_text()
        return cls(f"http://localhost:{port}", ADMIN)

    def get(self, path, **query):
        return self._http.get(path, params=query).raise_for_status().json()

    def post(self, path, **body):
        return self._http.post(path, json=body).raise_for_status().json()

    def artifact(self, method, path, content=None):
        """Through the server, which keeps it at its destination."""
        url = f"{self.uri}/api/2.0/mlflow-artifacts/artifacts/{path}"
        return self._http.request(method, url, content=content)

    def run(self, run_id):
        return _run(self.get("runs/get", run_id=run_id)["run"])

    def runs_of(self, experiment):
        found = self.get("experiments/get-by-name", experiment_name=experiment)["experiment"]
        runs = self.post("runs/search", experiment_ids=[found["experiment_id"]]).get("runs", ())
        return sorted(map(_run, runs), key=lambda run: run.name)

    def closed(self, session):
        """A session's run, once the server has been told of its end."""
        eventually(lambda: not session.refresh().info.mlflow.open, 120)
        return self.run(session.info.mlflow.run_id)
