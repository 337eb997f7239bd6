"""A client for a cluster. It runs the `finback` command, and so has its login, its checks and its patience."""

from __future__ import annotations

import inspect
import json
import os
import shutil
import subprocess
import sysconfig
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path
from typing import Any

from ._tasks import Workflow

UNSUCCESSFUL = 1


class FinbackError(Exception):
    """The request was refused, or the master could not be reached."""


class RunFailed(FinbackError):
    """A run has failed, or was cancelled."""

    def __init__(self, status: dict[str, Any]) -> None:
        failed = [f"{task['name']}: {task['reason']}" for task in status["tasks"] if task["state"] == "failed"]
        super().__init__("; ".join([f"run {status['id']} {status['state']}", *failed[:5]]))
        self.status = status


@dataclass(frozen=True)
class LogLine:
    task: str
    text: str
    time: datetime | None


class Client:
    """`config` is a `client.toml`. By default it and the project are those that the command line would use."""

    def __init__(self, config: str | os.PathLike[str] | None = None, *, project: str | None = None) -> None:
        folders = [sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)]
        folders.append(sysconfig.get_path("scripts", "posix_user"))
        program = shutil.which("finback", path=os.pathsep.join(folders))
        if program is None:
            raise FinbackError("the program `finback` is neither in this environment nor on the PATH")
        self._command = [program, *([f"--config={os.fspath(config)}"] if config else [])]
        self._command += [f"--project={project}"] if project else []

    def submit(
        self,
        workflow: str | os.PathLike[str] | Workflow[..., Any],
        params: Mapping[str, object] | None = None,
        *,
        at: str | date | None = None,
        key: str | None = None,
        no_cache: bool = False,
    ) -> Run:
        """Starts a run of a file in YAML or Python, or of the file that defines this workflow."""
        file = inspect.getfile(workflow.function) if isinstance(workflow, Workflow) else os.fspath(workflow)
        return Run(self, self._json("submit", *start_options(params, at, key, no_cache), "--", file)["id"])

    def start(
        self,
        name: str,
        params: Mapping[str, object] | None = None,
        *,
        at: str | date | None = None,
        key: str | None = None,
        no_cache: bool = False,
    ) -> Run:
        """Starts a run of a stored workflow."""
        return Run(self, self._json("start", *start_options(params, at, key, no_cache), "--", name)["id"])

    def run(self, id: str) -> Run:
        return Run(self, id)

    def _json(self, verb: str, *arguments: str, timeout: float | None = None) -> Any:
        return json.loads(self._call(verb, "--json", *arguments, timeout=timeout))

    def _call(self, *arguments: str, timeout: float | None = None) -> bytes:
        command = [*self._command, *arguments]
        try:
            done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout, check=False)
        except subprocess.TimeoutExpired:
            raise TimeoutError(f"the run has not ended within {timeout} s, and goes on") from None
        if done.returncode not in (0, UNSUCCESSFUL):
            raise failure(done.stderr)
        return done.stdout


@dataclass(frozen=True)
class Run:
    client: Client
    id: str

    def status(self) -> dict[str, Any]:
        """What `finback status --json` prints."""
        status: dict[str, Any] = self.client._json("status", "--", self.id)
        return status

    def wait(self, timeout: float | None = None, *, check: bool = True) -> dict[str, Any]:
        """Returns the status at the run's end. With `check`, it raises `RunFailed` unless the run has succeeded."""
        status: dict[str, Any] = self.client._json("wait", "--", self.id, timeout=timeout)
        if check and status["state"] != "succeeded":
            raise RunFailed(status)
        return status

    def cancel(self) -> None:
        self.client._call("cancel", "--", self.id)

    def outputs(self, task: str | None = None) -> dict[str, Any]:
        """A task's outputs, with the types that its function has returned. The workflow's own are text."""
        if task is None:
            return dict(self.status().get("outputs", {}))
        for found in self.status()["tasks"]:
            if found["name"] == task:
                typed = found.get("json_outputs", [])
                outputs = found.get("outputs", {})
                return {name: json.loads(text) if name in typed else text for name, text in outputs.items()}
        raise FinbackError(f"run {self.id} has no task `{task}`")

    def logs(self, task: str | None = None, *, follow: bool = False) -> Iterator[LogLine]:
        """The lines of one task or of all. With `follow`, it goes on until they have ended."""
        options = ["--json", "--timestamps", *(["--follow"] if follow else [])]
        command = [*self.client._command, "logs", *options, "--", self.id, *([task] if task else [])]
        with (
            tempfile.TemporaryFile() as errors,
            subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors) as process,
        ):
            try:
                for line in map(json.loads, process.stdout or []):
                    time = line["time"] and datetime.fromisoformat(line["time"].replace("Z", "+00:00"))
                    yield LogLine(line["task"], line["line"], time)
                if process.wait() != 0:
                    errors.seek(0)
                    raise failure(errors.read())
            finally:
                process.kill()

    def download(self, folder: str | os.PathLike[str], task: str | None = None) -> Path:
        """Brings artifacts into a new or empty folder. Those of several tasks get a subfolder each."""
        self.client._call("artifacts", f"--out={os.fspath(folder)}", "--", self.id, *([task] if task else []))
        return Path(folder)


def start_options(
    params: Mapping[str, object] | None, at: str | date | None, key: str | None, no_cache: bool
) -> list[str]:
    options = [f"--param={name}={as_text(value)}" for name, value in (params or {}).items()]
    options += [f"--{name}={as_text(value)}" for name, value in (("at", at), ("key", key)) if value is not None]
    return [*options, "--no-cache"] if no_cache else options


def as_text(value: object) -> str:
    if isinstance(value, (str, os.PathLike)):
        return os.fsdecode(value)
    value = value.tolist() if hasattr(value, "tolist") else value
    return value.isoformat() if isinstance(value, date) else json.dumps(value)


def failure(message: bytes) -> FinbackError:
    return FinbackError(message.decode(errors="replace").strip().removeprefix("error: "))
