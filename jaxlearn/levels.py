"""The levels of a factor: which texts may be levels, and which level a new row's value is."""

import contextlib
import datetime
import decimal
import functools
import re
import unicodedata
from collections.abc import Callable, Hashable, Sequence

import numpy as np

Level = str | int | float

MANY_ROWS = 20  # with at least this many rows, a text column that never repeats is an ID

CODE = re.compile(r"[^\W\d][\w-]*\d[^,]*")  # "p12", "SKU-1234", "E11.9", but not "R1,200"
MEASUREMENT = re.compile(r"\W?\d[\d.,]*\s*([^\d\s]+)")  # "12 kg", with its unit
MONTH = re.compile(r"\b(jan|feb|mar|apr|may|june?|july?|aug|sept?|oct|nov|dec)(r?uary|ch|il|ust|[eo]m?ber)?\b", re.I)
BAND = re.compile(
    r"""
    [<>≤≥\[\]] | \d\+(?!\d)  # "<18", "(0, 10]", "65+"
    | ^(?!\d{4}-\d\d$)       # not the month "2024-01"
      [^-]*\d[^-]* (?<!\de) (-|\N{EN DASH}|\N{EM DASH}|\ to\ ) [^-]*\d[^-]*$  # "18-25", but not "1e-5"
    """,
    re.VERBOSE | re.IGNORECASE,
)


def as_level(value: object) -> Level:
    """A level that can be saved. Text and numbers stay as they are; an interval, a date and the like become text."""
    value = value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value
    return value if isinstance(value, str | int | float) else str(value)


def is_blank(value: object) -> bool:
    return isinstance(value, str) and not value.strip()


def written_numbers(texts: set[str]) -> set[str]:
    """The texts that look like a number or a date: mostly digits, or digits with a month or with the column's one unit.

    Codes and bands are not among them.
    """
    units = {text: found[1] for text in texts if (found := MEASUREMENT.fullmatch(text.strip()))}
    has_one_unit = len(units) > len(set(units.values())) == 1

    def is_number(text: str) -> bool:
        digits, letters = sum(map(str.isdigit, text)), sum(map(str.isalpha, text))
        if digits and MONTH.search(text):
            return True
        is_numeric = digits > letters or (has_one_unit and text in units)
        return is_numeric and not (CODE.fullmatch(text.strip()) or BAND.search(text.strip()))

    return set(filter(is_number, texts))


def text_levels(values: Sequence[object], name: str) -> tuple[str, ...]:
    """The sorted levels of a column that has text. Raises a ValueError unless they are surely meant as levels."""
    texts = {row: value for row, value in enumerate(values) if isinstance(value, str)}
    levels = sorted(set(texts.values()))
    numbers, is_mixed = written_numbers(set(levels)), len(texts) < len(values)
    if is_mixed or 2 * len(numbers) > len(levels):
        row = next((row for row, text in texts.items() if text not in numbers), min(texts))
        raise ValueError(
            f"column {name!r} of X is partly numbers and partly text, or dates or numbers written as text: row {row} "
            f"is {values[row]!r}. Convert it to numbers, or to a categorical if these are levels."
        )
    spellings: dict[str, list[str]] = {}
    for level in levels:
        spellings.setdefault(" ".join(unicodedata.normalize("NFKC", level).casefold().split()), []).append(level)
    if alike := [variants for variants in spellings.values() if len(variants) > 1]:
        raise ValueError(
            f"column {name!r} of X has the spellings {', '.join(map(repr, alike[0]))}, which differ only in case or "
            "spacing. Make them one, or convert the column to a categorical if they are different levels."
        )
    if len(levels) == len(values) >= MANY_ROWS:
        raise ValueError(
            f"column {name!r} of X has another text in every row. Drop it if it is an ID, or convert it to a "
            "categorical if each row is to have a feature of its own."
        )
    return tuple(map(str, levels))


def _meaning(level: object) -> Hashable:
    """What stays the same when a level is written to a CSV file and read back: its number, its time or its truth."""
    text = str(level).strip()
    with contextlib.suppress(decimal.InvalidOperation):
        if (number := decimal.Decimal(text)).is_finite():
            return number
    with contextlib.suppress(ValueError):
        return datetime.datetime.fromisoformat(text)
    return text.lower() if text.lower() in ("true", "false") else level


def level_finder(levels: Sequence[object]) -> Callable[[object], int | None]:
    """A function from a value to its place among the levels, or to None.

    A value that equals no level may be one in another type, as 2 is "2", if only one level has that meaning.
    """
    places = {level: place for place, level in enumerate(levels)}

    @functools.cache
    def by_meaning() -> dict[Hashable, int | None]:
        found: dict[Hashable, int | None] = {}
        for place, meaning in enumerate(map(_meaning, levels)):
            found[meaning] = None if meaning in found else place
        return found

    def find(value: object) -> int | None:
        if (level := as_level(value)) in places:
            return places[level]
        place = by_meaning().get(meaning := _meaning(level))
        if place is not None and isinstance(meaning, decimal.Decimal) and type(level) is type(levels[place]):
            return None  # the codes "01" and "1" differ, and no type was lost
        return place

    return find
