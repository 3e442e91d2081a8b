"""Writing the page."""

from __future__ import annotations

import os
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import jinja2

from vlmcli.batch.report.cards import Card
from vlmcli.batch.report.thumbnails import Thumbnails
from vlmcli.batch.writing import explain_write_errors
from vlmcli.textfiles import printable


def write_page(
    name: str, title: str, cards: Sequence[Card], thumbnails: Thumbnails, on_progress: Callable[[str, int, int], None]
) -> None:
    """An earlier page stays until the new one is whole."""

    def counted() -> Iterator[Card]:
        for done, card in enumerate(cards):
            on_progress("Making thumbnails", done, len(cards))
            yield card

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        finalize=lambda value: printable(value) if isinstance(value, str) else value,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    prompts = {card.prompt for card in cards} - {None}
    pieces = environment.get_template("page.html").generate(
        title=title,
        cards=counted(),
        total=len(cards),
        failed=sum(card.error is not None for card in cards),
        downscaled=sum(card.downscaled for card in cards),
        models=sorted({card.model for card in cards if card.model}),
        shared_prompt=prompts.pop() if len(prompts) == 1 else None,
        thumbnails=thumbnails,
        nonce=secrets.token_hex(16),
    )
    path = os.path.realpath(name)
    draft = f"{path}.{os.getpid()}.tmp"
    try:
        with explain_write_errors(name):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(draft, "w", encoding="utf-8", errors="backslashreplace") as file:
                file.writelines(pieces)
            os.replace(draft, path)
    finally:
        with suppress(OSError):
            os.remove(draft)
