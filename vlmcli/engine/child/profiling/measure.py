"""The child's answer to `Measure`."""

from __future__ import annotations

from vlmcli.engine.child.faults import FatalError, JobError
from vlmcli.engine.child.profiling.graphs import listening
from vlmcli.engine.child.profiling.text_profile import measure_text, weightless_model
from vlmcli.engine.child.profiling.vision_profile import measure_vision
from vlmcli.engine.protocol import Measure, Profiled
from vlmcli.families.profile import Profile
from vlmcli.system.heap import trim_heap


def measure(request: Measure) -> Profiled:
    vision, fault = None, ""
    # With -v, the buffers of trial contexts would pass for those of the run.
    with listening(keep=False), weightless_model(request) as model:
        text = measure_text(request, model)
        try:
            vision = measure_vision(request, model) if request.projector else None
        except (FatalError, JobError) as error:
            if error.kind not in ("model", "input"):
                raise
            fault = str(error)
    trim_heap()
    return Profiled(Profile(text, vision), fault)
