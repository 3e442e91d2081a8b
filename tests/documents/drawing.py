from PIL import Image, ImageDraw, ImageFont


def draw_page(lines=("Invoice", "The total is 1,136 euros."), size=(512, 512), font_size=24):
    page = Image.new("RGB", size, "white")
    for index, line in enumerate(lines):
        font = ImageFont.load_default(font_size * 3 // 2 if index == 0 else font_size)
        ImageDraw.Draw(page).text((40, 60 + 3 * font_size * index), line, "black", font)
    return page


def write_pdf(path, *pages):
    """Each page is a line of real text, or None for a blank one."""
    kids = " ".join(f"{4 + 2 * index} 0 R" for index in range(len(pages)))
    objects = ["<</Type/Catalog/Pages 2 0 R>>", f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}>>"]
    objects.append("<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>")
    for line in pages:
        content = f"BT /F 9 Tf 9 50 Td ({line}) Tj ET" if line else ""
        resources = "/Resources<</Font<</F 3 0 R>>>>"
        objects.append(f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 180 90]{resources}/Contents {len(objects) + 2} 0 R>>")
        objects.append(f"<</Length {len(content)}>>stream\n{content}\nendstream")
    body = "".join(f"{number} 0 obj\n{text}\nendobj\n" for number, text in enumerate(objects, 1))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"%PDF-1.4\n{body}trailer<</Root 1 0 R>>")
    return path
