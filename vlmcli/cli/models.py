"""`vlmcli pull`, `convert` and `models`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from vlmcli.cli import output
from vlmcli.cli.options import MODEL, JsonOpt, with_settings
from vlmcli.errors import UsageError
from vlmcli.models import store
from vlmcli.models.convert import DEFAULT_PROJECTOR_TYPE, DEFAULT_TEXT_TYPE, WEIGHT_TYPES, convert_checkpoint
from vlmcli.models.files import ModelFiles
from vlmcli.settings import Settings
from vlmcli.units import format_bytes

_TYPES = "|".join(WEIGHT_TYPES)


@with_settings(MODEL, without=("model", "mmproj"))
def pull(
    settings: Settings,
    name: Annotated[str, typer.Argument(metavar="NAME", help="A catalogue name, or OWNER/REPO[:QUANT].")],
    as_json: JsonOpt = False,
) -> None:
    """Download a model with its projector, converting it if need be. An interrupted pull resumes.

    \b
    Examples:
      vlmcli pull smolvlm-256m
      vlmcli pull ggml-org/gemma-3-4b-it-GGUF:Q4_K_M
    """
    with output.progress() as progress:
        files = store.pull(name, offline=settings.offline, on_progress=progress)
    _show_files(files, as_json, name=name)


@with_settings()
def convert(
    settings: Settings,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A SmolVLM checkpoint, as safetensors.")],
    destination: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="DIR", help="Where to write. Default: into DIR.")
    ] = None,
    text_type: Annotated[str, typer.Option("--type", metavar=_TYPES, help="The model's weights.")] = DEFAULT_TEXT_TYPE,
    projector_type: Annotated[
        str, typer.Option("--mmproj-type", metavar=_TYPES, help="The projector's weights.")
    ] = DEFAULT_PROJECTOR_TYPE,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace model.gguf and mmproj.gguf.")] = False,
    as_json: JsonOpt = False,
) -> None:
    """Convert a SmolVLM checkpoint to model.gguf and mmproj.gguf."""
    destination = destination or folder
    if not overwrite and (destination / "model.gguf").exists():
        raise UsageError(f"{destination / 'model.gguf'} exists. Give --overwrite, or another folder with -o.")
    with output.progress() as progress:
        files = convert_checkpoint(
            folder, destination, text_type=text_type, projector_type=projector_type, on_progress=progress
        )
    _show_files(files, as_json)


@with_settings()
def models(
    settings: Settings,
    remove: Annotated[str | None, typer.Option("--remove", metavar="NAME", help="Delete a stored model.")] = None,
    as_json: JsonOpt = False,
) -> None:
    """List the catalogue and the stored models."""
    if remove:
        store.remove(remove)
        output.notice(f"Removed {remove}.")
    listings = store.list_models()
    if as_json:
        output.write_json([asdict(listing) for listing in listings])
    else:
        rows = [(one.name, format_bytes(one.size) if one.size else "-", one.description) for one in listings]
        output.show(output.table(rows, ("name", "stored", "description"), right=(1,)))


def _show_files(files: ModelFiles, as_json: bool, **more: str) -> None:
    if as_json:
        output.write_json(more | asdict(files))
    else:
        output.write("".join(f"{path}\n" for path in (files.model, files.mmproj) if path))
