"""From folders, globs, lists and manifests to the files of a batch, each once and in a stable order."""

from __future__ import annotations

import errno
import fnmatch
import functools
import glob
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from vlmcli.batch.inputs import manifest
from vlmcli.batch.inputs.entries import Entries, Entry
from vlmcli.batch.inputs.names import is_image_name, is_media_name, is_system_name, suffix_of
from vlmcli.batch.scratch import Scratch
from vlmcli.errors import InputError
from vlmcli.images import formats
from vlmcli.system.paths import as_on_disk, as_pattern

_BESIDE_IMAGES = (*manifest.SUFFIXES, ".xmp", ".xlsx", ".lock")
_COUNTED_SUFFIXES = 100


class Listing:
    """Collects entries. In folders and globs it takes images, and files with a suffix in `also`.

    `ram_bytes` is the user's budget, which a list or a manifest must fit while it is read.
    """

    def __init__(
        self,
        prompts: tuple[str, ...],
        include: Sequence[str] = (),
        exclude: Sequence[str] = (),
        also: Iterable[str] = (),
        ram_bytes: int | None = None,
    ) -> None:
        self.prompts, self.include, self.exclude, self.ram_bytes = prompts, include, exclude, ram_bytes
        self.left_out: Counter[str] = Counter()  # By suffix: neither images nor the text that lies beside them.
        self.takes_row_prompts = True
        self._also = frozenset(also)
        self._entries = Entries()
        self._scratch = Scratch("CREATE TABLE seen (path PRIMARY KEY); CREATE TABLE names (key PRIMARY KEY, name)")
        self._real_folder = functools.lru_cache(maxsize=256)(_real_folder)

    def entries(self) -> Entries:
        return self._entries

    def add_arguments(self, arguments: Sequence[str]) -> None:
        # A shell's `photos/*` also brings the sidecars of an earlier run, and they are not lists.
        images = [argument for argument in arguments if is_media_name(argument)]
        captioned = {*images, *(os.path.splitext(image)[0] for image in images)}
        for argument in arguments:
            if len(arguments) > 1 and is_system_name(os.path.basename(argument)):
                continue
            if suffix_of(argument) == ".xmp" and argument[:-4] in captioned:
                continue
            if os.path.isdir(argument):
                self._add_folder(argument)
            elif not os.path.lexists(argument):
                self._add_matches(argument)
            elif suffix_of(argument) not in manifest.SUFFIXES:
                self._add_named(argument, argument, self.prompts)
            elif suffix_of(argument) != ".txt" or re.sub(r"(\.page-\d+)?$", "", argument[:-4]) not in captioned:
                self.add_manifest(argument)

    def add_manifest(self, path: str) -> None:
        folder = os.path.dirname(path) if os.path.isfile(path) else ""
        self.add_rows(manifest.read_manifest(path, folder, self.ram_bytes), folder)

    def add_rows(self, rows: Iterable[manifest.ManifestRow], folder: str = "") -> None:
        for written, prompt in rows:
            written = as_on_disk(written, folder)
            name = os.path.join(folder, os.path.expanduser(written))
            prompts = (prompt,) if prompt and self.takes_row_prompts else self.prompts
            if not is_image_name(name) and os.path.isdir(name):
                self._add_folder(name, prompts)
            else:
                self._add_named(name, written, prompts)

    def _add_matches(self, pattern: str) -> None:
        if not re.search(r"[*?[]", pattern):
            if not is_media_name(pattern):
                raise InputError(f"Cannot read {pattern}: no such file or folder. Check the path.")
            self._add_named(pattern, pattern, self.prompts)  # One missing picture costs that item only.
            return
        root, escaped = as_pattern(pattern)
        fixed, deep, rest = escaped.partition("**")
        if deep:  # `glob` would go round a loop of links, so the walk here finds the folders for it.
            roots = glob.glob(fixed) if fixed else [""]
            tail = rest.lstrip("/" + os.sep) if rest[:1] in ("/", os.sep) else "*" + rest
            folders = [folder for top in sorted(roots, key=_in_order) for folder, _ in self._walk(top)]
            patterns = [os.path.join(glob.escape(folder), tail or "*") for folder in folders]
        else:
            patterns = [escaped]
        matches = 0
        for match in (match for one in patterns for match in sorted(glob.iglob(one), key=_in_order)):
            matches += 1
            if any(map(is_system_name, _below(root, match).split("/"))):
                continue
            if os.path.isdir(match):
                self._add_folder(match)
            else:
                is_asked_for = is_media_name(pattern) and is_media_name(match)
                (self._add_named if is_asked_for else self._add_found)(match, _below(root, match), self.prompts)
        if not matches:
            raise InputError(f"No file matches {pattern}. Check the pattern; ** stands for any number of folders.")

    def _add_folder(self, root: str, prompts: tuple[str, ...] | None = None) -> None:
        for folder, files in self._walk(root):
            if files is None:  # It becomes a failed item, so that its files are not silently skipped.
                self._add(folder, _below(root, folder), prompts or self.prompts)
            for name in files or ():
                self._add_found(name, _below(root, name), prompts or self.prompts)

    def _walk(self, root: str) -> Iterator[tuple[str, Iterable[str] | None]]:
        """Each folder once, with its files, or `None` if it cannot be read. Links are followed, but never upwards."""
        real_root = os.path.join(os.path.realpath(root), "")
        folders, links = [root], list[str]()
        self._scratch.run("DELETE FROM seen")
        while folders or links:
            folder = folders.pop() if folders else links.pop(0)  # Links last: a folder goes by its own name.
            real = os.path.join(os.path.realpath(folder), "")
            is_above = real != real_root and real_root.startswith(real)
            if is_above or not self._scratch.run("INSERT OR IGNORE INTO seen VALUES (?)", real):
                continue
            try:
                below = self._scan(folder)
            except OSError:
                yield folder, None
                continue
            wanted = [name for name in sorted(below, key=_in_order) if not _matches(_below(root, name), self.exclude)]
            links += filter(os.path.islink, wanted)
            folders += (name for name in reversed(wanted) if not os.path.islink(name))
            yield folder, self._scanned_files(folder)

    def _scan(self, folder: str) -> list[str]:
        """Gives the folders in it. Its files are sorted on the disk, since there may be millions."""
        self._scratch.run("DELETE FROM names")
        below = []
        with os.scandir(folder or os.curdir) as scan:
            for item in scan:
                kind = None if item.name[0] == "." or is_system_name(item.name) else _kind(item)
                if kind == "file":
                    self._scratch.run("INSERT OR IGNORE INTO names VALUES (?, ?)", _in_order(item.name), item.name)
                elif kind == "folder":
                    below.append(os.path.join(folder, item.name))
        return below

    def _scanned_files(self, folder: str) -> Iterator[str]:
        prefix = os.path.join(folder, "")
        for (name,) in self._scratch.all("SELECT name FROM names ORDER BY key"):
            yield prefix + name

    def _add_found(self, name: str, relative: str, prompts: tuple[str, ...]) -> None:
        if is_image_name(name) or self._is_taken_too(name, relative):
            if self._is_wanted(relative):
                self._add(name, relative, prompts)
        elif (suffix := suffix_of(name)) not in _BESIDE_IMAGES:
            is_counted = suffix in self.left_out or len(self.left_out) < _COUNTED_SUFFIXES or is_media_name(name)
            self.left_out[suffix if is_counted else ""] += 1

    def _is_taken_too(self, name: str, relative: str) -> bool:
        """For a file without an image's suffix.

        Content counts only if it has no suffix or `--include` names it, since a camera's raw file starts like a TIFF.
        """
        suffix, is_named = suffix_of(name), _matches(relative, self.include)
        if suffix in self._also or (is_named and any(suffix in one.lower() for one in self.include if suffix)):
            return is_media_name(name) or _starts_like_image(name)
        return (is_named or not suffix) and _starts_like_image(name)

    def _add_named(self, name: str, written: str, prompts: tuple[str, ...]) -> None:
        relative = os.path.normpath(written).replace(os.sep, "/")
        if self._is_wanted(relative):
            self._add(name, relative, prompts)

    def _is_wanted(self, relative: str) -> bool:
        return (not self.include or _matches(relative, self.include)) and not _matches(relative, self.exclude)

    def _add(self, name: str, relative: str, prompts: tuple[str, ...]) -> None:
        folder, base = os.path.split(name)
        self._entries.add(Entry(name, self._real_folder(folder) + base, relative, prompts))


def _in_order(name: str) -> str:
    """A key by which `page-2` comes before `page-10`. The name itself tells `02` from `2`."""
    return re.sub("0*([0-9]+)", lambda number: f"0{len(number[1]):03}{number[1]}", name) + "\0" + name


def _real_folder(folder: str) -> str:
    return os.path.join(os.path.abspath(folder) if "\0" in folder else os.path.realpath(folder), "")


def _below(root: str, name: str) -> str:
    return name[len(root) :].replace(os.sep, "/").lstrip("/")


def _kind(item: os.DirEntry[str]) -> str | None:
    """A dangling link counts as a file, which then fails. Link loops, pipes and devices are skipped."""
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


def _starts_like_image(name: str) -> bool:
    if not os.path.isfile(name):
        return False
    try:
        with open(name, "rb") as file:
            head = file.read(formats.HEAD_BYTES)
    except OSError:
        return False
    return formats.sniff(head) is not None
