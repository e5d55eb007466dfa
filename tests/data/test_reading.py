import csv
import gzip
import io
import json
from dataclasses import replace

import pandas as pd
import pytest
from helpers import read_files, rows_of
from hypothesis import given
from hypothesis import strategies as st

from lensfm import LensfmError
from lensfm.core import limits
from lensfm.data import validate

NAMES = ["user", "item", "rating", "timestamp"]
ROWS = [
    ("007", "Amélie", 3.5, 1700000000),
    ("7", "B00X", 4.0, 1700000100),
    ("7", "1", 1.0, 1700000200),
]
BODY = "".join(",".join(map(str, row)) + "\n" for row in ROWS)
CLEAN = ",".join(NAMES) + "\n" + BODY
FRAME = pd.DataFrame(ROWS, columns=NAMES)


def as_workbook(frame):
    frame.to_excel(content := io.BytesIO(), index=False, startrow=2)
    return content.getvalue()


SAME_AS_CLEAN = {
    "ratings.csv": CLEAN,
    "Ratings.CSV": "UserID,movie_id,Score,Date\n" + BODY,
    "ratings.tsv": CLEAN.replace(",", "\t"),
    "ratings.dat": BODY.replace(",", "::"),
    "ratings.csv.gz": gzip.compress(CLEAN.encode()),
    "ratings.jsonl": FRAME.to_json(orient="records", lines=True),
    "ratings.parquet": FRAME.to_parquet(),
    "ratings.json": FRAME.to_json(orient="records", indent=2),
    "ratings.xlsx": as_workbook(FRAME),
    "shop.inter": "user_id:token\titem_id:token\trating:float\ttimestamp:float\n"
    + BODY.replace(",", "\t"),
    "ratings.parquet.gz": gzip.compress(FRAME.to_parquet()),
}
SPELLINGS = {
    "no header": BODY,
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "a title": "My ratings, 2024\n\n" + CLEAN,
    "a padded title": "Ratings,,,\n,,,\n" + CLEAN,
    "a title and no header": "My ratings\n" + BODY,
    "a title above semicolons": "Export of ratings, March\n" + CLEAN.replace(",", ";"),
    "a title above colons": "Export\n" + CLEAN.replace(",", "::"),
    "spaces": CLEAN.replace(",", " , "),
    "quotes": FRAME.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "spaces before quotes": FRAME.to_csv(index=False, quoting=csv.QUOTE_ALL).replace(",", ", "),
    "another order": FRAME[NAMES[::-1]].to_csv(index=False),
    "an index and a review": FRAME.assign(review='Good, "very"\n\ngood').to_csv(),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "milliseconds": FRAME.assign(timestamp=FRAME.timestamp * 1000).to_csv(index=False),
}


@pytest.mark.parametrize("name", SAME_AS_CLEAN)
def test_each_format(tmp_path, name):
    assert rows_of(read_files(tmp_path, {name: SAME_AS_CLEAN[name]})) == ROWS


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_spelling(tmp_path, spelling):
    assert rows_of(read_files(tmp_path, {"ratings.csv": SPELLINGS[spelling]})) == ROWS


def test_whatever_is_passed_over_is_reported(tmp_path):
    text = "Ratings,,,,\nuser,item,rating,timestamp,note\n,,,,\n" + BODY + "7,1,5,1600000000\n"
    dataset = read_files(tmp_path, {"ratings.csv": text})
    assert rows_of(dataset)[:3] == ROWS
    title, blank, unused = dataset.notes
    assert "line 1" in title and "Ratings" in title and "1 rows" in blank and "'note'" in unused
    assert (dataset.summary()["rows"], dataset.summary()["repeated_pairs"]) == (4, 1)


