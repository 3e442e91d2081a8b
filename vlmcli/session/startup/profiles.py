"""A pair's profile: from the disk if it is there, and otherwise from the engine."""

from __future__ import annotations

import os
import pickle
import platform
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from vlmcli import kernels
from vlmcli.engine.deaths import Cause
from vlmcli.engine.identity import engine_identity
from vlmcli.engine.protocol import Measure, Profiled
from vlmcli.engine.store import Store, make_key
from vlmcli.errors import ModelError, UsageError
from vlmcli.families import anyres, geometry, grid, idefics3, lattice, profile
from vlmcli.families.header import Header
from vlmcli.families.pair import Pair
from vlmcli.families.table import projector_type
from vlmcli.models.pairing import open_adapter, width_mismatch
from vlmcli.planning.terms import Device
from vlmcli.session.scheduling.recovery import final_error
from vlmcli.session.startup.link import EngineDiedError, Link
from vlmcli.session.startup.loading import thread_count
from vlmcli.settings import Settings
from vlmcli.system.heap import address_limit_advice
from vlmcli.system.paths import cache_dir
from vlmcli.system.units import MIB

_FORMAT = 5  # Raise it whenever a profile's fields or their meaning change.
_STORE_BYTES = 32 * MIB
_CLASSES = {
    (kind.__module__, kind.__name__): kind
    for kind in (
        *(anyres.AnyResolution, idefics3.Tiles),
        *(geometry.Size, grid.Grid, lattice.Lattice, lattice.Outcome, lattice.Square, profile.Buffers),
        *(profile.EncoderCost, profile.LayerCache, profile.Profile, profile.TextProfile, profile.VisionProfile),
    )
}
_FLOAT_CACHES = ("f32", "f16", "bf16")
_READ_NOTICE = "This build of the engine cannot open a projector without its weights, so they were read, this once."


def profiled(pair: Pair, settings: Settings, link: Link, devices: Sequence[Device] = ()) -> Pair:
    """The pair, ready to be planned for. Raises `ModelError` for a file that the engine refuses or dies of."""
    flash, cache_types = settings.flash_attn != "off", (settings.cache_type_k, settings.cache_type_v)
    if not flash and settings.cache_type_v not in _FLOAT_CACHES:
        raise UsageError(f"-ctv {settings.cache_type_v} needs flash attention. Leave out -fa off, or -ctv.")
    adapters = (open_adapter(Path(path).expanduser(), pair.text) for path in settings.lora)
    pair = replace(pair, adapters=(*pair.adapters, *adapters))
    chosen = kernels.chosen(settings.kernels)
    pair = replace(pair, kernels=chosen, kernel_bytes=kernels.scratch_bytes(chosen, thread_count(settings)))
    family, text = pair.projector, pair.text
    usable = (device for device in devices if settings.backend in (None, device.backend))
    device = max(usable, key=lambda device: device.total, default=None)
    request = Measure(
        model=str(text.header.path.absolute()),
        architecture=text.architecture,
        projector=str(family.header.path.absolute()) if family else None,
        geometry=family.geometry if family else None,
        flash=flash,
        cache_types=cache_types,
        kernels=chosen,
        device=device.name if device else None,
    )
    store = profile_store()
    # A home may be shared by machines whose CPUs differ.
    machine = platform.node(), platform.machine(), device and (device.backend, device.description)
    headers = [_content(header) for header in (text.header, *([family.header] if family else []))]
    key = make_key(_FORMAT, engine_identity(), machine, chosen, flash, cache_types, *headers)
    found = _read(store.find(key))
    if found is None:
        reply = _measured(pair, request, link)
        found = reply.profile
        if family and found.vision is None:
            fault = _projector_refusal(pair, reply.fault)
            if settings.mmproj:
                raise fault
            return replace(pair, projector=None, fault=fault, profile=found)
        data = pickle.dumps(found)
        store.put(key, len(data), lambda path: path.write_bytes(data))
        if found.vision and found.vision.read_weights and sys.platform == "linux":  # Elsewhere every build reads them.
            pair = replace(pair, notice=_READ_NOTICE)
    return replace(pair, profile=found)


def profiles_dir() -> Path:
    """Separate from the cache, since a profile contains no user data."""
    return Path(os.environ.get("VLMCLI_PROFILE_DIR") or cache_dir().with_name("profiles"))


def profile_store() -> Store:
    return Store(profiles_dir(), _STORE_BYTES)


def _content(header: Header) -> bytes:
    """A profile depends on no weight, so a header fetched from a hub has the profile of the whole file."""
    tensors = [(name, tensor.shape, tensor.type.name) for name, tensor in header.tensors.items()]
    return ascii((dict(header.values), dict(header.types), tensors)).encode()


class _Reader(pickle.Unpickler):
    """It builds nothing but the parts of a profile."""

    def find_class(self, module: str, name: str) -> Any:
        return _CLASSES[module, name]


def _read(path: Path | None) -> profile.Profile | None:
    with suppress(OSError, KeyError, TypeError, pickle.UnpicklingError):
        if path:
            with path.open("rb") as file:
                found: profile.Profile = _Reader(file).load()
                return found
    return None


def _measured(pair: Pair, request: Measure, link: Link) -> Profiled:
    """After a crash, it retries without the GPU, and then without the projector, to find the cause."""
    try:
        return link.ask(request, Profiled)
    except EngineDiedError as error:
        death = error.death
    if request.device and death.kind is not Cause.INSTALL:
        return _measured(pair, replace(request, device=None), link)
    if death.kind not in (Cause.MODEL, Cause.CRASH) or address_limit_advice():
        raise final_error(death, f" while it looked at {pair.name}")
    message = death.message
    if death.kind is Cause.CRASH and request.projector:
        return replace(_measured(pair, replace(request, projector=None, geometry=None), link), fault=message)
    if "unknown model architecture" in message:
        raise _unsupported(pair.text.header, f"architecture {request.architecture!r}")
    if "cache" in message and not set(request.cache_types) <= set(_FLOAT_CACHES):
        raise UsageError(f"{message}. Leave out -ctk and -ctv.")
    raise _refusal(pair.text.header, message)


def _projector_refusal(pair: Pair, fault: str) -> ModelError:
    header = pair.family.header
    if "unknown projector type" in fault:
        return _unsupported(header, f"projector type {projector_type(header)!r}")
    if widths := re.search(r"text model \(n_embd = (\d+)\) and mmproj \(n_embd = (\d+)\)", fault):
        return width_mismatch(pair.text, int(widths[1]), header, int(widths[2]))
    return _refusal(header, fault)


def _unsupported(header: Header, what: str) -> ModelError:
    return ModelError(
        f"{header.path} has the {what}, which is unsupported by the engine. Choose a model from `vlmcli models`."
    )


def _refusal(header: Header, fault: str) -> ModelError:
    fault = fault.replace(str(header.path.absolute()), "it", 1).rstrip(".")
    return header.refusal(fault[:1].lower() + fault[1:])
