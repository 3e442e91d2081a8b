"""From the records of yes/no questions to the files that match."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field

from vlmcli.batch.results.stored import StoredRecord
from vlmcli.batch.resume.pending import page_numbers
from vlmcli.images import PageSelection


@dataclass(frozen=True)
class Match:
    """`probability` is that of the wanted answer: for the least likely of several questions, on the likeliest page."""

    name: str
    probability: float
    record: StoredRecord


@dataclass
class _File:
    items_left: int
    has_failed: bool = False
    best: Match | None = None
    pages: dict[int | None, list[Match | None]] = field(default_factory=dict)


@dataclass
class Matcher:
    """Holds only the files that are under way."""

    questions: int
    selection: PageSelection | None
    min_probability: float
    invert: bool
    negated: Collection[str] = ()  # The questions that must be answered no.
    _files: dict[str, _File] = field(default_factory=dict)

    def add(self, record: StoredRecord) -> Match | None:
        """The file, if this record is its last and it matches. `invert` skips files with a failed page."""
        path, page, _ = record.key
        if path not in self._files:
            self._files[path] = _File(self.questions * len(page_numbers(record.pages, self.selection)))
        file = self._files[path]
        file.items_left -= 1
        file.has_failed |= record.error is not None
        answers = file.pages.setdefault(page, [])
        wanted = "no" if record.key[2] in self.negated else "yes"
        answers.append(None if record.error else Match(record.source, record.probabilities[wanted], record))
        if len(answers) == self.questions and all(file.pages.pop(page)):
            least = min(filter(None, answers), key=lambda match: match.probability)
            file.best = least if file.best is None or least.probability > file.best.probability else file.best
        if file.items_left:
            return None
        del self._files[path]
        is_yes = file.best is not None and file.best.probability >= self.min_probability
        return file.best if (not is_yes and not file.has_failed if self.invert else is_yes) else None
