"""Turns the calls in the body of a workflow into a workflow's document. The binary checks that like any other."""

from __future__ import annotations

import glob
import inspect
import json
import re
import sys
import typing
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path, PurePath
from typing import Any

from ._tasks import Reference, Task, Workflow, WorkflowError, literal, recording

PARAMETER_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}
JSON_TYPES = (list, dict, type(None), *PARAMETER_TYPES)
# YAML takes these only as escapes.
UNPRINTABLE = re.compile("[\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]")


@dataclass
class Call:
    keys: dict[str, Any]
    line: int
    # The line of the decorator, and the keys that come from there.
    settings_line: int
    settings: list[str]


class Document:
    def __init__(self, file: Path) -> None:
        self.file = file
        self.calls: dict[str, Call] = {}
        self.counts: Counter[str] = Counter()

    def add(self, task: Task[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], foreach: Any = None) -> Any:
        """Adds a task, and returns what stands for its result."""
        function = task.function
        if "<" in function.__qualname__:
            raise WorkflowError(f"a worker cannot import `{function.__qualname__}`; define it at the top of a module")
        settings = dict(task.settings)
        name = self.name_for(function.__name__, settings.pop("name", None))
        needs: dict[str, None] = {}
        for need in as_list(settings.pop("needs", [])):
            needs.update(dict.fromkeys(need._tasks if isinstance(need, Reference) else [need]))

        keys = {"function": f"{function.__module__}:{function.__qualname__}"}
        if foreach is not None:
            keys["foreach"] = to_data(foreach, needs)
        if arguments := bind(function, args, kwargs):
            keys["args"] = to_data(arguments, needs)
        own = {key.rstrip("_"): to_data(value, needs, is_setting=True) for key, value in settings.items()}
        if repeated := own.keys() & {"function", "args", *keys}:
            raise WorkflowError(f"`{min(repeated)}` follows from the call, and cannot be set")
        line = self.calling_line()
        all_keys = {**keys, **({"needs": list(needs)} if needs else {}), **own}
        self.calls[name] = Call(all_keys, line, self.line_of(function) or line, list(own))
        return Reference(f"tasks[{literal(name)}].result", (name,))

    def name_for(self, function: str, given: str | None) -> str:
        if given in self.calls:
            raise WorkflowError(f"two tasks have the name {given!r}")
        name = given
        while name is None or name in self.calls:
            self.counts[function] += 1
            name = function if self.counts[function] == 1 else f"{function}-{self.counts[function]}"
        return name

    def calling_line(self) -> int:
        frame = inspect.currentframe()
        while frame and frame.f_code.co_filename != str(self.file):
            frame = frame.f_back
        return frame.f_lineno if frame else 1

    def line_of(self, function: Any) -> int | None:
        code = getattr(function, "__code__", None)
        return code.co_firstlineno if code and code.co_filename == str(self.file) else None

    def write(self, workflow: Workflow[..., Any]) -> list[tuple[str, int]]:
        """Returns the document's lines, each with the line of the file that has led to it."""
        keys = self.evaluate(workflow)
        line = self.line_of(workflow.function) or 1
        lines = [(f"# Evaluated from {dump(self.file.name)}.", line)]
        lines += [(f"{dump_key(key)}: {dump(value)}", line) for key, value in keys.items()]
        lines.append(("tasks:" if self.calls else "tasks: {}", line))
        for name, call in self.calls.items():
            lines.append((f"  {dump_key(name)}:", call.line))
            for key, value in call.keys.items():
                origin = call.settings_line if key in call.settings else call.line
                lines.append((f"    {dump_key(key)}: {dump(value)}", origin))
        return lines

    def evaluate(self, workflow: Workflow[..., Any]) -> dict[str, Any]:
        """Records the workflow's calls, and returns its other keys."""
        function = workflow.function
        keys = {key: to_data(value, {}, is_setting=True) for key, value in workflow.settings.items()}
        if repeated := keys.keys() & {"params", "outputs", "tasks"}:
            raise WorkflowError(f"`{min(repeated)}` follows from the function, and cannot be set")
        if description := inspect.getdoc(function):
            keys.setdefault("description", description)
        hints = typing.get_type_hints(function, include_extras=True)
        parameters = inspect.signature(function).parameters
        if parameters:
            keys["params"] = {name: describe(parameter, hints.get(name)) for name, parameter in parameters.items()}

        recording.append(self)
        try:
            returned = function(**{name: Reference(f"params.{name}") for name in parameters})
        finally:
            recording.pop()
        if returned is not None:
            outputs = returned if isinstance(returned, Mapping) else {"result": returned}
            keys["outputs"] = {name: "{{ " + to_expression(value) + " }}" for name, value in outputs.items()}
        self.add_own_modules(keys)
        return keys

    def add_own_modules(self, keys: dict[str, Any]) -> None:
        """Ships the code that the file has imported from its folder, and has it count for `cache`."""
        modules = own_modules(self.file.parent)
        files = [*as_list(keys.get("files", [])), *modules]
        defaults = keys.setdefault("defaults", {})
        if isinstance(defaults, dict):
            defaults.setdefault("python", {})
        for settings in [defaults, *(call.keys for call in self.calls.values())]:
            python, cache = (settings.get(key) if isinstance(settings, dict) else None for key in ("python", "cache"))
            if isinstance(python, dict):
                python["preload"] = ["finback", *as_list(python.get("preload", []))]
                files += map(glob.escape, as_list(python.get("requirements", [])))
            if isinstance(cache, dict) and "inputs" in cache:
                cache["inputs"] = [*as_list(cache["inputs"]), *modules]
        keys["files"] = list(dict.fromkeys(files))


