"""What each vlmcli session on this machine holds or waits for: a small file each, in one folder.

A claim counts only while its process lives, so a killed one leaves nothing behind. No lock is taken, which a stopped
process could keep. Where the folder cannot be used, each session is on its own.
"""

from __future__ import annotations

import json
import os
import sys
import tempfile
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

import psutil

from vlmcli.system.outputs import drafting

_SUFFIX = ".claim-v1"
_HALTED = (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)


@dataclass(frozen=True)
class Claim:
    pid: int
    born: float  # Distinguishes the process from a later one with the same PID.
    cpus: list[int]
    lasting: bool  # It runs indefinitely, as a batch or a server does.
    children: list[int] = field(default_factory=list)
    ram: int = 0  # For its children and its decoding.
    cores: int = 0
    vram: dict[str, int] = field(default_factory=dict)
    vram_found: dict[str, int] = field(default_factory=dict)  # What each device had free for it alone.
    waiting_since: float | None = None
    is_first_in_line: bool = False
    wants_memory: bool = False
    wants_cores: bool = False
    halted: bool = False  # Stopped by Ctrl-Z, so it neither computes nor frees memory.

    @classmethod
    def of_this_process(cls, cpus: set[int], lasting: bool) -> Claim:
        return cls(os.getpid(), _birth(psutil.Process()), sorted(cpus), lasting)


class Ledger:
    """One session's entry, and its view of the others."""

    def __init__(self) -> None:
        self._folder = _folder()
        self._name = f"{os.getpid()}-{os.urandom(4).hex()}{_SUFFIX}"

    def write(self, claim: Claim) -> None:
        if self._folder:
            with suppress(OSError):
                self._folder.mkdir(mode=0o700, exist_ok=True)  # A cleaner may have removed it since.
                with drafting(self._folder / self._name) as draft:
                    draft.write_text(json.dumps(asdict(claim)))

    def remove(self) -> None:
        if self._folder:
            with suppress(OSError):
                (self._folder / self._name).unlink()

    def others(self) -> list[Claim]:
        paths = self._folder.glob(f"[0-9]*{_SUFFIX}") if self._folder else ()
        return [claim for path in paths if path.name != self._name and (claim := _read(path))]


def _read(path: Path) -> Claim | None:
    try:
        fields = json.loads(path.read_bytes())
        process = psutil.Process(fields["pid"])
        status = process.status()
        if status != psutil.STATUS_ZOMBIE and abs(_birth(process) - fields["born"]) < 0.5:
            return Claim(**fields | {"halted": status in _HALTED})
    except (OSError, psutil.AccessDenied):
        return None
    except (ValueError, TypeError, KeyError, psutil.Error):
        pass
    with suppress(OSError):
        path.unlink()
    return None


def _birth(process: psutil.Process) -> float:
    """A process's start time.

    On Linux it is counted from the boot, since the boot's date moves when the clock is set.
    """
    return float(process.create_time() - (psutil.boot_time() if sys.platform == "linux" else 0))


def _folder() -> Path | None:
    """Not under `VLMCLI_HOME`, which may differ between runs on one machine, or be shared by many machines."""
    with suppress(OSError):
        if chosen := os.environ.get("VLMCLI_CLAIMS_DIR"):
            Path(chosen).mkdir(parents=True, exist_ok=True)
            return Path(chosen).absolute()
        user = os.getuid() if sys.platform != "win32" else 0  # There the temporary folder is the user's own.
        folder = Path(tempfile.gettempdir(), f"vlmcli-claims-{user}")
        folder.mkdir(mode=0o700, exist_ok=True)
        if not folder.is_symlink() and folder.stat().st_uid == user:
            return folder
    return None
