"""`--task ocr` on pages that hold their text: it is copied, and the model reads only what it leaves out."""

from __future__ import annotations

from dataclasses import replace

from vlmcli.images.boxes import overlap
from vlmcli.images.text import Region
from vlmcli.procedures.asker import Asker, Procedure
from vlmcli.procedures.merge import notices_in
from vlmcli.procedures.pages.document import Document, PageContent, PageView
from vlmcli.procedures.probes import HAS_TEXT
from vlmcli.record import Record, Usage
from vlmcli.session.request import Request
from vlmcli.settings.recipes import recipe_for
from vlmcli.settings.tasks import task_of

_MOST_REGIONS = 4  # With more, one look at the whole page is cheaper.


def asks_for_transcript(request: Request) -> bool:
    settings = request.settings
    is_plain = not (settings.is_shaped or settings.logprobs or settings.top_logprobs or settings.system_prompt)
    is_alone = len(request.messages) == 1 and all(picture.info.page for picture in request.pictures)
    is_ocr = task_of(request.prompt, settings.model) == "ocr" and recipe_for(settings.model).output != "doctags"
    return is_plain and is_alone and is_ocr


def unread(page: PageContent) -> list[tuple[int, PageView]]:
    """What may hold more text, each with its top. A drawing that has words on it is taken to have no others."""

    def has_words(region: Region) -> bool:
        return any(overlap(row.box, region.box) for passage in page.passages for row in passage.rows)

    regions = [region for region in page.regions if region.kind != "drawing" or not has_words(region)]
    views = [(region.box[1], page.view_of([region])) for region in regions]
    is_whole = len(views) > _MOST_REGIONS or any(view == page.whole for _, view in views)
    return [(0, page.whole)] if is_whole else views


def transcribe(asker: Asker, document: Document, look: Procedure) -> Record:
    texts: list[str] = []
    records: list[Record] = []

    def read(view: PageView) -> str:
        records.append(look(asker.quiet(), document.showing([view])))
        return (records[-1].text or "").strip()

    def has_text(view: PageView) -> bool:
        probe = document.step((replace(view.picture, detail="low"), HAS_TEXT), choices=("yes", "no"))
        return asker.ask(probe).text == "yes"

    for page in document.pages():
        views = unread(page)
        if views == [(0, page.whole)]:
            texts.append(read(page.whole))
            continue
        rows = [row for passage in page.passages for row in passage.rows]
        lines = ["\n" * row.starts_paragraph + row.text for row in rows]
        for top, view in sorted(views, key=lambda one: -one[0]):
            if has_text(view):
                place = next((at for at, row in enumerate(rows) if row.box[1] >= top), len(rows))
                lines.insert(place, "\n" + read(view))
        texts.append("\n".join(lines).strip())
    text = "\n\n".join(texts)
    reason = next((one.finish_reason for one in records if one.finish_reason != "stop"), "stop")
    base = records[0] if records else replace(asker.runner.plan(document.showing([])), usage=Usage())
    return replace(
        base,
        text=text,
        finish_reason=reason,
        images=[image for record in records for image in record.images],
        notices=notices_in(records),
        evidence=[],
    )
