"""Words added to a bare prompt, without which a small model talks around its answer or copies a page."""

from __future__ import annotations

from vlmcli.session.request import Excerpt, Request

BRIEFLY = Excerpt("\nGive a very brief answer.")
IN_OWN_WORDS = Excerpt("\nAnswer in your own words, in a few sentences.")


def is_bare(request: Request, question: str) -> bool:
    """Whether the user has said nothing about the answer's form."""
    has_system_prompt = request.messages[0].role == "system"
    is_alone = question == " ".join((request.prompt or "").split())
    return is_alone and not has_system_prompt and not request.settings.is_shaped
