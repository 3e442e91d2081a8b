"""The reasoning before an answer: where it begins, and how it is ended."""

from __future__ import annotations

from vlmcli.engine.child.decoding.transcript import Transcript
from vlmcli.engine.child.llama.model import Model
from vlmcli.engine.job_protocol import Thought


class Thinker:
    def __init__(self, model: Model, thought: Thought) -> None:
        self.is_open = thought.opened
        self.was_cut = False
        self.count = 0
        self.transcript = Transcript([thought.closing.strip()])
        self._model, self._budget = model, thought.budget
        self._opening = model.tokenize(thought.opening, special=True)
        self._closing = model.tokenize(thought.closing.rstrip(), special=True)
        self._after = model.tokenize(thought.closing[len(thought.closing.rstrip()) :], special=True)
        # Only a dedicated token opens reasoning, since an answer may well begin with "<".
        self._opener = next((token for token in self._opening[:2] if model.is_added(token)), None)

    def opens_with(self, token: int) -> bool:
        return token == self._opener and not self.is_open and not self.count

    def add(self, token: int, is_end: bool) -> list[int]:
        """The tokens that the answer gains when the model picks this one."""
        if not self.is_open:
            self.is_open = True
            opening = self._opening[self._opening.index(token) :]
            tokens = opening + self._close() if self._budget == 0 else opening
        elif is_end:  # The model ended its turn while reasoning, so close the reasoning and get an answer.
            tokens = self._close()
        else:
            self.transcript.add(self._model.piece(token, special=True))
            tokens = [token]
            if self.transcript.stopped:
                self.is_open = False
                tokens += self._after
            elif self.transcript.loops or (self._budget is not None and self.transcript.count >= self._budget):
                self.was_cut = True
                tokens += self._close()
        self.count += len(tokens)
        return tokens

    def _close(self) -> list[int]:
        self.is_open = False
        self.transcript.close()
        return self._closing + self._after
