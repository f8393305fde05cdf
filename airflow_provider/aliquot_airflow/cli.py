"""`airflow aliquot`. Every `airflow` command loads this, so its imports wait."""

import json
import sys
from argparse import Namespace

from airflow.cli.cli_config import ActionCommand, Arg, GroupCommand


def get_cli_commands() -> list[GroupCommand]:
    config = Arg(("--executor-config",), help="A task's executor_config, as JSON", default="{}")
    about = "Try whether a session could run a task of AliquotExecutor"
    check = ActionCommand("check", about, _check, (config,))
    return [GroupCommand("aliquot", "Tools for AliquotExecutor", [check])]


def _check(arguments: Namespace) -> None:
    from airflow.providers_manager import ProvidersManager

    import aliquot
    from aliquot_airflow.executors import connecting, options, orders
    from aliquot_airflow.executors.checks import Checks

    ProvidersManager().initialize_providers_configuration()
    try:
        wanted = options.options_of(json.loads(arguments.executor_config))
        checks = Checks(connecting.client(patience=0))
        for name in orders.bundles():
            checks.require(orders.order_for(name, wanted))
            print(f"A session has Airflow, and reaches the API server and the bundle {name}.")
    except json.JSONDecodeError as error:
        sys.exit(f"--executor-config is not JSON: {error}.")
    except aliquot.AliquotError as error:
        sys.exit(error.message)
