"""Finds the code that a workflow in Python consists of."""

from __future__ import annotations

import ast
import glob
import hashlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def loaded_files(folder: Path) -> set[Path]:
    """Those of the imported modules that are not installed."""
    installed = {Path(prefix) for prefix in (sys.prefix, sys.base_prefix) if not folder.is_relative_to(prefix)}
    installed.add(Path(__file__).parent)
    files = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    paths = (Path(file) for file in files if isinstance(file, str))
    own = (path for path in paths if path.is_file() and not any(map(path.is_relative_to, installed)))
    return {path for path in own if not {"site-packages", "dist-packages"} & set(path.parts)}


def own_modules(folder: Path) -> list[str]:
    """The modules in the folder that have been imported, or that a function of those would import."""
    found = {path for path in loaded_files(folder) if path.is_relative_to(folder) and ".." not in path.parts}
    unread = list(found)
    while unread:
        new = set(imported_by(unread.pop(), folder)) - found
        found |= new
        unread += new
    return sorted(str(path.relative_to(folder)) for path in found)


def imported_by(file: Path, folder: Path) -> Iterator[Path]:
    for node in ast.walk(ast.parse(file.read_bytes() if file.suffix == ".py" else "", file)):
        if isinstance(node, ast.Import):
            base, names = folder, [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = file.parents[node.level - 1] if node.level else folder
            names = [f"{node.module or ''}.{alias.name}" for alias in node.names]
        else:
            continue
        for name in names:
            path = base
            for part in name.split("."):
                path /= part
                candidates = (path / "__init__.py", Path(f"{path}.py"))
                yield from (it for it in candidates if it.is_relative_to(folder) and it.is_file())


def digest_of_outside_modules(folder: Path) -> str | None:
    """Stands for the imported code that is neither installed nor in the folder, and so cannot be among any `inputs`."""
    outside = sorted(path for path in loaded_files(folder) if not path.resolve().is_relative_to(folder))
    return hashlib.sha256(b"".join(map(Path.read_bytes, outside))).hexdigest() if outside else None


def environment_files(folder: Path, python: dict[str, Any]) -> list[str]:
    names = [python.get("requirements")]
    if project := python.get("project"):
        names += [f"{project}/{name}" for name in ("pyproject.toml", "uv.lock", "src")]
    return [str(Path(name)) for name in names if isinstance(name, str) and (folder / name).exists()]


def python_files(folder: Path, patterns: list[Any]) -> list[str]:
    """Patterns for the Python files among these, one for each folder that is named."""
    return [code for pattern in patterns if isinstance(pattern, str) for code in python_patterns(folder, pattern)]


def python_patterns(folder: Path, pattern: str) -> list[str]:
    if pattern.endswith(".py"):
        return [pattern]
    matches = [Path(match) for match in glob.glob(pattern, root_dir=folder, recursive=True)]
    files = [glob.escape(str(path)) for path in matches if path.suffix == ".py"]
    packages = [path for path in matches if any(glob.iglob("**/*.py", root_dir=folder / path, recursive=True))]
    return [*files, *(f"{glob.escape(str(path))}/**/*.py" for path in packages)]
