"""A cluster policy, for the mistakes that no operator sees while the DAG is parsed.

Every Airflow process loads this as it starts, so it imports nothing else until it is needed.
"""

from typing import Any

from airflow.policies import hookimpl


@hookimpl
def task_policy(task: Any) -> None:
    from airflow.exceptions import AirflowClusterPolicyViolation

    try:
        if task.is_mapped and hasattr(task.operator_class, "check_mapped_session"):
            task.operator_class.check_mapped_session(task)
        if task.executor_config:
            _check_executor_config(task)
    except (TypeError, ValueError) as error:
        raise AirflowClusterPolicyViolation(str(error)) from None


def _check_executor_config(task: Any) -> None:
    from airflow.exceptions import UnknownExecutorException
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
            raise ValueError(f"Task {task.task_id!r}: {error}") from None
