"""Writing the page."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import jinja2

from vlmcli.report.cards import Card
from vlmcli.report.thumbnails import Thumbnails
from vlmcli.system.outputs import Output
from vlmcli.system.textfiles import printable

_HEAD_BYTES = 2048


def write_page(
    page: Output,
    title: str,
    cards: Sequence[Card],
    thumbnails: Thumbnails,
    on_progress: Callable[[str, int, int], None],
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
    page.write(pieces)


def is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return "· vlmcli report</title>".encode() in file.read(_HEAD_BYTES)
