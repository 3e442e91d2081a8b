"""What a prompt is after, as far as its words tell: the whole scene, all the text, or one thing."""

from __future__ import annotations

import enum
import re
from dataclasses import dataclass


class Scope(enum.Enum):
    SCENE = enum.auto()  # A description, a count or a position: one corner cannot answer it.
    ALL_TEXT = enum.auto()
    DETAIL = enum.auto()


@dataclass(frozen=True)
class Intent:
    """`subject` names the thing to look for. With `is_read`, seeing it is not enough: it must be legible."""

    scope: Scope
    question: str
    subject: str | None = None
    is_read: bool = False

    @property
    def is_presumed(self) -> bool:
        """Whether the question takes for granted that its subject is there."""
        return self.subject is not None and not _EXISTS.match(self.question)

    @property
    def asks_for_value(self) -> bool:
        return self.is_presumed and bool(_VALUE.search(self.question))

    @property
    def probes(self) -> tuple[str, ...]:
        """Yes/no questions that tell whether a view holds what is asked about. Each finds what the other misses."""
        general = f"Does this image hold the answer to this question: {self.question}\nAnswer yes or no."
        if self.subject is None:
            return (general,)
        article = "an" if self.subject[0].lower() in "aeio" else "a"
        as_label = f'Does the text "{re.split(" (?:of|on|in|for) ", self.subject)[0]}" appear in this image?'
        there = f"Is there {article} {self.subject} in this image? Answer yes or no."
        return there, f"{as_label} Answer yes or no." if self.is_read else general


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text, re.IGNORECASE)


_LONGEST_QUESTION, _LONGEST_SUBJECT, _FEWEST_WORDS = 300, 8, 3
_PICTURE = r"(?:image|picture|photo(?:graph)?|screenshot|screen|scan|page|document|scene)"
_THE = r"(?:(?:the|this|that|an?|any|its) )"
_IN_PICTURE = _pattern(
    rf"(?: (?:shown|visible|seen|displayed|anywhere))*(?: (?:in|on|of|from) {_THE}{_PICTURE}\b.*| here)?$"
)
_ALL_TEXT = _pattern(
    rf"(?:ocr|transcribe)(?: it| this| {_THE}{_PICTURE})?$"
    rf"|(?:transcribe|read|extract|copy)(?: out)?(?: all(?: of)?)? {_THE}?(?:text|words|everything)(?:,.*)?$"
)
_SCENE = _pattern(
    r"\b(?:describe|description|caption|summar\w+|alt text|explain|compare|differen\w+|how many|where|why"
    r"|happening|going on|overall|whole|entire|main (?:subject|object|colou?r)s?|mostly|most"
    r"|majority|dominant|largest|biggest|all|every|scene"
    r"|weather|season|time of day|indoors?|outdoors?|mood|style|layout|background|blurry|taken|left or right)\b"
    r"|^(?:list|count)\b|\bdoing$"
    rf"|^what(?: is|'s)(?: this| that| it)?(?: about)?$|^(?:is|was) (?:this|it|{_THE}{_PICTURE})(?: {_PICTURE})? an?\b"
    rf"|^what (?:do you see|can you see|does {_THE}{_PICTURE} show|(?:kind|type|sort) of \w+ is (?:this|it))"
)
_ATTRIBUTE = r"(?:colou?r|shape|size|name|text|words?|value|price|cost|number|title|brand|state|status)"
_EXISTS = _pattern(rf"(?:(?:is|are) there|(?:do|can) you see|does {_THE}{_PICTURE} (?:show|contain|have))")
_SUBJECTS = tuple(
    _pattern(rf"(?:please )?{text}$")
    for text in (
        rf"what(?: is|'s) (?:written|printed|shown|drawn|displayed) (?:on|in) {_THE}(.+)",
        rf"what (?:does|do) {_THE}(.+?) (?:say|read|show|display|cost)\b.*",
        rf"(?:what|which)(?:'s|(?: {_ATTRIBUTE})? (?:is|are|was|were)) {_THE}(?:{_ATTRIBUTE} (?:of|on|in) {_THE})?(.+)",
        rf"(?:what|which) .+? (?:is|are) (?:\w+ )?(?:on|in|inside) {_THE}(.+)",
        r"(?:what|which) (.+?)(?: (?:is|are|was|were|appears?|do you see|can you see))?",
        rf"how much (?:is|are|was|does) {_THE}(.+?)(?: cost)?",
        rf"{_EXISTS.pattern} {_THE}?(.+)",
        rf"(?:read|find|extract|return|give|tell|identify|transcribe)(?: me| out)? {_THE}(.+)",
    )
)
_VALUE = _pattern(r"\b(?:number|code|id|name|price|cost|much|date|time|total|amount|value|password|version|weight)\b")
_IS_READ = _pattern(
    rf"{_VALUE.pattern}|\b(?:read|says?|written|printed|text|words?|title|label|message|address|plate)\b"
)


def intent_of(prompt: str) -> Intent:
    """The patterns are English. A question in another language is searched for by its own words."""
    sentences = re.findall(r"\S.*?(?:[?？؟]|[.!](?=\s)|$)", prompt[-4 * _LONGEST_QUESTION :], re.MULTILINE)
    asked = [one for one in sentences if one[-1] in "?？؟"]
    question = " ".join(next(iter(asked or sentences), "").split())[:_LONGEST_QUESTION]
    words = _IN_PICTURE.sub("", question.rstrip(".!?？؟ ").replace("’", "'"), count=1)
    if _ALL_TEXT.match(words):
        return Intent(Scope.ALL_TEXT, question)
    if _SCENE.search(words) and not _EXISTS.match(words):
        return Intent(Scope.SCENE, question)
    subject = next((match[1] for pattern in _SUBJECTS if (match := pattern.match(words))), None)
    if subject and (len(subject.split()) > _LONGEST_SUBJECT or re.search(r"\b(?:is|are|it|they|does|do)\b", subject)):
        subject = None
    is_question = asked and (len(words.split()) >= _FEWEST_WORDS or not words.isascii())
    scope = Scope.DETAIL if subject or is_question else Scope.SCENE
    return Intent(scope, question, subject, bool(_IS_READ.search(words)))
