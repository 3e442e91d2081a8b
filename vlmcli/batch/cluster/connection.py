"""Joining a Ray cluster, or starting a private one that makes no outside connections."""

from __future__ import annotations

import importlib.util
import logging
import os
import secrets
import signal
import site
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from vlmcli.errors import EngineError, UsageError
from vlmcli.machine import usable_cpus
from vlmcli.system.installer import install_command
from vlmcli.system.units import MIB

LOCAL = "local"
Environment = Mapping[str, str | None]

_OBJECT_STORE_BYTES = 512 * MIB  # It only holds the files in flight; by default Ray takes 30% of the memory.
_ALWAYS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}
_HOME_VARIABLES = ("HOME", "USERPROFILE")


def require_ray() -> None:
    if importlib.util.find_spec("ray") is None:
        raise UsageError(f"--ray needs the extra vlmcli[ray]. Add it with `{install_command('ray')}`.")


@contextmanager
def connected(address: str, verbose: bool) -> Iterator[Environment]:
    """Yields the environment variables that a worker must restore before it looks for models."""
    is_local = address == LOCAL
    restored = {name: os.environ.get(name) for name in _HOME_VARIABLES} if is_local else {}
    with tempfile.TemporaryDirectory(prefix="vlmcli-ray-") as home:
        with _environment({**_ALWAYS, **_private_cluster(home)} if is_local else _ALWAYS):
            import ray  # Some of the variables are read now.

            on_terminate = signal.getsignal(signal.SIGTERM)
            try:
                _start(address, verbose)
            except BaseException:
                ray.shutdown()
                raise
        try:
            if signal.getsignal(signal.SIGTERM) is not on_terminate:  # Ray's handler has another exit code.
                signal.signal(signal.SIGTERM, on_terminate)
            yield restored
        finally:
            ray.shutdown()


def set_variables(values: Environment) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _private_cluster(home: str) -> dict[str, str]:
    # Even with usage reporting and the dashboard off, Ray asks the clouds' metadata services where it runs, unless it
    # finds a cluster description in the home folder. So its processes get a home that has one.
    Path(home, "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    return {
        **dict.fromkeys(_HOME_VARIABLES, home),
        "PYTHONUSERBASE": site.getuserbase(),  # Packages in the real home stay importable.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Loopback only, and no route look-up towards a public address.
        "RAY_AUTH_MODE": "token",  # Other users of this machine can reach loopback too.
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }


def _start(address: str, verbose: bool) -> None:
    import ray

    level = logging.INFO if verbose else logging.CRITICAL
    try:
        if address != LOCAL:
            ray.init(address, logging_level=level, log_to_driver=verbose)
            return
        ray.init(
            LOCAL,
            num_cpus=usable_cpus(),
            resources={"TPU": 0},  # Describing a TPU would also ask a metadata service.
            object_store_memory=_OBJECT_STORE_BYTES,
            include_dashboard=False,
            logging_level=level,
            log_to_driver=verbose,
            _node_ip_address="127.0.0.1",
        )
    except Exception as error:  # Ray raises a bare one when a node is slow to start.
        reason = " ".join(str(error).split()).rstrip(".")
        if address == LOCAL:
            raise EngineError(f"Ray did not start: {reason}. Run with -v, or without --ray.") from error
        raise UsageError(f"Cannot join Ray at {address}: {reason}. Check it with `ray status`.") from error


@contextmanager
def _environment(values: Environment) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    set_variables(values)
    try:
        yield
    finally:
        set_variables(before)
