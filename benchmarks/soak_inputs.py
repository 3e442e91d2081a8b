"""The soak's seeded mix of good, huge and damaged files."""

from __future__ import annotations

import io
import random
import zlib
from dataclasses import dataclass

import numpy
import pillow_heif
from PIL import Image

_GOOD = [("png", "RGB"), ("png", "P"), ("png", "RGBA"), ("png", "L"), ("jpg", "RGB"), ("jpg", "RGB"), ("jpg", "CMYK")]
_GOOD += [("webp", "RGB"), ("gif", "P"), ("tif", "RGB"), ("tif", "1"), ("bmp", "RGB"), ("avif", "RGB")]
_FORMATS = {"jpg": "JPEG", "tif": "TIFF", "heic": "HEIF"}
_SHARES = {"good": 0.77, "document": 0.02, "huge": 0.01, "damaged": 0.2}


@dataclass(frozen=True)
class Input:
    """A `good` file or `document` must be answered. The other kinds may be answered or refused."""

    kind: str
    suffix: str
    content: bytes
    pages: int = 1

    @property
    def is_good(self) -> bool:
        return self.kind in ("good", "document")


def _picture(rng: random.Random, size: tuple[int, int], mode: str = "RGB") -> Image.Image:
    blocks = numpy.frombuffer(rng.randbytes(6 * 8 * 3), numpy.uint8).reshape(6, 8, 3)
    return Image.fromarray(blocks).convert(mode).resize(size, Image.Resampling.NEAREST)


def _saved(image: Image.Image, suffix: str, **options: object) -> bytes:
    file = io.BytesIO()
    if suffix == "pdf":
        options |= {"creationDate": None, "modDate": None}
    image.save(file, _FORMATS.get(suffix, suffix.upper()), **options)
    return file.getvalue()


def _pdf(drawing: bytes, *images: tuple[bytes, bytes]) -> bytes:
    """One page. The first image is /I, and each is its dictionary's entries and its pixels."""
    resources = b"/XObject << /I 5 0 R >>" if images else b""
    objects = [
        b"<< /Type /Catalog /Pages 2 0 R >>",
        b"<< /Type /Pages /Kids [3 0 R] /Count 1 >>",
        b"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 600 800] /Contents 4 0 R /Resources << %s >> >>" % resources,
    ]
    for entries, content in ((b"", drawing), *images):
        packed = zlib.compress(content)
        objects.append(
            b"<< %s /Filter /FlateDecode /Length %d >>\nstream\n%s\nendstream" % (entries, len(packed), packed)
        )
    body, table = b"%PDF-1.4\n", b"0000000000 65535 f \n"
    for number, text in enumerate(objects, 1):
        table += b"%010d 00000 n \n" % len(body)
        body += b"%d 0 obj\n%s\nendobj\n" % (number, text)
    count = len(objects) + 1
    return body + b"xref\n0 %d\n%strailer << /Size %d /Root 1 0 R >>\nstartxref\n%d\n%%%%EOF" % (
        count,
        table,
        count,
        len(body),
    )


def _huge(rng: random.Random) -> list[Input]:
    photo, grey = _picture(rng, (6000, 4000)), b"/Subtype /Image /ColorSpace /DeviceGray /BitsPerComponent 8"
    masked = (
        (grey + b" /Width 8 /Height 8 /SMask 6 0 R", bytes(64)),
        (grey + b" /Width 12000 /Height 12000", bytes(12000**2)),
    )
    files = [
        ("jpg", _saved(photo, "jpg")),
        ("jpg", _saved(photo, "jpg", progressive=True, subsampling=0)),
        ("png", _saved(photo, "png", compress_level=3)),
        ("png", _saved(_picture(rng, (800, 16000)), "png")),
        ("png", _saved(Image.new("1", (30000, 30000)), "png")),
        ("webp", _saved(photo, "webp", method=0)),
        ("tif", _saved(photo, "tif", compression="tiff_adobe_deflate")),
        ("heic", _saved(photo.resize((3000, 2000)), "heic", enc_params={"preset": "ultrafast"})),
        ("pdf", _saved(photo, "pdf", resolution=600, progressive=True)),
        ("pdf", _pdf(b"1 1 m 9 9 l S\n" * 1_000_000)),
        ("pdf", _pdf(b"600 0 0 800 0 0 cm /I Do", *masked)),
    ]
    return [Input("huge", suffix, content) for suffix, content in files]


def _damaged(rng: random.Random, whole: Input) -> Input:
    content, cut = bytearray(whole.content), rng.randrange(len(whole.content))
    match rng.choice(["cut", "cut", "flipped", "flipped", "header", "zeroed", "replaced"]):
        case "cut":
            del content[cut:]
        case "flipped":
            for _ in range(rng.choice([1, 4, 40])):
                content[rng.randrange(len(content))] ^= 1 << rng.randrange(8)
        case "header":
            content[rng.randrange(min(64, len(content)))] = rng.choice([0, 0x7F, 0xFF])
        case "zeroed":
            content[cut:] = bytes(len(content) - cut)
        case _:
            content[:] = rng.choice([b"", b"<html>Not found</html>", rng.randbytes(500)])
    return Input("damaged", whole.suffix, bytes(content))


class Inputs:
    def __init__(self, seed: int) -> None:
        pillow_heif.register_heif_opener()
        rng = random.Random(seed)

        def small(mode: str = "RGB") -> Image.Image:
            return _picture(rng, (rng.randint(1, 240), rng.randint(1, 180)), mode)

        good = [Input("good", suffix, _saved(small(mode), suffix)) for suffix, mode in _GOOD * 12]
        documents = [Input("document", "heic", _saved(small(), "heic")) for _ in range(3)]
        for suffix, pages in (("pdf", 1), ("pdf", 3), ("tif", 2), ("tif", 3)):
            content = _saved(small(), suffix, save_all=True, append_images=[small() for _ in range(pages - 1)])
            documents.append(Input("document", suffix, content, pages))
        self._pools = {"good": good, "document": documents, "huge": _huge(rng)}

    def draw(self, rng: random.Random) -> Input:
        (kind,) = rng.choices(list(_SHARES), list(_SHARES.values()))
        if kind != "damaged":
            return rng.choice(self._pools[kind])
        return _damaged(rng, rng.choice(self._pools["good"] + self._pools["document"]))
