"""A PDF page's links and filled form fields."""

from __future__ import annotations

import ctypes
import math
import re
from collections.abc import Iterator
from typing import Any

from pypdfium2 import PdfMatrix, raw

from vlmcli.images.info import Box
from vlmcli.images.text import FormField

_MOST_ANNOTATIONS = 2000
_LONGEST_BYTES = 16_384
_SAFE_ADDRESS = re.compile(r"(https?://|mailto:)[^\x00-\x1f\x7f]+", re.IGNORECASE)
_TICKED = (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON)
_TYPED = (raw.FPDF_FORMFIELD_TEXTFIELD, raw.FPDF_FORMFIELD_COMBOBOX, raw.FPDF_FORMFIELD_LISTBOX)
_UNSEEN = raw.FPDF_ANNOT_FLAG_HIDDEN | raw.FPDF_ANNOT_FLAG_NOVIEW | raw.FPDF_ANNOT_FLAG_INVISIBLE


def links(page: Any, to_pixels: PdfMatrix) -> Iterator[tuple[Box, str]]:
    buffer = ctypes.create_string_buffer(_LONGEST_BYTES)
    for annotation, box in _annotations(page, raw.FPDF_ANNOT_LINK, to_pixels):
        action = raw.FPDFLink_GetAction(raw.FPDFAnnot_GetLink(annotation))
        if action and 0 < raw.FPDFAction_GetURIPath(page.pdf, action, buffer, _LONGEST_BYTES) <= _LONGEST_BYTES:
            link = buffer.value.decode(errors="replace").strip()
            if _SAFE_ADDRESS.fullmatch(link):
                yield box, link


def form_fields(page: Any, to_pixels: PdfMatrix) -> Iterator[FormField]:
    form = page.formenv
    for annotation, box in _annotations(page, raw.FPDF_ANNOT_WIDGET, to_pixels) if form else ():
        kind, value = raw.FPDFAnnot_GetFormFieldType(form, annotation), ""
        if kind in _TICKED:
            value = "☒" * bool(raw.FPDFAnnot_IsChecked(form, annotation))
        elif kind in _TYPED and not raw.FPDFAnnot_GetFormFieldFlags(form, annotation) & raw.FPDF_FORMFLAG_TEXT_PASSWORD:
            value = _string(raw.FPDFAnnot_GetFormFieldValue, form, annotation)
            for option in range(raw.FPDFAnnot_GetOptionCount(form, annotation)):  # A choice shows its label.
                if raw.FPDFAnnot_IsOptionSelected(form, annotation, option):
                    value = _string(raw.FPDFAnnot_GetOptionLabel, form, annotation, option)
        if value:
            label = _string(raw.FPDFAnnot_GetFormFieldAlternateName, form, annotation)
            yield FormField(label or _string(raw.FPDFAnnot_GetFormFieldName, form, annotation), value, box)


def _annotations(page: Any, subtype: int, to_pixels: PdfMatrix) -> Iterator[tuple[Any, Box]]:
    rect = raw.FS_RECTF()
    for index in range(min(raw.FPDFPage_GetAnnotCount(page), _MOST_ANNOTATIONS)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        try:
            if raw.FPDFAnnot_GetSubtype(annotation) == subtype and raw.FPDFAnnot_GetRect(annotation, rect):
                edges = to_pixels.on_rect(rect.left, rect.bottom, rect.right, rect.top)
                if math.isfinite(sum(edges)) and not raw.FPDFAnnot_GetFlags(annotation) & _UNSEEN:
                    left, top, right, bottom = map(round, edges)
                    yield annotation, (left, top, right, bottom)
        finally:
            raw.FPDFPage_CloseAnnot(annotation)


def _string(function: Any, *arguments: object) -> str:
    buffer = (raw.FPDF_WCHAR * (_LONGEST_BYTES // 2))()
    length = function(*arguments, buffer, _LONGEST_BYTES)
    return bytes(buffer)[: max(0, length - 2)].decode("utf-16-le", "replace").strip("\0 \t\r\n")
