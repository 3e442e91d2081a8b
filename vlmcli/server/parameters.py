"""From a request's parameters to settings. Besides OpenAI's names it takes those of llama.cpp and vLLM."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from vlmcli.errors import UsageError
from vlmcli.server.documents import JsonObject, one_of, present, typed, unread
from vlmcli.server.failures import ApiError, invalid, unsupported
from vlmcli.server.messages import ClientMessage, ImagePart
from vlmcli.settings import Settings
from vlmcli.settings.config import with_recipe

_MOST_STOPS, _LONGEST_STOP = 16, 256
_LIMITS = ("max_output_tokens", "max_completion_tokens", "max_tokens", "n_predict")
_NUMBERS = {
    **dict.fromkeys(reversed(_LIMITS), "max_tokens"),
    **{name: name for name in ("top_p", "top_k", "min_p", "seed", "top_logprobs", "reasoning_budget")},
    **{name: name for name in ("repeat_penalty", "presence_penalty", "frequency_penalty")},
    "temperature": "temp",
    "repetition_penalty": "repeat_penalty",
    "thinking_budget_tokens": "reasoning_budget",
}
# The most reasoning tokens; 0 is none, and -1 no limit.
_EFFORTS = {"none": 0, "minimal": 0, "low": 512, "medium": 2048, "high": -1, "xhigh": -1, "max": -1}
_NO_STORE = "This server stores no responses. Send the whole conversation in input."
# Parameters that cannot be safely ignored, each with its harmless values and the error for any other.
_REFUSED: dict[str, tuple[tuple[object, ...], str]] = {
    "tool_choice": (("none", "auto"), "This server does not call tools. For structured answers, use a JSON schema."),
    "function_call": (("none", "auto"), "This server does not call functions. Drop function_call."),
    "n": ((1,), "This server gives one choice, so n must be 1. Send the request again with another seed."),
    "modalities": ((["text"],), "This server answers in text only. Drop modalities."),
    "audio": ((), "This server answers in text only. Drop audio."),
    "web_search_options": ((), "This server does not search the web. Drop web_search_options."),
    **dict.fromkeys(("previous_response_id", "conversation"), ((), _NO_STORE)),
    "background": ((False,), "This server stores no responses, so it cannot answer in the background."),
}
_READ = (
    *("stream", "stream_options", "stop", "logprobs", "ignore_eos", "skip_special_tokens", "grammar", "json_schema"),
    *("chat_template_kwargs", "reasoning_effort", "reasoning", "tools", "functions"),
)
# These are about accounts, storage and routing, and change no answer.
_BOOKKEEPING = (
    *("model", "user", "metadata", "store", "service_tier", "safety_identifier", "parallel_tool_calls", "prediction"),
    *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention", "cache_prompt", "keep_alive"),
    *("chat_id", "session_id"),
)
_KNOWN = {*_NUMBERS, *_REFUSED, *_READ, *_BOOKKEEPING}


@dataclass(frozen=True)
class Call:
    """What a request asks, whichever route it came by. `limit_name` is its parameter for the answer's length."""

    messages: list[ClientMessage]
    settings: Settings
    stream: bool
    include_usage: bool
    limit_name: str
    notices: list[str]

    @property
    def images(self) -> list[ImagePart]:
        return [part for _, parts in self.messages for part in parts if isinstance(part, ImagePart)]


def read_call(
    given: JsonObject,
    messages: list[ClientMessage],
    shape: tuple[str, object],
    limit_name: str,
    ignored: list[str],
    defaults: Settings,
) -> Call:
    """`given` is what is left when the route has taken its own parameters. `shape` is its format, with the name."""
    for name, (harmless, message) in _REFUSED.items():
        if name in given and given[name] not in harmless:
            raise unsupported(name, message)
    if defaults.system_prompt and all(role != "system" for role, _ in messages):
        messages = [("system", [defaults.system_prompt]), *messages]
    options = present(given.get("stream_options", {}), "stream_options")
    ignored = list(dict.fromkeys(ignored + unread(given, _KNOWN)))
    notices = [f"This server ignores {', '.join(ignored[:20])}."] if ignored else []
    if (given.get("tools") or given.get("functions")) and given.get("tool_choice") != "none":
        notices.append("This server does not call tools, so the model answers without them.")
    return Call(
        messages,
        _shaped(_sampled(given, _thinking(given, defaults)), given, *shape),
        stream=typed(given.get("stream", False), bool, "stream"),
        include_usage=typed(options.get("include_usage", False), bool, "stream_options.include_usage"),
        limit_name=next((name for name in _LIMITS if name in given), limit_name),
        notices=notices,
    )


