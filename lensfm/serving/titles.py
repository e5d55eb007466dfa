"""An item from the id or the title that someone typed."""

import difflib
import re
import unicodedata
from collections import defaultdict
from functools import cached_property

from lensfm.core.arrays import UNKNOWN
from lensfm.core.errors import LensfmError
from lensfm.features.attributes import Entities

SUGGESTIONS = 5
_ARTICLE = r"(?:the|a|an|le|la|les|el|il|der|die|das)"
_YEAR = r"\((\d{4})\)"


def _plain(title: str) -> str:
    """Without case, accents, punctuation or an article, at the front or moved to the end."""
    text = unicodedata.normalize("NFKD", title.casefold()).replace("&", " and ").strip()
    text = re.sub(rf"^{_ARTICLE} |, {_ARTICLE}(?= *\(|$)|['\u2019]", "", text)
    return " ".join(re.findall(r"\w+", "".join(c for c in text if not unicodedata.combining(c))))


def _spellings(title: str) -> set[str]:
    """With and without its year; whole, and by each of its names."""
    bare = re.sub(_YEAR, "", title)
    names = {bare, *re.split(r"\((?:a\.k\.a\. )?|\)", bare)}
    years = ["", *re.findall(_YEAR, title)]
    return {f"{_plain(name)} {year}".strip() for name in names if _plain(name) for year in years}


class Titles:
    def __init__(self, items: Entities) -> None:
        self.items = items

    @cached_property
    def _rows(self) -> dict[str, list[int]]:
        rows = defaultdict(list)
        for row, title in enumerate(self.items.titles):
            for spelling in _spellings(title) if title else ():
                rows[spelling].append(row)
        return rows

    def find(self, text: str, title_first: bool = False) -> int:
        """The item's row. `title_first` settles a title that is also an id, such as 300."""
        (by_id,) = self.items.rows_meant([text.strip()]).tolist()
        if by_id != UNKNOWN and not title_first:
            return int(by_id)
        wanted = _plain(text)
        rows = self._rows.get(wanted, [])
        exact = [row for row in rows if self.items.titles[row] == text.strip()]
        if len(rows) == 1 or len(exact) == 1:
            return (exact or rows)[0]
        if rows:
            raise LensfmError(
                f"{text!r} matches several items; give the id of one: {self._list(rows)}"
            )
        if by_id != UNKNOWN:
            return int(by_id)
        near = sorted((each for each in self._rows if f" {wanted}" in f" {each}"), key=len)
        near += difflib.get_close_matches(wanted, self._rows, SUGGESTIONS)
        rows = list(dict.fromkeys(row for each in near for row in self._rows[each]))
        hint = f"; did you mean {self._list(rows)}?" if rows else ""
        raise LensfmError(f"no item has the id or title {text!r}{hint}")

    def _list(self, rows: list[int]) -> str:
        return ", ".join(
            f"{self.items.titles[n]!r} (id {self.items.ids[n]})" for n in rows[:SUGGESTIONS]
        )
