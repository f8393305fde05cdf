"""The button that leads from a task to its session."""

from typing import TYPE_CHECKING

from airflow.sdk import BaseOperator, BaseOperatorLink
from airflow.sdk.execution_time.xcom import XCom

if TYPE_CHECKING:
    from airflow.sdk.types import TaskInstanceKey


class SessionLink(BaseOperatorLink):
    """The operator stores the address as soon as it has submitted, so it works during the task."""

    name = "Aliquot session"
    xcom_key = "session_link"

    def get_link(self, operator: BaseOperator, *, ti_key: "TaskInstanceKey") -> str:
        return str(XCom.get_value(ti_key=ti_key, key=self.xcom_key) or "")