def test_without_times_the_last_of_a_repeated_pair_is_kept(tmp_path):
    dataset = read_files(tmp_path, {"ratings.csv": "a,x,1\nb,x,2\na,x,3\n#c,x,4\n"})
    kept = replace(dataset, ratings=dataset.ratings.one_per_pair(is_log=False))
    assert rows_of(kept) == [("b", "x", 2), ("a", "x", 3), ("#c", "x", 4)]


FAULTS = {
    "is empty": "\n \n",
    "has no rows": "user,item,rating\n",
    "no item column": "user,rating\n1,2\n",
    "'my_score' may be the rating.*`columns: {rating: my_score}`": "user,item,my_score\n1,2,3\n",
    "'1.23457E.11' is an id that was rounded": "user,item\n1,1.23457E+11\n",
    "line 5, column 'rating': 'inf' is not a number": CLEAN + "8,1,inf,1700000000\n",
    "line 5, column 'rating': '1e999' is not a finite": CLEAN + "8,1,1e999,1700000000\n",
    "line 7, column 'rating': is empty": CLEAN + "\n\n8,1,,1700000000\n",
    "line 5, column 'user': is empty": CLEAN + " ,1,3,1700000000\n",
    "line 5, column 'timestamp': is empty": CLEAN + "8,1,3\n",
    "line 1, column 'rating': is empty": "1,2\n" + BODY,
    "line 5: more fields": CLEAN + "8,1,3,5,1700000000\n",
    "line 5, column 'rating': 'x'": 'user,item,rating,note\n1,1,1,"a\n\nb"\n1,2,x,c\n',
    "column 'rating'.*swapped": "1,2,881250949,3\n1,3,881250950,4\n",
    "'score' and 'stars' could each be": "user,item,score,stars\n1,2,3,4\n",
    "none of the columns.*{columns: {user: who, item: what}}`": "who,what,how\na,b,3\n",
    "'1,234'.*`decimal: ": "user;item;rating\n1;2;1,234\n",
    "line 2: the text is not utf-8.*{encoding: cp1252}`": CLEAN.encode("latin-1"),
    "line 5: a quote is not closed": CLEAN + '8,"1,3,1700000000\n' + BODY,
    "line 303: more fields than columns": CLEAN + BODY * 99 + "1,1,1,1\n1,2,3,4,5,6,7,8\n",
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named(tmp_path, message):
    with pytest.raises(LensfmError, match=message) as caught:
        read_files(tmp_path, {"ratings.csv": FAULTS[message]})
    assert "ratings.csv" in str(caught.value) and "\n" not in str(caught.value)


@pytest.mark.parametrize(
    "name", ["ratings.csv.gz", "ratings.parquet", "ratings.jsonl", "ratings.json", "ratings.xlsx"]
)
def test_a_file_that_is_cut_short(tmp_path, name):
    with pytest.raises(LensfmError, match=f"{name}.* can't be read"):
        read_files(tmp_path, {name: SAME_AS_CLEAN[name][:-20]})


def test_settings(tmp_path):
    text = "who;what;how\n1;€;1.234\n".encode("cp1252")
    columns = {"user": "who", "item": "what", "rating": "how"}
    given = {"columns": columns, "encoding": "cp1252", "decimal": ","}
    assert rows_of(read_files(tmp_path, {"ratings.csv": text}, **given)) == [("1", "€", 1234)]
    for message, settings in {
        "line 4.*outside the scale": {"scale": [2, 5]},
        "is UTF-8, not": {"encoding": "latin-1"},
        "no column 'stars'": {"columns": {"rating": "stars"}},
        "did you mean 'encoding'": {"encodng": "utf-8"},
    }.items():
        with pytest.raises(LensfmError, match=message):
            read_files(tmp_path, {"ratings.csv": CLEAN}, **settings)


def test_too_many_rows_are_refused(tmp_path, monkeypatch):
    assert limits.MAX_RATINGS > 30 * 32_000_204
    monkeypatch.setattr(validate, "MAX_RATINGS", 2)
    with pytest.raises(LensfmError, match="3 ratings are past the limit of 2"):
        read_files(tmp_path, {"ratings.csv": CLEAN})


def test_attribute_kinds(tmp_path):
    rows = [f"{n};Film {n};a|b{n % 2};{n},5;0{n % 3}1;text number {n}" for n in range(1, 31)]
    items = "Catalogue\nID;Name;Tags;Price;Zip;Blurb\n" + "\n".join(rows) + "\n31;;;N/A;;\n"
    dataset = read_files(tmp_path, {"ratings.csv": CLEAN, "items.csv": items})
    table = pd.DataFrame(dataset.items).set_index("item")
    assert table.loc["1"].to_dict() == {
        "tags": ["a", "b1"],
        "price": 1.5,
        "zip": ["011"],
        "title": "Film 1",
    }
    assert table.loc[["31", "B00X"]].isna().all(axis=None)
    assert "'Blurb'" in dataset.notes[-2] and "2 rated items are not in" in dataset.notes[-1]


def test_lists_in_json_lines(tmp_path):
    items = json.dumps({"item": 1, "tags": ["a", "b"]}) + "\n" + json.dumps({"item": "007"})
    dataset = read_files(tmp_path, {"ratings.csv": CLEAN, "items.jsonl": items})
    assert dataset.items["item"][:2] == ["1", "007"] and dataset.items["tags"][:2] == [
        ["a", "b"],
        None,
    ]


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ("item,kind\n1,a\n1,b\n", "line 3.*listed before"),
        ("item,kind\n001,a\n", "lists none of the rated items"),
        ("code,kind\n1,a\n", "no item column"),
        ("item,price\n1,2\n2,inf\n", "line 3, column 'price'"),
    ],
)
def test_a_fault_in_the_items_table(tmp_path, items, message):
    with pytest.raises(LensfmError, match=message):
        read_files(tmp_path, {"ratings.csv": CLEAN, "items.csv": items})


