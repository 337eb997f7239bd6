"""The decorators. Outside the evaluation of a workflow, decorated functions are simply called."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import update_wrapper
from typing import TYPE_CHECKING, Any, Concatenate, Generic, NoReturn, ParamSpec, TypeVar, overload

if TYPE_CHECKING:
    from ._document import Document

P = ParamSpec("P")
Rest = ParamSpec("Rest")
R = TypeVar("R")
Item = TypeVar("Item")

# The document that calls are added to, while a workflow is evaluated.
recording: list[Document] = []


class WorkflowError(Exception):
    """The body of a workflow does something that cannot become part of a workflow's document."""


class Reference:
    """Stands for a value that is known only in a run: a parameter, or what a task returns."""

    def __init__(self, source: str, tasks: tuple[str, ...] = ()) -> None:
        self._source = source
        self._tasks = tasks

    def __getitem__(self, key: str | int) -> Reference:
        if not isinstance(key, (str, int)):
            self._refuse()
        return Reference(f"{self._source}[{literal(key)}]", self._tasks)

    def __repr__(self) -> NoReturn:
        self._refuse()

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        self._refuse()

    def _refuse(self, *_: object) -> NoReturn:
        raise WorkflowError(
            f"`{self._source}` is known only in a run; pass it, or its `[key]`, to a task and use it there"
        )

    __bool__ = __iter__ = __len__ = __contains__ = __format__ = __hash__ = __index__ = __float__ = _refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _refuse


def literal(value: str | float) -> str:
    """The value as an expression."""
    if isinstance(value, str):
        return "'" + value.replace("\\", "\\\\").replace("'", "\\'") + "'"
    return str(value).lower()


def expression(source: str) -> Any:
    """The value that one of Finback's expressions has in a run, such as `yesterday` or `secrets.token`."""
    return Reference(source)


class Task(Generic[P, R]):
    """A function each call of which, in the body of a workflow, is a task."""

    def __init__(self, function: Callable[P, R], settings: dict[str, Any]) -> None:
        update_wrapper(self, function)
        self.function: Callable[P, R] = function
        self.settings = settings

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if not recording:
            return self.function(*args, **kwargs)
        result: R = recording[-1].add(self, args, kwargs)
        return result

    def map(
        self: Task[Concatenate[Item, Rest], R], items: Iterable[Item], /, *args: Rest.args, **kwargs: Rest.kwargs
    ) -> list[R]:
        """Calls the function for each item, which is its first argument, and returns the results in order."""
        if not recording:
            return [self.function(item, *args, **kwargs) for item in items]
        foreach = items if isinstance(items, Reference) else list(items)
        results: list[R] = recording[-1].add(self, (Reference("item"), *args), kwargs, foreach)
        return results

    def options(self, **settings: Any) -> Task[P, R]:
        """The same function with other settings, a `name`, or results that it `needs` to wait for."""
        return Task(self.function, {**self.settings, **settings})

    def __reduce__(self) -> str:
        """Lets `multiprocessing` find the function by its name."""
        return self.function.__qualname__


class Workflow(Generic[P, R]):
    """A function that calls tasks. Its parameters are the workflow's, and what it returns are the outputs."""

    def __init__(self, function: Callable[P, R], settings: dict[str, Any]) -> None:
        update_wrapper(self, function)
        self.function: Callable[P, R] = function
        self.settings = settings

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if recording and self.settings:
            raise WorkflowError("a workflow's settings would be lost in another; call a plain function instead")
        return self.function(*args, **kwargs)


@overload
def task(function: Callable[P, R], /, **settings: Any) -> Task[P, R]: ...
@overload
def task(**settings: Any) -> Callable[[Callable[P, R]], Task[P, R]]: ...
def task(function: Any = None, /, **settings: Any) -> Any:
    """Makes a function a task. The settings are the keys of a task in a workflow file."""
    return Task(function, settings) if function else lambda function: Task(function, settings)


@overload
def workflow(function: Callable[P, R], /, **settings: Any) -> Workflow[P, R]: ...
@overload
def workflow(**settings: Any) -> Callable[[Callable[P, R]], Workflow[P, R]]: ...
def workflow(function: Any = None, /, **settings: Any) -> Any:
    """Makes a function a workflow. The settings are the top-level keys of a workflow file."""
    return Workflow(function, settings) if function else lambda function: Workflow(function, settings)
