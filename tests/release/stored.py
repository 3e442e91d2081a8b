"""What users store: a workbook, `read`'s outputs, sidecars, a report and a cache.

`python tests/release/stored.py FOLDER`, with a release's checkout on the path, has that release write them.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from PIL import Image

from tests.documents.drawing import write_pdf
from tests.kit import make_pair, scripted_model
from tests.program import vlmcli

MODEL = ["-m", "mine", "-t", "1"]
COMMANDS = {
    "workbook": ["batch", "photos", "--fields", "name", "-o", "table.xlsx", *MODEL],
    "xmp": ["batch", "photos", "--xmp", *MODEL],
    "sidecars": ["batch", "photos", "--task", "caption", "--sidecar", "-o", "captions.jsonl", *MODEL],
    "folder": ["read", "scans", "-o", "md/", *MODEL],
    "file": ["read", "scans/a.pdf", "-o", "book.md", *MODEL],
    "report": ["report", "captions.jsonl"],
}


def write_photo(name, colour):
    Image.new("RGB", (56, 56), colour).save(Path("photos", name))


if __name__ == "__main__":
    os.makedirs(Path(sys.argv[1], "photos"))
    os.chdir(sys.argv[1])
    os.environ["VLMCLI_HOME"] = home = os.path.abspath("home")
    with tempfile.TemporaryDirectory() as name:
        vlmcli("convert", make_pair(Path(name), language=scripted_model("Old")).model, "--name", "mine")
    write_photo("a.png", "red")
    write_photo("b.png", "blue")
    write_pdf(Path("scans/a.pdf"), "Old", "Old")
    write_pdf(Path("scans/b.pdf"), "Old")
    for arguments in COMMANDS.values():
        vlmcli(*arguments)
    os.mkdir("cache")
    for entry in sorted(Path(home, "cache").iterdir(), key=os.path.getsize)[:2]:
        shutil.copy(entry, "cache")
    shutil.rmtree(home)
