"""The one rule by which a title, as someone typed or exported it, names an item."""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

from lensfm.core.arrays import Array

SUGGESTIONS = 5
_ARTICLE = r"(?:the|a|an|le|la|les|el|il|der|die|das)"
_YEAR = re.compile(r"\((\d{4})(?:[-\N{EN DASH}]\d*)?\)")
_ACCENTS = re.compile("[\u0300-\u036f]")  # of Latin letters; in Japanese, marks change the word


def normalize(title: str) -> str:
    """Drop case, accents, punctuation and an article, at the front or moved to the end."""
    text = _ACCENTS.sub("", unicodedata.normalize("NFKD", title.casefold())).strip()
    text = re.sub(
        rf"^{_ARTICLE} |, {_ARTICLE}(?= *[(:]|$)|['\u2019]", "", text.replace("&", " and ")
    )
    # The signs in C# and C++ stay.
    kept = (c if c in "#+" or unicodedata.category(c)[0] in "LMN" else " " for c in text)
    return " ".join("".join(kept).split())


def split_year(title: str) -> tuple[str, int | None]:
    """Return a title without its year in brackets, and that year."""
    years = _YEAR.findall(title)
    return _YEAR.sub("", title).strip(), int(years[-1]) if years else None


class TitleIndex:
    """Finds items by title. Whatever it returns has the most rated item first."""

    def __init__(
        self, titles: Sequence[str | None], years: Sequence[float | None] | None, counts: Array
    ) -> None:
        self.titles, self.counts, self._listed_years = titles, counts, years

    def year(self, row: int) -> float | None:
        listed = self._listed_years[row] if self._listed_years else None
        return split_year(self.titles[row] or "")[1] or listed

    @cached_property
    def _rows(self) -> dict[str, list[int]]:
        """The items under their whole title, and under each other name that it has in brackets."""
        rows = defaultdict(list)
        for row, title in enumerate(self.titles):
            name = split_year(title or "")[0]
            for key in set(map(normalize, {name, *re.split(r"\((?:a\.k\.a\. )?|\)", name)})):
                if key:
                    rows[key].append(row)
        return dict(rows)

    @cached_property
    def _rows_by_part(self) -> dict[str, list[int]]:
        """The items under each part of their title, such as a subtitle, spelled without spaces."""
        rows = defaultdict(list)
        for row, title in enumerate(self.titles):
            parts = re.split(r": | - |\((?:a\.k\.a\. )?|\)", split_year(title or "")[0])
            for key in {normalize(part).replace(" ", "") for part in parts} - {""}:
                rows[key].append(row)
        return dict(rows)

    def _by_popularity(self, rows: Iterable[int]) -> list[int]:
        return sorted(set(rows), key=lambda row: (-self.counts[row], row))

    def find(self, text: str, year: float | None = None) -> list[int]:
        """Return the items of this title. A year, given or in the title, must agree within one.

        Failing that, the text may be one part of the title of exactly one film of that year.
        """
        name, own_year = split_year(text)
        key, year = normalize(name), own_year or year
        if key not in self._rows and not year and (typed := re.fullmatch(r"(.+) (\d{4})", key)):
            key, year = typed[1], int(typed[2])
        rows = self._rows.get(key, [])
        if year:
            # An item of unknown year can't disagree, but one of the right year is a better match.
            gaps = {row: abs(own - year) if (own := self.year(row)) else 1 for row in rows}
            rows = [row for row in rows if gaps[row] == min(1, *gaps.values())]
            if not rows:
                rows = self._rows_by_part.get(key.replace(" ", ""), [])
                rows = [row for row in rows if self.year(row) == year]
                rows = rows if len(rows) == 1 else []
        as_written = [row for row in rows if self.titles[row] == text.strip()]
        return self._by_popularity(as_written or rows)

    def suggest(self, text: str) -> list[int]:
        """Return a few items whose titles hold this text, or else are spelled much like it."""
        wanted = normalize(split_year(text)[0])
        keys = [key for key in self._rows if f" {wanted}" in f" {key}"]
        rows = self._by_popularity(row for key in keys for row in self._rows[key])
        close = difflib.get_close_matches(wanted, self._rows, SUGGESTIONS)
        rows += [row for key in close for row in self._rows[key]]
        return list(dict.fromkeys(rows))[:SUGGESTIONS]
