"""PDF pages through pypdfium2."""

from __future__ import annotations

import math
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import lru_cache, partial
from typing import Any

import pypdfium2 as pdfium
from PIL import Image

from vlmcli.errors import InputError
from vlmcli.images.adjust import original_box, rotation_of, unturned
from vlmcli.images.decoders import open_file, pdf_text
from vlmcli.images.decoders.pdf_content import content_cost, is_visible, missing_fonts
from vlmcli.images.decoders.pdf_masks import mask_sizes
from vlmcli.images.info import Box, Dimensions, ImageInfo, bad_page
from vlmcli.images.source import ImageSource
from vlmcli.images.text import PageText
from vlmcli.system.units import MIB
from vlmcli.system.watch import resident_bytes

_PIXELS_PER_POINT = 200 / 72
_MAX_PAGE_PIXELS = 100_000_000  # A poster gets a lower nominal resolution rather than a refusal.
_MAX_TEXT_CHARACTERS = 100_000
_REOPEN_AFTER_BYTES = 4 * MIB  # A document keeps all that it has parsed until it is closed.
_PAGE_ENTRY_BYTES = 2048  # A page's dictionary. Those of all earlier pages are parsed to find one.
_ANGLE_SAMPLES = 200
_NEAR_PAGES = 5
_WORDS = re.compile(r"\b(?=(\w+(?:-\w+)?))")  # Each word, with the next if a hyphen joins them.
_BROKEN_WORD = re.compile(r"\b\w+(?:[\x02\ufffe]|-\r\n)\s*\w+")
_WHITE = (255, 255, 255, 255)


def page_count(source: ImageSource) -> int:
    count = len(open_file.kept_open(source, _opened).pdf)
    if count == 0:
        raise source.unreadable("the PDF has no pages")
    return count


def pages(source: ImageSource, numbers: Sequence[int]) -> Iterator[ImageInfo]:
    count = page_count(source)
    for number in numbers:
        try:
            yield _describe(source, number, count)
        except InputError as error:
            yield bad_page(ImageSource(source.name), number, count, "PDF", error)


def render(info: ImageInfo, size: Dimensions, box: Box) -> Image.Image:
    with _page(info.source, info.frame + 1) as page:
        return _drawn(page, info, size, box)


def page_text(info: ImageInfo) -> PageText:
    """`info` has its crop and its turn."""
    with _page(info.source, info.frame + 1) as page:

        def draw(size: Dimensions) -> Image.Image:
            image = _drawn(page, info.original, unturned(info, size), original_box(info)).convert("L")
            return image.rotate(-rotation_of(info), expand=True)

        return pdf_text.page_text(page, info, draw)


def _drawn(page: Any, info: ImageInfo, size: Dimensions, box: Box) -> Image.Image:
    """Draw the page so large that `box` has `size`, and keep that part."""
    left, top, right, bottom = box
    across, down = size[0] / (right - left), size[1] / (bottom - top)
    placement = (-round(left * across), -round(top * down), round(info.width * across), round(info.height * down))
    flags = pdfium.raw.FPDF_ANNOT | pdfium.raw.FPDF_REVERSE_BYTE_ORDER
    bitmap = pdfium.PdfBitmap.new_native(*size, pdfium.raw.FPDFBitmap_BGRx, rev_byteorder=True)
    bitmap.fill_rect(_WHITE, 0, 0, *size)
    pdfium.raw.FPDF_RenderPageBitmap(bitmap, page, *placement, 0, flags)
    if page.formenv:
        pdfium.raw.FPDF_FFLDraw(page.formenv, bitmap, page, *placement, 0, flags)
    return Image.frombuffer("RGBX", size, bitmap.buffer, "raw", "RGBX", bitmap.stride, 1)


def words(info: ImageInfo) -> set[str]:
    found: set[str] = set()
    for number in range(max(0, info.frame - _NEAR_PAGES), min(info.pages, info.frame + _NEAR_PAGES + 1)):
        with suppress(InputError), _page(info.source, number + 1) as page, closing(page.get_textpage()) as layer:
            text = layer.get_text_range(0, min(layer.count_chars(), _MAX_TEXT_CHARACTERS))
            found.update(_WORDS.findall(_BROKEN_WORD.sub(" ", text.lower())))
    return found


