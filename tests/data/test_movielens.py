"""Each release's format, on made-up rows, and the whole of ml-100k."""

import pandas as pd
import pytest
from helpers import ROOT, rows_of

from lensfm.data.descriptor import read_descriptor
from lensfm.data.source import read_source

FILMS = [
    (1, 'Café, The "Other" (Le café) (1999) ', "Children's|IMAX"),
    (2, "2001 Moons\xa0(1968) (V)", "(no genres listed)"),
    (3, "No Year", "Drama"),
]
RATINGS = [(1, 1, 4, 978300760), (1, 2, 3, 978300761)]


@pytest.mark.parametrize(
    "name", ["ml-1m", "ml-10m", "ml-20m", "ml-25m", "ml-32m", "ml-latest-small"]
)
def test_release(tmp_path, name):
    descriptor = read_descriptor(ROOT / "data/sources" / name)
    tables = {
        "ratings": (RATINGS, ["userId", "movieId", "rating", "timestamp"]),
        "movies": (FILMS, ["movieId", "title", "genres"]),
        "links": ([(1, "0000123", 5)], ["movieId", "imdbId", "tmdbId"]),
        "users": ([(1, "F", 25, 10, "48067-1234")], None),
    }
    for file in descriptor.files:
        rows, header = tables[file.split(".")[0]]
        if file.endswith(".dat"):
            text = "".join("::".join(map(str, row)) + "\n" for row in rows)
        else:
            text = pd.DataFrame(rows, columns=header).to_csv(index=False, lineterminator="\r\n")
        (tmp_path / file).write_bytes(text.encode("latin-1" if name == "ml-1m" else "utf-8"))
    dataset = read_source(tmp_path, descriptor)
    assert rows_of(dataset) == [("1", "1", 4, 978300760), ("1", "2", 3, 978300761)]
    assert dataset.items["title"] == [title.strip() for _, title, _ in FILMS]
    assert dataset.items["year"] == [1999, 1968, None]
    assert dataset.items["genres"] == [["Children", "IMAX"], None, ["Drama"]]
    assert dataset.items.get("imdb") == (["123", None, None] if descriptor.links.file else None)
    if name == "ml-1m":
        assert dataset.users["occupation"] == [["10"]] and dataset.users["zip_region"] == [["4"]]


def test_ml_100k(ml100k):
    summary = ml100k.summary()
    assert [summary[key] for key in ("ratings", "users", "items", "notes")] == [
        100_000,
        943,
        1682,
        [],
    ]
    assert summary["user_attributes"] == ["age", "gender", "occupation", "zip_region"]
    assert sum("é" in title for title in ml100k.items["title"]) > 3
    assert len({genre for genres in ml100k.items["genres"] for genre in genres or ()}) == 18
