"""What Airflow discovers about this provider. It is read before Airflow is configured."""

from typing import Any

_PACKAGE = "aliquot_airflow"


def _option(
    description: str, kind: str, default: str, example: str | None = None
) -> dict[str, Any]:
    return {
        "description": description,
        "version_added": "0.1.0",
        "type": kind,
        "example": example,
        "default": default,
    }


def _field(label: str, kind: str, description: str) -> dict[str, Any]:
    return {"label": label, "schema": {"type": [kind, "null"]}, "description": description}


def _modules(name: str) -> list[dict[str, Any]]:
    return [{"integration-name": "Aliquot", "python-modules": [f"{_PACKAGE}.{name}"]}]


def get_provider_info() -> dict[str, Any]:
    connection = {
        "connection-type": "aliquot",
        "hook-class-name": f"{_PACKAGE}.hooks.AliquotHook",
        "hook-name": "Aliquot",
        "ui-field-behaviour": {
            "hidden-fields": ["schema", "port", "login"],
            "relabeling": {"host": "Controller URL", "password": "Key"},
            "placeholders": {"host": "https://gpu1:8765/", "password": "From `aliquot key create`"},
        },
        "conn-fields": {
            "ca_file": _field(
                "Certificate file", "string", "The team's own certificate, on Airflow's machines."
            ),
            "lab_url": _field("JupyterLab URL", "string", "Where a task's link opens its session."),
            "patience": _field(
                "Patience", "number", "Seconds to wait for a controller that is away: 600."
            ),
        },
    }
    options = {
        "conn_id": _option("The connection that the executor uses.", "string", "aliquot_default"),
        "session_defaults": _option(
            "The options of a task's session, as JSON. Its `executor_config` goes over them.",
            "string",
            "",
            '{{"image": "registry.lab/airflow:3.3", "cpu": 1}}',
        ),
        "execution_api_server_url": _option(
            "Where sessions reach the API server, if not at `[core] execution_api_server_url`.",
            "string",
            "",
            "http://airflow.lab:8080/execution/",
        ),
        "queue_timeout": _option(
            "Seconds that a task may wait in Aliquot's queue. Its token lasts as long.",
            "integer",
            "604800",
        ),
        "send_dags": _option(
            "Whether a local DAG bundle goes along with each task. If not, its image must have it.",
            "boolean",
            "True",
        ),
    }
    return {
        "package-name": "aliquot",
        "name": "Aliquot",
        "description": "Runs tasks as sessions on a team's shared GPUs.",
        "integrations": [{"integration-name": "Aliquot", "tags": ["software"]}],
        "hooks": _modules("hooks"),
        "operators": _modules("operators"),
        "sensors": _modules("sensors"),
        "triggers": _modules("triggers"),
        "connection-types": [connection],
        "extra-links": [f"{_PACKAGE}.links.SessionLink"],
        "task-decorators": [
            {"name": "aliquot", "class-name": f"{_PACKAGE}.decorators.aliquot_task"}
        ],
        "filesystems": [f"{_PACKAGE}.fs"],
        "asset-uris": [
            {
                "schemes": ["vfolder"],
                "handler": f"{_PACKAGE}.assets.sanitize_uri",
                "factory": f"{_PACKAGE}.assets.create_asset",
            }
        ],
        "executors": [f"{_PACKAGE}.executors.AliquotExecutor"],
        "cli": [f"{_PACKAGE}.cli.get_cli_commands"],
        "config": {"aliquot": {"description": "For AliquotExecutor.", "options": options}},
    }
