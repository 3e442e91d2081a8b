"""A checkpoint's JSON files, with every value checked as it is read."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vlmcli.errors import ModelError

_MODEL_TYPES = ("idefics3", "smolvlm")
_MAX_UINT32 = 2**32 - 1
_MAX_FLOAT32 = 3.4e38


def damaged(path: Path, reason: str) -> ModelError:
    return ModelError(f"{path} is damaged or incomplete: {reason}. Download the checkpoint again.")


def unsupported(what: str) -> ModelError:
    return ModelError(
        f"Cannot convert {what}: vlmcli converts only SmolVLM and Granite Docling checkpoints. "
        "Use a GGUF repo of this model, or convert it with llama.cpp's convert_hf_to_gguf.py."
    )


def unreadable(path: Path, error: OSError) -> ModelError:
    return ModelError(f"Cannot read {path}: {error.strerror or error}. The folder must hold a whole checkpoint.")


@dataclass(frozen=True)
class Config:
    """One JSON object, and the file that it came from."""

    path: Path
    values: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> Config:
        try:
            values = json.loads(path.read_bytes())
        except OSError as error:
            raise unreadable(path, error) from error
        except (ValueError, RecursionError) as error:
            raise damaged(path, "it is not JSON") from error
        if not isinstance(values, dict):
            raise damaged(path, "it is not a JSON object")
        return cls(path, values)

    def get(self, key: str, default: Any = None) -> Any:
        value = self.values.get(key)
        return default if value is None else value

    def section(self, key: str) -> Config:
        values = self.get(key, {})
        if not isinstance(values, dict):
            raise self._wrong(key, "an object")
        return Config(self.path, values)

    def count(self, key: str, default: int | None = None) -> int:
        value = self.get(key, default)
        if type(value) is not int or not 0 < value <= _MAX_UINT32:
            raise self._wrong(key, "a positive whole number")
        return value

    def number(self, key: str, default: float) -> float:
        value = self.get(key, default)
        if not _is_number(value) or value <= 0:
            raise self._wrong(key, "a positive number")
        return float(value)

    def per_channel(self, key: str) -> list[float]:
        values = self.get(key)
        if not isinstance(values, list) or len(values) != 3 or not all(map(_is_number, values)):
            raise self._wrong(key, "three numbers")
        return [float(value) for value in values]

    def _wrong(self, key: str, expected: str) -> ModelError:
        return damaged(self.path, f"{key} should be {expected}, not {self.get(key)!r:.60}")


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < _MAX_FLOAT32


def read_model_config(folder: Path) -> Config:
    """The checkpoint's `config.json`, if it describes a model that can be converted."""
    config = Config.read(folder / "config.json")
    if config.get("model_type") not in _MODEL_TYPES:
        raise unsupported(f"a model of type {config.get('model_type')!r}")
    text = config.section("text_config")
    if text.get("model_type", "llama") != "llama":
        raise unsupported(f"a language model of type {text.get('model_type')!r}")
    if text.get("rope_scaling") or text.section("rope_parameters").get("rope_type", "default") != "default":
        raise unsupported("a language model with scaled rotary positions")
    if config.get("quantization_config"):
        raise unsupported("weights that are already quantised")
    return config
