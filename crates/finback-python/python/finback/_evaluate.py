"""What the binary runs for a workflow file in Python. The arguments are this package's folder, the file, and a result."""

from __future__ import annotations

import importlib
import json
import sys
import traceback
from pathlib import Path

from ._document import Document
from ._tasks import Workflow, WorkflowError


def evaluate(file: Path) -> list[tuple[str, int]]:
    """The file is imported as a worker will import it."""
    sys.path.insert(0, str(file.parent))
    sys.argv[:] = [str(file)]
    module = None if "." in file.stem else importlib.import_module(file.stem)
    if module is None or module.__dict__.get("__file__") != str(file):
        raise WorkflowError(f"`import {file.stem}` does not find {file.name}; give the file another name")
    found = {it for it in vars(module).values() if isinstance(it, Workflow) and it.__module__ == module.__name__}
    if len(found) != 1:
        raise WorkflowError(f"{file.name} must have one function with @workflow, and has {len(found)}")
    return Document(file).write(found.pop())


def main() -> None:
    library, file, result = sys.argv[1:]
    try:
        lines = evaluate(Path(file).parent.resolve() / Path(file).name)
    except Exception as error:
        report = traceback.TracebackException.from_exception(error)
        own = (library, "<frozen importlib", importlib.__file__)
        report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(own)]
        print("".join(report.format()).replace("finback._tasks.", ""), end="", file=sys.stderr)
        if isinstance(error, ModuleNotFoundError):
            print(f"help: install it for {sys.executable}, or import it inside the task", file=sys.stderr)
        sys.exit(1)
    document = "".join(f"{text}\n" for text, _ in lines)
    Path(result).write_text(json.dumps({"document": document, "lines": [line for _, line in lines]}))
