"""Writes seeded PDF invoices in several languages and layouts, with a fields.csv for `benchmarks.fields`."""

from __future__ import annotations

import argparse
import csv
import random
from datetime import date, timedelta
from pathlib import Path

from tests.fields.printing import pdf_of

# Title, number, order, date, due date, customer, net, tax, total, then how dates and amounts are written.
LANGUAGES = (
    ("INVOICE|Invoice No.|PO No.|Issue date|Payment due|Bill to|Subtotal|VAT 20%|Total due", "%d %b %Y", "£{}", "GBP"),
    ("Tax Invoice|Invoice #|Your order|Date|Due|Customer|Total ex GST|GST|Balance Due", "%B %d, %Y", "AUD {}", "AUD"),
    (
        "Rechnung|Rechnungs-Nr.|Auftrags-Nr.|Datum|Fällig am|Kunde|Summe netto|MwSt. 20 %|Gesamtsumme",
        "%d.%m.%Y",
        "{} €",
        "EUR",
    ),
    (
        "FACTURE|Facture n°|Commande n°|Émise le|Échéance|Client|Total HT|TVA 20 %|Net à payer",
        "%d/%m/%Y",
        "{} €",
        "EUR",
    ),
    (
        "Factuur|Factuurnr.|Ordernummer|Factuurdatum|Vervaldatum|Aan|Subtotaal|Btw 20%|Totaalbedrag",
        "%d-%m-%Y",
        "€ {}",
        "EUR",
    ),
    (
        "FACTURA|Nº de factura|Pedido|Fecha|Vencimiento|Cliente|Base imponible|IVA 20%|Importe total",
        "%d/%m/%Y",
        "{} EUR",
        "EUR",
    ),
    (
        "Fattura|Documento n.|Ordine|Data|Scadenza|Spett.le|Imponibile|IVA 20%|Totale da pagare",
        "%d/%m/%Y",
        "€ {}",
        "EUR",
    ),
    (
        "Faktura|Fakturanummer|Ordernr|Fakturadatum|Förfallodatum|Kund|Netto|Moms 20%|Att betala",
        "%Y-%m-%d",
        "{} SEK",
        "SEK",
    ),
)
NAMES = (
    "Northfield Tools",
    "Blaue Mühle",
    "Atelier Roux",
    "De Vries Techniek",
    "Casa Olivo",
    "Lindqvist Bygg",
    "Oak & Pine",
)
FORMS = ("Ltd", "Pty Ltd", "GmbH", "SAS", "B.V.", "S.L.", "S.r.l.", "AB")
LAYOUTS = ("colons", "columns", "headings", "footer")


def invoice(rng: random.Random, language: int, layout: str) -> tuple[bytes, list[object]]:
    words, dates, money, currency = LANGUAGES[language]
    title, *labels, customer, net, tax, total = words.split("|")
    vendor, buyer = rng.sample(NAMES, 2)
    address = f"info@{vendor.split()[0].lower()}.example"
    vendor, buyer = vendor + f" {FORMS[language]}" * (rng.random() < 0.6), f"{buyer} {FORMS[language]}"
    day, prices = date(2024, 1, 1) + timedelta(rng.randrange(600)), [rng.randrange(5, 900) * 1.05 for _ in range(4)]
    number = rng.choice(("{}", "2024-{}", "F/{}/24", "INV-0{}")).format(rng.randrange(1000, 9999))
    values = (number, str(rng.randrange(10**5, 10**6)), f"{day:{dates}}", f"{day + timedelta(30):{dates}}")

    def amount(value: float) -> str:
        return money.format(f"{value:,.2f}".translate({} if language < 2 else {44: ".", 46: ","}))

    lines: list[tuple[int, int, str] | tuple[int, int, str, int]] = [(50, 215, title, 18)]
    if layout == "footer":
        lines += [(50, 780, vendor), (50, 792, "12 Mill Road, 40213 Linden"), (300, 780, address)]
        lines += [(50, 110, buyer), (50, 124, "7 Quay Street"), (50, 138, "10115 Weston")]
    else:
        left, other = (50, 340) if layout == "colons" else (340, 50)
        lines += [(left, 60, vendor, rng.choice((10, 15))), (left, 76, "12 Mill Road"), (left, 90, address)]
        top = rng.choice((46, 120))
        lines += [(other, top, customer), (other, top + 14, buyer), (other, top + 28, "7 Quay Street")]
    for place, (label, value) in enumerate(rng.sample(list(zip(labels, values, strict=True)), 4)):
        across, down = 50 + 125 * place, 245 + 15 * place
        lines += {
            "colons": [(50, down, f"{label}: {value}")],
            "headings": [(across, 255, label, 8), (across, 269, value)],
        }.get(layout, [(330, down, label), (440, down, value)])
    lines += [(50, 340, "Pos."), (90, 340, "Art."), (330, 340, "#"), (470, 340, "Total")]
    for place, price in enumerate(prices):
        down = 360 + 18 * place
        lines += [
            (50, down, str(place + 1)),
            (90, down, f"KX-{rng.randrange(999)}"),
            (330, down, "1"),
            (470, down, amount(price)),
        ]
    for place, (label, share) in enumerate(((net, 1), (tax, 0.2), (total, 1.2))):
        lines += [(330, 460 + 18 * place, label), (470, 460 + 18 * place, amount(sum(prices) * share))]
    return pdf_of(lines), [
        vendor,
        number,
        day,
        day + timedelta(30),
        f"{sum(prices) * 0.2:.2f}",
        f"{sum(prices) * 1.2:.2f}",
        currency,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng = random.Random(options.seed)
    options.folder.mkdir(parents=True, exist_ok=True)
    with (options.folder / "fields.csv").open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow(("file", "vendor", "invoice number", "date", "due date", "tax", "total", "currency"))
        for language in range(len(LANGUAGES)):
            for layout in rng.sample(LAYOUTS, 2):
                content, values = invoice(rng, language, layout)
                (options.folder / f"{language}-{layout}.pdf").write_bytes(content)
                table.writerow((f"{language}-{layout}.pdf", *values))


if __name__ == "__main__":
    main()
