"""From folders, globs, lists and manifests to the files of a batch, each once and in a stable order."""

from __future__ import annotations

import errno
import fnmatch
import glob
import hashlib
import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from vlmcli.batch import manifest
from vlmcli.batch.names import is_image_name, suffix_of
from vlmcli.errors import InputError, UsageError
from vlmcli.images import formats
from vlmcli.paths import as_on_disk


class Shard(NamedTuple):
    number: int
    of: int

    def __str__(self) -> str:
        return f"{self.number}/{self.of}"

    def holds(self, entry: Entry) -> bool:
        """Decided by the relative name alone, so every machine agrees, wherever it keeps the files."""
        name = unicodedata.normalize("NFC", entry.relative).encode(errors="surrogatepass")
        return int.from_bytes(hashlib.sha256(name).digest()[:8], "big") % self.of == self.number - 1


def parse_shard(text: str) -> Shard:
    match = re.fullmatch(r"\s*([0-9]{1,6})\s*/\s*([0-9]{1,6})\s*", text)
    if match is None or not 1 <= int(match[1]) <= int(match[2]):
        raise UsageError(f"--shard must be K/N with K from 1 to N, such as 2/8, not {text!r}.")
    return Shard(int(match[1]), int(match[2]))


@dataclass(slots=True)
class Entry:
    """A file and its questions. `name` is as the user spelt it, and `path` is the same under any spelling."""

    name: str
    path: str
    relative: str  # Below the folder that was named, or as written in a list; with forward slashes.
    prompts: tuple[str, ...]


