"""A language model and a projector that belong together."""

from dataclasses import dataclass
from pathlib import Path

from tests.kit.text import text_model
from tests.kit.vision import projector

# Each family with a text architecture that it is published with.
FAMILIES = {
    "qwen2vl": "qwen2vl",
    "qwen25vl": "qwen2vl",
    "qwen3vl": "qwen3vl",
    "smolvlm": "llama",
    "llava15": "llama",
    "llava16": "phi3",
    "moondream": "phi2",
    "minicpmv": "qwen2",
    "gemma3": "gemma3",
    "internvl": "qwen2",
    "pixtral": "llama",
    "mistral3": "llama",
    "lfm2": "lfm2",
    "lfm3": "lfm2",
    "gemma4": "gemma4",
    "qwen35": "qwen35",
    "qwen3moe": "qwen3vlmoe",
    "minicpmv46": "qwen35",
    "paddleocr": "paddleocr",
    "glmocr": "glm4",
    "hunyuanocr": "hunyuan_vl",
    "dotsocr": "qwen2",
    "granite4": "granite",
}
# More types, each with the separators that it needs. They show what becomes of one that nobody had in mind.
OTHER_FAMILIES = {
    "kimivl": (),
    "cohere": ("<|IMG_LINE_BREAK|>",),
    "step3": ("<im_start>", "<im_end>", "<patch_start>", "<patch_end>", "<patch_newline>"),
}


@dataclass(frozen=True)
class Files:
    model: Path
    mmproj: Path

    @property
    def flags(self):
        return ["-m", str(self.model), "--mmproj", str(self.mmproj)]

    @property
    def options(self):
        return {"model": str(self.model), "mmproj": str(self.mmproj)}


def make_pair(folder, family="qwen2vl", *, text=None, vision=None, sparse=False, language=None):
    """`text` and `vision` are keywords for `text_model` and `projector`; `language` is a draft to use instead."""
    folder.mkdir(parents=True, exist_ok=True)
    text, vision = dict(text or {}), vision or {}
    if family in ("qwen3vl", "qwen3moe"):
        text["deep_layers"] = len(vision.get("deep_layers", (0,)))
    language = language or text_model(text.pop("architecture", FAMILIES.get(family, "llama")), **text)
    for index, token in enumerate(OTHER_FAMILIES.get(family, ()), 1):
        language.keys["tokenizer.ggml.tokens"][-index], language.keys["tokenizer.ggml.token_type"][-index] = token, 3
    width = language.keys[f"{language.architecture}.embedding_length"]
    return Files(
        language.write(folder / "model.gguf", sparse),
        projector(family, width, **vision).write(folder / "mmproj.gguf", sparse),
    )
