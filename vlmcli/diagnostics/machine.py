"""What `doctor` says about this machine."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import platform
import re
import shutil
import sys
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict
from typing import Any

from vlmcli import __version__, kernels, machine
from vlmcli.diagnostics.best_model import best_model
from vlmcli.engine.install import ENGINE_REQUIREMENT, gpu_backends, rebuild_command
from vlmcli.engine.protocol import Probed
from vlmcli.machine.gpus import has_amd_gpu
from vlmcli.models import catalogue, store
from vlmcli.planning.backends import usable_devices
from vlmcli.planning.terms import Device
from vlmcli.session.startup.link import EngineDiedError, Link
from vlmcli.settings import Settings
from vlmcli.settings.config import config_file
from vlmcli.system.paths import cache_dir, models_dir
from vlmcli.system.units import GIB, MIB, format_bytes

_EXTRAS = {
    "pdf": "pypdfium2",
    "server": "uvicorn",
    "ray": "ray",
    "video": "av",
    "svg": "resvg_py",
    "jxl": "pillow_jxl",
    "raw": "rawpy",
}


def diagnose(settings: Settings) -> dict[str, Any]:
    problems = []
    with closing(Link(settings)) as link:
        try:
            probed, starts = link.probe(), True
        except EngineDiedError as error:
            probed, starts = Probed((), (), ""), False
            problems.append(_problem(f"The engine does not start. {error}", rebuild_command()))
    features = re.findall(r"(\w+) = 1", probed.features)
    version, backends, free = _engine_version(), gpu_backends(), machine.free_ram_bytes()
    if starts:
        problems += _build_problems(version, features) + _gpu_problems(probed, backends)
    if free < GIB:
        problems.append(_problem(f"Only {format_bytes(free)} of RAM is free.", "vlmcli run -m smolvlm-256m ..."))
    strongest = catalogue.strongest_that_fits(free)
    devices = usable_devices(probed.devices, None)
    return {
        "vlmcli": __version__,
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
        "engine": version,
        "engine_starts": starts,
        "backends": ["cpu", *backends],
        "cpu_features": features,
        "kernels": kernels.status().name,
        "kernels_reason": kernels.status().reason or None,
        "threads": machine.usable_cpus(),
        "total_ram_bytes": machine.total_ram_bytes(),
        "free_ram_bytes": free,
        "container_limit_bytes": machine.container_limit_bytes(),
        "devices": [asdict(device) for device in devices],
        "extras": [extra for extra, module in _EXTRAS.items() if importlib.util.find_spec(module)],
        "default_model_stored": store.find_stored(catalogue.DEFAULT_MODEL) is not None,
        "strongest_model": strongest
        and {"name": strongest.name, "ram_bytes": strongest.ram_bytes, "tested": strongest.tested},
        "best_model": _best(settings, devices) if starts else None,
        "config": str(config_file()),
        "models": str(models_dir()),
        "cache": str(cache_dir()),
        "problems": problems,
    }


def _best(settings: Settings, devices: Sequence[Device]) -> dict[str, Any] | None:
    best = best_model(settings, [device for device in devices if settings.backend in (None, device.backend)])
    if best is None:
        return None
    name, is_stored = best.entry.name, store.find_stored(best.entry.name) is not None
    is_set = is_stored and catalogue.canonical_name(settings.model or catalogue.DEFAULT_MODEL) == name
    return {
        "name": name,
        "ram_bytes": best.entry.ram_bytes,
        "download_bytes": 0 if is_stored else best.entry.download_mib * MIB,
        "cpu_seconds": best.cpu_seconds,
        "on_gpu": best.on_gpu,
        "tested": best.entry.tested,
        "command": None if is_set else f"vlmcli pull {name} --default",
    }


def _problem(problem: str, fix: str) -> dict[str, str]:
    return {"problem": problem, "fix": fix}


def _engine_version() -> str | None:
    try:
        return f"llama-cpp-python=={importlib.metadata.version('llama-cpp-python')}"
    except importlib.metadata.PackageNotFoundError:
        return None


def _build_problems(version: str | None, features: list[str]) -> list[dict[str, str]]:
    if version != ENGINE_REQUIREMENT:
        return [_problem(f"The engine is {version}, but plans are made for {ENGINE_REQUIREMENT}.", rebuild_command())]
    if "avx2" in machine.cpu_flags() and "AVX2" not in features:
        fix = rebuild_command(prebuilt=not gpu_backends())  # The makers' GPU wheels are such builds.
        return [_problem("This CPU has AVX2, but the engine was built without it and is slow on the CPU.", fix)]
    return []


def _gpu_problems(probed: Probed, backends: list[str]) -> list[dict[str, str]]:
    problems = [
        _problem(f"A backend failed to start: {fault}.", "Update its driver, or give --backend cpu.")
        for fault in probed.faults
    ]
    if not backends and (gpus := machine.nvidia_gpu_names()):
        toolkit = "" if shutil.which("nvcc") else " Install the CUDA toolkit first, so that nvcc is on the PATH."
        problem = f"This machine has a GPU ({gpus[0]}), but the engine was built for the CPU only.{toolkit}"
        problems.append(_problem(problem, rebuild_command("cuda")))
    elif not backends and has_amd_gpu():
        problem = "This machine has an AMD GPU, but the engine was built for the CPU only."
        problems.append(_problem(problem, rebuild_command("vulkan")))
    elif not backends and sys.platform == "darwin":
        problems.append(_problem("The engine was built without Metal.", rebuild_command("metal")))
    elif backends and not probed.devices and not problems:
        problems.append(_problem(f"The engine has {backends[0]}, but finds no device.", "Check the GPU's driver."))
    return problems
