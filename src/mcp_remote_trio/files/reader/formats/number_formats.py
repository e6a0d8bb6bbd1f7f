"""Shows a number as a spreadsheet's format code says, such as `0.00%` or `"$"#,##0.00;("$"#,##0.00)`. No I/O.

Dates are not formatted here. They are always given as in ISO 8601, which cannot be misread.
"""

import decimal
import functools
import math
import re
from collections.abc import Callable

Formatter = Callable[[float], str]

# The codes that a file gives by number alone (ECMA-376, part 1, section 18.8.30). Currencies vary by country.
BUILT_IN_CODES = {1: "0", 2: "0.00", 3: "#,##0", 4: "#,##0.00", 9: "0%", 10: "0.00%", 11: "0.00E+00"}
BUILT_IN_CODES |= dict.fromkeys((5, 6, 37, 38, 41, 42), "#,##0;(#,##0)")
BUILT_IN_CODES |= dict.fromkeys((7, 8, 39, 40, 43, 44), "#,##0.00;(#,##0.00)")

_TOKEN = re.compile(r'"[^"]*"|\\.|[_*].|\[[^\]]*\]|General|[Ee][+-]|.', re.I | re.S)
_DIGITS = ("0", "#", "?")


def exact(value: float) -> str:
    return f"{value:.15g}"  # As many digits as Excel keeps.


def with_exact_value(shown: str, value: float) -> str:
    """Return `62% (0.6229)`, or just `62%` where that is exact."""
    if not value and shown.strip():
        return shown
    digits = re.search(r"\d*\.?\d+", re.sub(r"(?<=\d)[^\d.]+(?=\d)", "", shown))
    is_same = digits and math.isclose(float(digits[0]) / (100 if "%" in shown else 1), abs(value), rel_tol=1e-14)
    return shown if is_same and (value >= 0 or "-" in shown or "(" in shown) else f"{shown} ({exact(value)})".lstrip()


@functools.cache
def formatter_for(code: str) -> Formatter | None:
    """Return None for a code that shows a date, a fraction or the number as it is, or that has conditions."""
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(code):
        sections.append([]) if token == ";" else sections[-1].append(token)
    tokens = [token for section in sections[:3] for token in section]
    if not any(token in _DIGITS for token in tokens) or any(
        re.match(r"[ymdhs/]\Z|\[[<>=]|\[[hms]+\]", token, re.I) for token in tokens
    ):
        return None
    positive, *others = map(_section_formatter, sections[:3])
    negative = others[0] if others else lambda value: f"-{positive(value)}"
    zero = others[1] if len(others) > 1 else positive

    @functools.lru_cache(maxsize=4096)
    def formatted(value: float) -> str:
        return with_exact_value(positive(value) if value > 0 else negative(-value) if value else zero(0.0), value)

    return formatted


def _section_formatter(tokens: list[str]) -> Formatter:
    places = [index for index, token in enumerate(tokens) if token in _DIGITS]
    if not places:
        text = "".join(map(_literal, tokens)).strip()
        return lambda value: text.replace("General", exact(value))
    start, end = places[0] - (tokens[places[0] - 1 : places[0]] == ["."]), places[-1] + 1
    thousands = len(re.match(",*", "".join(tokens[end:]))[0])  # type: ignore[index]
    before, after = ("".join(map(_literal, part)) for part in (tokens[:start], tokens[end + thousands :]))
    scale = (100 if "%" in tokens else 1) / 1000**thousands
    mantissa, *exponent = re.split(r"[Ee][+-]", "".join(tokens[start:end]))
    whole, _, fraction = mantissa.partition(".")
    decimals, optional = sum(map(fraction.count, _DIGITS)), len(fraction) - len(fraction.rstrip("#?"))
    # Such a format as `000-00-0000` spreads the digits over its places.
    layout = [] if set(whole) <= {*_DIGITS, ","} or fraction or exponent else tokens[start:end]
    step, grouping, zeros = decimal.Decimal(1).scaleb(-decimals), "," if "," in whole else "", whole.count("0")
    width = zeros + ((zeros - 1) // 3 if grouping and zeros else 0) + (decimals + 1 if decimals else 0)

    def formatted(value: float) -> str:
        if exponent:
            return f"{before}{value * scale:.{decimals}E}{after}".strip()
        value *= scale
        # Excel rounds a half up, where Python would round it to even.
        rounded = (
            value
            if value > 1e15 or round(value, decimals) == value
            else decimal.Decimal(exact(value)).quantize(step, decimal.ROUND_HALF_UP)
        )
        digits, _, rest = f"{rounded:0{width}{grouping}.{decimals}f}".partition(".")
        if not rounded and "0" not in mantissa:
            digits = ""  # Accounts show a zero as a dash in this way.
        if layout:
            remaining = list(digits)
            placed = [
                (remaining.pop() if remaining else "") if token in _DIGITS else _literal(token)
                for token in reversed(layout)
            ]
            digits = "".join(remaining + placed[::-1])
        rest = rest.rstrip("0").ljust(decimals - optional, "0")
        return f"{before}{digits}{'.' if rest else ''}{rest}{after}".strip()

    return formatted


def _literal(token: str) -> str:
    if token.startswith("[$"):  # A currency, and after a hyphen its country.
        return token[2:-1].partition("-")[0]
    if token.startswith(("[", "_", "*")):  # A colour, or padding.
        return ""
    return token[1:-1] if token.startswith('"') else token.removeprefix("\\")
