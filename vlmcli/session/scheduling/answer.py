"""What has arrived of a job's answer. It outlives an engine that dies, so the next one goes on from there."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from vlmcli.engine.job_protocol import Delta, Finished
from vlmcli.record import Record, TokenLogprob
from vlmcli.session.prepare.planned import Planned
from vlmcli.session.records import answer_record

OnText = Callable[[str, Sequence[TokenLogprob]], None]
OnReasoning = Callable[[str], None]


class PartialAnswer:
    def __init__(self, on_text: OnText | None = None, on_reasoning: OnReasoning | None = None) -> None:
        self.tokens: list[int] = []
        self._on_text, self._on_reasoning = on_text, on_reasoning
        self._holds_text = False
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._logprobs: list[TokenLogprob] = []

    @property
    def started(self) -> bool:
        return bool(self.tokens)

    def begin(self, holds_text: bool) -> bool:
        """Whether anybody waits for deltas. With `holds_text`, the text is shown only once it is known to be valid."""
        self._holds_text = holds_text
        return bool(self._on_reasoning or (self._on_text and not holds_text))

    def add(self, delta: Delta) -> None:
        self._keep(delta)
        self._show(delta.reasoning, *(("", ()) if self._holds_text else (delta.text, delta.logprobs)))

    def finish(self, finished: Finished, record: Record, planned: Planned) -> Record:
        """Raises for a structured answer that is cut or invalid."""
        self._keep(finished)
        whole = replace(finished, text="".join(self._text), reasoning="".join(self._reasoning), logprobs=self._logprobs)
        record = answer_record(record, planned, whole)
        rest = (record.text or "", whole.logprobs) if self._holds_text else (finished.text, finished.logprobs)
        self._show(finished.reasoning, *rest)
        return record

    def _keep(self, event: Delta | Finished) -> None:
        self.tokens += event.written if isinstance(event, Delta) else ()
        self._text.append(event.text)
        self._reasoning.append(event.reasoning)
        self._logprobs += event.logprobs

    def _show(self, reasoning: str, text: str, logprobs: Sequence[TokenLogprob]) -> None:
        if self._on_reasoning and reasoning:
            self._on_reasoning(reasoning)
        if self._on_text and (text or logprobs):
            self._on_text(text, logprobs)
