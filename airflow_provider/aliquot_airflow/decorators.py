"""`@task.aliquot`"""

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from airflow.sdk import Context
from airflow.sdk.bases.decorator import DecoratedOperator, TaskDecorator, task_decorator_factory

import aliquot
from aliquot_airflow import _checking, _sources, _tasks
from aliquot_airflow._base import SessionOperator
from aliquot_airflow._values import as_plain

_CONTEXT = frozenset(
    {
        *("ds", "ds_nodash", "ts", "ts_nodash", "ts_nodash_with_tz", "logical_date"),
        *("data_interval_start", "data_interval_end", "partition_key", "params", "run_id"),
    }
)
"""What of a task's context means something away from its worker."""


class _AliquotDecoratedOperator(DecoratedOperator, SessionOperator):
    custom_operator_name = "@task.aliquot"
    template_fields: Sequence[str] = (
        *DecoratedOperator.template_fields,
        *SessionOperator.template_fields,
    )
    template_fields_renderers = (
        DecoratedOperator.template_fields_renderers | SessionOperator.template_fields_renderers
    )

    def __init__(self, *, ranks_per_member: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.ranks_per_member = ranks_per_member
        self._check()
        _checking.require(self.task_id, "ranks_per_member", ranks_per_member, int, "a number")
        for name in self._left_to_context():
            if name in Context.__annotations__ and name not in _CONTEXT:
                raise TypeError(
                    f"Task {self.task_id!r}: `{name}` exists only in Airflow's worker. Pass what "
                    f"you need of it as a template, or take one of: {', '.join(sorted(_CONTEXT))}."
                )

    def _left_to_context(self) -> list[str]:
        signature = inspect.signature(self.python_callable)
        given = signature.bind_partial(*self.op_args, **self.op_kwargs).arguments
        return [name for name in signature.parameters if name not in given]

    def _submit(self, context: Context, options: dict[str, Any]) -> aliquot.Session:
        parameters, wanted = inspect.signature(self.python_callable).parameters, _CONTEXT
        if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
            wanted &= parameters.keys()
        wanted -= parameters.keys() - set(self._left_to_context())
        keywords = {name: context.get(name) for name in wanted} | dict(self.op_kwargs)
        call = _sources.call_of(
            self.python_callable, as_plain(list(self.op_args)), as_plain(keywords)
        )
        return self.hook.get_conn().call(*call, ranks_per_member=self.ranks_per_member, **options)

    def _failure_of(self, session: aliquot.Session) -> BaseException:
        """The function's own exception, so that retry policies and Airflow's exceptions work."""
        try:
            with suppress(aliquot.SessionFailed):
                session.result()
        except Exception as error:
            error.add_note(_tasks.how_it_ended(session))
            return error
        return super()._failure_of(session)


def aliquot_task(
    python_callable: Callable[..., Any] | None = None,
    multiple_outputs: bool | None = None,
    **kwargs: Any,
) -> TaskDecorator:
    """Run a function as a session, once on each rank. The first rank's value is its XCom.

    It takes `ranks_per_member`, and the fields of `AliquotOperator` but `command`.
    """
    return task_decorator_factory(
        python_callable,
        multiple_outputs=multiple_outputs,
        decorated_operator_class=_AliquotDecoratedOperator,
        **kwargs,
    )
