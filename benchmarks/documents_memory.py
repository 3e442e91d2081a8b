"""The peak memory of `vlmcli read` for 20 pages and for 200, made of the PDFs in a folder.

    python -m benchmarks.documents_memory FOLDER [MODEL]

Without MODEL, a tiny one with a fixed answer stands in: every step of a page runs, and the weights do not hide a leak.
"""

from __future__ import annotations

import itertools
import sys
import tempfile
from pathlib import Path

import pypdfium2 as pdfium

from benchmarks.measure import VLMCLI, measure, save
from tests.kit import make_pair, scripted_model
from vlmcli.system.units import MIB

_LENGTHS = (20, 200)


def stand_in(folder: Path) -> list[object]:
    return [*make_pair(folder, language=scripted_model("Page 7")).flags, "--image-max-tokens", 64, "-t", 1]


def main() -> None:
    sources, peaks = [pdfium.PdfDocument(path) for path in sorted(Path(sys.argv[1]).glob("*.pdf"))], {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model = ["-m", sys.argv[2]] if sys.argv[2:] else stand_in(folder)
        for length in _LENGTHS:
            book = pdfium.PdfDocument.new()
            for source in itertools.islice(itertools.cycle(sources), length):
                book.import_pages(source, [0])
            book.save(folder / "book.pdf")
            command = ["read", folder / "book.pdf", "-o", folder / f"{length}.md", "--ram", "600M", "--no-cache"]
            done = measure([*VLMCLI, *command, *model], interval=0.05)
            if done.code:
                raise SystemExit(done.err)
            peaks[length] = round(done.peak_bytes / MIB)
    print(peaks)
    save("documents_memory", {"model": sys.argv[2] if sys.argv[2:] else "stand-in", "peak_mib_by_pages": peaks})


if __name__ == "__main__":
    main()
