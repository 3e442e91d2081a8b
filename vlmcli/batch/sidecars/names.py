"""Which file beside an image is that image's."""

from __future__ import annotations

import os
import re
import unicodedata
from contextlib import suppress

from vlmcli.batch.inputs.entries import Entries
from vlmcli.batch.inputs.names import is_image_name, suffix_of
from vlmcli.batch.scratch import Scratch
from vlmcli.images.formats import CLIP_SUFFIXES, RAW_SUFFIXES

_TABLES = """
CREATE TABLE folders (folder PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE long (folder, name, PRIMARY KEY (folder, name)) WITHOUT ROWID;
CREATE TABLE images (name PRIMARY KEY, folded, stem, base);
CREATE INDEX by_folded ON images (folded);
CREATE INDEX by_stem ON images (stem);
"""
_SELDOM_CAPTIONED = (".svg", ".jxl", *RAW_SUFFIXES)


class ShortNames:
    """`b.jpg` gets `b.txt`. Where two files would share that, each keeps its suffix: `a.jpg.txt`, `a.png.txt`.

    Names depend on what is in the folder, not on what a run selects, so shards and filters agree on them. They are
    compared as a file system that ignores case would, since the folder may be copied to one.
    """

    def __init__(self, entries: Entries, suffix: str, raw_first: bool = False) -> None:
        """With `raw_first`, a camera's raw file has the short name even beside its JPEG."""
        self._entries, self._suffix, self._raw_first = entries, suffix, raw_first
        self._tables = Scratch(_TABLES)

    def __call__(self, image: str) -> str:
        folder, name = os.path.split(image)
        if self._tables.run("INSERT OR IGNORE INTO folders VALUES (?)", folder):
            self._decide(folder)  # Read once, before this run's own sidecars can change the result.
        is_long = suffix_of(name) in CLIP_SUFFIXES or self._tables.one(
            "SELECT 1 FROM long WHERE folder = ? AND name = ?", folder, name
        )
        return (image if is_long else os.path.splitext(image)[0]) + self._suffix

    def _decide(self, folder: str) -> None:
        tables = self._tables
        tables.run("DELETE FROM images")
        with suppress(OSError, ValueError), os.scandir(folder) as scan:
            for item in scan:
                if is_image_name(item.name) or (self._raw_first and suffix_of(item.name) in RAW_SUFFIXES):
                    self._note(item.name)
        for name in self._entries.names_in(folder):
            if suffix_of(name) not in CLIP_SUFFIXES:
                self._note(name)
        add = "INSERT OR IGNORE INTO long VALUES (?, ?)"
        # The short name of `a.jpg.png` is the long one of `a.jpg`.
        for (name,) in tables.all("SELECT name FROM images WHERE base IS NULL OR base IN (SELECT folded FROM images)"):
            tables.run(add, folder, name)
        for (stem,) in tables.all("SELECT stem FROM images GROUP BY stem HAVING count(*) > 1"):
            names = [name for (name,) in tables.all("SELECT name FROM images WHERE stem = ?", stem)]
            owner = self._owner([os.path.join(folder, name) for name in names])
            for name in names:
                if os.path.join(folder, name) != owner:
                    tables.run(add, folder, name)

    def _note(self, name: str) -> None:
        folded = unicodedata.normalize("NFC", name).casefold()
        stem = os.path.splitext(folded)[0]
        is_risky = folded.endswith(self._suffix) or suffix_of(stem) in CLIP_SUFFIXES
        base = None if is_risky else re.sub(r"\.page-\d+$", "", stem)
        self._tables.run("INSERT OR IGNORE INTO images VALUES (?, ?, ?, ?)", name, folded, stem, base)

    def _owner(self, rivals: list[str]) -> str | None:
        """A short sidecar stays with the image that had it before the others came, if that can be told."""
        raws = [image for image in rivals if suffix_of(image) in RAW_SUFFIXES]
        if self._raw_first and len(raws) == 1:
            return raws[0]
        times = {}
        for image in rivals:
            with suppress(OSError, ValueError):
                if not os.path.lexists(image + self._suffix):
                    times[image] = os.stat(image), os.stat(os.path.splitext(image)[0] + self._suffix)
        guesses = (
            list(times),
            [image for image, (own, sidecar) in times.items() if own.st_ctime_ns < sidecar.st_ctime_ns],
            [image for image, (own, sidecar) in times.items() if own.st_mtime_ns < sidecar.st_mtime_ns],
            [image for image in times if suffix_of(image) not in _SELDOM_CAPTIONED],
        )
        return next((images[0] for images in guesses if len(images) == 1), None)
