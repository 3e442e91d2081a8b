"""What a question needs of a document, as far as its words tell."""

from __future__ import annotations

import re
from collections.abc import Iterator

from vlmcli.images.picture import Picture
from vlmcli.procedures.hints import BRIEFLY, IN_OWN_WORDS, is_bare
from vlmcli.session.request import Excerpt, Request
from vlmcli.settings.tasks import task_of

_LONGEST_QUESTION = 400
_LOOKS = re.compile(
    r"\b(?:chart|graph(?:ic)?s?\b|plot|diagram|figure|fig\.|picture|photo|illustrat|drawing|drawn|sketch|maps?\b|logo"
    r"|icon|symbol|colou?r|red\b|green\b|blue\b|yellow\b|signature|signed|stamp|seal\b|handwrit|layout|font|bold|italic"
    r"|underlin|highlight|circled|crossed|ticked|check ?box|watermark|barcode|qr\b|bars?\b|axis|curve|shape|looks? like"
    r"|bounding|coordinates|abbildung|bild|grafi|gráfic|foto|farbe|couleur|kleur|unterschr|firma\b|stempel|tampon)"
    r"|[图圖図]|色",
    re.IGNORECASE,
)
_WHOLE = re.compile(
    r"\b(?:summar(?:i[sz]e)|(?:a|short|brief|sentence|paragraph|line) summary|^summary|sum up|overview|outline|gist"
    r"|tl;?dr|^describe (?:this|the) (?:image|page|doc|file|pdf)|caption|translate|transcribe|proofread|compare"
    r"|(?:main|key) (?:point|topic|idea|finding|theme|takeaway)|(?:each|every|all(?: the)?|how many|these) pages?"
    r"|list (?:all|every)|what (?:kind|type|sort) of (?:doc|file|pdf)|fasse\b|zusammenfass|résum(?:ez|er|e (?:ce|le))"
    r"|resum(?:en|a|o|e (?:el|est))\b|riassum|samenvat|vat .* samen)"
    r"|^what(?:'s| is| are)(?: in)? (?:this|these|it|the)(?: (?:doc\w+|file|pdf|report|paper|book))?(?: about)?\?*$"
    r"|总结|摘要|要約",
    re.IGNORECASE,
)
_SUMMARY = re.compile(r"(?:please )?(?:summari[sz]e|sum up)(?: \w+){0,2}\W*", re.IGNORECASE)
_OPEN_QUESTION = re.compile(r"(?:\w+ )?(?:wh(?:at|ich|o|om|ose|en|ere|y)|how)\b", re.IGNORECASE)
_EXPLANATION = re.compile(r"why|how (?:do|does|can|should|to)\b|(?:can|could) you|what does .* show", re.IGNORECASE)
_PAGE_NUMBERS = re.compile(r"\bpages? (\d{1,5}(?:(?:, ?| and )\d{1,5})*)(?: ?(?:-|–|to) ?(\d{1,5}))?", re.IGNORECASE)


def question_of(request: Request) -> str:
    """The prompt without instructions around its question, and with the names of what a schema asks for."""
    prompt = (request.prompt or "")[-8 * _LONGEST_QUESTION :]
    asked = re.findall(r"(?:^|(?<=[.!?:]\s))(?:(?![.!]\s)[^?？\n]){1,400}[?？]", prompt, re.MULTILINE)
    names = ", ".join(_property_names(request.settings.schema)).replace("_", " ")
    return " ".join(f"{' '.join(asked) or prompt} {names}".split())[:_LONGEST_QUESTION]


def is_about_looks(request: Request) -> bool:
    """Whether it names something that is seen and not read."""
    prompt = re.sub(r"(?i)\b(?:this|in the) (?:picture|photo)\b", "", request.prompt or "")
    return bool(_LOOKS.search(prompt))


def is_about_all(request: Request) -> bool:
    """Whether no part of the document can stand for the rest, as for a summary."""
    prompt = (request.prompt or "").strip()
    return not prompt or bool(_WHOLE.search(prompt)) or task_of(prompt, request.settings.model) is not None


def asks_for_one_thing(request: Request) -> bool:
    """Such a question has one place that answers it, or none."""
    question = question_of(request)
    is_compound = question.count("?") > 1 or re.search(r"\band (?:wh|how|the\b)|^wh\w+ (?:are|were)\b", question, re.I)
    return request.settings.schema is None and question.endswith(("?", "？")) and not is_compound


def hint_for(request: Request) -> Excerpt | None:
    """For a bare question about one fact, or a bare wish for a summary."""
    question = question_of(request)
    if not is_bare(request, question):
        return None
    if is_about_all(request):
        return IN_OWN_WORDS if _SUMMARY.fullmatch(question) else None
    return BRIEFLY if asks_for_one_thing(request) and not _EXPLANATION.match(question) else None


def can_go_unanswered(request: Request) -> bool:
    """Whether only the document can answer, and "nothing was found" is an answer of the right shape."""
    settings, question = request.settings, question_of(request)
    has_more = any(one.role == "assistant" for one in request.messages) or not all(
        one.info.page for one in request.pictures
    )
    return not settings.is_shaped and not has_more and bool(_OPEN_QUESTION.match(question))


def spans_pages(request: Request) -> bool:
    """Single pages of several files are pictures side by side, unless `together` makes them one document."""
    pages = [picture.info.source.name for picture in request.pictures if picture.info.page]
    return len(pages) > (1 if request.settings.together else len(set(pages)))


def wants_detail(request: Request, picture: Picture) -> bool:
    settings = request.settings
    is_high = (picture.detail or settings.detail) == "high"
    return is_high or settings.fit == "zoom" or bool(settings.resize or settings.image_min_tokens)


def has_chosen_detail(request: Request) -> bool:
    return request.settings.limits_detail or any(picture.detail == "low" for picture in request.pictures)


def named_pages(request: Request, last: int) -> set[int]:
    prompt = request.prompt or ""
    named = {number for word, number in (("first", 1), ("last", last)) if f"{word} page" in prompt.lower()}
    for listed, end in _PAGE_NUMBERS.findall(prompt):
        numbers = list(map(int, re.findall(r"\d+", listed)))
        named.update(numbers, range(numbers[-1], int(end or 0) + 1))
    return named


def _property_names(schema: object) -> Iterator[str]:
    if isinstance(schema, dict):
        properties = schema.get("properties")
        for name, inner in properties.items() if isinstance(properties, dict) else ():
            yield name
            yield from _property_names(inner)
        yield from _property_names(schema.get("items"))
