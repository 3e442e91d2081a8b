"""Every setting, declared once.

Its name serves as the `VLMCLI_*` variable, the config key and the library's keyword. Its flags, its help, what makes a
value valid and whether it binds a batch's resume all stand in its one declaration.
"""

from __future__ import annotations

import dataclasses
import difflib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from vlmcli.errors import UsageError
from vlmcli.settings import values as v
from vlmcli.system.units import GIB, Amount

if TYPE_CHECKING:
    from vlmcli.settings.fields import Field

DEFAULT_MAX_TOKENS = 1024
DEFAULT_SEQUENCES, MAX_PARALLEL = 16, 64
# The settings for structured answers, of which at most one may be set.
SHAPING = ("schema", "choices", "fields", "grammar")

# llama.cpp's other names, and likely guesses.
_ALIASES = {
    "temperature": "temp",
    "n_predict": "max_tokens",
    "predict": "max_tokens",
    "system": "system_prompt",
    "context": "ctx_size",
    "gpu_layers": "n_gpu_layers",
    "json_schema": "schema",
}


@dataclass(frozen=True)
class Group:
    """A heading of the help. Settings that are not `per_question` are fixed for as long as an engine lives."""

    title: str
    per_question: bool


_MODEL = Group("Model", per_question=False)
_DETAIL = Group("Detail", per_question=True)
_INPUT = Group("Input", per_question=True)
_SAMPLING = Group("Answer", per_question=True)
_STRUCTURE = Group("Structure", per_question=True)
_ENGINE = Group("Machine", per_question=False)
_KEPT = Group("Later runs", per_question=False)
_FILES_ONLY = Group("Config and variables", per_question=False)
_OUTPUT = Group("Output", per_question=False)


@dataclass(frozen=True)
class Declaration:
    """`usage` has the flags, then the value's name unless it is a switch."""

    group: Group
    kind: v.Kind
    usage: str
    help: str
    binds: bool  # It decides the answers, so a batch resumes only with the same value.
    fills: str | None  # The setting that takes its value.

    @property
    def flags(self) -> list[str]:
        return [word for word in self.usage.split() if word.startswith("-")]

    @property
    def long_flag(self) -> str:
        return next(flag for flag in self.flags if flag.startswith("--"))

    @property
    def value_name(self) -> str | None:
        return next((word for word in self.usage.split() if not word.startswith("-")), None)


def _setting(
    group: Group,
    kind: v.Kind,
    usage: str,
    help: str,
    *,
    default: Any = None,
    binds: bool = False,
    secret: bool = False,
    fills: str | None = None,
) -> Any:
    declaration = Declaration(group, kind, usage, help, (binds or group.per_question) and not secret, fills)
    return field(default=default, repr=not secret, metadata={"declaration": declaration})


