"""From logits to an answer: sampling, grammars, choices, drafts and reasoning."""
