"""Calls a task's function in a process of its own, which is either this one or forked from it.

    finback_runner.py call FILE        carries out the order in FILE, or with `-` on standard input
    finback_runner.py serve MODULE...  imports the modules, and forks for each order that comes over standard input
    finback_runner.py describe         tells which packages are installed

A parent never reads an order, so nothing of one task is in the memory of the next. A child copies a page
for nearly each object that it touches, which is most of its cost. So its path through this file is kept short.
"""

from __future__ import annotations

import _imp
import _io
import _signal  # type: ignore[import-not-found]
import _socket
import atexit
import ctypes
import gc
import importlib
import json
import marshal
import os
import resource
import select
import struct
import sys
from collections.abc import Mapping
from importlib import machinery

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType, ModuleType, TracebackType
    from typing import Any, NoReturn

# What the keeper reads from an attempt's socket: the child's pid, and later its wait status, CPU time and memory.
RECORD = struct.Struct("=qqq")
STARTED = -1
ORDER_FILES = struct.Struct("=iii")
RLIMIT_LOCKS = 10
PR_SET_TIMERSLACK = 29
LIBC = ctypes.CDLL(None)
prctl = LIBC.prctl
fflush = LIBC.fflush

DECODER = json.JSONDecoder()
ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False)

own_modules: list[ModuleType] = []
reseeders: list[Callable[[], object]] = []


class Unusable(Exception):
    """The task is set up wrongly. No traceback would help."""


class CachingLoader(machinery.SourceFileLoader):
    """Keeps the bytecode of the user's modules outside their folder, under the hash of their text."""

    folder: str | None = None

    def exec_module(self, module: ModuleType) -> None:
        own_modules.append(module)
        exec(self.get_code(self.name), module.__dict__)  # noqa: S102

    def get_code(self, fullname: str) -> CodeType:
        source = read(self.path)
        digest = _imp.source_hash(len(source), source).hex()
        cached = f"{self.folder}/{digest}-{sys.implementation.cache_tag}-{sys.flags.optimize}"
        code: CodeType
        try:
            code = marshal.loads(read(cached) if self.folder else b"")
            _imp._fix_co_filename(code, self.path)  # type: ignore[attr-defined]
        except (OSError, EOFError, ValueError):
            code = compile(source, self.path, "exec", dont_inherit=True)
            if self.folder:
                keep(cached, marshal.dumps(code))
        return code