@dataclass(frozen=True)
class Settings:
    """`None` means that vlmcli works the value out. `given` names what the user has set, in whichever way."""

    model: str | None = _setting(
        _MODEL,
        v.PATH,
        "-m --model -hf --hf-repo MODEL",
        "A GGUF file, a folder, a catalogue name, a Hugging Face repo or ollama:NAME.",
    )
    read_model: str | None = _setting(_FILES_ONLY, v.PATH, "", "The model for `read`, where it differs from `model`.")
    mmproj: str | None = _setting(
        _MODEL, v.PATH, "-mm --mmproj FILE", "The projector. Default: the matching one beside the model."
    )
    lora: tuple[str, ...] = _setting(
        _MODEL,
        v.PATHS,
        "--lora FILE",
        "A LoRA adapter for the language model. May be repeated.",
        default=(),
        binds=True,
    )
    offline: bool = _setting(_MODEL, v.SWITCH, "--offline", "Download nothing.", default=False)

    detail: str = _setting(
        _DETAIL,
        v.one_of("low", "auto", "high"),
        "--detail low|auto|high",
        "auto: the image's own detail. high: the model's reference upscaling.",
        default="auto",
    )
    image_max_tokens: int | None = _setting(
        _DETAIL, v.number(int, 1, 65536), "--image-max-tokens N", "The most tokens for an image."
    )
    image_min_tokens: int | None = _setting(
        _DETAIL,
        v.number(int, 1, 65536),
        "--image-min-tokens N",
        "The fewest tokens for an image; exit 5 if they do not fit.",
    )
    resize: tuple[int, int] | None = _setting(
        _DETAIL, v.DIMENSIONS, "--resize WxH", "Scale each image to this size first."
    )
    fit: str = _setting(
        _DETAIL,
        v.one_of("auto", "zoom", "shrink", "tile", "error"),
        "--fit auto|zoom|shrink|tile|error",
        "For an image that does not fit. Default: auto, which zooms in where shrinking may hide the answer.",
        default="auto",
    )

    time: float | None = _setting(
        _DETAIL, v.DURATION, "--time DURATION", "The most detail that takes this long for each item: 20s, 2m."
    )

    crop: tuple[int, int, int, int] | None = _setting(
        _INPUT, v.BOX, "--crop LEFT,TOP,RIGHT,BOTTOM", "See only this part, in the upright original's pixels."
    )
    trim: bool = _setting(_INPUT, v.SWITCH, "--trim", "Remove blank margins.", default=False)
    rotate: int | str | None = _setting(
        _INPUT, v.ROTATION, "--rotate 90|180|270|auto", "Turn clockwise; auto turns sideways and upside-down text."
    )
    frames: int | None = _setting(
        _INPUT, v.number(int, 1, 1024), "--frames N", "See up to N frames of a video or an animation together."
    )
    together: bool = _setting(_INPUT, v.SWITCH, "--together", "One answer about all the selected pages.", default=False)
    text_layer: str = _setting(
        _INPUT,
        v.one_of("auto", "off"),
        "--text-layer auto|off",
        "Use a PDF's visible text, or only its pixels. Default: auto.",
        default="auto",
    )
    password: str | None = _setting(
        _INPUT, v.TEXT, "--password TEXT", "For PDFs. VLMCLI_PASSWORD keeps it out of the process list.", secret=True
    )

    system_prompt: str | None = _setting(_SAMPLING, v.TEXT, "-sys --system-prompt TEXT", "The system prompt.")
    max_tokens: int | None = _setting(
        _SAMPLING,
        v.number(int, -2),
        "-n --max-tokens --n-predict --predict N",
        "Longest answer; -1 fills the context. Default: 1024.",
    )
    reasoning: str = _setting(
        _SAMPLING,
        v.on_off(),
        "-rea --reasoning on|off",
        "Let a model that can think do so first. Default: off.",
        default="off",
    )
    reasoning_budget: int | None = _setting(
        _SAMPLING, v.number(int, -1), "--reasoning-budget N", "The most tokens of thought; -1 is no limit."
    )
    special: bool | None = _setting(
        _SAMPLING,
        v.SWITCH,
        "-sp --special/--no-special",
        "Print control tokens. Default: if they are the model's markup.",
    )
    temp: float = _setting(
        _SAMPLING, v.number(float, 0), "--temp --temperature X", "Default: 0, which is greedy.", default=0.0
    )
    top_k: int = _setting(_SAMPLING, v.number(int, -1), "--top-k N", "Default: 40.", default=40)
    top_p: float = _setting(_SAMPLING, v.number(float, 0, 1), "--top-p X", "Default: 0.95.", default=0.95)
    min_p: float = _setting(_SAMPLING, v.number(float, 0, 1), "--min-p X", "Default: 0.05.", default=0.05)
    repeat_penalty: float = _setting(
        _SAMPLING, v.number(float, 0.01), "--repeat-penalty X", "Default: 1, which is none.", default=1.0
    )
    presence_penalty: float = _setting(
        _SAMPLING, v.number(float, -100, 100), "--presence-penalty X", "Default: 0, which is none.", default=0.0
    )
    frequency_penalty: float = _setting(
        _SAMPLING, v.number(float, -100, 100), "--frequency-penalty X", "Default: 0, which is none.", default=0.0
    )
    seed: int | None = _setting(_SAMPLING, v.number(int, -(2**63), 2**64), "-s --seed N", "Default: a random one.")
    stop: tuple[str, ...] = _setting(
        _SAMPLING, v.TEXTS, "--stop TEXT", "End the answer before this text. May be repeated.", default=()
    )
    ignore_eos: bool = _setting(
        _SAMPLING, v.SWITCH, "--ignore-eos", "Go on to -n tokens, whatever the model writes.", default=False
    )
    chat_template_kwargs: dict[str, Any] | None = _setting(
        _SAMPLING, v.OBJECT, "--chat-template-kwargs JSON", "More variables for the chat template."
    )

    choices: tuple[str, ...] | None = _setting(
        _STRUCTURE, v.CHOICES, "--choices A,B,C", "The answer is one of these; the record has their probabilities."
    )
    fields: tuple[Field, ...] | None = _setting(
        _STRUCTURE, v.FIELDS, "--fields LIST", "Named values, each with a confidence: company,date:date,total:number."
    )
    schema: dict[str, Any] | None = _setting(
        _STRUCTURE, v.SCHEMA, "--schema -j --json-schema FILE|JSON", "The answer is valid for this JSON Schema."
    )
    grammar: str | None = _setting(_STRUCTURE, v.TEXT, "--grammar GBNF", "The answer follows this grammar.")
    grammar_file: None = _setting(
        _STRUCTURE, v.GRAMMAR_FILE, "--grammar-file FILE", "Read --grammar from a file.", fills="grammar"
    )
    logprobs: bool = _setting(
        _STRUCTURE, v.SWITCH, "--logprobs", "Add each token's log probability to the record.", default=False
    )
    top_logprobs: int = _setting(
        _STRUCTURE,
        v.number(int, 0, 20),
        "--top-logprobs N",
        "Also list the N likeliest tokens at each place.",
        default=0,
    )
    markers: bool = _setting(
        _STRUCTURE, v.SWITCH, "--markers", "Let <__media__> in the prompt place the images.", default=False
    )

    ram: Amount | None = _setting(
        _ENGINE,
        v.AMOUNT,
        "--ram SIZE",
        "The most RAM for vlmcli and its children: 900M, 1.5G, 80%. Default: what is free.",
    )
    vram: Amount | None = _setting(
        _ENGINE, v.AMOUNT, "--vram SIZE", "The most GPU memory, over all devices. Default: what is free."
    )
    backend: str | None = _setting(
        _ENGINE,
        v.one_of("cpu", "cuda", "metal", "vulkan", "rocm", "musa", "sycl"),
        "--backend NAME",
        "Use only cpu, cuda, metal, vulkan, rocm, musa or sycl. In plan: assume such a device.",
    )
    max_buffer: int | None = _setting(
        _ENGINE, v.SIZE, "--max-buffer SIZE", "The largest single buffer that a GPU allows."
    )
    rpc: str | None = _setting(
        _ENGINE, v.TEXT, "--rpc HOST:PORT", "ggml RPC servers to use as devices, separated by commas."
    )
    ctx_size: int | None = _setting(
        _ENGINE,
        v.number(int, 0),
        "-c --ctx-size N",
        "Context in tokens; 0 is the model's own. Default: what the job needs.",
        binds=True,
    )
    threads: int | None = _setting(
        _ENGINE, v.number(int, -1, 512), "-t --threads N", "Default: the cores that this process may use."
    )
    kernels: str = _setting(
        _ENGINE,
        v.one_of("auto", "engine"),
        "--kernels auto|engine",
        "engine turns vlmcli's own CPU kernels off.",
        default="auto",
    )
    n_gpu_layers: int | None = _setting(
        _ENGINE,
        v.GPU_LAYERS,
        "-ngl --n-gpu-layers --gpu-layers N",
        "The most layers on the GPU. Default: all that fit.",
    )
    flash_attn: str = _setting(
        _ENGINE,
        v.on_off("auto"),
        "-fa --flash-attn on|off|auto",
        "Flash attention. Default: auto, which is on.",
        default="auto",
    )
    cache_type_k: str = _setting(
        _ENGINE,
        v.CACHE_TYPE,
        "-ctk --cache-type-k TYPE",
        "The KV cache's keys: f16 (default), q8_0, q4_0 and others.",
        default="f16",
    )
    cache_type_v: str = _setting(
        _ENGINE, v.CACHE_TYPE, "-ctv --cache-type-v TYPE", "The KV cache's values, likewise.", default="f16"
    )
    cpu_moe: bool = _setting(
        _ENGINE, v.SWITCH, "-cmoe --cpu-moe", "Keep the weights of all experts on the CPU.", default=False
    )
    n_cpu_moe: int = _setting(
        _ENGINE,
        v.number(int, 0),
        "-ncmoe --n-cpu-moe N",
        "Keep the experts of the first N layers on the CPU.",
        default=0,
    )
    no_mmproj_offload: bool = _setting(
        _ENGINE, v.SWITCH, "--no-mmproj-offload", "Keep the projector on the CPU.", default=False
    )
    batch_size: int | None = _setting(_ENGINE, v.number(int, 1), "-b --batch-size N", "An upper bound on -ub.")
    ubatch_size: int | None = _setting(
        _ENGINE,
        v.number(int, 1),
        "-ub --ubatch-size N",
        "Tokens computed at once. Default: 512, or fewer to save memory.",
    )
    parallel: int | None = _setting(
        _ENGINE, v.number(int, 1, MAX_PARALLEL), "-np --parallel N", "Sequences decoded together. Default: what fits."
    )
    chat_template: str | None = _setting(
        _ENGINE, v.TEXT, "--chat-template NAME|JINJA", "Use this in place of the model's own template.", binds=True
    )
    timeout: float | None = _setting(
        _ENGINE, v.number(float, 0.001), "--timeout SECONDS", "The time limit for each item."
    )
    keep_alive: float | None = _setting(
        _KEPT, v.DURATION, "--keep-alive DURATION", "Keep the model loaded this long for later runs: 5m. 0 unloads it."
    )
    no_cache: bool = _setting(
        _ENGINE, v.SWITCH, "--no-cache", "Neither read nor write stored embeddings and prompt states.", default=False
    )
    cache_size: int = _setting(
        _ENGINE, v.SIZE, "--cache-size SIZE", "The limit of the disk cache. Default: 2G.", default=2 * GIB
    )

    verbose: bool = _setting(_OUTPUT, v.SWITCH, "-v --verbose", "Show the engine's log, and tracebacks.", default=False)

    given: frozenset[str] = field(default=frozenset(), compare=False)
    strict: bool = False  # For checks: whatever `fit` is, a job fails where memory or context would lower its detail.
    private_cache: str | None = None  # For checks: a folder that takes the place of the user's cache.

    @property
    def keeps_detail(self) -> bool:
        return self.strict or self.fit == "error"

    @property
    def limits_detail(self) -> bool:
        """Whether the user has asked for less detail than the model would take, so that no closer look is wanted."""
        return self.detail == "low" or bool(self.resize or self.image_max_tokens)

    @property
    def is_sized(self) -> bool:
        """Whether the user has said anything about the images' size, even what the default says."""
        return not self.given.isdisjoint(("detail", "resize", "image_max_tokens", "image_min_tokens"))

    @property
    def is_shaped(self) -> bool:
        """Whether something other than the model decides the answer's form, or where it ends."""
        return bool(self.stop or self.ignore_eos) or any(getattr(self, name) is not None for name in SHAPING)

    def unshaped(self) -> Settings:
        return replace(self, schema=None, choices=None, fields=None, grammar=None, stop=(), ignore_eos=False)

    def yes_or_no(self) -> Settings:
        """For a procedure's own question, of which only the probability of yes counts."""
        return replace(self.unshaped(), choices=("yes", "no"), max_tokens=None, logprobs=False, top_logprobs=0)

    def updated(self, values: Mapping[str, object], spell: Callable[[str], str] = lambda name: name) -> Settings:
        """A copy with `values` checked and applied; `None` changes nothing. `spell` names a setting in an error."""
        changes: dict[str, Any] = {}
        for key, value in values.items():
            name = setting_name(key)
            if name not in DECLARATIONS:
                guess = difflib.get_close_matches(name, DECLARATIONS, n=1)
                hint = f"Did you mean {guess[0]}?" if guess else "`vlmcli run --help` lists the settings."
                raise UsageError(f"{spell(key)} is not a setting. {hint}")
            if value is None:
                continue
            declared = DECLARATIONS[name]
            try:
                changes[declared.fills or name] = declared.kind.convert(value)
            except ValueError as expected:
                raise UsageError(f"{spell(key)} must be {expected}, not {value!r:.200}.") from None
        return replace(self, **changes, given=self.given.union(changes))

    def checked(self) -> Settings:
        """These settings, unless two of them contradict each other."""
        structured, *others = [f"--{name}" for name in SHAPING if getattr(self, name) is not None] or [""]
        if others:
            raise UsageError(f"{structured} and {others[0]} both shape the answer. Give one of them.")
        if structured and not self.fields and self.fit == "tile":
            raise UsageError(f"--fit tile gives an answer for each piece, but {structured} asks for one. Drop either.")
        if structured and (self.stop or self.ignore_eos):
            raise UsageError(f"{structured} decides where the answer ends. Drop --stop and --ignore-eos.")
        if self.resize and self.fit == "tile":
            raise UsageError("--fit tile reads the image at its own size, but --resize changes it. Drop either.")
        if self.image_min_tokens and self.image_max_tokens and self.image_min_tokens > self.image_max_tokens:
            raise UsageError(
                f"--image-min-tokens ({self.image_min_tokens}) is above --image-max-tokens ({self.image_max_tokens})."
            )
        return self


DECLARATIONS: dict[str, Declaration] = {
    item.name: item.metadata["declaration"] for item in dataclasses.fields(Settings) if item.metadata
}
SETTING_NAMES = tuple(DECLARATIONS)
QUESTION_SETTINGS = tuple(name for name, declared in DECLARATIONS.items() if declared.group.per_question)
BINDING_SETTINGS = tuple(name for name, declared in DECLARATIONS.items() if declared.binds)


def setting_name(key: str) -> str:
    """The name behind any spelling of it: `Top-K`, `--top-k` or an alias."""
    name = key.strip().lstrip("-").lower().replace("-", "_").replace(" ", "_")
    return _ALIASES.get(name, name)
