"""Files of the kinds that Pillow does not write."""

import hashlib
import io
import struct

from PIL import Image, ImageDraw, ImageFont
from PIL.TiffImagePlugin import ImageFileDirectory_v2

_PDF_PADDING = bytes.fromhex("28bf4e5e4e758a4164004e56fffa01082e2e00b6d0683e802f0ca9fe6453697a")
HELVETICA = b"<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>"


def pdf(contents, font=HELVETICA, page_keys=b"", password=None, objects=()):
    """A page of 200×100 points for each content stream. `objects` are numbered from 4, and 4 is the picture /I."""
    trailer, key = b"", None
    if password is not None:  # The standard handler, revision 2.
        padded, owner = (password.encode() + _PDF_PADDING)[:32], bytes(32)
        key = hashlib.md5(padded + owner + struct.pack("<i", -4) + b"id").digest()[:5]
        values = owner.hex().encode(), _rc4(key, _PDF_PADDING).hex().encode()
        trailer = b"/ID[(id)(id)]/Encrypt<</Filter/Standard/V 1/R 2/P -4/O<%s>/U<%s>>>" % values
    first = 4 + len(objects)
    kids = b" ".join(b"%d 0 R" % (first + 2 * index) for index in range(len(contents)))
    bodies = [b"<</Type/Catalog/Pages 2 0 R>>", b"<</Type/Pages/Count %d/Kids[%s]>>" % (len(contents), kids), font]
    bodies += objects
    for content in contents:
        number = len(bodies) + 2
        resources = b"/Resources<</Font<</F 3 0 R>>/XObject<</I 4 0 R>>>>"
        bodies.append(
            b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 200 100]%s%s/Contents %d 0 R>>" % (resources, page_keys, number)
        )
        locked = _rc4(hashlib.md5(key + struct.pack("<IB", number, 0)).digest()[:10], content) if key else content
        bodies.append(pdf_stream(locked))
    file, rows = bytearray(b"%PDF-1.4\n"), [b"0000000000 65535 f \n"]
    for number, body in enumerate(bodies, 1):
        rows.append(b"%010d 00000 n \n" % len(file))
        file += b"%d 0 obj\n%s\nendobj\n" % (number, body)
    end = b"trailer<</Size %d/Root 1 0 R%s>>\nstartxref\n%d\n%%%%EOF" % (len(rows), trailer, len(file))
    return bytes(file + b"xref\n0 %d\n" % len(rows) + b"".join(rows) + end)


def pdf_stream(data, keys=b""):
    return b"<<%s/Length %d>>stream\n%s\nendstream" % (keys, len(data), data)


def pdf_text(text, x=10, y=50):
    return b"BT/F 8 Tf %d %d Td(%s)Tj ET " % (x, y, text.encode())


def _rc4(key, data):
    state, j = list(range(256)), 0
    for i in range(256):
        j = (j + state[i] + key[i % len(key)]) % 256
        state[i], state[j] = state[j], state[i]
    result, j = bytearray(), 0
    for count, byte in enumerate(data, 1):
        i = count % 256
        j = (j + state[i]) % 256
        state[i], state[j] = state[j], state[i]
        result.append(byte ^ state[(state[i] + state[j]) % 256])
    return bytes(result)


def dng(picture, preview, orientation=1, compression=1):
    """`picture` as an RGGB mosaic, beneath a first directory that holds `preview` as a JPEG."""
    import numpy

    rgb = numpy.asarray(picture, "<u2") * 257
    mosaic = rgb[:, :, 1].copy()
    mosaic[::2, ::2], mosaic[1::2, 1::2] = rgb[::2, ::2, 0], rgb[1::2, 1::2, 2]
    jpeg = io.BytesIO()
    preview.save(jpeg, "JPEG")

    def directory(offset, size, data, values):
        tags = ImageFileDirectory_v2()
        tags.tagtype.update({330: 4, 33421: 3, 33422: 1, 50706: 1})
        tags.update({256: size[0], 257: size[1], 273: 0, 278: size[1], 279: len(data), **values})
        return tags.tobytes(offset) + data + bytes(len(data) % 2)

    sensor = {254: 0, 258: 16, 259: compression, 262: 32803, 277: 1, 33421: (2, 2), 33422: bytes((0, 1, 1, 2))}
    beneath = directory(8, picture.size, mosaic.tobytes(), sensor)
    camera = {254: 1, 258: (8, 8, 8), 259: 7, 262: 6, 274: orientation, 277: 3, 330: 8, 50706: bytes((1, 4, 0, 0))}
    start = 8 + len(beneath)
    return b"II*\0" + struct.pack("<I", start) + beneath + directory(start, preview.size, jpeg.getvalue(), camera)


def video(path, pictures, rate=10, codec="libx264", key_frames=10, prepare=None, **options):
    import av

    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, rate)
        stream.codec_context.gop_size, stream.codec_context.thread_count = key_frames, 1
        for index, picture in enumerate(pictures):
            if index == 0:
                stream.width, stream.height = picture.size
                prepare and prepare(stream)
            container.mux(stream.encode(av.VideoFrame.from_image(picture)))
        container.mux(stream.encode())
    return path


def page_of_text(lines, size=(600, 800), points=20):
    page = Image.new("L", size, 255)
    ImageDraw.Draw(page).multiline_text((60, 80), "\n".join(lines), 0, ImageFont.load_default(points), spacing=points)
    return page
