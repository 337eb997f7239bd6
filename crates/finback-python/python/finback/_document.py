"""Turns the calls in the body of a workflow into a workflow's document. The binary checks that like any other."""

from __future__ import annotations

import ast
import glob
import inspect
import json
import re
import sys
import textwrap
import typing
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from functools import reduce
from pathlib import Path, PurePath
from typing import Any

from ._sources import digest_of_outside_modules, environment_files, own_modules, python_files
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
        target = self.target_of(function)
        settings = dict(task.settings)
        name = self.name_for(re.split("[:.]", target)[-1], settings.pop("name", None))
        needs: dict[str, None] = {}
        for need in as_list(settings.pop("needs", [])):
            needs.update(dict.fromkeys(need._tasks if isinstance(need, Reference) else [need]))

        keys = {"function": target}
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

    def target_of(self, function: Any) -> str:
        """A name under which a worker finds this very function. A wrapper may bear the name of what it wraps."""
        owner = getattr(function, "__self__", None)
        name = getattr(function, "__qualname__", "")
        name = f"{owner.__qualname__}.{function.__name__}" if isinstance(owner, type) else name
        module = sys.modules.get(getattr(owner if isinstance(owner, type) else function, "__module__", None) or "")
        found = reduce(lambda parent, part: getattr(parent, part, None), name.split("."), module)
        if module and (found.function if isinstance(found, Task) else found) == function:
            return f"{module.__name__}:{name}"
        for home in filter(None, [sys.modules[self.file.stem], module]):
            for variable, value in vars(home).items():
                if isinstance(value, Task) and value.function is function:
                    return f"{home.__name__}:{variable}"
        raise WorkflowError(f"a worker cannot import `{name or function}`; make it a task at the top of a module")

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

        refuse_identity_tests(function, parameters)
        references = {name: refer_to(parameter, hints.get(name)) for name, parameter in parameters.items()}
        recording.append(self)
        try:
            returned = function(**references)
        finally:
            recording.pop()
        if returned is not None:
            outputs = returned if isinstance(returned, Mapping) else {"result": returned}
            keys["outputs"] = {name: "{{ " + to_expression(value) + " }}" for name, value in outputs.items()}
        self.add_own_code(keys)
        return keys

    def add_own_code(self, keys: dict[str, Any]) -> None:
        """Ships the code that the file imports from its folder, and has all code count for `cache`."""
        folder = self.file.parent
        defaults = keys.setdefault("defaults", {})
        if isinstance(defaults, dict):
            defaults.setdefault("python", {})
        all_settings = [it for it in (defaults, *(call.keys for call in self.calls.values())) if isinstance(it, dict)]
        files = [*as_list(keys.get("files", [])), *map(glob.escape, own_modules(folder))]
        for python in (it["python"] for it in all_settings if isinstance(it.get("python"), dict)):
            if str(python.get("version")).split(".")[:2] == ["3", "9"]:
                raise WorkflowError("a decorated task needs Python 3.10 or later")
            python["preload"] = ["finback", *as_list(python.get("preload", []))]
            files += map(glob.escape, environment_files(folder, python))
        keys["files"] = list(dict.fromkeys(files))

        code = python_files(folder, keys["files"])
        outside = digest_of_outside_modules(folder)
        for settings in (it for it in all_settings if it.get("cache")):
            if isinstance(settings["cache"], dict) and "inputs" in settings["cache"]:
                settings["cache"]["inputs"] = [*as_list(settings["cache"]["inputs"]), *code]
            if outside and isinstance(settings.setdefault("env", {}), dict):
                settings["env"]["IMPORTED_CODE_DIGEST"] = outside


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, (list, tuple)) else [value]


def bind(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A task has either a list of arguments or a mapping."""
    bound = inspect.signature(function).bind(*args, **kwargs)
    if not bound.kwargs:
        return list(bound.args)
    names = list(bound.signature.parameters.values())[: len(args)]
    if any(parameter.kind != parameter.POSITIONAL_OR_KEYWORD for parameter in names):
        raise WorkflowError("give all arguments of this function by position, or all by name")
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
        return value if is_setting else re.sub(r"\{*\$[{$]*|\{\{+", lambda signs: "{{ '" + signs[0] + "' }}", value)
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
    if is_optional_text(parameter, hint):
        return {**keys, "default": parameter.default or ""}
    keys["type"] = "json" if parameter.default is None else PARAMETER_TYPES.get(hint, "json")
    if has_default:
        keys["default"] = dump(parameter.default) if keys["type"] == "json" else parameter.default
    return keys


def is_optional_text(parameter: inspect.Parameter, hint: Any) -> bool:
    """Such a parameter is given as plain text, and empty text stands for None."""
    hint = typing.get_args(hint)[0] if typing.get_origin(hint) is typing.Annotated else hint
    return parameter.default is not parameter.empty and (hint == str | None or (hint is str and parameter.default is None))


def refer_to(parameter: inspect.Parameter, hint: Any) -> Reference:
    source = f"params.{parameter.name}"
    return Reference(f"({source} if {source} != '' else null)" if is_optional_text(parameter, hint) else source)


def refuse_identity_tests(function: Any, parameters: Mapping[str, object]) -> None:
    """`is` is the one operator that a `Reference` cannot refuse by itself."""
    for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function)))):
        match node:
            case ast.Compare(left=ast.Name(id=name), ops=[ast.Is() | ast.IsNot()]) if name in parameters:
                raise WorkflowError(f"`{name}` is known only in a run, so `{ast.unparse(node)}` belongs in a task")


def is_json_type(hint: Any) -> bool:
    arguments = typing.get_args(hint)
    return all(map(is_json_type, arguments)) if arguments else hint in (*JSON_TYPES, Any, object, ...)


def dump(value: Any) -> str:
    return UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", json.dumps(value, ensure_ascii=False))


def dump_key(key: str) -> str:
    return key if key.isascii() and key.isidentifier() else dump(key)
