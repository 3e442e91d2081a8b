"""`vlmcli pull`, `convert` and `models`."""

from __future__ import annotations

import os
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from vlmcli.cli.arguments.options import ENGINE, MODEL, JsonOpt, with_settings
from vlmcli.cli.terminal import output
from vlmcli.errors import DoesNotFitError, UsageError
from vlmcli.models import local, store
from vlmcli.models.catalogue import DOCUMENT_MODEL
from vlmcli.models.convert import (
    DEFAULT_PROJECTOR_TYPE,
    DEFAULT_TEXT_TYPE,
    FILE_NAMES,
    WEIGHT_TYPES,
    convert_checkpoint,
)
from vlmcli.models.files import ModelFiles
from vlmcli.models.listing import ModelListing, list_models
from vlmcli.models.locate import locate
from vlmcli.models.pairing import open_pair
from vlmcli.settings import Settings
from vlmcli.settings.config import config_file, with_recipe
from vlmcli.settings.config_edit import set_in_config, stored_settings
from vlmcli.system import ollama
from vlmcli.system.outputs import Output, remove_drafts_of
from vlmcli.system.units import GIB, as_flag_value, format_bytes, format_duration

_TYPES = "|".join(WEIGHT_TYPES)
_USUAL_IMAGE = "1024x768"
_OF_ONE_MODEL = ("mmproj", "lora", "chat_template")


@with_settings(MODEL, {name: ENGINE[name] for name in ("ram", "vram", "backend")}, without=("model", "mmproj", "lora"))
def pull(
    settings: Settings,
    name: Annotated[str, typer.Argument(metavar="NAME", help="A catalogue name, or OWNER/REPO[:QUANT].")],
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Fetch only the headers, and show the download's size and the plan.")
    ] = False,
    size: Annotated[
        str | None, typer.Option("--size", metavar="WxH", help=f"The image that --dry-run plans for: {_USUAL_IMAGE}.")
    ] = None,
    default: Annotated[bool, typer.Option("--default", help="Also set it as the model in your config file.")] = False,
    as_json: JsonOpt = False,
) -> None:
    """Download a model with its projector, converting it if need be. An interrupted pull resumes.

    \b
    Examples:
      vlmcli pull smolvlm-256m
      vlmcli pull qwen3.5-2b --default
      vlmcli pull ggml-org/gemma-3-4b-it-GGUF:Q4_K_M --dry-run
    """
    if dry_run and default:
        raise UsageError("--dry-run changes nothing, and --default changes your config file. Give one of them.")
    if dry_run:
        _preview(settings, name, size or _USUAL_IMAGE, as_json)
        return
    if size:
        raise UsageError("--size is the image that --dry-run plans for. Add --dry-run, or drop it.")
    if default and ollama.is_name(name):
        pair = locate(Settings(model=name), download=False)
        files = ModelFiles(pair.text.header.path, pair.family.header.path)
    else:
        with output.progress() as progress:
            files = store.pull(name, offline=settings.offline, on_progress=progress)
    if default:
        _set_default(name, files)
    _show_files(files, as_json, name=name)


def _set_default(name: str, files: ModelFiles) -> None:
    """Only a model with a projector becomes the default. `read` keeps its current model."""
    _ = open_pair(files.model, files.mmproj).family
    path = config_file()
    stored = stored_settings(path)
    if stored.get("model") != name:
        for_read = {} if stored.keys() & {"model", "read_model"} else {"read_model": DOCUMENT_MODEL}
        set_in_config(path, {"model": name} | for_read, unset=_OF_ONE_MODEL)
    output.notice(f"{name} is the default model, as set in {path}.")
    if os.environ.get("VLMCLI_MODEL"):
        output.notice("VLMCLI_MODEL is set, and wins over the config file. Unset it.")


def _preview(settings: Settings, name: str, size: str, as_json: bool) -> None:
    from vlmcli.cli.terminal.plan_view import show_plan
    from vlmcli.session.items import placeholder_image
    from vlmcli.session.request import question
    from vlmcli.session.runner import Runner

    image = placeholder_image(size)
    settings = with_recipe(replace(settings, model=name))
    with output.progress() as progress, store.preview(name, offline=settings.offline, on_progress=progress) as found:
        progress.clear()
        files, download_bytes = found
        download = format_bytes(download_bytes) if download_bytes else "nothing: it is stored"
        settings = replace(settings, model=str(files.model), mmproj=str(files.mmproj or "") or None)
        try:
            # This process has the hub's client loaded and a later run will not, so its size is not counted.
            with Runner(settings, plan_only=True, owns_process=False) as runner:
                record = runner.with_startup(runner.plan(question([image], None, settings)))
        except DoesNotFitError as error:
            error.args = (f"The download is {download}. {error}",)
            raise
    if download_bytes:  # The files that were planned with are gone.
        record = replace(record, model=replace(record.model, path=name, mmproj=None))
    if as_json:
        output.write_json({"name": name, "download_bytes": download_bytes, "plan": record.to_dict()})
    else:
        output.write(f"download {download}\n")
        show_plan(record)
    for notice in record.notices:
        output.notice(notice)


