"""Ask a local vision-language model about images, with the most detail that fits your memory.

`__all__` is the whole public surface. Every module inside this package is private.
"""

__version__ = "2.0.0"

__all__ = [
    "Block",
    "ContextError",
    "DoesNotFitError",
    "EngineError",
    "Evidence",
    "Failure",
    "ImageRecord",
    "InputError",
    "MemoryRecord",
    "ModelError",
    "ModelRecord",
    "Record",
    "Session",
    "Stream",
    "Tile",
    "Timings",
    "TokenLogprob",
    "Usage",
    "UsageError",
    "Verdict",
    "VlmError",
    "__version__",
    "ask",
    "plan",
    "read",
    "run_suite",
]

# The program and the engine's child both import this file, so it loads nothing, not even `typing`.
TYPE_CHECKING = False

if TYPE_CHECKING:
    from vlmcli.api import Session, Stream, Verdict, ask, plan, read, run_suite
    from vlmcli.errors import ContextError, DoesNotFitError, EngineError, InputError, ModelError, UsageError, VlmError
    from vlmcli.record import (
        Block,
        Evidence,
        Failure,
        ImageRecord,
        MemoryRecord,
        ModelRecord,
        Record,
        Tile,
        Timings,
        TokenLogprob,
        Usage,
    )
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        modules = (import_module(f"{__name__}.{module}") for module in ("errors", "record", "api"))
        globals()[name] = value = next(getattr(module, name) for module in modules if hasattr(module, name))
        return value

    def __dir__():
        return list(__all__)
