"""Turns a SmolVLM or Granite Docling checkpoint (safetensors) into a GGUF model and projector, without torch."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from vlmcli.errors import UsageError
from vlmcli.models.disk import explain_disk_errors, require_space
from vlmcli.models.files import ModelFiles, Progress
from vlmcli.system.outputs import drafting

FILE_NAMES = "model.gguf", "mmproj.gguf"
WEIGHT_TYPES = ("f32", "f16", "bf16", "q8_0", "q4_0")
DEFAULT_TEXT_TYPE = "q8_0"
DEFAULT_PROJECTOR_TYPE = "f16"


def convert_checkpoint(
    source: Path,
    destination: Path,
    *,
    text_type: str = DEFAULT_TEXT_TYPE,
    projector_type: str = DEFAULT_PROJECTOR_TYPE,
    on_progress: Progress | None = None,
    hollow: bool = False,
    draft_of: Callable[[Path], AbstractContextManager[Path]] = drafting,
) -> ModelFiles:
    """Write `model.gguf` and `mmproj.gguf` into the folder `destination`, replacing any that are there.

    `hollow` files have holes in place of their weights, and need only the checkpoint's headers.
    """
    # These bring in numpy and gguf, which a caller that only wants the constants should not wait for.
    from vlmcli.models.convert.checkpoint import Checkpoint
    from vlmcli.models.convert.language import language_model
    from vlmcli.models.convert.projector import projector

    for weight_type in (text_type, projector_type):
        if weight_type.lower() not in WEIGHT_TYPES:
            raise UsageError(f"Unknown weight type {weight_type!r}. Choose from {', '.join(WEIGHT_TYPES)}.")
    checkpoint = Checkpoint(source)
    model_path, mmproj_path = (destination / name for name in FILE_NAMES)
    outputs = projector(checkpoint, projector_type.lower()), language_model(checkpoint, text_type.lower())
    total_bytes = sum(output.data_bytes for output in outputs)
    done_bytes = 0

    def advance(written_bytes: int) -> None:
        nonlocal done_bytes
        done_bytes += written_bytes
        if on_progress:
            on_progress("Converting", done_bytes, total_bytes)

    with explain_disk_errors(destination):
        destination.mkdir(parents=True, exist_ok=True)
        require_space(destination, 0 if hollow else total_bytes)
        with draft_of(model_path) as model_draft, draft_of(mmproj_path) as mmproj_draft:
            for output, draft in zip(outputs, (mmproj_draft, model_draft), strict=True):
                if hollow:
                    output.write_hollow(draft)
                else:
                    output.write(draft, advance)
            if model_path.exists():  # Emptied first and filled last, so it never lies beside a newer projector.
                with drafting(model_path):
                    pass
    return ModelFiles(model_path, mmproj_path)
