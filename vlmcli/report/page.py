"""Writing the page."""

from __future__ import annotations

import os
import secrets
from collections.abc import Callable, Iterator, Sequence

import jinja2

from vlmcli.batch.results.writing import explain_write_errors, replacing
from vlmcli.report.cards import Card
from vlmcli.report.thumbnails import Thumbnails
from vlmcli.system.textfiles import printable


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
        finalize=lambda value: printable(value) if type(value) is str else value,  # A macro gives a subclass.
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    prompts = {card.prompt for card in cards} - {None}
    names = list(dict.fromkeys(name for card in cards for name in card.values))
    pieces = environment.get_template("table.html" if names else "gallery.html").generate(
        names=names,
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
    with explain_write_errors(name):
        os.makedirs(os.path.dirname(os.path.realpath(name)), exist_ok=True)
    with replacing(name) as file:
        file.writelines(piece.encode(errors="backslashreplace") for piece in pieces)
