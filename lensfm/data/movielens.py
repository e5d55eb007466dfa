"""The quirks of MovieLens's tables, so that every release has the same attributes."""

from dataclasses import replace
from typing import Any

import pyarrow as pa

from lensfm.data.attributes import find_key
from lensfm.data.ids import as_id
from lensfm.data.tables import Column, Table
from lensfm.data.titles import split_year

# ml-100k has a column of 0 and 1 for each genre, named so in its dataset.yaml.
GENRE_FLAG = "is "
NO_GENRE = ("unknown", "(no genres listed)")


def _rebuilt(table: Table, columns: dict[str, list[Any]]) -> Table:
    locate = table.columns[0].locate
    rebuilt = [Column(name, pa.chunked_array([values]), locate) for name, values in columns.items()]
    return Table(table.source, rebuilt, table.notes)


def tidy_items(table: Table) -> Table:
    """Reduce a release's movies to item, title, year and genres."""
    cells = {column.name: column.values.to_pylist() for column in table.columns}
    titles = [title or "" for title in cells["title"]]
    if "genres" in cells:
        genres = [(each or "").split("|") for each in cells["genres"]]
    else:
        flags = {
            n.removeprefix(GENRE_FLAG): v for n, v in cells.items() if n.startswith(GENRE_FLAG)
        }
        genres = [[name for name in flags if flags[name][row] == "1"] for row in range(len(table))]
    return _rebuilt(
        table,
        {
            "item": table.require("item").values.to_pylist(),
            "title": titles,
            "year": [float(split_year(title)[1] or "nan") for title in titles],
            "genres": [
                "|".join(name.removesuffix("'s") for name in each if name not in NO_GENRE)
                for each in genres
            ],
        },
    )


def tidy_users(table: Table) -> Table:
    """Replace each user's zip code by its first digit."""
    cells = {column.name: column.values.to_pylist() for column in table.columns}
    regions = [code[0] if code[0].isdigit() else "other" for code in cells.pop("zip")]
    return _rebuilt(table, cells | {"zip_region": regions})


def with_links(items: Table, links: Table) -> Table:
    """Add the IMDb ids of a links table to the items, by which an IMDb export is matched."""
    imdb = links.find("imdb")
    if imdb is None or items.find("imdb"):
        return items

    def ids(table: Table) -> list[str]:
        return [as_id(cell) for cell in find_key(table, "item").values.to_pylist()]

    linked = dict(zip(ids(links), imdb.values.to_pylist(), strict=True))
    values = pa.chunked_array([[linked.get(each) for each in ids(items)]], imdb.values.type)
    return replace(items, columns=[*items.columns, Column("imdb", values, items.columns[0].locate)])
