"""The kernels' memory, for the plan. It does not depend on the model, the image or the context."""

from vlmcli.system.units import MIB

ENGINE = "engine"

_SHARED_BYTES, _THREAD_BYTES = 4 * MIB, 640 * 1024  # As in native/team.h.
_CODE_BYTES = MIB // 4


def scratch_bytes(kernels: str, threads: int) -> int:
    return 0 if kernels == ENGINE else _CODE_BYTES + _SHARED_BYTES + threads * _THREAD_BYTES
