"""The file that marks a folder of the store as a finished model. It holds no absolute path, so the store can move."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from vlmcli.errors import ModelError
from vlmcli.models.files import ModelFiles

MANIFEST_NAME = "manifest.json"
_FORMAT_VERSION = 1


@dataclass(frozen=True)
class Manifest:
    name: str
    repo: str
    revision: str
    """Empty for a model that was added from the disk; `repo` is then its folder's name."""
    model: str
    mmproj: str | None
    sizes: dict[str, int]
    """The bytes of every file, shards included, by name."""

    @property
    def size(self) -> int:
        return sum(self.sizes.values())

    def files_in(self, folder: Path) -> ModelFiles:
        return ModelFiles(folder / self.model, folder / self.mmproj if self.mmproj else None)


def write_manifest(folder: Path, manifest: Manifest) -> None:
    text = json.dumps({"version": _FORMAT_VERSION, **asdict(manifest)}, indent=2)
    (folder / MANIFEST_NAME).write_text(text + "\n", encoding="utf-8")


def listed_files(folder: Path) -> list[str]:
    """The names that vlmcli stored in the folder, whole or not, with the manifest's last."""
    try:
        fields = json.loads((folder / MANIFEST_NAME).read_bytes())
        del fields["version"]
        return [*(name for name in Manifest(**fields).sizes if Path(name).name == name), MANIFEST_NAME]
    except (OSError, ValueError, TypeError, KeyError):
        return []


def read_manifest(folder: Path) -> Manifest | None:
    """The folder's manifest, or None if it or a file that it lists is missing or damaged."""
    try:
        fields = json.loads((folder / MANIFEST_NAME).read_bytes())
        version = fields.pop("version")
        if version > _FORMAT_VERSION:
            raise ModelError(
                f"{folder} was stored by a newer vlmcli (format version {version}; this one reads up to "
                f"{_FORMAT_VERSION}). Upgrade vlmcli, or delete that folder and pull the model again."
            )
        manifest = Manifest(**fields)
        lists_its_files = {manifest.model, manifest.mmproj or manifest.model} <= manifest.sizes.keys()
        is_whole = all((folder / name).stat().st_size == size for name, size in manifest.sizes.items())
    except (OSError, ValueError, TypeError, KeyError, AttributeError):
        return None
    return manifest if lists_its_files and is_whole else None
