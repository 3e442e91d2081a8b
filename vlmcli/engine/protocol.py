"""The messages that the supervisor and its child pickle to each other. Those about jobs are in `job_protocol`."""

from __future__ import annotations

from dataclasses import dataclass

from vlmcli.engine.job_protocol import Cancel, Count, Counted, Delta, Failed, Finished, Job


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
    input_width: int
    image_limits: tuple[int, int]
    bare_pieces: bool  # The prompt carries its own separators, so only a bitmap's last piece is kept.
    mixes_batches: bool
    cache_dir: str | None
    cache_bytes: int


@dataclass(frozen=True)
class Configure:
    """Sent only while no job is in flight."""

    context: int
    sequences: int
    micro_batch: int
    flash: bool
    swap: bool
    repack: bool
    mapped: bool
    layers: tuple[tuple[str, int], ...]  # Device names, each with its number of layers.
    projector_device: str | None


@dataclass(frozen=True)
class DeviceInfo:
    name: str
    backend: str
    description: str
    free: int
    total: int
    max_buffer: int
    unified: bool


@dataclass(frozen=True)
class Probed:
    devices: tuple[DeviceInfo, ...]
    faults: tuple[str, ...]
    features: str


@dataclass(frozen=True)
class Progress:
    label: str
    done: int
    total: int


@dataclass(frozen=True)
class Fatal:
    """The child's last words. `kind` is `model`, `memory`, `backend`, `install` or `engine`."""

    kind: str
    message: str


Command = Probe | Open | Configure | Count | Job | Cancel
Event = Probed | Counted | Progress | Delta | Finished | Failed | Fatal
