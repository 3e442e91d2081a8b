import io

import pytest
from PIL import Image

from vlmcli import images


@pytest.fixture
def encode():
    def encode(image, format_name, **options):
        if format_name == "HEIF":
            pytest.importorskip("pillow_heif").register_heif_opener()
        if format_name == "PDF":
            pytest.importorskip("pypdfium2")
        stream = io.BytesIO()
        image.save(stream, format_name, **options)
        return stream.getvalue()

    return encode


@pytest.fixture
def shown():
    """What the engine would be given for a single picture."""

    def shown(value, size=None, box=None):
        (info,) = images.probe(images.as_source(value))
        picture = images.render(info, size or (info.width, info.height), box)
        assert picture.mode == "RGB"
        return picture

    return shown


@pytest.fixture
def quadrants():
    """Red and green above blue and yellow, wider than high."""
    image = Image.new("RGB", (96, 64), (255, 0, 0))
    image.paste((0, 255, 0), (48, 0, 96, 32))
    image.paste((0, 0, 255), (0, 32, 48, 64))
    image.paste((255, 255, 0), (48, 32, 96, 64))
    return image
