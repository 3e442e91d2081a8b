"""The messages that the supervisor and its child pickle to each other. Those about jobs are in `job_protocol`."""

from __future__ import annotations

from dataclasses import dataclass

from vlmcli.engine.job_protocol import Cancel, Count, Counted, Delta, Failed, Finished, Job
from vlmcli.families.geometry import OwnGeometry
from vlmcli.families.profile import Profile
from vlmcli.planning.terms import Device, EngineConfig


@dataclass(frozen=True)
class Probe:
    rpc_servers: tuple[str, ...]


@dataclass(frozen=True)
class Open:
    """Names the files. Nothing is loaded until a job needs it."""

    model: str
    shards: tuple[str, ...]
    projector: str | None
    threads: int
    adapters: tuple[str, ...]
    input_width: int
    image_limits: tuple[int, int]
    bare_pieces: bool  # The prompt carries its own separators, so only a bitmap's last piece is kept.
    mixes_batches: bool
    cache_dir: str | None
    cache_bytes: int
    kernels: str
    cache_may_grow: bool = False  # The limit is the default, so a cache that `find` has filled keeps its larger one.


@dataclass(frozen=True)
class Measure:
    """Asks for the profile of these files, which are opened without their weights."""

    model: str
    architecture: str
    projector: str | None
    geometry: OwnGeometry | None
    flash: bool
    cache_types: tuple[str, str]
    kernels: str
    device: str | None  # A GPU to measure the buffers on.


@dataclass(frozen=True)
class Profiled:
    profile: Profile
    fault: str  # Why the engine refuses the projector, if it does.


@dataclass(frozen=True)
class MeasureRates:
    kernels: str
    types: tuple[str, ...]  # Weight types, and `attention`.


@dataclass(frozen=True)
class MeasuredRates:
    operations: dict[str, float]  # Per second, on one thread.


@dataclass(frozen=True)
class Probed:
    devices: tuple[Device, ...]
    faults: tuple[str, ...]
    features: str


@dataclass(frozen=True)
class LoadProgress:
    label: str
    done: int
    total: int


@dataclass(frozen=True)
class Fatal:
    """The child's last message before it exits. `kind` is `model`, `memory`, `backend`, `install` or `engine`."""

    kind: str
    message: str


Command = Probe | Measure | MeasureRates | Open | EngineConfig | Count | Job | Cancel
Reply = Probed | Counted | Profiled | MeasuredRates
Event = Reply | LoadProgress | Delta | Finished | Failed | Fatal
