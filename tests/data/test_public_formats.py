"""Files in the forms that public datasets and shops' exports have, with invented rows."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import IDS, read_files, rows_of

import lensfm
from lensfm import LensfmError
from lensfm.data.descriptor import read_descriptor
from lensfm.data.source import read_source

RATED = "user,item,rating\n" + "".join(
    f"{u},{i},{1 + (u * i) % 5}\n" for u in range(1, 9) for i in range(1, 7)
)
MF = {"features": IDS, "solver": "sgd"}


def read(folder, text, **settings):
    return read_files(folder, {"ratings.csv": text}, **settings)


def items_of(folder, text, name="items.csv", **settings):
    return read_files(folder, {"ratings.csv": RATED, name: text}, **settings).items


def with_ratings(values):
    return pd.DataFrame({"user": range(len(values)), "item": "x", "rating": values})


@pytest.mark.parametrize(
    ("values", "odd"),
    [
        ([1, 2, 3, 4, 5] * 10 + [999], 999),
        ([*np.linspace(-10, 10, 400).round(2), *[99] * 900], 99),
        ([7, 8, 9, 10, -1, -1], -1),
        ([0] * 620 + [1] * 3 + [5] * 50 + [7] * 130 + [8] * 120 + [10] * 77, 0),
    ],
)
def test_a_placeholder_is_refused_until_missing_or_scale_settles_it(tmp_path, values, odd):
    text = with_ratings(values).to_csv(index=False)
    with pytest.raises(
        LensfmError, match=f"line {values.index(odd) + 2}.*`missing: .{odd}.` or `scale: "
    ):
        read(tmp_path, text)
    assert read(tmp_path, text, missing=[odd]).ratings.value.tolist() == [
        v for v in values if v != odd
    ]
    assert len(read(tmp_path, text, scale=[-10, 999]).ratings) == len(values)


@pytest.mark.parametrize("seed", range(30))
def test_counts_and_plain_scales_are_no_placeholders(seed):
    rng = np.random.default_rng(seed)
    samples = [
        np.ceil(rng.lognormal(1, 2, 3000)),
        rng.zipf(1.8, 3000).clip(max=10**7),
        rng.poisson(0.3, 3000),
        rng.choice([-1, 0, 1], 50),
        rng.choice([0, 3, 4, 5], 30),
        rng.choice([1, 5], 50),
    ]
    for values in samples:
        assert len(lensfm.fit(with_ratings(values), solver="popularity").users) == len(values)


def test_ids_saved_as_floats_are_the_same_in_files_and_frames(tmp_path):
    assert read(tmp_path, "CustomerID,item,rating\n17.0,a,4\n17,b,2\n1.5,a,3\n").users["user"] == [
        "17",
        "1.5",
    ]
    frame = pd.DataFrame({"user": [17.0, "17.0", 17], "item": list("abc"), "rating": [1, 2, 3]})
    assert lensfm.fit(frame, **MF).users.tolist() == ["17"]


@pytest.mark.parametrize(
    "cells",
    [
        ['"Folk, Jazz"', '"Jazz, Folk"', "Punk", '"Punk, Jazz"', "Folk"],
        ["Folk; Jazz", "Jazz;Folk", "Punk", "Punk;Jazz", "Folk"],
        [
            "\"['Folk', 'Jazz']\"",
            "\"['Jazz', 'Folk']\"",
            "['Punk']",
            "\"['Punk', 'Jazz']\"",
            "['Folk']",
        ],
    ],
)
def test_lists_of_categories(tmp_path, cells):
    items = items_of(
        tmp_path, "item,style\n" + "".join(f"{n},{c}\n" for n, c in enumerate(cells, 1))
    )
    assert items["style"][:5] == [
        ["Folk", "Jazz"],
        ["Jazz", "Folk"],
        ["Punk"],
        ["Punk", "Jazz"],
        ["Folk"],
    ]


def test_a_comma_inside_a_category_does_not_split_it(tmp_path):
    items = items_of(tmp_path, 'item,town\n1,"Ely, UK"\n2,"Ely, UK"\n3,"Graz, AT"\n')
    assert items["town"][:3] == [["Ely, UK"], ["Ely, UK"], ["Graz, AT"]]


def test_typed_headers(tmp_path):
    files = {
        "ratings.tsv": "user_id:token\titem_id:token\trating:float\ttimestamp:float\n"
        "1\t2\t4\t900000001\n",
        "items.tsv": "item_id:token\tclass:token_seq\tshelf:token\n2\tFolk Jazz\t7\n",
    }
    dataset = read_files(tmp_path, files)
    assert rows_of(dataset) == [("1", "2", 4, 900000001)]
    assert (dataset.items["class"], dataset.items["shelf"]) == ([["Folk", "Jazz"]], [["7"]])


def test_nested_attributes(tmp_path):
    rows = [
        {"item": 1, "about": {"wifi": "y", "cards": False}},
        {"item": 2, "about": {"wifi": "n"}},
    ]
    items = items_of(tmp_path, "\n".join(map(json.dumps, rows)), "items.jsonl")
    assert (items["wifi"][:2], items["cards"][:2]) == ([["y"], ["n"]], [["false"], None])


@pytest.mark.parametrize("spelling", ["{:.2f}", "${:.2f}", "{:.2f} €"])
@pytest.mark.parametrize("gap", ["—", "n/a", "on request"])
def test_prices_are_numbers_and_ids_are_categories(tmp_path, spelling, gap):
    lines = [f"{n},{gap if n == 2 else spelling.format(n * 1.25)},{n % 7}\n" for n in range(1, 41)]
    items = items_of(tmp_path, "item,price,author_id\n" + "".join(lines))
    assert items["price"][:3] == [1.25, None, 3.75] and items["author_id"][:2] == [["1"], ["2"]]
    assert not any(items["title"])


def test_a_table_whose_other_id_column_fits_is_refused_until_columns_settles_it(tmp_path):
    files = {
        "ratings.csv": RATED.replace("item", "book_id"),
        "items.csv": "id,book_id,title\n"
        + "".join(f"{n},{3 * n + 2},Book {n}\n" for n in range(1, 7)),
    }
    with pytest.raises(LensfmError, match=r"'id' lists most.*`items: {columns: {item: id}}`"):
        read_files(tmp_path, files)
    assert (
        read_files(tmp_path, files, items={"columns": {"item": "id"}}).items["title"][0] == "Book 1"
    )


def test_the_assumed_order_of_a_headerless_file_is_printed_with_its_cure(tmp_path):
    text = "B01,ANN,1.0,1300000000\nB02,BOB,2.0,1300000001\n"
    assert (
        "read as user, item, rating, timestamp; if that is wrong, correct `ratings: {names: ["
        in read(tmp_path, text).notes[0]
    )
    swapped = read(tmp_path, text, ratings={"names": ["item", "user", "rating", "timestamp"]})
    assert swapped.users["user"] == ["ANN", "BOB"]


def test_dataset_yml_is_read_and_a_file_of_another_kind_is_named_as_not_used(tmp_path):
    for name, text in {
        "ratings.csv": RATED,
        "dataset.yml": "scale: [0, 9]",
        "items.pdf": "",
    }.items():
        (tmp_path / name).write_text(text)
    dataset = read_source(tmp_path, read_descriptor(tmp_path))
    assert dataset.scale == (0, 9) and "items.pdf is not used" in dataset.notes[-1]


LOG = "time,visitorid,event,itemid,quantity\n10,7,purchase,a,2\n20,8,view,b,1\n30,7,View,a,-1\n"


def test_a_table_without_ratings_is_a_log_that_keeps_its_repeats(tmp_path):
    dataset = read(tmp_path, LOG)
    assert dataset.is_log and rows_of(dataset) == [
        ("7", "a", 1, 10),
        ("8", "b", 1, 20),
        ("7", "a", 1, 30),
    ]


def test_weights_by_event_type_or_from_a_column(tmp_path):
    dataset = read(tmp_path, LOG, weights={"view": 1, "purchase": 5})
    assert dataset.ratings.value.tolist() == [5, 1, 1]
    assert dataset.ratings.one_per_pair(is_log=True).value.tolist() == [5, 1]
    dataset = read(tmp_path, LOG, weights="quantity")
    assert (
        dataset.ratings.value.tolist() == [2, 1]
        and "1 rows with a weight of zero or less" in dataset.notes[-1]
    )
    with pytest.raises(
        LensfmError, match="line 3, column 'event': 'view' is an event type without"
    ):
        read(tmp_path, LOG, weights={"purchase": 5})


def test_a_glob_stacks_files_in_any_column_order(tmp_path):
    files = {
        "day-2.csv": "item,user\nb,8\n",
        "day-1.csv": "user,item\n7.0,a\n",
        "day-3.csv": "user,item\n",
    }
    assert rows_of(read_files(tmp_path, files, ratings={"file": "day-*.csv"})) == [
        ("7", "a", 1),
        ("8", "b", 1),
    ]
    with pytest.raises(LensfmError, match=r"day-4\.csv, line 2, column 'user': is empty"):
        read_files(tmp_path, {"day-4.csv": "user,item\n,c\n"}, ratings={"file": "day-*.csv"})


@pytest.mark.parametrize("guest", ["", "NULL", "NA"])
def test_guests_rows_are_refused_or_skipped_and_counted(tmp_path, guest):
    text = f"CustomerID,item,rating\n11,a,6\n{guest},z,1\n12,b,2\n12,a,3\n"
    with pytest.raises(LensfmError, match=r"line 3.*`skip_incomplete_rows: true`"):
        read(tmp_path, text)
    dataset = read(tmp_path, text, skip_incomplete_rows=True)
    assert len(dataset.ratings) == 3 and dataset.items["item"] == ["a", "b"]
    assert dataset.notes == ["skipped 1 rows with an empty 'CustomerID'"]


@pytest.mark.parametrize("settings", [{}, {"ratings": {"separator": " "}}])
def test_columns_aligned_with_spaces(tmp_path, settings):
    dataset = read_files(
        tmp_path, {"ratings.txt": "3    40  2\n3    41  5\n 27  40  1\n"}, **settings
    )
    assert rows_of(dataset) == [("3", "40", 2), ("3", "41", 5), ("27", "40", 1)]


def test_a_column_called_time_may_be_a_context(tmp_path):
    text = "userid,itemid,rating,Time\n1,a,2,NA\n1,b,4,Weekend\n2,a,5,Weekday\n"
    assert rows_of(read(tmp_path, text)) == [("1", "a", 2), ("1", "b", 4), ("2", "a", 5)]
    assert read(tmp_path, text, context=["Time"]).contexts == {"time": ["", "Weekday", "Weekend"]}


@pytest.mark.parametrize(
    ("name", "text", "line", "layout", "title"),
    [
        (
            "items.csv",
            '"id";"name"\n'
            + "".join(f'"{n}";"a, b"\n' for n in range(2, 3000))
            + '"1";"a \\"b\\" c"\n',
            3000,
            {"escape": "\\"},
            'a "b" c',
        ),
        (
            "items.tsv",
            'id\tname\n2\tA\n1\t"Tall" Tale\n3\tB\n',
            3,
            {"quoted": False},
            '"Tall" Tale',
        ),
    ],
    ids=["backslashes", "a leading quote"],
)
def test_stray_quotes_name_the_setting_that_reads_them(tmp_path, name, text, line, layout, title):
    with pytest.raises(
        LensfmError, match=f"{name}, line {line}: a quote.*`items: {{{next(iter(layout))}:"
    ) as caught:
        items_of(tmp_path, text, name)
    assert str(caught.value).startswith(str(tmp_path)) and "/table" not in str(caught.value)
    assert items_of(tmp_path, text, name, items=layout)["title"][0] == title


def test_a_late_row_with_many_more_fields(tmp_path):
    text = "item\tkind\n" + "".join(f"{n}\tk\n" for n in range(1, 4000)) + "4000\ta\tb\tc\td\n"
    with pytest.raises(LensfmError, match=r"items\.tsv, line 4001: more fields than columns"):
        items_of(tmp_path, text, "items.tsv")


@pytest.mark.parametrize(
    "text",
    ['5,"A Game",play,2.5,0\n6,"A Game",buy,1.0,0\n', "2,-1.5,99,4.0,99,1\n3,0.5,2,99,8,1\n"],
)
def test_a_headerless_table_of_other_columns_names_the_cures(tmp_path, text):
    with pytest.raises(LensfmError, match=r"one row for each rating.*`ratings: {names: "):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("change", "advice"),
    [
        ({"timestamp": "01/02/2024"}, "write dates as"),
        ({"rating": "1,234"}, "pass `decimal='.'` or"),
        ({"rating": [1, 2, 3, 4, 5] * 9 + [1, 2, 999]}, "pass `missing=.999.` or `scale=.1, 999.`"),
        ({"user": None}, "pass `skip_incomplete_rows=True`"),
        ({"userId": 1, "user_id": 2}, "pass `columns={.user.: .userId.}` or"),
    ],
)
def test_python_is_never_advised_to_edit_dataset_yaml(change, advice):
    frame = with_ratings([3] * 48).assign(**change)
    with pytest.raises(LensfmError, match=advice) as caught:
        lensfm.fit(frame, **MF)
    assert "dataset.yaml" not in str(caught.value)


def test_a_late_quote_that_is_never_closed_loses_no_rows(tmp_path):
    rows = [f"{n},Film {n}\n" for n in range(1, 5000)]
    rows[4000] = '4001,"Film\n'
    with pytest.raises(LensfmError, match=r"items\.csv, line 4002: a quote is not closed"):
        items_of(tmp_path, "item,title\n" + "".join(rows), "items.csv")
