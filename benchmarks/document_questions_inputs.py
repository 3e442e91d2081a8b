"""Seeded handbooks of ten pages, with questions that are worded unlike the sentences that answer them."""

from __future__ import annotations

import random
import textwrap
from dataclasses import dataclass
from pathlib import Path

_NAMES = ("Ingrid Halvorsen", "Tomas Okafor", "Priya Raman", "Lucia Ferrante", "Owen Prescott", "Mei Tanaka")
_TOWNS = ("Rotterdam", "Gdansk", "Porto", "Leeds", "Tampere", "Graz", "Bilbao", "Lyon")
_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday")
# A page's heading, a fact to tune on and one to score on. Each has its sentence, its question and its values.
_PAGES = (
    (
        "Travel",
        ("Lodging is reimbursed up to {} euros a night.", "What is the most that I can spend on a hotel?", (90, 240)),
        ("On a trip, meals are covered up to {} euros a day.", "How much may I spend on food abroad?", (31, 69)),
    ),
    (
        "Time off",
        ("Employees accrue {} days of annual leave.", "How much vacation do workers get each year?", (21, 34)),
        ("A doctor must certify an illness of over {} days.", "When do I need a sick note?", (3, 9)),
    ),
    (
        "Premises",
        ("The warehouse was relocated to {} last spring.", "Which city did the depot move to?", _TOWNS),
        ("The canteen has seats for {} guests.", "How many people fit in the cafeteria?", (120, 480)),
    ),
    (
        "Safety",
        ("Injuries must be reported to {} at once.", "Whom do I tell if I get hurt?", _NAMES),
        ("Courses in first aid are held every {}.", "On which day can I learn first aid?", _DAYS),
    ),
    (
        "Computers",
        ("Passwords expire after {} days.", "How often do I have to change my password?", (41, 120)),
        ("A mailbox holds at most {} gigabytes.", "How much email can I store?", (30, 60)),
    ),
    (
        "Purchasing",
        ("Orders above {} euros need a director's approval.", "From what amount must a boss sign off?", (2100, 9900)),
        ("A large contract calls for {} competing bids.", "How many quotes must I collect?", (3, 7)),
    ),
    (
        "Results",
        ("Turnover for the year came to {} million euros.", "What was the annual revenue?", (110, 890)),
        ("Shareholders received {} cents for each share.", "How large was the dividend?", (31, 99)),
    ),
    (
        "History",
        ("The business was established in {} by two brothers.", "When was the company founded?", (1921, 1989)),
        ("Our first pump was designed by {}.", "Who invented the original product?", _NAMES),
    ),
    (
        "Customers",
        ("Our pumps are guaranteed against defects for {} months.", "How long is the warranty?", (13, 48)),
        ("Delivery is free for orders above {} euros.", "From what amount is shipping free?", (35, 95)),
    ),
    (
        "Leaving",
        ("Either side may end the contract with {} days of notice.", "How far ahead must I resign?", (31, 95)),
        ("Keys and badges go back to {} on the last day.", "Whom do I return my badge to?", _NAMES),
    ),
)
_UNANSWERED = {
    "tune": ("What is the boiling point of ethanol?", "Which dog breeds are allowed?"),
    "score": ("How deep is the lake?", "Who painted the ceiling?"),
}
_WHO = ("The committee", "Each department", "The regional office", "A team leader", "The board", "Our auditor")
_DOES = ("reviews", "documents", "discusses", "updates", "publishes", "coordinates", "monitors", "explains")
_WHAT = ("the current procedure", "open requests", "the planning figures", "all exceptions", "the shared guidelines")
_WHEN = (
    "every {} days",
    "in about {} cases a year",
    "as section {} requires",
    "with a budget of {} euros",
    "before the quarterly meeting",
    "together with the people concerned",
    "whenever the company changes its policy",
)


@dataclass(frozen=True)
class Question:
    """Without a `page`, the document has no answer. `answer` may list spellings between bars."""

    text: str
    page: int | None
    answer: str


def write_handbook(path: Path, part: str, seed: int) -> list[Question]:
    chance, pages, questions = random.Random(seed), [], []
    for number, (heading, *facts) in enumerate(chance.sample(_PAGES, len(_PAGES)), 1):
        paragraphs = [[_filler(chance) for _ in range(5)] for _ in range(5)]
        for use, (sentence, question, values) in zip(("tune", "score"), facts, strict=True):
            value = str(chance.randint(*values) if isinstance(values[0], int) else chance.choice(values))
            chance.choice(paragraphs).insert(chance.randrange(5), sentence.format(value))
            questions += [Question(question, number, value)] * (use == part)
        lines = (line for one in paragraphs for line in ("", *textwrap.wrap(" ".join(one), 88)))
        pages.append((f"{number}. {heading}", list(lines)))
    write_pages(path, pages)
    return questions + [Question(text, None, "") for text in _UNANSWERED[part]]


def write_pages(path: Path, pages: list[tuple[str, list[str]]]) -> None:
    """A heading and lines for each page of A4."""
    kids = " ".join(f"{4 + 2 * index} 0 R" for index in range(len(pages)))
    objects = ["<</Type/Catalog/Pages 2 0 R>>", f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}>>"]
    objects.append("<</Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding>>")
    for heading, lines in pages:
        body = " ".join(f"({line}) '" for line in lines)
        content = f"BT /F 18 Tf 60 770 Td ({heading}) Tj /F 11 Tf 15 TL {body} ET"
        resources = "/Resources<</Font<</F 3 0 R>>>>"
        objects.append(f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 595 842]{resources}/Contents {len(objects) + 2} 0 R>>")
        objects.append(f"<</Length {len(content)}>>stream\n{content}\nendstream")
    body = "".join(f"{number} 0 obj\n{text}\nendobj\n" for number, text in enumerate(objects, 1))
    path.write_text(f"%PDF-1.4\n{body}trailer<</Root 1 0 R>>")


def _filler(chance: random.Random) -> str:
    who, does, what, when = map(chance.choice, (_WHO, _DOES, _WHAT, _WHEN))
    return f"{who} {does} {what} {when.format(chance.randint(2, 400))}."
