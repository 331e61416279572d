"""The words, names and quantities of a text, in forms that can be compared."""

import functools
import math
import re
import unicodedata
from fractions import Fraction
from typing import NamedTuple

_FUNCTION_WORDS = """a an the and or but if so as of at by for from in into on onto to with within about than then that
this these those there here it its they them their he him his she her we us our you your i me my is are was were be been
being am do does did have has had will would can could may might shall should s t d ll re ve m also just very
which who whom whose what when where why how while yes no not any some please don doesn isn aren won"""
FUNCTION_WORDS = frozenset(_FUNCTION_WORDS.split())
NUMBER_WORDS = {
    word: value
    for words, first, step in [
        ("zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen", 0, 1),
        ("sixteen seventeen eighteen nineteen", 16, 1),
        ("twenty thirty forty fifty sixty seventy eighty ninety", 20, 10),
    ]
    for value, word in zip(range(first, 100, step), words.split(), strict=False)
}
PHRASES = {"quarter of an hour": "15 minutes", "half an hour": "30 minutes", "hour and a half": "90 minutes"} | {
    "fortnight": "14 days",
    "dozen": "12",
    " degrees celsius": "°c",
    " degrees fahrenheit": "°f",
}
MINUS = re.compile(r"(?:−|(?<![\w$€£])-(?=[$€£])|(?<!\d )\b(?:negative|minus) |マイナス)([$€£]?)(?=\d)")
MULTIPLES = {"hundred": 1e2, "thousand": 1e3, "million": 1e6, "billion": 1e9}
ERAS = {"明治": 1867, "大正": 1911, "昭和": 1925, "平成": 1988, "令和": 2018}  # the year before each one's first
KANJI_DIGITS = str.maketrans("〇一二三四五六七八九元", "01234567891")
KANJI_MULTIPLES = {"十": 10, "百": 100, "千": 1000, "万": 10**4, "億": 10**8, "兆": 10**12}
DIGITS = r"\d+(?:,\d{3}(?!\d))*(?:\.\d+)?"
# Kanji alone are a figure only before a counter: 一般 and 千葉 are words.
JAPANESE_FIGURE = re.compile(
    rf"(?P<era>{'|'.join(ERAS)})(?P<year>元|[\d一二三四五六七八九十]+)(?=年)|(?:{DIGITS}[十百千万億兆]+)+(?:{DIGITS})?"
    r"|[一二三四五六七八九十百千][〇一二三四五六七八九十百千万億兆]*(?=[日年週人個回倍円]|時間|[かヶ]月|(?<=[万億兆]))"
)
# Each dimension's units and their sizes, so that two weeks equal 14 days and 2 kg do not equal 2 lb.
SIZES: dict[str, dict[str, float]] = {
    "time": {"second sec": 1 / 3600, "minute min": 1 / 60, "hour hr": 1, "day night": 24, "week": 168}
    | {"month": 730.5, "year yr": 8766},
    "mass": {"mg": 0.001, "g gram": 1, "kg kilo kilogram": 1000, "oz ounce": 28.35, "lb pound": 453.6},
    "length": {"mm": 0.001, "cm": 0.01, "meter metre": 1, "km kilometer kilometre": 1000, "mile": 1609}
    | {"inch inches": 0.0254, "ft foot feet": 0.3048},
    "volume": {"ml": 0.001, "l liter litre": 1, "gallon": 3.785},
    "data": {"kb": 1, "mb": 1e3, "gb": 1e6, "tb": 1e9},
    **{names: {names: 1} for names in ("$ dollar usd", "€ euro eur", "£ gbp", "% percent", "am", "pm", "°c", "°f")},
}
UNITS = {
    name + plural: (dimension, size)
    for dimension, sizes in SIZES.items()
    for names, size in sizes.items()
    for name in names.split()
    for plural in ("", "s")
}
_ONES = "|".join(list(NUMBER_WORDS)[1:10])
SPELLED = re.compile(rf"\b(?:(\w+ty)[- ]({_ONES})|({'|'.join(NUMBER_WORDS)}))\b")
SIGN = r"(?:(?<![^\s(=:は$€£])-)?"  # and not a range's dash
NUMBER = rf"{SIGN}(?:(?<![\d/])\d+/[1-9]\d*(?![\d/])|{DIGITS})"
QUANTITY = re.compile(
    rf"([$€£])?(?<![a-z\d])(?<![a-z\d]\.)({NUMBER})(?:[ -]?({'|'.join(MULTIPLES)}))?"
    rf"(?=(?:(?: ?[-–] ?| to | and | or ){NUMBER})?[ -]?(?:business |working |calendar )?([%€]|°?[a-z]+)?)"
)
UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
WORD = re.compile(
    rf"(?=([{UNSPACED}]{{2}}))|({NUMBER}|[^\W\d_{UNSPACED}]+|(?<![{UNSPACED}])[{UNSPACED}](?![{UNSPACED}]))"
)


class Quantity(NamedTuple):
    value: float
    unit: str

    @property
    def dimension(self) -> str:
        return UNITS[self.unit][0] if self.unit else ""

    def __str__(self) -> str:
        number = f"{self.value:.12g}"
        return self.unit + number if self.unit in ("$", "€", "£") else f"{number} {self.unit}".strip()


