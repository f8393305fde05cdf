"""Aliquot shares a team's GPUs from JupyterLab.

import aliquot

job = aliquot.Client().submit(["python", "train.py"], gpu=0.25)
job.wait()
"""

# Every member's supervisor imports this package, so it loads nothing until a name is used.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from aliquot.client.asynchronous import AsyncClient, AsyncSession
    from aliquot.client.blocking import Client, Session
    from aliquot.client.options import check
    from aliquot.model.errors import (
        AliquotError,
        Conflict,
        Forbidden,
        InvalidInput,
        NotFound,
        SessionFailed,
        Unavailable,
        WaitTimeout,
    )

__version__ = "0.1.0"

__all__ = [
    "AliquotError",
    "AsyncClient",
    "AsyncSession",
    "Client",
    "Conflict",
    "Forbidden",
    "InvalidInput",
    "NotFound",
    "Session",
    "SessionFailed",
    "Unavailable",
    "WaitTimeout",
    "check",
]

_CLIENT_MODULES = {
    "AsyncClient": "aliquot.client.asynchronous",
    "AsyncSession": "aliquot.client.asynchronous",
    "Client": "aliquot.client.blocking",
    "Session": "aliquot.client.blocking",
    "check": "aliquot.client.options",
}


def load_ipython_extension(shell: object) -> None:
    """`%load_ext aliquot`"""
    from aliquot.notebook.magics.extension import load

    load(shell)


def unload_ipython_extension(shell: object) -> None:
    from aliquot.notebook.magics.extension import unload

    unload(shell)


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'aliquot' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(_CLIENT_MODULES.get(name, "aliquot.model.errors")), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