def margins(info: ImageInfo) -> str:
    """Two pages each way, since left and right pages have running heads of their own."""
    found = []
    for number in {*range(max(0, info.frame - 2), min(info.pages, info.frame + 3))} - {info.frame}:
        with suppress(InputError), _page(info.source, number + 1) as page, closing(page.get_textpage()) as layer:
            _, bottom, _, top = page.get_bbox()
            depth = (top - bottom) / 10
            found += [layer.get_text_bounded(bottom=top - depth), layer.get_text_bounded(top=bottom + depth)]
    return "\n".join(found)[:_MAX_TEXT_CHARACTERS]


def text_turn(info: ImageInfo) -> int | None:
    """The clockwise turn that sets most of the page's visible text upright, if it has enough to tell."""
    with _page(info.source, info.frame + 1) as page, closing(page.get_textpage()) as layer:
        count = layer.count_chars()
        turns = Counter(
            -(round(math.degrees(pdfium.raw.FPDFText_GetCharAngle(layer, index)) / 90) * 90 + page.get_rotation()) % 360
            for index in range(0, count, max(1, count // _ANGLE_SAMPLES))
            if is_visible(pdfium.raw.FPDFText_GetTextObject(layer, index))
        )
    # A scan may carry a stamp or a page number as real text.
    return turns.most_common(1)[0][0] if turns.total() >= _ANGLE_SAMPLES / 2 else None


def _describe(source: ImageSource, number: int, count: int) -> ImageInfo:
    with _page(source, number) as page:
        width, height = page.get_size()
        kept = _PAGE_ENTRY_BYTES * count + _REOPEN_AFTER_BYTES * (count > 1)
        cost = content_cost(page, kept, partial(_masks, source, open_file.version(source)))
        notices = [
            f"{source.name} does not hold the font {font}, and this machine has none for its characters, so that text "
            "is blank. Install the font, or one for its script such as Noto."
            for font in missing_fonts(page)
        ]
    scale = min(_PIXELS_PER_POINT, math.sqrt(_MAX_PAGE_PIXELS / max(1, width * height)))
    size = max(1, round(width * scale)), max(1, round(height * scale))
    return ImageInfo(ImageSource(source.name), number, *size, "PDF", number - 1, cost=cost, pages=count).noting(
        *notices
    )


@lru_cache(maxsize=1)
def _masks(source: ImageSource, version: object) -> dict[Dimensions, Dimensions]:
    with source.open() as stream:
        return mask_sizes(stream)


class _Document:
    def __init__(self, pdf: Any) -> None:
        self.pdf = pdf
        self.least_bytes: int | None = None  # What the process held with the first page found.


@contextmanager
def _page(source: ImageSource, number: int) -> Iterator[Any]:
    """Finding a page walks the list from its start, unless the document is still open from an earlier one."""
    document = open_file.kept_open(source, _opened)
    try:
        document.pdf.get_page_size(number - 1)
        document.least_bytes = document.least_bytes or resident_bytes(os.getpid())
        with closing(document.pdf[number - 1]) as page:
            yield page
    except pdfium.PdfiumError as error:
        raise source.unreadable(f"page {number} is damaged or missing") from error
    if resident_bytes(os.getpid()) > document.least_bytes + _REOPEN_AFTER_BYTES:
        open_file.close()


@contextmanager
def _opened(source: ImageSource) -> Iterator[_Document]:
    with source.open() as stream, closing(_unlocked(source, stream)) as pdf:
        with suppress(pdfium.PdfiumError):  # The pages are drawn without their fields then.
            pdf.init_forms()
        yield _Document(pdf)


def _unlocked(source: ImageSource, stream: Any) -> Any:
    # A password may be meant for other files, and one that anyone can open refuses a wrong one.
    for password in dict.fromkeys([None, source.password]):
        try:
            return pdfium.PdfDocument(stream, password)
        except pdfium.PdfiumError as error:
            if error.err_code == pdfium.raw.FPDF_ERR_SECURITY:
                raise source.unreadable("the PDF is locked with a certificate or DRM. Save an open copy") from error
            if error.err_code != pdfium.raw.FPDF_ERR_PASSWORD:
                raise source.unreadable("the PDF is damaged, incomplete or has no pages") from error
        except UnicodeEncodeError:
            break
    problem = (
        "the password does not open this PDF. Give its own" if source.password else "the PDF needs a password. Give it"
    )
    raise source.unreadable(f"{problem} with --password or VLMCLI_PASSWORD")
