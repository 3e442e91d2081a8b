"""The child's entry point: read commands, and step the scheduler while there is work."""

from __future__ import annotations

import os
import pickle
import queue
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from vlmcli.engine.child.faults import FatalError
from vlmcli.engine.install import rebuild_command
from vlmcli.engine.job_protocol import Cancel, Count, Counted, Job
from vlmcli.engine.protocol import Command, Event, Fatal, Measure, MeasureRates, Open, Probe
from vlmcli.planning.terms import EngineConfig
from vlmcli.system.children import attach_to_parent


def main(verbosity: str) -> None:
    from_parent, channel = attach_to_parent()
    _prefer_oom_kill()

    def send(event: Event) -> None:
        channel.write(pickle.dumps(event, pickle.HIGHEST_PROTOCOL))
        channel.flush()

    commands: queue.SimpleQueue[Command] = queue.SimpleQueue()
    cancelled: set[int] = set()
    threading.Thread(target=_listen, args=(from_parent, commands, cancelled), daemon=True).start()
    try:
        _start_engine(verbosity == "verbose")
        _serve(commands, cancelled, send)
    except FatalError as error:
        send(Fatal(error.kind, str(error)))
    except MemoryError:
        send(Fatal("memory", "The engine could not allocate memory"))
    except Exception as error:
        sys.excepthook(*sys.exc_info())
        if (fault := getattr(error, "winerror", None) or 0) < 0:  # On Windows, ctypes catches what would end a process.
            os._exit(fault)
    finally:
        sys.stderr.flush()
        os._exit(1)


def _prefer_oom_kill() -> None:
    """When memory runs out the kernel should pick the engine, and its crash should not dump gigabytes of core."""
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("800")
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _listen(stream: BinaryIO, commands: queue.SimpleQueue[Command], cancelled: set[int]) -> None:
    """The pipe closes when the parent goes, however it goes; this thread runs even while the engine computes."""
    try:
        while True:
            command = pickle.load(stream)
            if isinstance(command, Cancel):
                cancelled.add(command.id)
            commands.put(command)
            del command  # A job's pixels would stay until the next one.
    except MemoryError:
        os.write(2, b"MemoryError\n")
    finally:
        os._exit(0)


def _start_engine(verbose: bool) -> None:
    try:
        from vlmcli.engine.child.llama import native
    except (ImportError, OSError, RuntimeError, AttributeError) as error:
        message = f"The engine does not load ({error}). Reinstall it with: {rebuild_command()}"
        raise FatalError("install", message) from None
    native.start(verbose)


def _serve(commands: queue.SimpleQueue[Command], cancelled: set[int], send: Callable[[Event], None]) -> None:
    from vlmcli.engine.child.llama import devices
    from vlmcli.engine.child.runtime import Runtime
    from vlmcli.engine.child.scheduler import Scheduler

    scheduler = None
    while True:
        if scheduler and not scheduler.idle and commands.empty():
            scheduler.step()
            continue
        command = commands.get()
        if isinstance(command, Probe):
            send(devices.probe(command))
        elif isinstance(command, Measure):
            from vlmcli.engine.child.profiling.measure import measure

            send(measure(command))
        elif isinstance(command, MeasureRates):
            from vlmcli.engine.child.rates import measure_rates

            send(measure_rates(command))
        elif isinstance(command, Open):
            runtime = Runtime(command, send)
            scheduler = Scheduler(runtime, send, cancelled)
        elif isinstance(command, EngineConfig):
            runtime.configure(command)
        elif isinstance(command, Count):
            with runtime.vocabulary() as model:
                units = model.prompt_units(part or b"" for part in command.parts)
            send(Counted(sum(isinstance(unit, int) for unit in units)))
        elif isinstance(command, Job) and scheduler:
            scheduler.add(command)
        elif isinstance(command, Cancel) and scheduler:
            scheduler.cancel(command.id)
            cancelled.discard(command.id)
