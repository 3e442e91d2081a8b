"""Currencies, by their ISO 4217 codes, signs and names."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator

from vlmcli.procedures.fields.parsed import ParsedValue

_CODES = (
    "AED AFN ALL AMD ANG AOA ARS AUD AWG AZN BAM BBD BDT BGN BHD BIF BMD BND BOB BRL BSD BTN BWP BYN BZD CAD CDF CHF "
    "CLP CNY COP CRC CUC CUP CVE CZK DJF DKK DOP DZD EGP ERN ETB EUR FJD FKP GBP GEL GHS GIP GMD GNF GTQ GYD HKD HNL "
    "HRK HTG HUF IDR ILS INR IQD IRR ISK JMD JOD JPY KES KGS KHR KMF KPW KRW KWD KYD KZT LAK LBP LKR LRD LSL LYD MAD "
    "MDL MGA MKD MMK MNT MOP MRU MUR MVR MWK MXN MYR MZN NAD NGN NIO NOK NPR NZD OMR PAB PEN PGK PHP PKR PLN PYG QAR "
    "RON RSD RUB RWF SAR SBD SCR SDG SEK SGD SHP SLE SLL SOS SRD SSP STN SVC SYP SZL THB TJS TMT TND TOP TRY TTD TWD "
    "TZS UAH UGX USD UYU UZS VED VES VND VUV WST XAF XCD XCG XOF XPF YER ZAR ZMW ZWG ZWL "
)
_ALSO_WORDS = {"ALL", "AMD", "BAM", "BOB", "COP", "CUP", "GEL", "MAD", "MOP", "PEN", "RUB", "SOS", "TOP", "TRY"}
_SIGNS = dict(
    re.findall(
        r"(\S+) ([A-Z]{3})(?:, |$)",
        "€ EUR, £ GBP, ₹ INR, ₩ KRW, ₽ RUB, ₺ TRY, ₴ UAH, ₪ ILS, ₫ VND, ฿ THB, ₱ PHP, ₦ NGN, 円 JPY, RMB CNY, RM MYR, "
        "Rp IDR, zł PLN, Kč CZK, Ft HUF, lei RON, SFr CHF, US$ USD, R$ BRL, A$ AUD, AU$ AUD, CA$ CAD, NZ$ NZD, "
        "HK$ HKD, S$ SGD, NT$ TWD, MX$ MXN, E£ EGP",
    )
)
# Signs that several currencies share, with the likely ones.
_SHARED = {
    "$": "USD CAD AUD NZD SGD HKD MXN ARS CLP COP TWD",
    "C$": "CAD NIO",
    **dict.fromkeys(("¥", "￥", "元"), "JPY CNY TWD"),
    **dict.fromkeys(("kr", "Kr"), "SEK NOK DKK ISK"),
    "Rs": "INR PKR LKR NPR MUR",
    "Fr": "CHF XOF XAF XPF",
}
_NAMES = dict(
    re.findall(
        r"(\w[^,]*) (\$|[A-Z]+)",
        "euro EUR, us dollar USD, u.s. dollar USD, canadian dollar CAD, australian dollar AUD, dollar $, "
        "sterling GBP, british pound GBP, swiss franc CHF, yen JPY, yuan CNY, ringgit MYR, indian rupee INR",
    )
)
_ANY = "|".join(map(re.escape, sorted([*_CODES.split(), *_SIGNS, *_SHARED], key=len, reverse=True)))
CURRENCY = rf"(?:(?<![A-Za-z])(?:{_ANY})(?![A-Za-z])|[$€£])"
_MENTION = rf"{CURRENCY}|(?i:\b(?:{'|'.join(map(re.escape, _NAMES))})(?=s?\b))"


def currencies_in(text: str) -> Iterator[ParsedValue]:
    for match in re.finditer(_MENTION, text):
        yield ParsedValue(_SIGNS.get(match[0]) or _NAMES.get(match[0].lower(), match[0]), None, *match.span())


def main_currency(text: str) -> ParsedValue | None:
    """The one that a page's amounts are in. A shared sign becomes a code if the page names one that has it."""
    votes: Counter[object] = Counter()
    first: dict[object, ParsedValue] = {}
    for one in currencies_in(text):
        before, printed, after = (
            text[max(0, one.start - 8) : one.start],
            text[one.start : one.end],
            text[one.end :][:16],
        )
        is_at_amount = bool(re.search(r"\d[.,](\d\d|-) ?$", before) or re.match(r"\.?[ -]*[\d.,' ]*\d[.,]\d\d", after))
        is_at_number = bool(re.search(r"\d ?$", before) or re.match(r"\.? ?\d", after))
        is_plain = printed not in _ALSO_WORDS and (is_at_number or not printed.isalpha() or len(printed) > 2)
        if is_at_amount or is_plain:
            votes[one.value] += 3 if is_at_amount else 1
            first.setdefault(one.value, one)
    if not votes:
        return None
    best = votes.most_common(1)[0][0]
    named = [code for code in _SHARED.get(str(best), "").split() if code in votes]
    return first[named[0] if len(named) == 1 else best]
