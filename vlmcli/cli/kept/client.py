"""A command's side: find the kept process, start or stop it, and hand it the command. Only the standard library.

The client sends one line: `run`, `retire` or `stop`, and its context. If the kept process accepts a run, the client
sends its three standard streams and the command, and waits for the exit code. Hanging up interrupts the run.
"""

from __future__ import annotations

import marshal
import os
import stat
import sys
import zlib
from contextlib import suppress

from vlmcli import __version__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from socket import socket

ACCEPTED, DECLINED = b"+", b"\xff"  # No exit code is 255.
INTERRUPTED = 130
STREAMS = (0, 1, 2)

_ENGINE_FAILED = 6
_PATIENCE_SECONDS = 10.0  # How long to wait for a kept process that does not reply.
_BOOTSTRAP = "import sys; sys.path[:] = sys.argv[3:]; from vlmcli.cli.kept.keeper import main; main(*sys.argv[1:3])"
_JUST_STARTED = "_VLMCLI_STARTED_KEEPER"
# Read once, when a process or a library starts. The kept process takes every other variable from each command.
_START_VARIABLES = (
    *("VLMCLI_CLAIMS_DIR", "VLMCLI_PROFILE_DIR", "VLMCLI_HANG_SECONDS", "XDG_CACHE_HOME", "XDG_DATA_HOME", "TMPDIR"),
    *("GGML_", "LLAMA_", "MTMD_", "OMP_", "GOMP_", "KMP_", "CUDA_", "HIP_", "ROCR_", "VK_", "LD_", "DYLD_"),
    *("PYTHON", "HF_"),
)
_OWN_DESCRIPTORS = ("/dev/fd/", "/proc/self/")  # As in `<(command)`. They mean nothing in another process.

is_supported = os.name == "posix"
_has_started_one = bool(os.environ.pop(_JUST_STARTED, ""))


def forward(arguments: list[str]) -> int | None:
    """The command's exit code, or `None` if this process has to run it."""
    if not is_supported or not _can_forward():
        return None
    try:
        connection = _accepted("run")
        if connection is None:
            return None
        with connection:
            return _run(connection, arguments)
    except KeyboardInterrupt:
        return INTERRUPTED


def stop() -> None:
    """Returns when the model is unloaded. A kept process that serves another command ends after it."""
    if is_supported:
        _end("stop")


def start() -> None:
    """Starts a kept process and hands it this command, and then does not return. Raises `OSError`.

    It returns if this process has to run the command, as when another one has the kept process just now.
    """
    import socket
    import subprocess

    path = None if _has_started_one or not _can_forward() else _free_socket_path()
    if path is None:
        return
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(path)
        os.chmod(path, 0o600)
        listener.listen()
        subprocess.Popen(
            [sys.executable, "-c", _BOOTSTRAP, str(listener.fileno()), _context(), *map(os.path.abspath, sys.path)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
    # Started anew, this process is a thin client, with a third of the memory.
    os.execve(sys.executable, sys.orig_argv, os.environ | {_JUST_STARTED: "1"})


def _free_socket_path() -> str | None:
    """Stops an idle kept process to free the path. A busy one keeps it."""
    _end("retire")
    with suppress(FileExistsError):
        os.mkdir(_folder(), 0o700)
    path = _socket_path()
    if path is None:
        raise PermissionError(f"{_folder()} is not a private folder of this user")
    return None if os.path.exists(path) else path


def _run(connection: socket, arguments: list[str]) -> int | None:
    import socket

    reply = b""
    try:
        socket.send_fds(connection, [ACCEPTED], STREAMS)
        connection.sendall(marshal.dumps((arguments, dict(os.environ), os.getcwd())))
        connection.settimeout(None)
        reply = connection.recv(1)
    except OSError:
        pass
    except (KeyboardInterrupt, SystemExit):
        with suppress(OSError):  # The kept process has the terminal, and must clear its progress bar first.
            connection.shutdown(socket.SHUT_WR)
            connection.settimeout(_PATIENCE_SECONDS)
            connection.recv(1)
        raise
    if reply:
        return None if reply == DECLINED else reply[0]
    message = "The process that kept the model has ended in the middle of this run. Run it again."
    with suppress(OSError):
        os.write(2, f"vlmcli: error: {message}\n".encode())
        if "--json" in arguments:
            from vlmcli.errors import EngineError
            from vlmcli.record import failure_record

            os.write(1, f"{failure_record(EngineError(message)).to_json()}\n".encode())
    return _ENGINE_FAILED


def _end(verb: str) -> None:
    if connection := _accepted(verb):
        with connection, suppress(OSError):
            connection.recv(1)  # It closes the connection once it has released the streams.


def _accepted(verb: str) -> socket | None:
    path = _socket_path()
    if path is None or not os.path.exists(path):
        return None
    import socket

    connection = socket.socket(socket.AF_UNIX)
    with suppress(OSError):
        connection.settimeout(_PATIENCE_SECONDS)
        try:
            connection.connect(path)
        except ConnectionRefusedError:  # It was left by a power cut.
            os.unlink(path)
        connection.sendall(f"{verb} {_context()}\n".encode())
        if connection.recv(1) == ACCEPTED:
            return connection
    connection.close()
    return None


def _can_forward() -> bool:
    try:
        for stream in STREAMS:
            os.fstat(stream)
        os.getcwd()
    except OSError:
        return False
    words = (*sys.argv, *(value for name, value in os.environ.items() if name.startswith("VLMCLI_")))
    is_open = None not in (sys.stdin, sys.stdout, sys.stderr)
    return is_open and not any(path in word for word in words for path in _OWN_DESCRIPTORS)


def _folder() -> str:
    parent = os.environ.get("XDG_RUNTIME_DIR") or os.environ.get("TMPDIR") or "/tmp"
    return os.path.abspath(os.path.join(parent, f"vlmcli-kept-{os.geteuid()}"))


def _socket_path() -> str | None:
    """One for each home. Its folder is private, so other users can neither connect to it nor replace it."""
    try:
        folder = os.lstat(_folder())
    except OSError:
        return None
    if not stat.S_ISDIR(folder.st_mode) or folder.st_uid != os.geteuid() or folder.st_mode & 0o077:
        return None
    return os.path.join(_folder(), f"{zlib.crc32(os.fsencode(_home())):08x}")


def _home() -> str:
    return os.path.abspath(os.path.expanduser(os.environ.get("VLMCLI_HOME") or "~"))


def _context() -> str:
    """What must match for a kept process to serve a command: its code, its limits and some variables."""
    import hashlib
    import resource

    code = __version__, sys.executable, __file__, os.stat(__file__).st_mtime_ns, sys.getfilesystemencoding()
    cpus = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
    limits = [resource.getrlimit(kind) for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA, resource.RLIMIT_FSIZE)]
    variables = sorted(item for item in os.environ.items() if item[0].startswith(_START_VARIABLES))
    process = cpus, limits, os.nice(0), os.getegid(), sorted(os.getgroups())
    return hashlib.sha256(ascii((code, process, _home(), variables)).encode()).hexdigest()
