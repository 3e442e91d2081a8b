"""A caption and keywords in XMP sidecars, where photo managers look for them.

Each manager reads only the first list of keywords that it finds. For darktable that is `lr:hierarchicalSubject`, then
`dc:subject` (src/common/exif.cc). For Immich it is `digiKam:TagsList`, then `lr:hierarchicalSubject`, then the photo's
IPTC keywords (`getTagList` in metadata.service.ts). So our keywords go into every list.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress

from vlmcli.batch.inputs.entries import Entries
from vlmcli.batch.inputs.names import suffix_of
from vlmcli.batch.results.stored import StoredRecord
from vlmcli.batch.sidecars.embedded import inherit
from vlmcli.batch.sidecars.names import ShortNames
from vlmcli.batch.sidecars.packet import (
    CAPTION,
    HIERARCHY,
    KEYWORD_LISTS,
    SUBJECT,
    TAGS_LIST,
    Packet,
    Property,
    as_xml_text,
)
from vlmcli.batch.sidecars.writer import Sidecars
from vlmcli.errors import InputError
from vlmcli.images import as_source
from vlmcli.images.formats import RAW_SUFFIXES
from vlmcli.system.outputs import replacing

_OWN = "urn:vlmcli:xmp:1:/"  # Exiv2 adds the slash to a namespace that has none.
_ADDED = Property("vlmcli", _OWN, "AddedKeywords")  # JSON. It tells ours from the user's, and marks the image as done.
_ADDED_WITHOUT_SLASH = _ADDED._replace(namespace=_OWN.removesuffix("/"))
_DELETED = Property("vlmcli", _OWN, "DeletedKeywords")  # JSON: those of ours that the user deleted or moved.
_CAPTION_DIGEST = Property("vlmcli", _OWN, "CaptionDigest")  # Of the caption that we wrote.
_IMAGE_DIGEST = Property("vlmcli", _OWN, "ImageDigest")
_MOST_BYTES = 16 << 20


class XmpSidecars(Sidecars):
    """`a.jpg.xmp`, or for Lightroom `a.xmp`. The user's own caption stays unless it is to be replaced."""

    def __init__(
        self, entries: Entries, lightroom: bool = False, on_notice: Callable[[str], None] = lambda _: None
    ) -> None:
        super().__init__(entries)
        self._short_name = ShortNames(entries, ".xmp", raw_first=True) if lightroom else None
        unread = (entry.name for entry in entries if suffix_of(entry.path) not in RAW_SUFFIXES - {".dng"})
        if lightroom and (name := next(unread, None)):
            on_notice(
                f"Lightroom reads sidecars only for raw files other than DNG, so not for {name} and its like. To copy "
                "them into the photos: exiftool -tagsFromFile %d%f.xmp -XMP-dc:all -XMP-lr:all FILES"
            )

    def path_of(self, image: str, page: int | None = None, pages: int = 0) -> str:
        path = self._short_name(image) if self._short_name else f"{image}.xmp"
        return next(filter(os.path.lexists, (path, path[:-3] + "XMP", path[:-3] + "Xmp")), path)

    def is_written(self, image: str, page: int | None = None, pages: int = 0) -> bool:
        with suppress(InputError):
            packet = _read(self.path_of(image))
            return _is_marked(packet) and packet.text(CAPTION) is not None
        return False

    def why_unwritable(self, image: str, page: int | None = None, pages: int = 0) -> InputError | None:
        try:
            _read(self.path_of(image))
        except InputError as error:
            return InputError(str(error))
        return super().why_unwritable(image)

    def write(self, record: StoredRecord, *, replace: bool) -> bool:
        path, image_digest = self.path_for(record), record.images[0].sha256 or ""
        packet = _read(path)
        is_outdated = packet.text(_IMAGE_DIGEST) != image_digest
        if is_outdated and packet.text(_CAPTION_DIGEST) == _digest(packet.text(CAPTION) or ""):
            packet.set_text(CAPTION, "")
        if packet.text(_CAPTION_DIGEST) is None:
            inherit(packet, record.path, is_new=not os.path.exists(path))
        takes_caption = replace or not packet.text(CAPTION)
        if takes_caption:
            packet.set_text(CAPTION, record.text)
        _take_back_keywords(packet)
        _add_keywords(packet, record.json["data"]["keywords"])
        packet.set_text(_CAPTION_DIGEST, _digest(record.text) if takes_caption else packet.text(_CAPTION_DIGEST) or "-")
        packet.set_text(_IMAGE_DIGEST, image_digest)
        _save(packet, path)
        return takes_caption

    def withdraw(self, record: StoredRecord) -> None:
        path = self.path_for(record)
        with suppress(InputError):
            if _is_marked(packet := _read(path)):
                if _digest(packet.text(CAPTION) or "") == _digest(record.text):
                    packet.set_text(CAPTION, "")
                _take_back_keywords(packet)
                _save(packet, path)

    def _is_current(self, image: str) -> bool | None:
        digest = _read(self.path_of(image)).text(_IMAGE_DIGEST)
        return digest == as_source(image).sha256() if digest else None


