"""Random-weight GGUF pairs of real architectures, small enough for the real engine to run in a fraction of a second."""

from tests.kit.files import Draft
from tests.kit.pairs import FAMILIES, OTHER_FAMILIES, Files, make_pair
from tests.kit.recent_text import lora_for
from tests.kit.text import scripted_model, text_model
from tests.kit.vision import projector

__all__ = [
    "FAMILIES",
    "OTHER_FAMILIES",
    "Draft",
    "Files",
    "lora_for",
    "make_pair",
    "projector",
    "scripted_model",
    "text_model",
]
