"""Logs as shops and papers publish them, with invented rows."""

import io

import numpy as np
import pandas as pd
import polars
import pytest
from helpers import IDS, features_of, pasted, read_files, rows_of

import lensfm
from lensfm import LensfmError

SALES = """InvoiceNo,StockCode,Description,Quantity,InvoiceDate,UnitPrice,CustomerID
3,a,Mug (blue),2,2011-03-01,2.5,7.0
1,a,Mug,6,2011-01-01,2.0,8.0
C4,b,Cup,-1,2011-04-01,1.0,
2,b,Cup,1,2011-02-01,1.5,7.0
5,a,,1,2011-05-01,3.0,8.0
"""


def sales(folder, **settings):
    return read_files(folder, {"events.csv": SALES}, **{"where": ["Quantity>0"]} | settings)


def test_where_keeps_rows_and_counts_the_others(tmp_path):
    dataset = sales(tmp_path)
    assert [row[:2] for row in rows_of(dataset)] == [("7", "a"), ("8", "a"), ("7", "b"), ("8", "a")]
    assert "skipped 1 rows that don't meet Quantity>0" in dataset.notes
    several = sales(tmp_path, where=["invoicedate>=2011-02-01", "InvoiceNo!=C4|5"])
    assert [row[:2] for row in rows_of(several)] == [("7", "a"), ("7", "b")]
    for condition, message in {"Qty>0": "no column 'Qty'", "Quantity>99": "no rows left"}.items():
        with pytest.raises(LensfmError, match=message):
            sales(tmp_path, where=[condition])


def test_item_details_are_each_items_latest_in_the_log(tmp_path):
    titled = {"columns": {"title": "Description"}}
    assert sales(tmp_path, **titled).items == {"item": ["a", "b"], "title": ["Mug (blue)", "Cup"]}
    both = sales(tmp_path, **titled, ratings={"file": "*.csv"}, items={"file": "*.csv"})
    assert (both.items["unitprice"], both.items["title"]) == ([3.0, 1.5], ["Mug (blue)", "Cup"])
    assert "customerid" not in both.items


@pytest.mark.parametrize("in_ratings", [False, True])
def test_the_log_gives_the_details_that_an_items_table_lacks(tmp_path, in_ratings):
    titled = {"columns": {"title": "Description"}}
    files = {"events.csv": SALES, "items.csv": "StockCode,shelf\nb,top\nz,low\n"}
    files["users.csv"] = "CustomerID,Description\n7,shop\n8,home\n"
    keys = {"where": ["Quantity>0"], "attributes": {"UnitPrice": "number"}}
    assert read_files(
        tmp_path, files, **keys, **{"ratings": titled} if in_ratings else titled
    ).items == {
        "item": ["a", "b", "z"],
        "shelf": [None, ["top"], ["low"]],
        "title": ["Mug (blue)", "Cup", None],
        "unitprice": [3.0, 1.5, None],
    }


@pytest.mark.parametrize("name", ["click", "clicked", "liked", "purchased", "target"])
@pytest.mark.parametrize("values", [(0, 1), ("False", "True"), (-1, 1)])
def test_an_unused_column_of_two_labels_stops_a_log(tmp_path, name, values):
    files = {"events.csv": f"user,item,{name}\n1,a,{values[0]}\n1,b,{values[1]}\n"}
    with pytest.raises(LensfmError, match="would count as a positive event") as caught:
        read_files(tmp_path, files)
    sizes = [len(read_files(tmp_path, files, **each).ratings) for each in pasted(caught.value)]
    assert sizes[:3] == [2, 1, 2]  # as impressions, as the positive rows, and as they are


def test_lists_of_items_by_user_with_their_test_table(tmp_path):
    files = {"train.txt": "0 9 17 \n\n1 9\n2\n", "test.txt": "0 3\r\n1 17 4\r\n"}
    dataset = read_files(tmp_path, files, ratings={"layout": "lists"})
    assert ["-".join(row[:2]) for row in rows_of(dataset)] == [
        "0-9",
        "0-17",
        "1-9",
        "0-3",
        "1-17",
        "1-4",
    ]
    assert dataset.given_test_rows == 3


def test_a_folder_of_parquet_parts_and_a_polars_frame(tmp_path):
    frame = pd.DataFrame({"user": list("aabb"), "item": [1, 2, 1, 3], "rating": [1, 2, 3, 4.0]})
    (tmp_path / "ratings.parquet").mkdir()
    (tmp_path / "ratings.parquet/_SUCCESS").touch()
    for n in (0, 2):
        frame[n : n + 2].to_parquet(tmp_path / f"ratings.parquet/part-{n}.parquet")
    assert rows_of(read_files(tmp_path, {})) == [(u, str(i), r) for u, i, r in frame.values]
    entry, other = {"features": [*IDS, "kind"], "solver": "sgd"}, polars.from_pandas(frame)
    items = polars.DataFrame({"item": [1, 2], "kind": ["x", "y"]}).cast(
        {"kind": polars.Categorical}
    )
    expected = lensfm.fit(frame, items.to_pandas(), **entry).predict(frame)
    assert (lensfm.fit(other, items, **entry, where="rating>0").predict(other) == expected).all()


def test_recboles_three_files(tmp_path):
    files = {
        "shop.inter": "user_id:token\titem_id:token\n1\t2\n",
        "shop.item": "item_id:token\tclass:token_seq\n2\tFolk Jazz\n",
        "shop.user": "user_id:token\tage:float\n1\t30\n",
    }
    dataset = read_files(tmp_path, files)
    assert (dataset.items["class"], dataset.users["age"]) == ([["Folk", "Jazz"]], [30])


def test_items_without_a_header_whose_values_are_names_of_columns(tmp_path):
    items = "".join(
        f"N{n}\t{kind}\tA short headline\n" for n, kind in enumerate(["sport", "recipes"])
    )
    dataset = read_files(tmp_path, {"events.csv": "user,item\nu,N0\n", "items.tsv": items})
    assert dataset.items["column2"] == [["sport"], ["recipes"]]


def test_ids_in_other_number_formats(tmp_path):
    np.savetxt(text := io.StringIO(), [[1, 12, 5], [123456789, 7, 4]], delimiter=",")
    assert rows_of(read_files(tmp_path, {"ratings.csv": text.getvalue()})) == [
        ("1", "12", 5),
        ("123456789", "7", 4),
    ]
    assert features_of(pd.DataFrame({"user": [b"u1"], "item": "x"})).users.ids == ["u1"]
    with pytest.raises(LensfmError, match="float32 may have rounded"):
        features_of(pd.DataFrame({"user": 1, "item": np.float32(np.arange(60) + 2**28)}))


def test_numbers_that_are_codes_are_categories():
    items = pd.DataFrame(
        {"item": [1, 2], "department_no": [1000, 1037], "ShelfNo": [3, 4], "casino": [1, 2]}
    )
    kinds = features_of(pd.DataFrame({"user": 1, "item": [1, 2]}), items).reading.kinds["item"]
    assert kinds == {"department_no": "category", "shelfno": "category", "casino": "number"}


def test_data_in_which_no_item_occurs_twice_is_refused():
    rows = pd.DataFrame(
        {"user": np.arange(30) % 7, "item": [f"N{n}-1 N{n + 1}-0" for n in range(30)]}
    )
    with pytest.raises(LensfmError, match="'N0-1 N1-0' occurs only once"):
        features_of(rows)