def _take_back_keywords(packet: Packet) -> None:
    """Removes ours, and the mark. One that is missing from a list that we put it in was deleted by the user."""
    added = _words(packet, _ADDED) + _words(packet, _ADDED_WITHOUT_SLASH)
    # A sidecar without our digests has our keywords only in `dc:subject`.
    others = filter(packet.has, KEYWORD_LISTS) if packet.text(_CAPTION_DIGEST) else ()
    written = {SUBJECT, *others}
    intact = [word for word in added if all(word in packet.items(prop) for prop in written)]
    for prop in written:
        packet.remove_items(prop, intact)
    if deleted := {*_words(packet, _DELETED), *added}.difference(intact):
        packet.set_text(_DELETED, json.dumps(sorted(deleted), ensure_ascii=False))
    packet.remove(_ADDED)
    packet.remove(_ADDED_WITHOUT_SLASH)


def _add_keywords(packet: Packet, keywords: Sequence[str]) -> None:
    deleted = _words(packet, _DELETED)
    if not packet.items(HIERARCHY):  # A new list would hide the user's keywords in the others.
        paths = [path.replace("/", "|") for path in packet.items(TAGS_LIST)]
        left_out = {*deleted, *(level for path in paths for level in path.split("|"))}
        packet.add_items(HIERARCHY, paths + [word for word in packet.items(SUBJECT) if word not in left_out])
    present = [*deleted, *(item for prop in KEYWORD_LISTS for item in packet.items(prop))]
    known = {name.casefold() for item in present for name in (item, re.split("[|/]", item)[-1])}
    new = [word for word in map(as_xml_text, keywords) if word.casefold() not in known]
    for prop in KEYWORD_LISTS if packet.has(TAGS_LIST) else (SUBJECT, HIERARCHY):
        packet.add_items(prop, new)
    packet.set_text(_ADDED, json.dumps(new, ensure_ascii=False))


def _is_marked(packet: Packet) -> bool:
    return bool(packet.text(_ADDED) or packet.text(_ADDED_WITHOUT_SLASH))


def _words(packet: Packet, prop: Property) -> list[str]:
    with suppress(ValueError, TypeError):
        return list(map(str, json.loads(packet.text(prop) or "")))
    return []


def _digest(caption: str) -> str:
    """Other programs may change white space when they save."""
    return hashlib.sha256(" ".join(as_xml_text(caption).split()).encode()).hexdigest()[:16]


def _read(path: str) -> Packet:
    if not os.path.lexists(path):
        return Packet()
    try:
        if not os.path.isfile(path) or os.path.getsize(path) > _MOST_BYTES:
            raise ValueError(f"it is not a file of at most {_MOST_BYTES >> 20} megabytes")
        with open(path, "rb") as file:
            return Packet(file.read())
    except (OSError, ValueError) as error:
        reason = error.strerror.lower() if isinstance(error, OSError) and error.strerror else error
        raise InputError(f"Cannot add to {path}: {reason}. It is left as it is; mend it or move it away.") from None


def _save(packet: Packet, path: str) -> None:
    with replacing(path) as file:
        file.write(packet.to_bytes())
