"""Documents with words in given places."""

from tests.images.making import pdf

_FONT = b"<</Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding>>"


def pdf_of(*pages):
    """An A4 PDF. Each page is a list of (left, top, text) or (left, top, text, size), in points."""

    def drawn(left, top, text, size=10):
        return b"BT/F %d Tf %d %d Td<%s>Tj ET " % (size, left, 842 - top, text.encode("cp1252").hex().encode())

    file = pdf([b"".join(drawn(*line) for line in page) for page in pages], _FONT)
    return file.replace(b"[0 0 200 100]", b"[0 0 595 842]")
