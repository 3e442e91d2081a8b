"""Every option that more than one command takes, declared once."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer

from vlmcli.cli import output
from vlmcli.config import load_settings
from vlmcli.errors import InputError, UsageError
from vlmcli.textfiles import read_text

JsonOpt = Annotated[bool, typer.Option("--json", help="Print JSON instead of prose.")]
PagesOpt = Annotated[str | None, typer.Option("--pages", metavar="LIST", help="Pages of a PDF or TIFF: 1-3,7,10-.")]
PromptsOpt = Annotated[
    list[str] | None, typer.Option("-p", "--prompt", metavar="TEXT", help="The question. Repeat it to ask several.")
]
PromptFilesOpt = Annotated[list[str] | None, typer.Option("-f", "--file", metavar="FILE", help="A file with a prompt.")]
TaskOpt = Annotated[
    str | None, typer.Option("--task", metavar="NAME", help="A named prompt: caption, ocr, tags, alt-text or your own.")
]

# For each setting: its flags, the name of its value (None for a switch), and its help.
Group = dict[str, tuple[str, str | None, str]]

OUTPUT: Group = {
    "quiet": ("-q --quiet", None, "No notices and no progress."),
    "verbose": ("-v --verbose", None, "Show the engine's log, and tracebacks."),
}
MODEL: Group = {
    "model": ("-m --model -hf --hf-repo", "MODEL", "A GGUF file, a folder, a catalogue name or a Hugging Face repo."),
    "mmproj": ("-mm --mmproj", "FILE", "The projector. Default: the matching one beside the model."),
    "offline": ("--offline", None, "Download nothing."),
}
ENGINE: Group = {
    "ram": ("--ram", "SIZE", "The most RAM for vlmcli and its children: 900M, 1.5G, 80%. Default: what is free."),
    "vram": ("--vram", "SIZE", "The most GPU memory, over all devices. Default: what is free."),
    "backend": ("--backend", "NAME", "Use only cpu, cuda, metal or vulkan. In plan: assume such a device."),
    "max_buffer": ("--max-buffer", "SIZE", "The largest single buffer that a GPU allows."),
    "rpc": ("--rpc", "HOST:PORT", "ggml RPC servers to use as devices, separated by commas."),
    "ctx_size": ("-c --ctx-size", "N", "Context in tokens; 0 is the model's own. Default: what the job needs."),
    "threads": ("-t --threads", "N", "Default: the cores that this process may use."),
    "n_gpu_layers": ("-ngl --n-gpu-layers --gpu-layers", "N", "The most layers on the GPU. Default: all that fit."),
    "flash_attn": ("-fa --flash-attn", "on|off|auto", "Flash attention. Default: auto, which is on."),
    "no_mmproj_offload": ("--no-mmproj-offload", None, "Keep the projector on the CPU."),
    "batch_size": ("-b --batch-size", "N", "An upper bound on -ub."),
    "ubatch_size": ("-ub --ubatch-size", "N", "Tokens computed at once. Default: 512, or fewer to save memory."),
    "parallel": ("-np --parallel", "N", "Sequences decoded together. Default: what fits."),
    "chat_template": ("--chat-template", "NAME|JINJA", "Use this in place of the model's own template."),
    "timeout": ("--timeout", "SECONDS", "The time limit for each item."),
    "no_cache": ("--no-cache", None, "Neither read nor write stored embeddings and prompt states."),
    "cache_size": ("--cache-size", "SIZE", "The limit of the disk cache. Default: 2G."),
}
DETAIL: Group = {
    "detail": ("--detail", "low|auto|high", "auto: the image's own detail. high: the model's reference upscaling."),
    "image_max_tokens": ("--image-max-tokens", "N", "The most tokens for an image."),
    "image_min_tokens": ("--image-min-tokens", "N", "The fewest tokens for an image; exit 5 if they do not fit."),
    "resize": ("--resize", "WxH", "Scale each image to this size first."),
    "fit": ("--fit", "shrink|tile|error", "What to do when the detail does not fit. Default: shrink."),
}
SAMPLING: Group = {
    "system_prompt": ("-sys --system-prompt", "TEXT", "The system prompt."),
    "max_tokens": (
        "-n --max-tokens --n-predict --predict",
        "N",
        "Longest answer; -1 fills the context. Default: 1024.",
    ),
    "temp": ("--temp --temperature", "X", "Default: 0, which is greedy."),
    "top_k": ("--top-k", "N", "Default: 40."),
    "top_p": ("--top-p", "X", "Default: 0.95."),
    "min_p": ("--min-p", "X", "Default: 0.05."),
    "repeat_penalty": ("--repeat-penalty", "X", "Default: 1, which is none."),
    "seed": ("-s --seed", "N", "Default: a random one."),
    "stop": ("--stop", "TEXT", "End the answer before this text. May be repeated."),
    "ignore_eos": ("--ignore-eos", None, "Go on to -n tokens, whatever the model writes."),
}
STRUCTURE: Group = {
    "schema": ("--schema -j --json-schema", "FILE|JSON", "The answer is valid for this JSON Schema."),
    "choices": ("--choices", "A,B,C", "The answer is one of these; the record has their probabilities."),
    "logprobs": ("--logprobs", None, "Add each token's log probability to the record."),
    "top_logprobs": ("--top-logprobs", "N", "Also list the N likeliest tokens at each place."),
    "markers": ("--markers", None, "Let <__media__> in the prompt place the images."),
}
EVERYTHING = (MODEL, DETAIL, SAMPLING, STRUCTURE, ENGINE)
_REPEATED = ("stop",)


def with_settings(*groups: Group, without: Sequence[str] = ()) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command these groups' flags, and -q and -v. It receives them as one parameter, `settings`."""
    table = {name: row for group in (*groups, OUTPUT) for name, row in group.items() if name not in without}

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def wrapper(**arguments: Any) -> None:
            given = {name: arguments.pop(name) or None for name in table}
            output.set_quiet(bool(given.pop("quiet")))
            command(settings=load_settings(given, lambda name: _long_flag(table[name][0])), **arguments)

        own = inspect.signature(command, eval_str=True).parameters
        parameters = [parameter for name, parameter in own.items() if name != "settings"]
        parameters += [_parameter(name, *row) for name, row in table.items()]
        wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return wrapper

    return decorate


def _long_flag(flags: str) -> str:
    return next(flag for flag in flags.split() if flag.startswith("--"))


def _parameter(name: str, flags: str, value: str | None, summary: str) -> inspect.Parameter:
    """Values stay text here, so that a flag, a variable and a config key are checked by the same code."""
    kind = bool if value is None else list[str] | None if name in _REPEATED else str | None
    option = typer.Option(*flags.split(), metavar=value, help=summary, show_default=False)
    default = False if value is None else None
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, option])


def gather_prompts(prompts: Sequence[str] | None, files: Sequence[str] | None, task: str | None) -> list[str | None]:
    """The questions from -p, -f or --task. With none of them, one `None`, which describes the image."""
    if task and (prompts or files):
        raise UsageError("--task stands for a prompt, so it conflicts with -p and -f. Give one of them.")
    if prompts and files:
        raise UsageError("-p and -f both give the prompt. Give one of them.")
    if task:
        from vlmcli.tasks import task_prompt

        return [task_prompt(task)]
    return [*(prompts or ()), *map(_prompt_in, files or ())] or [None]


def _prompt_in(path: str) -> str:
    if text := read_text(path, "prompt file").strip():
        return text
    raise InputError(f"The prompt file {path} is empty. Write the prompt into it, or use -p.")
