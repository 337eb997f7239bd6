"""Write Finback workflows in Python, and drive a cluster from it."""

import sys

if sys.version_info < (3, 10):  # noqa: UP036
    raise ImportError("the package `finback` needs Python 3.10 or later")

from typing import TYPE_CHECKING

from ._tasks import Task, Workflow, WorkflowError, expression, task, workflow

if TYPE_CHECKING:
    from ._client import Client, FinbackError, LogLine, Run, RunFailed
else:

    def __getattr__(name: str) -> object:
        """Imports the client only when it is used, since each task imports this package."""
        if name not in __all__:
            raise AttributeError(f"module 'finback' has no attribute {name!r}")
        from . import _client

        return getattr(_client, name)


__all__ = [
    "Client",
    "FinbackError",
    "LogLine",
    "Run",
    "RunFailed",
    "Task",
    "Workflow",
    "WorkflowError",
    "expression",
    "task",
    "workflow",
]