def own_modules(folder: Path) -> list[str]:
    paths = (Path(file) for module in list(sys.modules.values()) if (file := vars(module).get("__file__")))
    installed = {Path(prefix) for prefix in (sys.prefix, sys.base_prefix) if not folder.is_relative_to(prefix)}
    installed.add(Path(__file__).parent)
    own = (path for path in paths if path.is_relative_to(folder) and not any(map(path.is_relative_to, installed)))
    return sorted({glob.escape(str(path.relative_to(folder))) for path in own if "site-packages" not in path.parts})


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, (list, tuple)) else [value]


def bind(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A task has either a list of arguments or a mapping."""
    bound = inspect.signature(function).bind(*args, **kwargs)
    if not bound.kwargs:
        return list(bound.args)
    names = list(bound.signature.parameters.values())[: len(args)]
    if any(parameter.kind != parameter.POSITIONAL_OR_KEYWORD for parameter in names):
        raise WorkflowError(f"give all arguments of `{function.__name__}` by position, or all by name")
    return {**{parameter.name: value for parameter, value in zip(names, args, strict=True)}, **kwargs}


def to_data(value: Any, needs: dict[str, None], is_setting: bool = False) -> Any:
    """The value as the document holds it. Only a setting's text may hold expressions."""
    if isinstance(value, Reference):
        needs.update(dict.fromkeys(value._tasks))
        return "{{ " + value._source + " }}"
    if isinstance(value, (list, tuple)):
        return [to_data(item, needs, is_setting) for item in value]
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: to_data(item, needs, is_setting) for key, item in value.items()}
    if is_setting and isinstance(value, (PurePath, timedelta)):
        return f"{round(value.total_seconds() * 1000)}ms" if isinstance(value, timedelta) else str(value)
    if type(value) is str:
        return value if is_setting else re.sub(r"\{\{+", lambda braces: "{{ '" + braces[0] + "' }}", value)
    if value is None or type(value) in (int, bool) or (isinstance(value, float) and value - value == 0):
        return value
    kind = "mapping whose keys are not all strings" if isinstance(value, Mapping) else type(value).__name__
    raise WorkflowError(f"a task cannot be given this {kind}, which JSON cannot hold; convert it")


def to_expression(value: Any) -> str:
    if isinstance(value, Reference):
        return value._source
    if isinstance(value, (list, tuple)):
        return "[" + ", ".join(map(to_expression, value)) + "]"
    if isinstance(value, (str, int, float)):
        return literal(value)
    raise WorkflowError(f"a workflow's output cannot be a {type(value).__name__}; have a task return it")


def describe(parameter: inspect.Parameter, hint: Any) -> dict[str, Any]:
    """A parameter's type, choices, description and default."""
    if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
        raise WorkflowError(f"the parameter `{parameter.name}` must be one that can be given by name")
    keys: dict[str, Any] = {}
    has_default = parameter.default is not parameter.empty
    if typing.get_origin(hint) is typing.Annotated:
        hint, *notes = typing.get_args(hint)
        keys.update(("description", note) for note in notes if isinstance(note, str))
    if typing.get_origin(hint) is typing.Literal:
        keys["choices"] = list(typing.get_args(hint))
        hint = type(keys["choices"][0])
    hint = hint or (type(parameter.default) if has_default else str)
    if not is_json_type(hint):
        raise WorkflowError(f"the parameter `{parameter.name}` must have a type of JSON, such as str, int or list")
    keys["type"] = "json" if parameter.default is None else PARAMETER_TYPES.get(hint, "json")
    if has_default:
        keys["default"] = dump(parameter.default) if keys["type"] == "json" else parameter.default
    return keys


def is_json_type(hint: Any) -> bool:
    arguments = typing.get_args(hint)
    return all(map(is_json_type, arguments)) if arguments else hint in (*JSON_TYPES, Any, object, ...)


def dump(value: Any) -> str:
    return UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", json.dumps(value, ensure_ascii=False))


def dump_key(key: str) -> str:
    return key if key.isascii() and key.isidentifier() else dump(key)