@with_settings()
def convert(
    settings: Settings,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A SmolVLM or Granite Docling checkpoint.")],
    destination: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="DIR", help="Where to write. Default: into DIR.")
    ] = None,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="Store it for -m NAME. DIR may then hold GGUF files.")
    ] = None,
    text_type: Annotated[str, typer.Option("--type", metavar=_TYPES, help="The model's weights.")] = DEFAULT_TEXT_TYPE,
    projector_type: Annotated[
        str, typer.Option("--mmproj-type", metavar=_TYPES, help="The projector's weights.")
    ] = DEFAULT_PROJECTOR_TYPE,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a stored model, or files that vlmcli did not make from DIR.")
    ] = False,
    as_json: JsonOpt = False,
) -> None:
    """Convert a SmolVLM or Granite Docling checkpoint to model.gguf and mmproj.gguf.

    \b
    Examples:
      vlmcli convert ./my-fine-tune --name mine && vlmcli run photo.jpg -m mine
    """
    if name is not None and destination:
        raise UsageError("--name puts the model into the store, and -o into a folder. Give one of them.")
    checkpoint = local.checkpoint_at(folder)
    is_gguf = checkpoint is None and local.holds_gguf(folder)
    if is_gguf and name is None:
        raise UsageError(f"{folder} is GGUF already and needs no converting. Give it with -m, or store it with --name.")
    if is_gguf and (text_type, projector_type) != (DEFAULT_TEXT_TYPE, DEFAULT_PROJECTOR_TYPE):
        raise UsageError(f"{folder} is GGUF already, and is stored as it is. Drop --type and --mmproj-type.")
    folder = checkpoint or folder
    with output.progress() as progress:
        write = partial(convert_checkpoint, text_type=text_type, projector_type=projector_type, on_progress=progress)
        if name is not None:
            write_to = partial(local.copy_pair if is_gguf else write, folder)
            files = store.add(name, folder.resolve().name, write_to, overwrite=overwrite)
        else:
            destination = destination or folder
            outputs = {file: Output(destination / file, [folder], overwrite, output.notice) for file in FILE_NAMES}
            for one in outputs.values():
                one.check()
                remove_drafts_of(one.path)
            files = write(folder, destination, draft_of=lambda path: outputs[path.name].drafting())
    _show_files(files, as_json)


@with_settings({"ram": ENGINE["ram"]})
def models(
    settings: Settings,
    remove: Annotated[str | None, typer.Option("--remove", metavar="NAME", help="Delete a stored model.")] = None,
    as_json: JsonOpt = False,
) -> None:
    """List models: what each costs, whether it fits here, and what it is good for.

    The catalogue and the store come first, and then the vision models of Ollama, LM Studio and Hugging Face's cache.
    """
    from vlmcli.diagnostics.timing import question_seconds
    from vlmcli.machine import free_ram_bytes

    if remove:
        store.remove(remove)
        output.notice(f"Removed {remove}.")
    free_bytes = free_ram_bytes()
    budget_bytes = settings.ram.of(free_bytes) if settings.ram else free_bytes
    listings = list_models(budget_bytes)
    seconds = question_seconds(settings, {one.name: (one.model, one.mmproj) for one in listings})
    if as_json:
        output.write_json([asdict(one) | {"estimated_seconds": seconds.get(one.name)} for one in listings])
        return
    headings = ("name", "download", "RAM", "fits", "time", "stored", "good for", "licence")
    output.show(
        output.table([_row(one, seconds.get(one.name)) for one in listings if not one.place], headings, (1, 2, 4, 5)),
        "",
        f"RAM is for one question on the CPU; {format_bytes(budget_bytes)} is {'allowed' if settings.ram else 'free'}.",
        "The time is predicted for this machine: a 1024x768 picture, and a short answer.",
        "~ marks estimates, for models that vlmcli has not been tested with on real weights.",
        "`vlmcli pull NAME --dry-run` gives the exact size and plan.",
    )
    if others := [one for one in listings if one.place]:
        _show_others(others, seconds)


def _show_others(listings: list[ModelListing], seconds: dict[str, float]) -> None:
    output.show("", "Other tools' models, which -m runs from where they are:")
    rows = [(one.name, *_row(one, seconds.get(one.name))[2:6], one.place) for one in listings]
    output.show(output.table(rows, ("name", "RAM", "fits", "time", "size", "in"), right=(1, 3, 4)))
    for problem in filter(None, (one.problem for one in listings)):
        output.show("", problem)


def _row(one: ModelListing, seconds: float | None) -> tuple[str, ...]:
    about = "" if one.tested else "~"
    download = about + _short_size(one.download_bytes) if one.download_bytes else "-"
    fits, stored = "yes" if one.fits else "no", _short_size(one.size) if one.size else "-"
    uses = ", ".join(one.good_for) or "-"
    time = about + format_duration(seconds) if seconds else "-"
    return one.name, download, about + _short_size(one.ram_bytes), fits, time, stored, uses, one.licence or "-"


def _short_size(size: int) -> str:
    return f"{size / GIB:.1f}G" if size >= GIB else as_flag_value(size)


def _show_files(files: ModelFiles, as_json: bool, **more: str) -> None:
    if as_json:
        output.write_json(more | asdict(files))
    else:
        output.write("".join(f"{path}\n" for path in (files.model, files.mmproj) if path))