identifiers = st.from_regex(r"[0-9abÉ漢#]([0-9ab]{0,3}|[ ,;\"'|-][0-9ab])", fullmatch=True)
tables = st.dictionaries(
    st.tuples(identifiers, identifiers),
    st.tuples(st.integers(-20, 20).map(lambda n: n / 2), st.integers(10**9, 2 * 10**9)),
    min_size=1,
    max_size=12,
)


@given(
    tables,
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["", "\ufeff", "A title\n\n"]),
    st.permutations(range(4)),
    st.booleans(),
)
def test_any_dialect_reads_back(
    tmp_path_factory, table, separator, end, quoting, top, order, comma
):
    expected = [(*pair, *rest) for pair, rest in table.items()]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=end, quoting=quoting)
    spelled = [(u, i, str(r).replace(".", "," if comma else "."), t) for u, i, r, t in expected]
    writer.writerows([row[n] for n in order] for row in [NAMES, *spelled])
    files = {"ratings.csv": top + text.getvalue()}
    found = read_files(tmp_path_factory.mktemp("dialect"), files, scale=[-10, 10])
    assert rows_of(found) == expected


@pytest.mark.parametrize("spelled", ["1,234.5", "1.234,5", "1 234,5", "1\xa0234.5"])
def test_thousands_marks(tmp_path, spelled):
    files = {"ratings.csv": CLEAN, "items.csv": f"item;price\n1;{spelled}\n2;7\n"}
    assert read_files(tmp_path, files).items["price"][:2] == [1234.5, 7]


def test_rows_hidden_between_stray_quotes_and_a_missing_header_are_reported(tmp_path):
    text = 'user,item,rating,review\n1,1,1,"great\n1,2,2,fine\n1,3,3,a 12"\n'
    assert "line 2: a quoted 'review' runs" in read_files(tmp_path, {"ratings.csv": text}).notes[0]
    assert "no header" in read_files(tmp_path, {"ratings.csv": BODY}).notes[0]