def _thinking(given: JsonObject, settings: Settings) -> Settings:
    reasoning = present(given.get("reasoning", {}), "reasoning")
    for name, effort in (
        ("reasoning.effort", reasoning.get("effort")),
        ("reasoning_effort", given.get("reasoning_effort")),
    ):
        if effort is not None:
            budget = one_of(effort, _EFFORTS, name)
            settings = settings.updated({"reasoning": budget != 0, "reasoning_budget": budget or None})
    if variables := present(given.get("chat_template_kwargs", {}), "chat_template_kwargs"):
        if "enable_thinking" in variables:
            name = "chat_template_kwargs.enable_thinking"
            settings = settings.updated({"reasoning": typed(variables.pop("enable_thinking"), bool, name)})
        merged = (settings.chat_template_kwargs or {}) | variables
        settings = _updated(settings, "chat_template_kwargs", merged or None, "chat_template_kwargs")
    return settings


def _sampled(given: JsonObject, settings: Settings) -> Settings:
    """Types are checked here first: the settings would take a string for a number, or for the name of a file."""
    for name, setting in _NUMBERS.items():
        if name in given:
            number = given[name]
            if isinstance(number, bool) or not isinstance(number, (int, float)):
                raise invalid(name, "must be a number")
            settings = _updated(settings, setting, int(number) if number == int(number) else number, name)
    switches: JsonObject = {
        name: typed(given[name], bool, name) for name in ("logprobs", "ignore_eos") if name in given
    }
    if "skip_special_tokens" in given:
        switches["special"] = not typed(given["skip_special_tokens"], bool, "skip_special_tokens")
    return _updated(settings.updated(switches), "stop", _stop_texts(given.get("stop", [])) or None, "stop")


def _shaped(settings: Settings, given: JsonObject, format_name: str, form: object) -> Settings:
    asked: list[tuple[str, str, object]] = []
    if (schema := _schema(present(form, format_name), format_name)) is not None:
        asked.append((format_name, "schema", schema))
    if "json_schema" in given:
        asked.append(("json_schema", "schema", typed(given["json_schema"], dict, "json_schema")))
    if given.get("grammar"):
        asked.append(("grammar", "grammar", typed(given["grammar"], str, "grammar")))
    if not asked:
        return settings
    (name, setting, value), *others = asked
    if others:
        raise invalid(others[0][0], f"and {name} both shape the answer. Drop one of them")
    if any(_stop_texts(given.get("stop", []))):
        raise invalid("stop", f"could cut the answer that {name} asks for. Drop one of them")
    return with_recipe(_updated(settings.unshaped(), setting, value, name)).checked()


def _updated(settings: Settings, setting: str, value: object, name: str) -> Settings:
    try:
        return settings.updated({setting: value}, lambda _: name)
    except UsageError as error:
        raise ApiError(400, "invalid_value", str(error), name) from None
    except RecursionError:
        raise invalid(name, "nests too deeply") from None


def _stop_texts(value: object) -> list[str]:
    texts: list[Any] = value if isinstance(value, list) else [value]
    if len(texts) > _MOST_STOPS or not all(isinstance(text, str) and len(text) <= _LONGEST_STOP for text in texts):
        raise invalid("stop", f"must be up to {_MOST_STOPS} strings of up to {_LONGEST_STOP} characters")
    return texts


def _schema(form: JsonObject, name: str) -> JsonObject | None:
    """The schema stands beside the type, or inside `json_schema`, with or without OpenAI's wrapper."""
    kind = form.get("type", "text")
    if kind == "text":
        return None
    if kind not in ("json_object", "json_schema"):
        raise invalid(f"{name}.type", "must be text, json_object or json_schema")
    if kind == "json_schema" and "schema" not in form:
        name = f"{name}.json_schema"
        form = present(form.get("json_schema"), name)
        if "schema" not in form and form.keys() - {"name", "description", "strict"}:
            return form
    return typed(form.get("schema", {"type": "object"}), dict, f"{name}.schema")