LOADERS: list[Any] = [
    (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
    (CachingLoader, machinery.SOURCE_SUFFIXES),
    (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
]


def read(path: str) -> bytes:
    file = os.open(path, os.O_RDONLY)
    try:
        return read_all(file)
    finally:
        os.close(file)


def read_all(file: int) -> bytes:
    pieces = []
    while piece := os.read(file, 1 << 14):
        pieces.append(piece)
    return b"".join(pieces)


def parse(order: bytes) -> Any:
    return DECODER.raw_decode(order.decode())[0]


def keep(path: str, data: bytes) -> None:
    draft = f"{path}-{os.getpid()}"
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(draft, "wb") as file:
            file.write(data)
        os.rename(draft, path)
    except OSError:
        pass  # The next attempt compiles the module again.


def prepare(modules: list[str]) -> None:
    """Does what is the same for each attempt."""
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    import_ahead(modules)

    # A preloaded generator would give each child the same numbers. `random` sees to that itself.
    if "numpy.random" in sys.modules:
        reseeders.append(numpy_reseeder(sys.modules["numpy.random"]))
    if "torch" in sys.modules:
        reseeders.append(sys.modules["torch"].seed)


def import_ahead(modules: list[str]) -> None:
    """Hides the attempt's folder and its own variables, so that a cold start is like a warm one."""
    folder = os.getcwd()
    own = {name: os.environ.pop(name) for name in list(os.environ) if name == "PWD" or name.startswith("FINBACK_")}
    os.chdir("/")
    try:
        for module in modules:
            importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise Unusable(f"in `preload`, which takes only installed modules: {error}") from None
    finally:
        os.chdir(folder)
        os.environ.update(own)


def numpy_reseeder(random: Any) -> Callable[[], object]:
    """Overwrites the state of the usual generator, since `seed` costs a child a sixth of its time."""
    generator = random.get_bit_generator() if hasattr(random, "get_bit_generator") else None
    if not isinstance(generator, random.MT19937):
        return random.seed  # type: ignore[no-any-return]
    random.seed()
    address, size = generator.ctypes.state_address, generator.state["state"]["key"].nbytes
    return lambda: ctypes.memmove(address, os.urandom(size), size)


def find_function(order: dict[str, Any]) -> Any:
    root = order["root"]
    folders = [root if folder == "." else f"{root}/{folder}" for folder in order["folders"]]

    def find_own(path: str) -> machinery.FileFinder:
        if not (path == root or path.startswith(root + "/")) or "site-packages" in path or not os.path.isdir(path):
            raise ImportError(path)
        return machinery.FileFinder(path, *LOADERS)

    CachingLoader.folder = order["bytecode"]
    sys.path_hooks.insert(0, find_own)
    sys.path[:0] = dict.fromkeys([*folders, os.getcwd()])
    module, name = order["function"].split(":")
    try:
        found: Any = importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        raise Unusable(f"there is no module `{module}`; is its file among the workflow's `files`?") from None
    for part in name.split("."):
        if not hasattr(found, part):
            raise Unusable(f"the module `{module}` has no function `{name}`")
        found = getattr(found, part)
    return found


def call(order: dict[str, Any]) -> object:
    for reseed in reseeders:
        reseed()
    function = find_function(order)
    args = order["args"]
    sys.argv[:] = [order["function"]]
    returned = function(*args) if isinstance(args, list) else function(**args)
    if hasattr(returned, "cr_await"):
        return importlib.import_module("asyncio").run(returned)
    return returned


def plain(value: Any) -> Any:
    """The value as JSON can hold it. What would come back as something else is refused."""
    if value is None or isinstance(value, (str, int)):
        return value
    if isinstance(value, float):
        if value - value != 0:
            raise Unusable(f"it has returned {value}, which JSON cannot hold; return None or a string")
        return value
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    if isinstance(value, Mapping):
        for key in value:
            if not isinstance(key, str):
                raise Unusable(f"it has returned a mapping with the key {key!r}; JSON's keys are strings")
        return {key: plain(item) for key, item in value.items()}
    if type(value).__module__ == "numpy" and value.dtype.kind in "biufU":
        return plain(value.tolist())
    raise Unusable(f"it has returned a {type(value).__name__}, which is no JSON value; convert it, or use an artifact")


def outputs_of(returned: object) -> dict[str, str]:
    if returned is None:
        return {}
    value = plain(returned)
    outputs = value if isinstance(value, dict) else {"result": value}
    types = ["mapping" if outputs is value else "value"]
    for name, item in outputs.items():
        if not name.translate({45: 48, 46: 48, 95: 48}).isalnum() or name.startswith("FINBACK_"):
            raise Unusable(f"{name!r} cannot be the name of an output; return that mapping under a key of its own")
        if not isinstance(item, str) or "\0" in item:
            types.append(name)
            outputs[name] = str(item) if type(item) is int else ENCODER.encode(item)
    if len(outputs) > 1:
        types += ["/", *outputs]
    return {**outputs, "FINBACK_TYPES": " ".join(types)}


def write_outputs(path: str, outputs: dict[str, str]) -> None:
    if not outputs:
        return
    end = os.urandom(8).hex()
    text = "".join([f"\n{name}<<{end}\n{value}\n{end}\n" for name, value in outputs.items()])
    data = text.encode()
    file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
    while data:
        data = data[os.write(file, data) :]
    os.close(file)


def explain(error: BaseException) -> str:
    """Prints the traceback from the user's first frame on, and returns the exception in a line."""
    if isinstance(error, Unusable):
        print(f"error: {error}", file=sys.stderr)
        return str(error)
    import traceback

    frames: TracebackType | None = error.__traceback__
    own = (__file__, importlib.__file__, "<frozen importlib", os.path.dirname(__file__) + "/finback/")
    report = traceback.TracebackException(type(error), error, frames)
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(own)]
    sys.stdout.flush()
    print("".join(report.format()), end="", file=sys.stderr)
    message = str(error)
    line = f"{type(error).__name__}: {message}" if message else type(error).__name__
    return line.replace("\0", " ").encode(errors="backslashreplace").decode()[:100_000]


def shut_down() -> None:
    """Does what the user could notice of an interpreter's exit. Tearing down all modules takes many times a fork."""
    if "threading" in sys.modules:
        sys.modules["threading"]._shutdown()
    atexit._run_exitfuncs()
    for module in reversed(own_modules):
        release(module.__dict__)
    for file in reversed([found for found in gc.get_objects() if isinstance(found, _io._IOBase)]):
        try:
            file.flush()
        except ValueError:
            pass  # It is closed.
    sys.stdout.flush()
    sys.stderr.flush()
    fflush(None)


def release(variables: dict[str, Any]) -> None:
    """Drops a module's variables, so that the files and the like in them are closed."""
    for name in reversed(list(variables)):
        if not name.startswith("__"):
            variables[name] = None
    gc.collect()


def run(order: dict[str, Any], preload: list[str] | None = None) -> NoReturn:
    code = 1
    pid = os.getpid()
    outputs_file = os.environ["FINBACK_OUTPUT"]
    outputs: dict[str, str] = {}
    try:
        try:
            if preload is not None:
                prepare(preload)
                gc.freeze()
            outputs = outputs_of(call(order))
            code = 0
        except SystemExit as error:
            code = error.code if isinstance(error.code, int) else int(error.code is not None)
            if not isinstance(error.code, (int, type(None))):
                outputs = {"FINBACK_RAISED": explain(Unusable(error.code))}
        except BaseException as error:
            outputs = {"FINBACK_RAISED": explain(error)}
        # A process that the function has forked may return here too.
        if os.getpid() == pid:
            write_outputs(outputs_file, outputs)
        shut_down()
    except BaseException as error:
        code = 1
        write_outputs(outputs_file, {"FINBACK_RAISED": explain(error)})
    finally:
        os._exit(code & 0xFF or int(code != 0))


def become_attempt(order_file: int, output: int, status: int) -> NoReturn:
    """Gives a forked child all that a new process would have got from the keeper."""
    order = parse(read_all(order_file))
    os.setpgid(0, 0)
    resource.setrlimit(RLIMIT_LOCKS, (order["tag"], resource.RLIM_INFINITY))
    prctl(PR_SET_TIMERSLACK, order["slack"], 0, 0, 0)
    if order["cgroup"]:
        os.write(os.open(order["cgroup"], os.O_WRONLY), b"0")
    os.chdir(order["dir"])
    os.dup2(output, 1)
    os.dup2(output, 2)
    for name, value in order["env"].items():
        os.environ[name] = value
    # This fails if the keeper has given up waiting, and then the function is not called.
    os.write(status, RECORD.pack(STARTED, os.getpid(), 0))
    for file in (order_file, output, status):
        os.close(file)
    run(order)


def open_files() -> set[str]:
    """Those that children would share. A device has no position or peer."""
    paths = [f"/proc/self/fd/{number}" for number in os.listdir("/proc/self/fd")]
    return {path for path in paths if os.path.exists(path) and not os.readlink(path).startswith("/dev/")}


def can_fork() -> bool:
    """A library that survives a fork stops its threads for one, as BLAS does. Those of jemalloc start anew."""
    if os.fork() == 0:
        os._exit(0)
    os.wait()
    names = [read(f"/proc/self/task/{thread}/comm") for thread in os.listdir("/proc/self/task")]
    return sum(not name.startswith(b"jemalloc") for name in names) == 1


def serve(modules: list[str]) -> None:
    keeper = _socket.socket(fileno=os.dup(0))
    os.dup2(1, 0)
    os.chdir("/")
    files = open_files()
    prepare(modules)
    if open_files() != files or not can_fork():
        os._exit(0)
    child_ended, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    _signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    on_child = _signal.signal(_signal.SIGCHLD, lambda _number, _frame: None)
    poll = select.poll()
    poll.register(keeper, select.POLLIN)
    poll.register(child_ended, select.POLLIN)
    statuses: dict[int, int] = {}
    is_wanted = True
    gc.collect()
    gc.freeze()
    keeper.send(b"ready")
    while is_wanted or statuses:
        for file, _ in poll.poll():
            if file == child_ended:
                os.read(child_ended, 1024)
                report_ended(statuses)
                continue
            _, parts, _, _ = keeper.recvmsg(1, 64)
            if not parts:
                is_wanted = False
                poll.unregister(keeper)
                continue
            order_file, output, status = ORDER_FILES.unpack(parts[0][2])
            pid = fork()
            if pid == 0:
                try:
                    _signal.set_wakeup_fd(-1)
                    _signal.signal(_signal.SIGCHLD, on_child)
                    for other in (keeper.detach(), child_ended, wake, *statuses.values()):
                        os.close(other)
                    become_attempt(order_file, output, status)
                finally:
                    os._exit(1)
            os.close(order_file)
            os.close(output)
            if pid is None:
                os.close(status)
            else:
                statuses[pid] = status
    os._exit(0)


def fork() -> int | None:
    try:
        return os.fork()
    except OSError:
        return None  # The keeper then starts the attempt itself, and tells why that fails.


def report_ended(statuses: dict[int, int]) -> None:
    while statuses:
        pid, status, usage = os.wait4(-1, os.WNOHANG)
        if pid == 0:
            return
        if (file := statuses.pop(pid, None)) is not None:
            try:
                os.write(file, RECORD.pack(status, int((usage.ru_utime + usage.ru_stime) * 1e6), usage.ru_maxrss))
            except OSError:
                pass  # The keeper is gone.
            os.close(file)


def describe() -> None:
    import hashlib

    folders = [folder for folder in sys.path[1:] if os.path.isabs(folder) and os.path.isdir(folder)]
    names = sorted(name for folder in folders for name in os.listdir(folder) if name.endswith((".dist-info", "egg-info")))
    digest = hashlib.sha256(repr([sys.version_info[:2], names]).encode()).hexdigest()
    write_outputs(os.environ["FINBACK_OUTPUT"], {"FINBACK_PIN": digest})


def main(mode: str, *arguments: str) -> None:
    if mode == "describe":
        return describe()
    if mode == "serve":
        serve(list(arguments))
    (path,) = arguments
    if path == "-":
        order = parse(read_all(0))
    else:
        order = parse(read(path))
        os.unlink(path)
    run(order, order["preload"])


if __name__ == "__main__":
    main(*sys.argv[1:])
