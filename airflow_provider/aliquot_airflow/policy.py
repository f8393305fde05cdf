"""A cluster policy, so that a mistake in `executor_config` fails when the DAG is parsed.

Every Airflow process loads this as it starts, so it imports nothing else until it is needed.
"""

from typing import Any

from airflow.policies import hookimpl


@hookimpl
def task_policy(task: Any) -> None:
    if not task.executor_config:
        return
    from airflow.exceptions import AirflowClusterPolicyViolation, UnknownExecutorException
    from airflow.executors.executor_loader import ExecutorLoader

    try:
        if task.executor:
            name = ExecutorLoader.lookup_executor_name_by_str(task.executor, validate_teams=False)
        else:
            name = ExecutorLoader.get_executor_names(validate_teams=False)[0]
    except UnknownExecutorException:
        return  # It is a team's, or Airflow refuses it.
    if name.module_path.startswith(f"{__package__}."):
        import aliquot
        from aliquot_airflow.executors.options import options_of

        try:
            options_of(task.executor_config)
        except aliquot.InvalidInput as error:
            raise AirflowClusterPolicyViolation(f"Task {task.task_id!r}: {error}") from None
