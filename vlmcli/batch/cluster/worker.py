"""The actor: one engine on its node, fed with files that come through Ray and not from a shared disk."""

from __future__ import annotations

import os
import tempfile
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from vlmcli.batch.cluster.connection import Environment, set_variables
from vlmcli.batch.cluster.shares import WorkerShare
from vlmcli.batch.items import BatchItem
from vlmcli.batch.local import general_notices, open_runner, request_for
from vlmcli.errors import VlmError
from vlmcli.images import as_source
from vlmcli.machine import free_ram_bytes, usable_cpus
from vlmcli.procedures.asker import Procedure
from vlmcli.procedures.running import raise_if_hopeless, run_in_order
from vlmcli.record import Record
from vlmcli.settings import Settings
from vlmcli.system.outputs import explain_write_errors


class Worker:
    """Calls to `answer` run side by side. An error that is returned means that this worker can do nothing."""

    def __init__(self, environment: Environment, procedure: Procedure) -> None:
        set_variables(environment)
        self._procedure = procedure
        self._lock = threading.Lock()
        self._users: Counter[str] = Counter()
        self._folder = tempfile.TemporaryDirectory(prefix="vlmcli-worker-")

    def free_ram(self) -> int:
        return free_ram_bytes()

    def open(self, settings: Settings, share: WorkerShare, free_ram: int, jobs: int) -> list[str] | VlmError:
        """Finds or pulls the model, and works out this node's budget. Gives the notices that hold for every item."""
        try:
            self._runner = open_runner(share.applied(settings, free_ram, usable_cpus()), jobs)
            return general_notices(self._runner)
        except VlmError as error:
            return error

    def answer(self, item: BatchItem, content: list[Any]) -> Record | VlmError:
        """`content` is a reference to the file's bytes, in a list so that Ray leaves the fetching to us."""
        settings = self._runner.settings
        try:
            with self._copy(content[0]) as path:
                source = replace(as_source(path, item.entry.name), password=settings.password)
                (record,) = run_in_order(self._runner, [request_for(item.read_from(source), settings)], self._procedure)
            raise_if_hopeless(self._runner, record)
        except VlmError as error:
            return error
        return record

    def close(self) -> None:
        if hasattr(self, "_runner"):
            self._runner.close()
        self._folder.cleanup()

    @contextmanager
    def _copy(self, reference: Any) -> Iterator[Path]:
        """On disk, where waiting files take none of the memory budget. A document's pages share one copy."""
        import ray

        key = reference.hex()
        path = Path(self._folder.name, key)
        with self._lock:
            if not self._users[key]:
                with explain_write_errors(str(path)):
                    path.write_bytes(ray.get(reference))
            self._users[key] += 1
        try:
            yield path
        finally:
            with self._lock:
                self._users -= Counter([key])
                if not self._users[key]:
                    os.remove(path)
