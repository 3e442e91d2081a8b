"""Prompt formats as chat templates, for a model that has none and for `--chat-template NAME`."""

from __future__ import annotations


def _turns(system: str, user: str, assistant: str, opening: str) -> str:
    """A template from each role's wording, in which `…` stands for the message."""
    branches = "".join(
        f"{{% if message.role == '{role}' %}}{{{{ {before!r} + message.content + {after!r} }}}}{{% endif %}}"
        for role, wording in (("system", system), ("user", user), ("assistant", assistant))
        for before, after in [wording.split("…")]
    )
    return f"{{% for message in messages %}}{branches}{{% endfor %}}{{{{ {opening!r} }}}}"


FORMATS = {
    "chatml": _turns(
        "<|im_start|>system\n…<|im_end|>\n",
        "<|im_start|>user\n…<|im_end|>\n",
        "<|im_start|>assistant\n…<|im_end|>\n",
        "<|im_start|>assistant\n",
    ),
    "gemma": _turns(
        "<start_of_turn>user\n…<end_of_turn>\n",
        "<start_of_turn>user\n…<end_of_turn>\n",
        "<start_of_turn>model\n…<end_of_turn>\n",
        "<start_of_turn>model\n",
    ),
    "gemma4": _turns(
        "<|turn>system\n…<turn|>\n", "<|turn>user\n…<turn|>\n", "<|turn>model\n…<turn|>\n", "<|turn>model\n"
    ),
    "llama3": _turns(
        "<|start_header_id|>system<|end_header_id|>\n\n…<|eot_id|>",
        "<|start_header_id|>user<|end_header_id|>\n\n…<|eot_id|>",
        "<|start_header_id|>assistant<|end_header_id|>\n\n…<|eot_id|>",
        "<|start_header_id|>assistant<|end_header_id|>\n\n",
    ),
    "mistral": _turns("[SYSTEM_PROMPT]…[/SYSTEM_PROMPT]", "[INST]…[/INST]", "…</s>", ""),
    "moondream": (
        "{% for message in messages %}{% if message.role == 'user' %}"
        "{{ message.images + '\\n\\nQuestion: ' + message.text + '\\n\\nAnswer:' }}"
        "{% else %}{{ ' ' + message.text + '\\n\\n' }}{% endif %}{% endfor %}"
    ),
    "phi3": _turns("<|system|>\n…<|end|>\n", "<|user|>\n…<|end|>\n", "<|assistant|>\n…<|end|>\n", "<|assistant|>\n"),
    "smolvlm": "<|im_start|>"
    + _turns(
        "System: …<end_of_utterance>\n", "User: …<end_of_utterance>\n", "Assistant: …<end_of_utterance>\n", "Assistant:"
    ),
    "vicuna": _turns("…\n\n", "USER: …\n", "ASSISTANT: …</s>\n", "ASSISTANT:"),
    "deepseek": _turns("…\n\n", "User: …\n\n", "Assistant: …<｜end▁of▁sentence｜>", "Assistant:"),
}
FORMATS["mistral-v7"] = FORMATS["mistral"]

# A model without control tokens for its turns would go on to write the user's next one.
STOP_TEXTS = {"vicuna": ("\nUSER:",), "moondream": ("\n\nQuestion:",)}