def words(text: str) -> list[str]:
    """Stems of the words that carry meaning. Scripts without spaces give pairs of characters, not all kana."""
    found = (pair or word for pair, word in WORD.findall(_folded(text)))
    return [_stem(word) for word in found if word not in FUNCTION_WORDS and not re.fullmatch("[ぁ-ん]{2}", word)]


def names(text: str) -> list[str]:
    """Capitalised words that do not start the sentence."""
    return [word for word in re.findall(r"(?<=[\w,] )[A-Z][^\W\d_]+", text) if words(word)]


def quantities(text: str) -> list[Quantity]:
    found = []
    for currency, number, multiple, after in QUANTITY.findall(_folded(text)):
        unit = next((name for name in (currency, after) if name in UNITS), "")
        found.append(Quantity(float(Fraction(number.replace(",", ""))) * MULTIPLES.get(multiple, 1), unit))
    return found


def missing_quantities(text: str, source: str) -> list[Quantity]:
    """The text's quantities that the source has in no equal form. "One" or "two options" is not a figure."""
    in_digits = quantities(" ; ".join(re.findall(NUMBER, unicodedata.normalize("NFKC", text))))
    wanted = [each for each in quantities(text) if each.unit or each.value > 5 or each in in_digits]
    return [each for each in wanted if not any(_same(each, known) for known in _offered(source))]


def in_units_of(text: str, source: str) -> str:
    """The text with "two weeks" as "14 days", or 4千 as 4,000, if the source has it so. The models cannot convert."""
    if JAPANESE_FIGURE.search(text + source):
        figure = re.compile(rf"{JAPANESE_FIGURE.pattern}|{DIGITS}")
        spellings = {_japanese_in_digits(match): match[0] for match in figure.finditer(source)}
        text = figure.sub(lambda match: spellings.get(_japanese_in_digits(match), match[0]), text)

    def convert(match: re.Match[str]) -> str:
        given = next((each for each in quantities(match[0]) if each.unit), None)
        equal = sorted(known for known in _offered(source) if given and known.unit and _same(given, known))
        return str(equal[0]) if given and equal and all(known.value != given.value for known in equal) else match[0]

    return re.sub(rf"(?i)(?<![\w.,-])(?:{NUMBER}|{'|'.join(NUMBER_WORDS)}) [a-z]+", convert, text)


@functools.lru_cache(maxsize=16)
def _offered(source: str) -> set[Quantity]:
    implied = quantities(re.sub(r"\b(?:an?|per|each|every|first|next) ", "1 ", _folded(source)))  # "an hour" is 1 hour
    found = {*quantities(source), *(each for each in implied if each.unit)}
    found |= {Quantity(int(hour) - 12, "pm") for hour in re.findall(r"\b(1[3-9]|2[0-3]):\d\d", source)}
    return found | ({Quantity(50, "%")} if "half" in source else set())


def _same(left: Quantity, right: Quantity) -> bool:
    units = {left.unit, right.unit}
    if "" in units or units == {"pounds", "£"} or UNITS[left.unit] == UNITS[right.unit]:
        return left.value == right.value
    sizes = (each.value * UNITS[each.unit][1] for each in (left, right))
    return left.dimension == right.dimension and math.isclose(*sizes, rel_tol=0.02)


def _folded(text: str) -> str:
    text = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text.casefold()))
    text = re.sub(r"\b([ap])\.m\b\.?", r"\1m", unicodedata.normalize("NFC", text))
    text = re.sub(r"(?<=\d)(?:[:.]00(?!\d)|(?:st|nd|rd|th)\b)", "", text)
    text = re.sub(r"\b(?:step|document|passage|source) #?\d\b|[1-5]つ", "", text)  # these only number or count parts
    text = JAPANESE_FIGURE.sub(_japanese_in_digits, text)
    text = re.sub(r"\$?\\d?frac\{(\d+)\}\{(\d+)\}\$?", r"\1/\2", text).replace("⁄", "/")
    for phrase, figure in PHRASES.items():
        text = text.replace(phrase, figure)
    return MINUS.sub(r"\1-", SPELLED.sub(_in_digits, text))


def _in_digits(match: re.Match[str]) -> str:
    tens, ones, alone = match.groups()
    if tens and tens not in NUMBER_WORDS:  # "warranty two"
        return f"{tens} {NUMBER_WORDS[ones]}"
    return str(NUMBER_WORDS[alone] if alone else NUMBER_WORDS[tens] + NUMBER_WORDS[ones])


def _japanese_in_digits(match: re.Match[str]) -> str:
    written = (match["year"] or match[0]).translate(KANJI_DIGITS).replace(",", "")
    total, group = float(ERAS.get(match["era"], 0)), 0.0  # 万, 億 and 兆 multiply the whole group before them
    for digits, kanji in re.findall(r"(?=.)([\d.]*)(\D?)", written):
        multiple = KANJI_MULTIPLES.get(kanji, 1)
        if multiple < 10**4:
            group += float(digits or 1) * multiple
        else:
            total, group = total + (group + float(digits or 0)) * multiple, 0
    return f"{total + group:.15g}"


def _stem(word: str) -> str:
    if word[-1].isdigit():
        return word.replace(",", "")
    word = re.sub(r"(?<=...)(?:ie[sd]|ings?|e[sd]?|ly|y|s)$", "", word)
    return re.sub(r"(.)\1$", r"\1", word)[:6].removesuffix("s")  # "shipping" and "ship" end alike