@dataclass
class Listing:
    """Collects entries. A file that is reached twice is one entry, with the prompts of both."""

    prompts: tuple[str, ...]
    include: Sequence[str] = ()
    exclude: Sequence[str] = ()
    other_files: int = 0  # In folders and globs, and neither images nor text beside them.
    _entries: dict[str, Entry] = field(default_factory=dict)
    _real_folders: dict[str, str] = field(default_factory=dict)

    def entries(self) -> list[Entry]:
        return list(self._entries.values())

    def add_arguments(self, arguments: Sequence[str]) -> None:
        # A shell's `photos/*` also brings the sidecars of an earlier run, and they are not lists.
        images = [argument for argument in arguments if is_image_name(argument)]
        captioned = {*images, *(os.path.splitext(image)[0] for image in images)}
        for argument in arguments:
            if os.path.isdir(argument):
                self._add_folder(argument)
            elif not os.path.lexists(argument):
                self._add_matches(argument)
            elif suffix_of(argument) not in manifest.SUFFIXES:
                self._add_named(argument, argument, self.prompts)
            elif suffix_of(argument) != ".txt" or re.sub(r"(\.page-\d+)?$", "", argument[:-4]) not in captioned:
                self.add_manifest(argument)

    def add_manifest(self, path: str) -> None:
        self.add_rows(manifest.read_manifest(path), os.path.dirname(path) if os.path.isfile(path) else "")

    def add_rows(self, rows: Iterable[manifest.Row], folder: str = "") -> None:
        for written, prompt in rows:
            written = as_on_disk(written, folder)
            name = os.path.join(folder, os.path.expanduser(written))
            prompts = (prompt,) if prompt else self.prompts
            if not is_image_name(name) and os.path.isdir(name):
                self._add_folder(name, prompts)
            else:
                self._add_named(name, written, prompts)

    def _add_matches(self, pattern: str) -> None:
        if not re.search(r"[*?[]", pattern):
            if not is_image_name(pattern):
                raise InputError(f"Cannot read {pattern}: no such file or folder. Check the path.")
            self._add_named(pattern, pattern, self.prompts)  # One missing picture costs that item only.
            return
        pattern = os.path.expanduser(pattern)
        fixed, deep, rest = pattern.partition("**")
        if deep:  # `glob` would go round a loop of links, so the walk here finds the folders for it.
            roots = glob.glob(fixed) if fixed else [""]
            tail = rest.lstrip("/" + os.sep) if rest[:1] in ("/", os.sep) else "*" + rest
            folders = [folder for root in sorted(roots) for folder, _ in self._walk(root)]
            patterns = [os.path.join(glob.escape(folder), tail or "*") for folder in folders]
        else:
            patterns = [pattern]
        matches = [match for one in patterns for match in sorted(glob.glob(one))]
        if not matches:
            raise InputError(f"No file matches {pattern}. Check the pattern; ** stands for any number of folders.")
        root = os.path.dirname(re.split(r"[*?[]", pattern)[0])
        for match in matches:
            if os.path.isdir(match):
                self._add_folder(match)
            else:
                self._add_found(match, _below(root, match), self.prompts)

    def _add_folder(self, root: str, prompts: tuple[str, ...] | None = None) -> None:
        for folder, files in self._walk(root):
            if files is None:  # It becomes a failed item, so that its files are not left out in silence.
                self._add(folder, _below(root, folder), prompts or self.prompts)
            for name in files or ():
                self._add_found(name, _below(root, name), prompts or self.prompts)

    def _walk(self, root: str) -> Iterable[tuple[str, list[str] | None]]:
        """Each folder once, with its files, or `None` if it cannot be read. Links are followed, but never upwards."""
        real_root, seen = os.path.join(os.path.realpath(root), ""), set()
        folders, links = [root], list[str]()
        while folders or links:
            folder = folders.pop() if folders else links.pop(0)  # Links last: a folder goes by its own name.
            real = os.path.join(os.path.realpath(folder), "")
            if real in seen or (real != real_root and real_root.startswith(real)):
                continue
            seen.add(real)
            try:
                with os.scandir(folder or os.curdir) as scan:
                    found = sorted((item for item in scan if item.name[0] != "."), key=lambda item: item.name)
            except OSError:
                yield folder, None
                continue
            files, below, prefix = list[str](), list[str](), os.path.join(folder, "")
            for item in found:
                name, kind = prefix + item.name, _kind(item)
                if kind == "file":
                    files.append(name)
                elif kind == "folder" and not _matches(_below(root, name), self.exclude):
                    (links if item.is_symlink() else below).append(name)
            folders += reversed(below)
            yield folder, files

    def _add_found(self, name: str, relative: str, prompts: tuple[str, ...]) -> None:
        if is_image_name(name) or _looks_like_image(name, asked_for=_matches(relative, self.include)):
            if self._is_wanted(relative):
                self._add(name, relative, prompts)
        elif suffix_of(name) not in (*manifest.SUFFIXES, ".lock"):
            self.other_files += 1

    def _add_named(self, name: str, written: str, prompts: tuple[str, ...]) -> None:
        relative = os.path.normpath(written).replace(os.sep, "/")
        if self._is_wanted(relative):
            self._add(name, relative, prompts)

    def _is_wanted(self, relative: str) -> bool:
        return (not self.include or _matches(relative, self.include)) and not _matches(relative, self.exclude)

    def _add(self, name: str, relative: str, prompts: tuple[str, ...]) -> None:
        folder, base = os.path.split(name)
        if folder not in self._real_folders:
            real = os.path.abspath(folder) if "\0" in folder else os.path.realpath(folder)
            self._real_folders[folder] = os.path.join(real, "")
        path = self._real_folders[folder] + base
        if known := self._entries.get(path):
            known.prompts = tuple(dict.fromkeys((*known.prompts, *prompts)))
        else:
            self._entries[path] = Entry(name, path, relative, prompts)


def _below(root: str, name: str) -> str:
    return name[len(root) :].replace(os.sep, "/").lstrip("/")


def _kind(item: os.DirEntry[str]) -> str | None:
    """A dangling link counts as a file, which then fails. A loop, a pipe or a device is nothing."""
    try:
        if item.is_dir():
            return "folder"
        return "file" if item.is_file() or not os.path.exists(item.path) else None
    except OSError as error:
        return None if error.errno == errno.ELOOP else "file"


def _matches(relative: str, patterns: Sequence[str]) -> bool:
    """A pattern may match the whole path or any run of its parts, in any letter case."""
    if not patterns:
        return False
    path = f"/{relative.lower()}/"
    plain = (pattern.lower().replace(os.sep, "/").removeprefix("./").replace("**/", "*") for pattern in patterns)
    return any(fnmatch.fnmatchcase(path, f"*/{pattern.strip('/')}/*") for pattern in plain)


def _looks_like_image(name: str, asked_for: bool) -> bool:
    """Other suffixes are believed, unless `--include` names them: a camera's raw file starts like a TIFF."""
    if (suffix_of(name) and not asked_for) or not os.path.isfile(name):
        return False
    try:
        with open(name, "rb") as file:
            return formats.sniff(file.read(formats.HEAD_BYTES)) is not None
    except OSError:
        return False
